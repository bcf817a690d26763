"""Reasoning that a model writes into its reply, ahead of the answer."""

import re
from collections.abc import Callable
from typing import NamedTuple


class _Markers(NamedTuple):
    opener: str
    closer: str
    around_answer: tuple[tuple[str, str], ...] = ()
    is_plain_xml: bool = False
    """Whether a user might well ask for such an element."""


_THINK = _Markers("<think>", "</think>")
_FAMILIES = (
    _THINK,  # Qwen, DeepSeek, GLM and most others
    _Markers("<thinking>", "</thinking>", is_plain_xml=True),  # Nova
    _Markers("<thought>", "</thought>", is_plain_xml=True),  # EXAONE
    _Markers("<reasoning>", "</reasoning>", is_plain_xml=True),  # gpt-oss on Bedrock
    _Markers("[THINK]", "[/THINK]"),  # Magistral
    _Markers("◁think▷", "◁/think▷"),  # Kimi
    _Markers("<seed:think>", "</seed:think>"),  # Seed
    _Markers("<mm:think>", "</mm:think>"),  # MiniMax
    _Markers("<|channel>thought", "<channel|>"),  # Gemma
    _Markers(  # gpt-oss
        "<|channel|>analysis<|message|>",
        "<|end|>",
        (("<|start|>assistant<|channel|>final<|message|>", "<|return|>"),),
    ),
    _Markers(  # Command
        "<|START_THINKING|>",
        "<|END_THINKING|>",
        (("<|START_RESPONSE|>", "<|END_RESPONSE|>"), ("<|START_TEXT|>", "<|END_TEXT|>")),
    ),
    _Markers(  # Kimi K3
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|>",
        (("<|open|>response<|sep|>", "<|close|>response<|sep|>"),),
    ),
)
_SENTENCE_GOES_ON = r" [a-z]|[,.;:)`*]"
# Where a closing marker, shown as a NUL, ends reasoning: at the start of a line, after a sentence,
# or with no space between a word and the start of an answer.
_CLOSING_PLACES = (
    r"""(?:^|[^:\s] *\n+|[.!?\u3002\uff01\uff1f]["')]? ?)\0|\w\0\n|\w ?\0[A-Z0-9{\[]"""
)


def split_reasoning(text: str, prompt: str = "", *, unopened: bool = True) -> tuple[str, str]:
    """Return the reasoning and the answer of a whole reply, by any model family's markers.

    Text that only mentions a marker is all answer. With `unopened`, a closing marker alone counts:
    chat templates put the opening one in the prompt.
    """
    if markers := _opened_by(text.lstrip(), prompt):
        return _split_opened(text, markers)
    for markers in _FAMILIES if unopened else ():
        thought, closed, answer = text.partition(markers.closer)
        if closed and markers.closer not in prompt and _ends_reasoning(thought, answer, markers):
            return thought, _unwrapped(answer, markers)
    return "", text


def _split_opened(text: str, markers: _Markers) -> tuple[str, str]:
    thought, closed, rest = text.lstrip().removeprefix(markers.opener).partition(markers.closer)
    answer = _unwrapped(rest, markers)
    is_mention = not closed and re.match(_SENTENCE_GOES_ON, thought)
    is_document = markers.is_plain_xml and answer[:1] in ("", "<")
    return ("", text) if is_mention or is_document else (thought, answer)


def _opened_by(text: str, prompt: str) -> _Markers | None:
    markers = next((each for each in _FAMILIES if text.startswith(each.opener)), None)
    if markers is None or markers is _THINK:
        return markers
    # A prompt may ask for such tags, and then they belong to the answer.
    name = markers.opener.strip("<>") if markers.is_plain_xml else markers.opener
    return None if name.lower() in prompt.lower() else markers


def _ends_reasoning(before: str, after: str, markers: _Markers) -> bool:
    is_in_code = before.count("`") % 2
    is_in_string = before.rpartition("\n")[2].count('"') % 2 and '"' in after.partition("\n")[0]
    is_one_of_many = markers.opener in before or markers.closer in after
    if markers.is_plain_xml or is_in_code or is_in_string or is_one_of_many:
        return False
    if re.match(_SENTENCE_GOES_ON, after) or not (before + after).strip():
        return False
    return bool(re.search(_CLOSING_PLACES, f"{before.lstrip()[-20:]}\0{after[:1]}"))


def _unwrapped(answer: str, markers: _Markers) -> str:
    answer = answer.lstrip()
    for start, end in markers.around_answer:
        if answer.startswith(start):
            return answer.removeprefix(start).partition(end)[0]
    return answer


class ReasoningSplitter:
    """Sends leading reasoning one way and the answer another, as the pieces come.

    Reasoning with no opening marker cannot be known in time, so it passes for the answer.
    """

    def __init__(
        self,
        on_text: Callable[[str], object],
        on_reasoning: Callable[[str], object],
        prompt: str = "",
    ) -> None:
        self._on_text = on_text
        self._on_reasoning = on_reasoning
        self._prompt = prompt
        self._markers = _THINK
        self._held = ""
        self._undecided: list[str] = []
        self._read: Callable[[str], object] = self._read_start

    def feed(self, piece: str) -> None:
        text, self._held = self._held + piece, ""
        self._read(text)

    def close(self) -> None:
        rest, self._held, self._undecided = self._held + "".join(self._undecided), "", []
        if self._read == self._read_thought:
            thought, answer = rest, ""
        elif self._read == self._read_wrapped_answer:
            thought, answer = "", _unwrapped(rest, self._markers)
        else:
            thought, answer = split_reasoning(rest, self._prompt, unopened=False)
        if thought:
            self._on_reasoning(thought)
        if answer:
            self._on_text(answer)

    def _read_start(self, text: str) -> None:
        start = text.lstrip()
        if markers := _opened_by(start, self._prompt):
            self._markers, thought = markers, start.removeprefix(markers.opener)
            if thought in ("", " "):
                self._held = text
            elif markers.is_plain_xml or re.match(_SENTENCE_GOES_ON, thought):
                # Only the end will show whether this is reasoning.
                self._switch(self._undecided.append, text)
            else:
                self._switch(self._read_thought, thought)
        elif any(each.opener.startswith(start) for each in _FAMILIES):
            self._held = text
        else:
            self._switch(self._on_text, text)

    def _read_thought(self, text: str) -> None:
        closer = self._markers.closer
        thought, closed, rest = text.partition(closer)
        if not closed:
            thought, self._held = text[: -len(closer)], text[-len(closer) :]
        if thought:
            self._on_reasoning(thought)
        if closed:
            is_wrapped = self._markers.around_answer
            self._switch(self._read_wrapped_answer if is_wrapped else self._read_gap, rest)

    def _read_gap(self, text: str) -> None:
        if answer := text.lstrip():
            self._switch(self._on_text, answer)

    def _read_wrapped_answer(self, text: str) -> None:
        self._undecided.append(text)

    def _switch(self, read: Callable[[str], object], text: str) -> None:
        self._read = read
        read(text)
