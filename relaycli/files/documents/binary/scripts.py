"""The superscripts and subscripts of .xls and .xlsb cells, so that 10⁶ is not read as 106."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from struct import iter_unpack

from relaycli.files.documents.binary.container import number
from relaycli.files.documents.binary.records import Entry, joined_records, xlsb_records, xlsb_string
from relaycli.files.documents.conversion import super_or_subscript
from relaycli.files.documents.package import Archive

_FONT, _STRINGS, _XLSB_FONT, _XLSB_STRING = 0x0031, 0x00FC, 43, 19
_IS_WIDE, _HAS_PHONETICS, _HAS_RUNS = 1, 4, 8
_RAISED = 1

_RichText = tuple[str, bytes]
"""A text and its runs, each of which is where it starts and the number of its font."""


def xls_scripts(shared: list[Entry]) -> dict[int, str]:
    """Spell out the shared texts that have any, by their index."""
    shifts = [number(body, 8, 2) for kind, body, _ in shared if kind == _FONT]
    shifts.insert(4, 0)  # No font has that number.
    return _spelled_out(_xls_texts(joined_records(shared, _STRINGS)), shifts)


def xlsb_scripts(package: Archive) -> dict[int, str]:
    """Spell out the shared texts that have any, by their index."""
    styles, strings = (
        xlsb_records(package.read(package.linked("xl/workbook.bin", kind, f"{kind}.bin")) or b"")
        for kind in ("styles", "sharedStrings")
    )
    shifts = [number(body, 6, 2) for kind, body, _ in styles if kind == _XLSB_FONT]
    texts = (_xlsb_text(body) for kind, body, _ in strings if kind == _XLSB_STRING)
    return _spelled_out(texts, shifts)


def _spelled_out(texts: Iterable[_RichText], shifts: list[int]) -> dict[int, str]:
    is_raised = {font: shift == _RAISED for font, shift in enumerate(shifts) if shift}
    spelled = {}
    for index, (text, runs) in enumerate(texts if is_raised else ()):
        units, whole = text.encode("utf-16-le"), ""
        edges = [(0, -1), *iter_unpack("<HH", runs), (len(units), -1)]
        for (start, font), (end, _) in pairwise(edges):
            piece = units[2 * start : 2 * end].decode("utf-16-le", "replace")
            if font in is_raised:
                piece = super_or_subscript(piece, is_raised=is_raised[font])
            whole += piece
        if whole != text:
            spelled[index] = whole
    return spelled


def _xlsb_text(body: bytes) -> _RichText:
    text, end = xlsb_string(body, 1)
    count = number(body, end) if body[0] & 1 else 0
    return text, body[end + 4 : end + 4 + 4 * count]


def _xls_texts(bodies: list[bytes]) -> Iterator[_RichText]:
    """Read the shared texts. One that goes on in the next record says anew how wide it is."""
    data, lengths = b"".join(bodies), map(len, bodies)
    at, record_end = 8, 0
    while at < len(data):
        left, flags = number(data, at, 2), data[at + 2]
        at += 3
        runs = phonetics = 0
        if flags & _HAS_RUNS:
            runs, at = 4 * number(data, at, 2), at + 2
        if flags & _HAS_PHONETICS:
            phonetics, at = number(data, at), at + 4
        units = b""
        while left:
            while record_end < at:
                record_end += next(lengths, len(data))
            if at == record_end:
                flags, at = data[at], at + 1
                continue
            width, codec = (2, "utf-16-le") if flags & _IS_WIDE else (1, "latin-1")
            count = min(left, max((record_end - at) // width, 1))
            piece = data[at : at + count * width].decode(codec, "surrogatepass")
            units += piece.encode("utf-16-le", "surrogatepass")
            left, at = left - count, at + count * width
        yield units.decode("utf-16-le", "replace"), data[at : at + runs]
        at += runs + phonetics
