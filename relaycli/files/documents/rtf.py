"""RTF, rewritten so that anydoc gives what it shows and nothing else."""

import re
from collections.abc import Iterator
from typing import NamedTuple, Union

from relaycli.files.documents.anydoc_text import markdown_of
from relaycli.files.documents.conversion import is_page_number, super_or_subscript
from relaycli.files.documents.insertions import Insertions

_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d+)? ?|\\'[\da-fA-F]{2}|\\.|[{}]|[^\\{}]+", re.DOTALL)
_MARGIN = re.compile(r"(header|footer)([lrf]?)")
_CHARACTERS = (
    *("u", "tab", "line", "emdash", "endash", "bullet", "lquote", "rquote", "ldblquote"),
    *("rdblquote", "chftn"),
)
_NOT_TEXT = ("fonttbl", "colortbl", "stylesheet", "info", "listtable", "listoverridetable")
_TWIPS_PER_PIXEL = 15
_UNSET_RESULT = 25


class _Token(NamedTuple):
    raw: bytes
    word: str = ""
    number: int | None = None


_Group = list[Union[_Token, "_Group"]]


class _Look(NamedTuple):
    is_hidden: bool = False
    is_deleted: bool = False
    shift: int = 0
    """1 for a superscript, and -1 for a subscript."""


def rtf_text(data: bytes, insertions: Insertions) -> str:
    """Convert a file, with its pictures, comments, form fields, headers and footers."""
    return markdown_of(_Rewriter(_parsed(data), insertions).rewritten())


def _parsed(data: bytes) -> _Group:
    top: _Group = []
    open_groups, at = [top], 0
    while found := _TOKEN.match(data, at):
        at = found.end()
        if found[0] == b"{":
            open_groups[-1].append([])
            open_groups.append(_groups(open_groups[-1][-1:])[0])
        elif found[0] == b"}":
            if len(open_groups) > 1:
                open_groups.pop()
        elif found[1] == b"bin":
            end = at + max(int(found[2] or 0), 0)
            open_groups[-1].append(_Token(data[at:end].hex().encode()))
            at = end
        elif found[0].strip(b"\r\n"):
            number = int(found[2]) if found[2] else None
            # A space ends the word, whatever comes to stand after it.
            raw = found[0].rstrip(b" ") + b" " if found[1] else found[0]
            open_groups[-1].append(_Token(raw, (found[1] or b"").decode(), number))
    return _groups(top)[0]


def _groups(group: _Group) -> list[_Group]:
    return [each for each in group if isinstance(each, list)]


def _tokens(group: _Group) -> list[_Token]:
    return [each for each in group if isinstance(each, _Token)]


def _name(group: _Group) -> str:
    return next((token.word for token in _tokens(group[:2]) if token.word), "")


def _numbers(group: _Group) -> dict[str, int]:
    return {token.word: 1 if token.number is None else token.number for token in _tokens(group)}


def _named(group: _Group, name: str) -> Iterator[_Group]:
    for inner in _groups(group):
        if _name(inner) == name:
            yield inner
        else:
            yield from _named(inner, name)


def _is_optional(group: _Group) -> bool:
    return group[:1] == [_Token(b"\\*")]


def _written(group: _Group) -> bytes:
    pieces = (each.raw if isinstance(each, _Token) else _written(each) for each in group)
    return b"{" + b"".join(pieces) + b"}"


def _is_text(token: _Token) -> bool:
    return token.word in _CHARACTERS or not (token.word or token.raw == b"\\*")


def _own_text(group: _Group) -> bytes:
    return b"".join(filter(None, (token.raw for token in _tokens(group) if _is_text(token))))


def _is_only_page_number(margin: _Group) -> bool:
    def words(group: _Group) -> bytes:
        if _name(group) in ("pict", "shp", "shppict"):
            return b"picture"
        is_number = _name(group) == "field" and re.search(rb"\b(NUM)?PAGES?\b", _written(group))
        if is_number or _is_optional(group):
            return b""
        own = b"".join(each.raw for each in _tokens(group) if _is_text(each) and each.word != "tab")
        return b" ".join([own, *map(words, _groups(group))])

    return is_page_number(words(margin).decode("latin-1"))


