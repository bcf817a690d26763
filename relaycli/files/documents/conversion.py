"""What the converters share. All of them run in the documents' subprocess."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from relaycli.core.plumbing.limits import MAX_EXPANDED_BYTES, in_mib

Picture = tuple[bytes, int]
"""An image, and the number of characters of text that would count for as much of a document."""

Converted = tuple[str, list[str], list[Picture]]
"""A file's text, a clause for each kind of loss, and the pictures that it labels."""

SAVE_AS_PDF = "Save it as PDF."

_MARKUP = re.compile(r"(?i)(\.(xml|rels|vml|opf|ncx|css|x?html?)|mimetype)$")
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


def require_text(shown: Iterable[str], converted: str) -> None:
    """Raise if the conversion lacks any letter or digit that the file shows."""
    lacking = Counter("".join(shown)) - Counter(converted)
    if any(map(str.isalnum, lacking)):
        raise UnreadableError(
            f"some of its text is in a form that relay cannot read. {SAVE_AS_PDF}"
        )


def is_page_number(text: str) -> bool:
    """Whether a header or a footer says nothing once its page numbers are taken out."""
    return re.fullmatch(r"(?i)(page|of|\W)*+", text) is not None


def read_package(data: bytes) -> dict[str, bytes]:
    """Return the parts of a zip file, of which only the markup is unpacked."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > MAX_EXPANDED_BYTES:
        raise UnreadableError(f"it expands past the limit of {in_mib(MAX_EXPANDED_BYTES)}")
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


def local_name(element: Any) -> str:
    """Return an element's tag without its namespace."""
    return str(element.tag).rpartition("}")[2]


def attribute(element: Any, name: str, default: str = "") -> str:
    """Return an attribute, in whichever namespace it is. `element` may be `None`."""
    if element is not None:
        for key, value in element.items():
            if key.rpartition("}")[2] == name:
                return str(value)
    return default


def attributes(element: Any) -> dict[str, str]:
    """Return an element's attributes by their local names."""
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def is_true(element: Any, name: str) -> bool:
    """Whether a boolean attribute is there and true."""
    return attribute(element, name) in ("1", "true")


def remove(element: Any) -> None:
    """Take an element out of its tree, and leave the text that follows it."""
    replace_with_text(element, "")


def replace_with_text(element: Any, text: str) -> None:
    """Put text in an element's place."""
    parent, previous = element.getparent(), element.getprevious()
    if parent is None:
        return
    text += element.tail or ""
    if previous is None:
        parent.text = (parent.text or "") + text
    else:
        previous.tail = (previous.tail or "") + text
    parent.remove(element)


class UnreadableError(ValueError):
    """The file is valid, but relay cannot give all that it shows."""
