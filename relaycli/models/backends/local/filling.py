"""Writing an answer field by field, and asking the model only where the schema leaves a choice.

A token that is read with the prompt costs a fraction of one that is generated, and most tokens of
a label are fixed: the braces, the names, and the rest of a value once its beginning tells it apart.
"""

from collections.abc import Callable
from os.path import commonprefix

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.local.engine import Ending, Engine
from relaycli.models.backends.local.grammar import Field, choice_grammar

# An answer that thinks first, or that stops at some text, is not one that the schema fixes.
_FREE_FORM_OPTIONS = ("enable_thinking", "reasoning_effort", "stop_seqs")
_LEAST_CACHED_SHARE = 0.5


def can_fill(engine: Engine, arguments: JsonObject) -> bool:
    """Whether a request can be answered field by field."""
    return engine.can_continue and not any(map(arguments.get, _FREE_FORM_OPTIONS))


class Filling:
    """One answer in the making."""

    def __init__(
        self, engine: Engine, arguments: JsonObject, on_activity: Callable[[], object]
    ) -> None:
        self.text = ""
        self._engine = engine
        self._arguments = arguments | {"enable_thinking": False}
        self._on_activity = on_activity
        self._input_tokens: int | None = None

    def fill(self, fields: list[Field]) -> Ending:
        """Write the fields, for as long as the token cap allows."""
        is_whole = all(map(self._add, fields))
        tokens, cap = self._engine.tokens_of(self.text), self._arguments["max_tokens"]
        if len(tokens) > cap:
            is_whole, self.text = False, self._engine.text_of(tokens[:cap])
        return Ending("stop" if is_whole else "length", self._input_tokens, min(len(tokens), cap))

    def _add(self, field: Field) -> bool:
        """Write one field. Return whether it was finished."""
        self.text += field.start
        if not field.choices:
            return self._add_value(field.grammar)
        start = self.text
        open_texts = [start + choice for choice in field.choices]
        while len(open_texts) > 1:
            self.text = max(self.text, self._fixed_start(open_texts), key=len)
            token = self._next_token([text[len(self.text) :] for text in open_texts])
            if token is None:
                self.text = start
                return self._add_value(choice_grammar(field.choices))
            self.text += token
            open_texts = [text for text in open_texts if text.startswith(self.text)]
        self.text = open_texts[0]
        return True

    def _next_token(self, rests: list[str]) -> str | None:
        """Have the model begin one of these texts. Return `None` if it is unclear how it did.

        The engine strips the white space at a reply's start, and a token may be half a character.
        """
        piece, _ = self._generate(choice_grammar(rests), max_tokens=1)
        piece = piece.lstrip()
        readings = {
            rest[: rest.index(piece) + len(piece)]
            for rest in rests
            if rest.lstrip().startswith(piece)
        }
        return readings.pop() if piece and len(readings) == 1 else None

    def _add_value(self, grammar: JsonObject) -> bool:
        room = self._arguments["max_tokens"] - len(self._engine.tokens_of(self.text))
        if room <= 0:
            return False
        # The one more is for the token that ends a reply, which is no part of the text.
        piece, ending = self._generate(grammar, room + 1)
        self.text += f" {piece.lstrip()}"
        return ending.stop_reason == "stop"

    def _fixed_start(self, texts: list[str]) -> str:
        """Return the whole tokens that all texts begin with. Half a token would mislead a model."""
        shared = commonprefix([self._engine.tokens_of(text) for text in texts])  # noqa: RUF071
        start = self._engine.text_of(list(shared))
        return start if all(text.startswith(start) for text in texts) else ""

    def _generate(self, grammar: JsonObject, max_tokens: int) -> tuple[str, Ending]:
        pieces = []

        def on_chunk(text: str, reasoning: str) -> None:
            # A template may open a thought, and the answer is then taken for one.
            pieces.append(reasoning + text)
            self._on_activity()

        arguments = self._arguments | grammar | {"max_tokens": max_tokens}
        ending = self._engine.write(arguments, on_chunk, self.text)
        read = ending.input_tokens or 0
        if self._input_tokens is None:
            self._input_tokens = read - len(self._engine.tokens_of(self.text))
        elif ending.cached_tokens < read * _LEAST_CACHED_SHARE:
            # Recurrent models read the whole prompt again, which costs more than it saves.
            self._engine.can_continue = False
        return "".join(pieces), ending
