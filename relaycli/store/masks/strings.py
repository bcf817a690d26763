"""Editing the strings of a JSON body or a stream of events, and leaving every other byte."""

import json
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from relaycli.core.plumbing.jsontext import json_text, parse_json

_TOKEN = re.compile(
    r'"(?P<index_name>\w*[iI]ndex)"\s*:\s*(?P<index>\d+)'
    r'|"(?P<string>(?:[^"\\]++|\\.)*+)"(?P<colon>\s*:)?'
    r"|(?P<number>-?\d[\d.eE+-]*+)|(?P<open>[{\[])|[}\]]"
)
_EVENT_CONTENT = re.compile(r"^(?!event:|data: ?\[DONE\])(?:data: ?)?([^\r\n]+)", re.MULTILINE)
_ESCAPE = re.compile(r'\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-f]{4})|\\["\\/bfnrt]')

# A rule leaves a format's own fields alone, such as a dated model name. Users name their fields in
# the same way, so the value must look like the format's too.
_KEYWORD = re.compile(r"[a-z][a-z\d_./-]*|[A-Z_]+")
_MODEL = re.compile(r"(?:[A-Za-z/.]|\d+\w*/)[\w./:-]*(?:@\w+)?")
_VERSIONS = re.compile(r"[\w,=-]+")
_FORMAT_FIELDS = {
    **dict.fromkeys(["type", "object", "role", "status", "method"], _KEYWORD),
    **dict.fromkeys(["finish_reason", "stop_reason", "finishReason"], _KEYWORD),
    **dict.fromkeys(["model", "modelVersion"], _MODEL),
    **dict.fromkeys(["anthropic-version", "anthropic-beta", "openai-beta"], _VERSIONS),
}
# These are digests, signatures and ciphertext, which any change would spoil.
_OPAQUE_FIELDS = frozenset({
    "sha256", "signature", "thoughtSignature", "thought_signature", "encrypted_content",
    "obfuscation",
})  # fmt: skip
_OPAQUE = re.compile(r"[A-Za-z\d+/_-]{40,}+=*")
# Objects in which the user chooses the names, so that any field may hold a value.
_FREE_FORM_FIELDS = frozenset({
    "input", "args", "arguments", "functionResponse", "metadata", "variables",
})  # fmt: skip
# A tool's result is one too. At the top of a body, these names are the format's.
_RESULT_FIELDS = frozenset({"output", "json"})
_BASE64 = re.compile(r"(data:[^,]*;base64,)?[A-Za-z0-9+/_-]{256,}+=*")
# Fields whose text a stream delivers in pieces.
_STREAMED_FIELDS = frozenset({
    "content", "text", "delta", "arguments", "partial_json", "refusal", "transcript",
    "thinking", "reasoning", "reasoning_content", "summary", "token", "input", "response",
})  # fmt: skip
# Where an entry of `logprobs` spells its token, or the tokens that could have stood there.
_SPELLING = re.compile(
    r'"token"\s*:\s*"(?P<text>(?:[^"\\]|\\.)*+)"|"bytes"\s*:\s*(?P<bytes>\[[^]]*])'
)


# A number that is masked becomes a string that starts with this, and a number again on replay.
_WAS_NUMBER = "<number>"
_RESTORED_NUMBER = re.compile(rf"{_WAS_NUMBER}(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)")

Reach = Literal["values", "everything"]
"""What of a JSON body may hold a user's value: its strings and the numbers in tools' arguments and
results, but not the format's own fields; or, for a body of no model's format, all of it."""


class Edit(NamedTuple):
    """Replaces a stretch of text."""

    start: int
    end: int
    text: str


@dataclass(slots=True)
class _Container:
    """An open object or array. `indexes` say which choice, block or call of a reply it is."""

    path: tuple[str, ...] = ()
    parent: "_Container | None" = None
    is_free_form: bool = False
    start: int = 0
    end: int = 0
    key: str = ""
    indexes: dict[str, str] = field(default_factory=dict)

    def all_indexes(self) -> tuple[str, ...]:
        own = tuple(sorted(map(":".join, self.indexes.items())))
        return (*self.parent.all_indexes(), *own) if self.parent else own


class _String(NamedTuple):
    """A string and its place in the body. One with a `container` is a JSON literal's content."""

    start: int
    end: int
    text: str
    container: _Container | None = None
    key: str = ""
    is_number: bool = False
    is_of_format: bool = False


