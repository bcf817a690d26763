"""The parts of an .xlsx or .xlsb file, and the links between them."""

import posixpath
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile


class Package:
    """Finds a part whatever the case of its name, and whichever slash the file has."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._names = {_normal(name): name for name in archive.namelist()}

    def __contains__(self, part: str) -> bool:
        return _normal(part) in self._names

    def open(self, part: str) -> IO[bytes]:
        return self._archive.open(self._names[_normal(part)])

    def elements(self, part: str) -> Iterator[tuple[str, Element]]:
        """Yield each element of a part as it ends, with its local name. A part may be absent."""
        if part not in self:
            return
        with self.open(part) as file:
            for _, element in iterparse(file):
                yield local_name(element.tag), element

    def links(self, part: str, kind: str) -> dict[str, str]:
        """Return the parts of one kind, such as "table", that a part links to, by their ids."""
        folder, name = posixpath.split(part)
        return {
            link.get("Id", ""): posixpath.normpath(posixpath.join(folder, link.get("Target", "")))
            for _, link in self.elements(posixpath.join(folder, "_rels", f"{name}.rels"))
            if link.get("Type", "").endswith(f"/{kind}")
        }

    def linked(self, part: str, kind: str, usual: str) -> str:
        """Return the one part of a kind that a part links to, or else its usual name."""
        return next(iter(self.links(part, kind).values()), usual)


def local_name(name: str) -> str:
    """Drop a name's namespace."""
    return name.rpartition("}")[2]


def attributes(element: Element) -> dict[str, str]:
    """Return an element's attributes by their local names."""
    return {local_name(name): value for name, value in element.items()}


def _normal(name: str) -> str:
    return name.replace("\\", "/").lstrip("/").lower()