class _Rewriter:
    def __init__(self, document: _Group, insertions: Insertions) -> None:
        self._document, self._insertions = document, insertions
        self._margins: dict[str, dict[bytes, None]] = {"header": {}, "footer": {}}
        self._settings = _numbers(document)
        self._author = b""
        self._hidden_styles = {
            (token.word, token.number)
            for sheet in _named(document, "stylesheet")
            for style in _groups(sheet)
            for token in _tokens(style)[:2]
            if token.word in ("s", "cs") and _numbers(style).get("v")
        }

    def rewritten(self) -> bytes:
        body = self._content(self._document, _Look())
        # Headers go after the tables of fonts and styles, which they use.
        tables = [
            at
            for at, each in enumerate(self._document)
            if isinstance(each, list) and _name(each) in _NOT_TEXT
        ]
        start = max(tables, default=0) + 1
        headers, footers = (
            b"".join(b"{\\pard\\plain %b\\par}" % each for each in self._margins[kind])
            for kind in ("header", "footer")
        )
        ending = footers and b"\\par " + footers
        return b"{%b%b%b%b}" % (b"".join(body[:start]), headers, b"".join(body[start:]), ending)

    def _content(self, group: _Group, look: _Look) -> list[bytes]:
        pieces, previous = [], ""
        for each in group:
            if isinstance(each, list):
                pieces.append(self._group(each, look))
                continue
            look = self._changed(look, each)
            if not _is_text(each):
                pieces.append(each.raw)
            elif look.is_hidden or look.is_deleted:
                pieces.append(b"")
            elif look.shift and previous != "u" and re.fullmatch(rb"[ -\[\]-~\r\n]+", each.raw):
                pieces.append(self._shifted(each.raw, is_raised=look.shift > 0))
            else:
                pieces.append(each.raw)
            previous = each.word
        return pieces

    def _changed(self, look: _Look, token: _Token) -> _Look:
        is_on = token.number != 0
        match token.word:
            case "plain":
                return _Look()
            case "v":
                return look._replace(is_hidden=is_on)
            case "s" | "cs" if (token.word, token.number) in self._hidden_styles:
                return look._replace(is_hidden=True)
            case "deleted":
                return look._replace(is_deleted=is_on)
            case "super" | "sub" | "nosupersub":
                return look._replace(shift={"super": 1, "sub": -1}.get(token.word, 0) * is_on)
            case "up":  # In half points. Text is often nudged a little with no meaning.
                return look._replace(shift=int(token.number is None or token.number >= 6))
        return look

    def _shifted(self, raw: bytes, *, is_raised: bool) -> bytes:
        text = re.sub(r"[\r\n]", "", raw.decode())
        spelled = super_or_subscript(text, is_raised=is_raised)
        return raw if spelled == text else self._insertions.inline(spelled).encode()

    def _group(self, group: _Group, look: _Look) -> bytes:
        name = _name(group)
        if margin := _MARGIN.fullmatch(name):
            switch = {"f": "titlepg", "l": "facingp"}.get(margin[2])
            if (not switch or switch in self._settings) and not _is_only_page_number(group):
                self._margins[margin[1]][b"".join(self._content(group[1:], _Look()))] = None
            return b""
        is_hidden = look.is_hidden or look.is_deleted
        if name == "nonshppict" or (
            is_hidden and name in ("pict", "shppict", "shp", "footnote", "field")
        ):
            return b""
        match name:
            case "pict":
                return self._picture(group)
            case "shppict":
                return b"".join(map(self._picture, _named(group, "pict")))
            case "shp":
                return self._shape(group, look)
            case "atnauthor":
                self._author = _own_text(group)
                return b""
            case "annotation":
                return b"" if is_hidden else self._comment(group)
            case "field":
                return self._form_field(group) + b"{%b}" % b"".join(self._content(group, look))
        if name in _NOT_TEXT or (_is_optional(group) and name not in ("footnote", "shpinst")):
            return _written(group)
        return b"{%b}" % b"".join(self._content(group, look))

    def _picture(self, group: _Group) -> bytes:
        digits = re.sub(rb"[^\da-fA-F]", b"", _own_text(group))
        given = _numbers(group)
        goals = given.get("picwgoal", 0), given.get("pichgoal", 0)
        size, crop = None, tuple[float, ...]()
        if all(goals):
            width = goals[0] * given.get("picscalex", 100) / 100 / _TWIPS_PER_PIXEL
            size = width, goals[1] * given.get("picscaley", 100) / 100 / _TWIPS_PER_PIXEL
            crop = tuple(
                given.get(f"piccrop{side}", 0) / goals[at % 2] for at, side in enumerate("ltrb")
            )
        data = bytes.fromhex(digits[: len(digits) // 2 * 2].decode())
        return self._insertions.picture(data, size, crop).encode()

    def _shape(self, group: _Group, look: _Look) -> bytes:
        properties = {
            _own_text(name).strip(): value
            for each in _named(group, "sp")
            for name, value in zip(_named(each, "sn"), _named(each, "sv"), strict=False)
        }
        if _own_text(properties.get(b"fHidden", [])).strip() == b"1":
            return b""
        if b"pib" in properties:
            return b"".join(map(self._picture, _named(properties[b"pib"], "pict")))
        if watermark := _own_text(properties.get(b"gtextUNICODE", [])):
            return b"{%b%b%b}" % (self._mark("[Watermark: "), watermark, self._mark("]"))
        return b"{%b}" % b"".join(self._content(group, look))

    def _comment(self, group: _Group) -> bytes:
        def words(inner: _Group) -> Iterator[bytes]:
            for each in inner:
                if isinstance(each, list):
                    yield from () if _is_optional(each) else words(each)
                elif _is_text(each) or each.word == "uc":
                    yield each.raw
                elif each.word == "par":
                    yield b" "

        text = b"".join(words(_parsed(b"{%b}" % b"".join(self._content(group, _Look()))))).strip()
        by = self._author and b" by " + self._author
        return b"{ %b%b: %b%b}" % (self._mark("[Comment"), by, text, self._mark("]"))

    def _form_field(self, field: _Group) -> bytes:
        for form in _named(field, "formfield"):
            given = _numbers(form)
            for inner in _groups(form):
                given |= _numbers(inner)
            chosen = given.get("ffres", _UNSET_RESULT)
            if chosen == _UNSET_RESULT:
                chosen = given.get("ffdefres", 0)
            if given.get("fftype") == 1:
                return self._mark("☒" if chosen else "☐")
            if given.get("fftype") == 2:
                return b"{%b}" % b"".join(
                    map(_own_text, list(_named(form, "ffl"))[chosen : chosen + 1])
                )
        return b""

    def _mark(self, text: str) -> bytes:
        return self._insertions.inline(text).encode()