class Strings:
    """The texts in a body. In a stream, the pieces of one text count as that one text.

    The format's own names and values are left out, but for those that `is_wanted` picks.
    """

    def __init__(
        self,
        body: str,
        *,
        is_stream: bool = False,
        reach: Reach = "values",
        is_wanted: Callable[[str], object] | None = None,
    ) -> None:
        self._body = body
        spans = [(0, len(body))]
        if is_stream:
            spans = [line.span(1) for line in _EVENT_CONTENT.finditer(body)]
        texts: dict[Hashable, list[_String]] = {}
        for start, end in spans:
            for string in _strings_in(body, start, end, reach):
                if string.is_of_format and not (is_wanted and is_wanted(string.text)):
                    continue
                texts.setdefault(_channel(string, body, is_stream), []).append(string)
        self._pieces = list(texts.values())
        self.texts = ["".join(piece.text for piece in pieces) for pieces in self._pieces]

    def edited(self, edits: Iterable[list[Edit]]) -> str:
        """Return the body with each text's edits made, each in the piece where it starts."""
        changes = {
            change.start: change
            for pieces, own in zip(self._pieces, edits, strict=True)
            if own
            for piece, text in _edited_pieces(pieces, deque(own))
            for change in self._changes(piece, text)
        }
        return apply_edits(self._body, sorted(changes.values()))

    def _changes(self, piece: _String, text: str) -> Iterator[Edit]:
        encoded = self._encoded(piece, text)
        if piece.is_number:
            encoded = f'"{_WAS_NUMBER}{encoded}"'
        elif piece.container and (number := _RESTORED_NUMBER.fullmatch(text)):
            yield Edit(piece.start - 1, piece.end + 1, number[1])
            return
        yield Edit(piece.start, piece.end, encoded)
        entry = piece.container
        if entry and piece.key == "token" and "logprobs" in entry.path:
            for spelling in _SPELLING.finditer(self._body, entry.start, entry.end):
                if spelling["bytes"]:
                    yield Edit(*spelling.span("bytes"), str(list(text.encode(errors="replace"))))
                else:
                    yield Edit(*spelling.span("text"), encoded)

    def _encoded(self, piece: _String, text: str) -> str:
        if not piece.container:
            return text
        is_ascii = self._body[piece.start : piece.end].isascii()
        return (json.dumps(text) if is_ascii else json_text(text))[1:-1]


def _strings_in(body: str, start: int, end: int, reach: Reach) -> list[_String]:
    """The strings of a JSON object or array. Anything else is one string."""
    document = body[start:end]
    with suppress(ValueError):
        if looks_like_json(document) and parse_json(document) is not None:
            return [s for s in _literals(body, start, end, reach) if not _BASE64.fullmatch(s.text)]
    return [_String(start, end, document)]


def _literals(body: str, start: int, end: int, reach: Reach) -> Iterator[_String]:
    inner = _Container(is_free_form=reach == "everything")
    for token in _TOKEN.finditer(body, start, end):
        if token["index"]:
            inner.indexes[token["index_name"]] = token["index"]
        elif token["open"]:
            is_free = inner.is_free_form or (token[0] == "{" and _opens_free_form(inner))
            inner = _Container((*inner.path, inner.key), inner, is_free, token.start())
        elif token["number"]:
            if inner.is_free_form:
                yield _String(*token.span(), token[0], inner, is_number=True)
        elif (raw := token["string"]) is None:
            inner.end = token.end()
            inner = inner.parent or inner
        else:
            text = json.loads(f'"{raw}"') if "\\" in raw else raw
            if token["colon"]:
                inner.key = text
            if inner.is_free_form:
                key = inner.key if reach == "everything" and not token["colon"] else ""
                yield _String(*token.span("string"), text, inner, key)
            elif token["colon"] or _is_of_format(inner.key, text):
                yield _String(*token.span("string"), text, inner, is_of_format=True)
            elif not (inner.key in _OPAQUE_FIELDS and _OPAQUE.fullmatch(text)):
                yield _String(*token.span("string"), text, inner, inner.key)


def _opens_free_form(holder: _Container) -> bool:
    """Whether the object that is the value of `holder`'s current member is free-form."""
    is_nested = len(holder.path) > 1
    return holder.key in _FREE_FORM_FIELDS or (is_nested and holder.key in _RESULT_FIELDS)


def _is_of_format(name: str, value: str) -> bool:
    return name in _FORMAT_FIELDS and _FORMAT_FIELDS[name].fullmatch(value) is not None


def _channel(string: _String, body: str, is_stream: bool) -> Hashable:
    """Return a key that is the same for all the streamed pieces of one text."""
    container = string.container
    if container and string.key in _STREAMED_FIELDS:
        path = (*container.path, string.key)
        # Without `alt=sse`, Gemini streams the items of one array.
        is_gemini = "candidates" in path and (is_stream or body.startswith("["))
        is_piece = is_stream and (body.startswith("{") or {"delta", "choices"} & {*path})
        if is_gemini or is_piece or string.key == "token":
            return path, container.all_indexes()
    return string.start


def _edited_pieces(pieces: list[_String], edits: deque[Edit]) -> Iterator[tuple[_String, str]]:
    offset = 0
    for piece in pieces:
        size, own = len(piece.text), []
        while edits and edits[0].start < offset + size:
            start, end, text = edits.popleft()
            own.append(Edit(start - offset, min(end - offset, size), text))
            if end > offset + size:
                edits.appendleft(Edit(offset + size, end, ""))
        if own:
            yield piece, apply_edits(piece.text, own)
        offset += size


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that are in order and do not overlap."""
    parts, position = [], 0
    for edit in edits:
        parts += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join([*parts, text[position:]])


def looks_like_json(text: str) -> bool:
    """Whether a text starts as JSON does, as a call's arguments and many tools' results do."""
    return re.match(r'\s*(\{\s*["}]|\[\s*[{\["\]])', text) is not None


def unescaped(text: str) -> tuple[str, Callable[[int], int]]:
    """Read a text's JSON escapes. Also return a map from new positions to old ones."""
    positions, shifts = [], [0]

    def read(escape: re.Match[str]) -> str:
        character: str = json.loads(f'"{escape[0]}"')
        positions.append(escape.start() - shifts[-1])
        shifts.append(shifts[-1] + len(escape[0]) - 1)
        return character

    return _ESCAPE.sub(read, text), lambda at: at + shifts[bisect_left(positions, at)]
