"""Where a large cassette's records are, kept in the cache so that it opens without being read."""

import hashlib
import os
from array import array
from bisect import bisect_left
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from zlib import crc32

from relaycli.core.plumbing.jsontext import json_bytes, parse_json
from relaycli.core.plumbing.limits import MIB
from relaycli.core.plumbing.storage import cache_folder, cache_path, replacing
from relaycli.core.system.files import change_stamp
from relaycli.store import labels
from relaycli.store.records import Source

_FOLDER = "indexes-v1"
# An index of another layout fails its checksum, and is made again.
_LAYOUT = 2
# An entry is one 64-bit number: a bucket, and below it a record's offset.
_OFFSET_BITS, _BUCKETS = 40, 2**24
INDEXED_SIZES = range(4 * MIB, 2**_OFFSET_BITS)


def entry(subject: Hashable, offset: int) -> int:
    """Pack a record's offset with what it is looked up by, such as its request's digest."""
    return crc32(str(subject).encode(errors="replace")) % _BUCKETS << _OFFSET_BITS | offset


@dataclass(slots=True)
class SavedIndex:
    """Narrows a lookup to a few lines. It holds for one state of a file with no damage."""

    lines: int
    sources: list[Source]
    entries: "array[int]"
    _taken: set[int] = field(default_factory=set)

    @classmethod
    def load(cls, cassette: Path, status: os.stat_result) -> Self | None:
        """Return the index of the cassette as it is now, if there is one."""
        try:
            checksum, _, content = _path_for(cassette).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(content, status):
            return None
        head, _, entries = content.partition(b"\n")
        lines, sources = parse_json(head)
        return cls(lines, [Source(*each) for each in sources], array("Q", entries))

    def save(self, cassette: Path, status: os.stat_result) -> None:
        """Keep the index if the cache can be written. Without it, opening is only slower."""
        head = json_bytes([self.lines, [list(source) for source in self.sources]])
        content = head + b"\n" + self.entries.tobytes()
        with suppress(OSError):
            cache_folder(_FOLDER)
            with replacing(_path_for(cassette)) as file:
                file.writelines([_checksum(content, status), b"\n", content])

    def take(self, subject: Hashable) -> list[int]:
        """Return, once and in order, the offsets of the records that may be about `subject`."""
        first = entry(subject, 0)
        if first in self._taken:
            return []
        start, stop = (bisect_left(self.entries, first + end) for end in (0, 2**_OFFSET_BITS))
        if start < stop:
            self._taken.add(first)
        return [each - first for each in self.entries[start:stop]]


def _path_for(cassette: Path) -> Path:
    return cache_path(_FOLDER) / hashlib.sha256(bytes(cassette.resolve())).hexdigest()[:32]


def _checksum(content: bytes, status: os.stat_result) -> bytes:
    """Return a checksum of the index, the rules for match keys, and the cassette's state."""
    rules = crc32(Path(labels.__file__).read_bytes())
    return f"{_LAYOUT} {change_stamp(status)} {rules} {crc32(content)}".encode()
