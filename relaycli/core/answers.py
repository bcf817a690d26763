"""Reading what models wrap around an answer: inline reasoning and code fences."""

import re
from collections.abc import Callable
from typing import Any

from relaycli.plumbing.jsontext import parse_json

_OPEN, _CLOSE = "<think>", "</think>"
_FENCED = re.compile(r"```[\w-]*+(.*)```", re.DOTALL)


class ReasoningSplitter:
    """Sends a leading `<think>` block one way and the answer another, as the pieces come."""

    def __init__(
        self, on_text: Callable[[str], object], on_reasoning: Callable[[str], object]
    ) -> None:
        self._on_text = on_text
        self._on_reasoning = on_reasoning
        self._held = ""
        self._read: Callable[[str], object] = self._read_start

    def feed(self, piece: str) -> None:
        text, self._held = self._held + piece, ""
        self._read(text)

    def close(self) -> None:
        if self._held:
            (self._on_reasoning if self._read == self._read_thought else self._on_text)(self._held)
            self._held = ""

    def _read_start(self, text: str) -> None:
        start = text.lstrip()
        if start.startswith(_OPEN):
            self._read = self._read_thought
            self._read(start.removeprefix(_OPEN))
        elif _OPEN.startswith(start):
            self._held = text
        else:
            self._read = self._on_text
            self._read(text)

    def _read_thought(self, text: str) -> None:
        thought, closed, rest = text.partition(_CLOSE)
        if not closed:
            thought, self._held = text[: -len(_CLOSE)], text[-len(_CLOSE) :]
        if thought:
            self._on_reasoning(thought)
        if closed:
            self._read = self._read_gap
            self._read(rest)

    def _read_gap(self, text: str) -> None:
        if answer := text.lstrip():
            self._read = self._on_text
            self._read(answer)


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the answer of a whole reply."""
    reasoning: list[str] = []
    answer: list[str] = []
    splitter = ReasoningSplitter(answer.append, reasoning.append)
    splitter.feed(text)
    splitter.close()
    return "".join(reasoning), "".join(answer)


def parse_json_answer(text: str) -> Any:
    """The JSON value that a reply holds, past its reasoning and one code fence.

    Raises `ValueError` if there is none.
    """
    answer = split_reasoning(text)[1].strip()
    fenced = _FENCED.fullmatch(answer)
    return parse_json(fenced[1] if fenced else answer)
