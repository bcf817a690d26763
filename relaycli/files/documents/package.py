"""A document that is a zip file of parts, which are rewritten before a converter reads them."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, iterparse

from relaycli.files.documents.conversion import local_name, parse_xml, read_package, write_package

_STRICT_NAMESPACE = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/(main|math)\b")
_USUAL_NAMESPACE = rb"http://schemas.openxmlformats.org/\1/2006/\2"


class Link(NamedTuple):
    """A relationship from one part to another."""

    kind: str
    """The last word of its type, such as `image`."""
    part: str
    """Empty if the target is outside the file."""


class Archive:
    """Finds parts whatever the case of their names, and unpacks only those that are asked for."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = {_normal(name): name for name in archive.namelist()}
        self._links: dict[str, dict[str, Link]] = {}

    def name_of(self, path: str, base: str = "") -> str:
        """Return the part that a path in the part `base` names, or an empty string."""
        joined = posixpath.join("/", posixpath.dirname(base.replace("\\", "/")), path)
        whole = _normal(posixpath.normpath(joined))
        return self._names.get(whole) or self._names.get(unquote(whole), "")

    def read(self, name: str) -> bytes | None:
        """Return a part as it is stored."""
        stored = self._names.get(_normal(name))
        return self._archive.read(stored) if stored else None

    def elements(self, name: str) -> Iterator[tuple[str, Element]]:
        """Yield each element of a part as it ends, with its local name. A part may be absent."""
        if not name:
            return
        with self._archive.open(name) as file:
            for _, element in iterparse(file):
                yield local_name(element), element

    def links(self, name: str) -> dict[str, Link]:
        """Return a part's relationships by id. Those of the empty name are the file's own."""
        if name not in self._links:
            base = posixpath.basename(name.replace("\\", "/"))
            content = self.read(self.name_of(f"_rels/{base}.rels", name))
            self._links[name] = {}
            for each in parse_xml(content) if content else ():
                kind = each.get("Type", "").rpartition("/")[2]
                part = self.name_of(each.get("Target", ""), name)
                self._links[name][each.get("Id")] = Link(kind, part)
        return self._links[name]

    def target(self, name: str, link_id: str) -> str:
        """Return the part that a relationship leads to, or an empty string."""
        link = self.links(name).get(link_id)
        return link.part if link else ""

    def related(self, name: str, *kinds: str) -> list[str]:
        """List the parts to which a part has relationships of these kinds."""
        return [link.part for link in self.links(name).values() if link.kind in kinds and link.part]

    def linked(self, name: str, kind: str, usual: str) -> str:
        """Return the one part of a kind that a part links to, or else that of the usual name."""
        return next(iter(self.related(name, kind)), self.name_of(usual, name))


class Package(Archive):
    """Unpacks all markup. A tree that is changed in place is what `to_bytes` writes."""

    def __init__(self, data: bytes) -> None:
        super().__init__(zipfile.ZipFile(io.BytesIO(data)))
        self.parts = read_package(data)
        self._trees: dict[str, Any] = {}

    def tree(self, name: str) -> Any:
        """Return a part's root element, or `None` if there is no such part."""
        if name not in self._trees:
            content = self.parts.get(name)
            if not content:
                return None
            if name.startswith("word/"):
                content = _STRICT_NAMESPACE.sub(_USUAL_NAMESPACE, content)
            self._trees[name] = parse_xml(content)
        return self._trees[name]

    def to_bytes(self) -> bytes:
        """Pack the markup again."""
        from lxml import etree

        changed = {
            name: etree.tostring(root, encoding="utf-8") for name, root in self._trees.items()
        }
        return write_package(self.parts | changed)


def _normal(name: str) -> str:
    return name.replace("\\", "/").lstrip("/").lower()


def link_id(element: Any) -> str:
    """Return an element's `r:id`, which may stand beside an `id` of its own."""
    ids = (value for key, value in element.items() if key.endswith("relationships}id"))
    return str(next(ids, ""))
