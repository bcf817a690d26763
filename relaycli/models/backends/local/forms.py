"""Answering under a schema, without generating the beginning and the end that it fixes."""

import json
from collections import deque
from collections.abc import Callable
from os.path import commonprefix

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.local.engine import Ending, Engine
from relaycli.models.backends.local.grammar import PADDING, form_of

# An answer that thinks first, or that stops at some text, is not one that the schema fixes.
_FREE_FORM_OPTIONS = ("enable_thinking", "reasoning_effort", "stop_seqs")
_RECENT_PROMPTS = 8
# A shorter beginning, in characters, is read again more cheaply than it is kept.
_WORTH_KEEPING = 100


class FormFiller:
    """Has an engine answer requests that have a schema.

    On a processor, mistralrs keeps the keys and values of every reply that ends, for good, and
    each can be hundreds of megabytes. So a reply is let end only if later prompts will begin like
    its own. From any other, relay stops reading as soon as the answer is certain.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._kept: dict[str, int] = {}
        """The prompts that the engine holds, each with the tokens that its template added."""
        self._recent: deque[str] = deque(maxlen=_RECENT_PROMPTS)

    def takes(self, arguments: JsonObject) -> bool:
        """Whether a request can be answered in this way."""
        return self._engine.can_continue and not any(map(arguments.get, _FREE_FORM_OPTIONS))

    def fill(
        self, arguments: JsonObject, schema: JsonObject, on_activity: Callable[[], object]
    ) -> tuple[str, Ending]:
        """Return the answer's text, and how it ended."""
        engine, form, cap = self._engine, form_of(schema), arguments["max_tokens"]
        prompt = json.dumps(arguments["messages"], ensure_ascii=False)
        is_kept = self._is_worth_keeping(prompt)
        text = form.start

        def on_chunk(piece: str, reasoning: str) -> bool:
            nonlocal text
            # A template may open a thought, and the answer is then taken for one.
            text += reasoning + piece
            on_activity()
            return not is_kept and form.completed(text) is not None

        # One token more is for the padding, which is no part of the answer.
        settings = {"enable_thinking": False, "max_tokens": cap + 1, **form.grammar}
        if is_kept:
            settings["stop_seqs"] = [PADDING]
        ending = engine.write(arguments | settings, on_chunk, form.start)

        contents = sum(len(engine.tokens_of(each["content"])) for each in arguments["messages"])
        if is_kept and ending.input_tokens:
            self._kept[prompt] = ending.input_tokens - len(engine.tokens_of(form.start)) - contents
        else:
            self._recent.append(prompt)
        nearest = max(self._kept, key=lambda kept: _shared(prompt, kept), default="")
        input_tokens = contents + self._kept.get(nearest, 0)

        whole = form.completed(text + PADDING if ending.stop_reason == "stop" else text)
        tokens = engine.tokens_of(whole or text)
        if whole is None or len(tokens) > cap:
            return engine.text_of(tokens[:cap]), Ending("length", input_tokens, len(tokens[:cap]))
        return whole, Ending("stop", input_tokens, len(tokens))

    def _is_worth_keeping(self, prompt: str) -> bool:
        """Whether a prompt is the first of its kind, or shows a longer beginning to be shared."""
        with_kept = max((_shared(prompt, each) for each in self._kept), default=0)
        with_recent = max((_shared(prompt, each) for each in self._recent), default=0)
        return with_kept < _WORTH_KEEPING or with_recent > with_kept + _WORTH_KEEPING


def _shared(one: str, other: str) -> int:
    return len(commonprefix([one, other]))  # noqa: RUF071
