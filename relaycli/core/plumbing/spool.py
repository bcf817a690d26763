"""Collections that keep their values in a temporary file, and not in memory."""

import os
import pickle
import tempfile
from array import array
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Spool(Mapping[str, bytes]):
    """Bytes by name."""

    def __init__(self) -> None:
        import sqlite3

        self._table = sqlite3.connect("")  # With no name, it is a temporary file.
        self._table.execute("CREATE TABLE spool (key TEXT PRIMARY KEY, value BLOB)")

    def __setitem__(self, key: str, value: bytes) -> None:
        self._table.execute("REPLACE INTO spool VALUES (?, ?)", (key, value))

    def __getitem__(self, key: str) -> bytes:
        for (value,) in self._table.execute("SELECT value FROM spool WHERE key = ?", (key,)):
            return bytes(value)
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return (key for (key,) in self._table.execute("SELECT key FROM spool ORDER BY rowid"))

    def __len__(self) -> int:
        return int(self._table.execute("SELECT count(*) FROM spool").fetchone()[0])

    def close(self) -> None:
        self._table.close()


class SpooledList(Generic[_Item]):
    """A list that can only grow."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = array("Q")

    def append(self, item: _Item) -> None:
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file)

    def __getitem__(self, index: int) -> _Item:
        self._file.seek(self._offsets[index])
        item: _Item = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[_Item]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self._offsets)

    def close(self) -> None:
        self._file.close()
