"""What the converters share. All of them run in the documents' subprocess."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from relaycli.plumbing.limits import MAX_EXPANDED_BYTES, in_mib

Converted = tuple[str, list[str]]
"""A file's text, and its losses: a clause for each kind of content that the text lacks."""

PICTURES_LEFT_OUT = "pictures are left out; a PDF would keep them"
COMMENTS_LEFT_OUT = "comments are left out"
_UNREAD = "some of its text could not be read, and is left out"

_MARKUP = re.compile(r"(?i)(\.(xml|rels|opf|ncx|x?html?)|mimetype)$")
_PLAIN = "0123456789+-\u2212=()"
_RAISED = str.maketrans(_PLAIN, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾")
_LOWERED = str.maketrans(_PLAIN, "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎")
# These need no marking: ordinal suffixes, trade marks and footnote signs.
_UNAMBIGUOUS_INLINE = r"(?i)st|nd|rd|th|er?|re|[eè]me|[ºª]|tm|\[.*\]|\W*"


def super_or_subscript(text: str, *, is_raised: bool) -> str:
    """Write a superscript or a subscript so that it cannot be read as part of a word or number."""
    bare = text.strip()
    if set(bare) <= set(_PLAIN):
        return text.translate(_RAISED if is_raised else _LOWERED)
    if re.fullmatch(_UNAMBIGUOUS_INLINE, bare):
        return text
    return text.replace(bare, f"{'^' if is_raised else '_'}({bare})")


def missing_text(shown: Iterable[str], converted: str) -> list[str]:
    """Return a loss if the conversion lacks any letter or digit that the file shows."""
    lacking = Counter("".join(shown)) - Counter(converted)
    return [_UNREAD] if any(map(str.isalnum, lacking)) else []


def read_package(data: bytes) -> dict[str, bytes]:
    """Return the parts of a zip file, of which only the markup is unpacked."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > MAX_EXPANDED_BYTES:
        raise TooLargeError(f"it expands past the limit of {in_mib(MAX_EXPANDED_BYTES)}")
    return {
        name: archive.read(name) if _MARKUP.search(name) else b"" for name in archive.namelist()
    }


def write_package(parts: Mapping[str, bytes]) -> bytes:
    """Pack parts into a zip file again."""
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return output.getvalue()


def parse_xml(content: bytes) -> Any:
    """Parse a part. No entity is expanded, and nothing is fetched."""
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, huge_tree=True)
    return etree.fromstring(content, parser)


class TooLargeError(ValueError):
    """The file is valid, but past a size limit."""
