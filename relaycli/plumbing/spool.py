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
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}

    def __setitem__(self, key: str, value: bytes) -> None:
        self._places[key] = (self._file.seek(0, os.SEEK_END), len(value))
        self._file.write(value)

    def __getitem__(self, key: str) -> bytes:
        offset, size = self._places[key]
        self._file.seek(offset)
        return self._file.read(size)

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def close(self) -> None:
        self._file.close()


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
