"""A page's characters, and those whose font does not say what they are."""

import ctypes
import re
from collections.abc import Collection
from typing import Any, NamedTuple

_UNKNOWN = "\ufffd"
_UNKNOWN_SHOWN = "[?]"
# Control codes, surrogates and private use. PDFium writes a hyphen that ends a line as code 2.
_MEANINGLESS = re.compile(
    "[\x00\x01\x03-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\uf8ff\ufffd\U000f0000-\U0010ffff]"
)
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
# Word and LibreOffice write their bullets with these private codes.
_OFFICE_BULLETS = "\uf0b7\uf0a7\uf0d8\uf076"
_WINGDINGS = {"o": "☐", "q": "☐", "¨": "☐", "û": "✗", "ü": "✓", "ý": "☒", "þ": "☑"}
# Beside a single letter it may be an accent or a bracket in a formula.
_IN_A_WORD = r"(\w\w|\d)\ufffd|\ufffd(\w\w|\d)|\w\ufffd+\w"
_MAX_SYMBOLS = 8  # More kinds of unknown glyph than this are an alphabet.
_MAX_SYMBOLS_IN_A_ROW = 2


class Characters(NamedTuple):
    """What is written on a page."""

    each: list[str]
    """What stands for each of PDFium's characters."""
    text: str
    has_unknown_symbols: bool = False
    has_unknown_words: bool = False


def read_characters(textpage: Any, hidden: Collection[int]) -> Characters:
    """Read a page's characters, with a space in the place of those that are hidden."""
    from pypdfium2 import raw

    handle, indexes = textpage.raw, range(textpage.count_chars())
    text = codes = textpage.get_text_range()
    if len(text) != len(indexes) or "\ufffe" in text:
        codes = "".join(chr(min(raw.FPDFText_GetUnicode(handle, at), 0x10FFFF)) for at in indexes)
    chars = list(codes)
    unknown = {found.start() for found in _MEANINGLESS.finditer(codes)}
    for pair in _SURROGATE_PAIR.finditer(codes):
        char = pair[0].encode("utf-16", "surrogatepass").decode("utf-16")
        chars[pair.start() : pair.end()] = char, ""
        unknown.discard(pair.start() + 1)
        if not _MEANINGLESS.match(char):
            unknown.discard(pair.start())
    # For a glyph with no Unicode, PDFium gives its number, which may look like any letter.
    has_no_map = raw.FPDFText_HasUnicodeMapError
    unknown.update(at for at in indexes if has_no_map(handle, at) == 1 and codes[at] != " ")
    unknown = {at for at in unknown if at not in hidden and codes[at] not in _OFFICE_BULLETS}
    if not (unknown or hidden):
        return Characters(chars, text)
    glyphs = {at: chars[at] for at in unknown}
    for at in hidden:
        chars[at] = "\0"
    for at in unknown:
        chars[at] = _dingbat(textpage, at, codes[at]) or _UNKNOWN
    return _with_symbols(chars, {at: glyphs[at] for at in unknown if chars[at] == _UNKNOWN})


def _dingbat(textpage: Any, at: int, code: str) -> str:
    """Return the tick or the box that a character of Wingdings is, or ""."""
    from pypdfium2 import raw

    name = ctypes.create_string_buffer(128)
    raw.FPDFText_GetFontInfo(textpage, at, name, len(name), None)
    if not re.search(rb"(?i)wingdings(-regular)?$", name.value):
        return ""
    return _WINGDINGS.get(chr(ord(code) % 0xF000), "")


def _with_symbols(chars: list[str], glyphs: dict[int, str]) -> Characters:
    """Tell unknown words from symbols that stand alone, such as bullets."""
    line_up = "".join(char or "\1" for char in chars)  # Its indexes are those of `chars`.

    def kinds_in(span: re.Match[str]) -> int:
        found = [glyphs[at] for at in range(*span.span()) if at in glyphs]
        nameless = [glyph for glyph in found if glyph in (_UNKNOWN, "\0")]  # Any may differ.
        return len(set(found) - set(nameless)) + len(nameless)

    words = re.finditer(f"[{_UNKNOWN}\1]+", line_up)
    rows = re.finditer(f"{_UNKNOWN}[ \1{_UNKNOWN}]*", line_up)
    if glyphs and (
        len(set(glyphs.values())) > _MAX_SYMBOLS
        or not re.search(r"\w", line_up)
        or re.search(_IN_A_WORD, line_up)
        or any(kinds_in(word) > 1 for word in words)
        or any(kinds_in(row) > _MAX_SYMBOLS_IN_A_ROW for row in rows)
    ):
        return Characters([], "", has_unknown_words=True)
    starts = {found.start() for found in re.finditer(rf"(?m)^{_UNKNOWN}(?= +\S)", line_up)}
    are_bullets = len({glyphs[at] for at in starts}) == 1  # Two kinds may be ticks and crosses.
    for at in glyphs:
        chars[at] = "•" if are_bullets and at in starts else _UNKNOWN_SHOWN
    text = re.sub("(?m)^[ \0]*\0[ \0]*(\r\n)?", "", "".join(chars))
    text = re.sub("(?<![ \0])[ \0]*\0[ \0]*", " ", text)
    each = [char.replace("\0", " ") for char in chars]
    return Characters(each, text, has_unknown_symbols=_UNKNOWN_SHOWN in chars)
