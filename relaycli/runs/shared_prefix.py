"""The beginning that the prompts of a batch have in common, which a provider can cache."""

import re
from collections.abc import Sequence
from functools import reduce
from os.path import commonprefix

from relaycli.core.runtime import PromptReuse
from relaycli.core.tokens import LEAST_CACHED_TOKENS, likely_tokens, request_tokens
from relaycli.core.types import END_OF_MESSAGE, ModelInvocationRequest, ModelMessage
from relaycli.engine.job import Prompt

_MIN_TOKENS_FOR_HINT = 1024
_SAMPLE_ROWS = 16
_MAX_DISTANCE_TO_BREAK = 200
_SENTENCE = r"[^.\n。]+"


class SharedPrefix:
    """Tracks the common prefix of prompts, in the order tools, system, examples, files, text."""

    def __init__(self) -> None:
        self.rows = 0
        self._sample: list[Prompt] = []
        self._system = self._text = ""
        self._has_same_system = self._has_same_files = True

    def add(self, prompt: Prompt) -> None:
        """Take one more row into account."""
        self.rows += 1
        if len(self._sample) < _SAMPLE_ROWS:
            self._sample.append(prompt)
        if self.rows == 1:
            self._system, self._text = prompt.system or "", prompt.text
        self._has_same_system &= prompt.system == self.first.system
        self._has_same_files &= prompt.files == self.first.files
        self._system = _common(self._system, prompt.system or "")
        self._text = _common(self._text, prompt.text)

    @property
    def first(self) -> Prompt:
        """The first prompt that was added."""
        return self._sample[0]

    def reuse(self, request: ModelInvocationRequest) -> PromptReuse | None:
        """Say where the shared part ends, if it is worth caching. `request` is that of `first`."""
        if self.tokens(request) < LEAST_CACHED_TOKENS:
            return None
        return PromptReuse(shared=self._end(request))

    def tokens(self, request: ModelInvocationRequest) -> int:
        """Estimate the size of the shared part. A lone row shares nothing."""
        if self.rows < 2 or (end := self._end(request)) is None:
            return 0
        index, length = end
        last = request.messages[index]
        if length != END_OF_MESSAGE:
            last = ModelMessage.from_user(last.text[:length], last.files)
        return request_tokens(request.replace(messages=[*request.messages[:index], last]))

    def hint(self) -> str:
        """Advise on long text that every row has but that is not cached, if there is any."""
        if self.rows < 2:
            return ""
        rests = [self._unshared(prompt) for prompt in self._sample]
        sentences = [re.findall(_SENTENCE, rest) for rest in rests]
        common = set(sentences[0]).intersection(*sentences)
        uncached = max(
            likely_tokens(".".join(each for each in sentences[0] if each in common)),
            likely_tokens(reduce(_common, (rest[::-1] for rest in rests))),
        )
        if uncached < _MIN_TOKENS_FOR_HINT:
            return ""
        if self._has_same_system and not self._has_same_files:
            cause, cure = "each row's files", "Move them into `system`"
        else:
            cause, cure = "a variable", "Put the variables last"
        return (
            f"About {uncached:,} tokens are the same in every row, but come after {cause}, so the "
            f"provider cannot cache them. {cure} to pay less."
        )

    def _end(self, request: ModelInvocationRequest) -> tuple[int, int] | None:
        last = len(request.messages) - 1
        if not self._has_same_system:
            return 0, _length_to_break(self._system)
        if self._has_same_files:
            return last, _length_to_break(self._text)
        return (last - 1, END_OF_MESSAGE) if last else None

    def _unshared(self, prompt: Prompt) -> str:
        if not self._has_same_system:
            return f"{(prompt.system or '')[len(self._system) :]}\n{prompt.text}"
        return prompt.text[len(self._text) :] if self._has_same_files else prompt.text


def shared_ends(texts: Sequence[str]) -> tuple[str, str]:
    """Return what all texts begin with, and what the rest of them all end with."""
    start = reduce(_common, texts)
    return start, reduce(_common, (text[len(start) :][::-1] for text in texts))[::-1]


def _common(known: str, text: str) -> str:
    return known if text.startswith(known) else commonprefix([known, text])  # noqa: RUF071


def _length_to_break(shared: str) -> int:
    """Return the length up to the last line or word break, which is stable between runs."""
    start = max(len(shared) - _MAX_DISTANCE_TO_BREAK, 0)
    return shared.rfind("\n", start) + 1 or shared.rfind(" ", start) + 1 or (start and len(shared))
