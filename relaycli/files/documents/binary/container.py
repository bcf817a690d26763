"""The compound file that holds an old Office document's streams."""

import struct

_HEADER_BYTES, _ENTRY_BYTES, _SMALL_SECTOR_BYTES = 512, 128, 64
_SMALL_STREAM_BYTES = 4096
_LAST_SECTOR = 0xFFFFFFFA


def number(data: bytes | bytearray, at: int, size: int = 4) -> int:
    """Read an unsigned little-endian number."""
    return int.from_bytes(data[at : at + size], "little")


class Container:
    """Reads the streams at the top of a file, and overwrites them with as many bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self._sector = 1 << number(data, 30, 2)
        table_sectors = _numbers(data[76:_HEADER_BYTES])
        sector = number(data, 68)
        for _ in range(min(number(data, 72), len(data) // self._sector)):
            *more, sector = _numbers(self._read([self._start_of(sector)], self._sector))
            table_sectors += more
        starts = [self._start_of(each) for each in table_sectors if each < _LAST_SECTOR]
        self._table = _numbers(self._read(starts, self._sector))
        self._small_table = _numbers(self._read(self._starts(number(data, 60)), self._sector))
        directory = self._read(self._starts(number(data, 48)), self._sector)
        self._small_starts = self._starts(number(directory, 116))
        self._streams: dict[str, tuple[int, int]] = {}
        waiting, seen = [number(directory, 76)], set()
        while waiting:
            index = waiting.pop()
            entry = directory[index * _ENTRY_BYTES : (index + 1) * _ENTRY_BYTES]
            if entry and index not in seen:
                seen.add(index)
                name = entry[:64].decode("utf-16-le", "replace").partition("\0")[0]
                self._streams[name.lower()] = number(entry, 116), number(entry, 120)
                waiting += [number(entry, 68), number(entry, 72)]

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._streams

    def read(self, name: str) -> bytearray:
        """Return a copy of a stream, which is empty if there is none."""
        if name not in self:
            return bytearray()
        return bytearray(self._read(*self._pieces(name))[: self._streams[name.lower()][1]])

    def write(self, name: str, content: bytearray) -> None:
        starts, size = self._pieces(name)
        for index, start in enumerate(starts):
            piece = content[index * size : (index + 1) * size]
            self.data[start : start + len(piece)] = piece

    def _pieces(self, name: str) -> tuple[list[int], int]:
        first, length = self._streams[name.lower()]
        if length >= _SMALL_STREAM_BYTES:
            return self._starts(first), self._sector
        places = (
            divmod(each * _SMALL_SECTOR_BYTES, self._sector)
            for each in _chain(first, self._small_table)
        )
        return [self._small_starts[index] + offset for index, offset in places], _SMALL_SECTOR_BYTES

    def _starts(self, first: int) -> list[int]:
        return list(map(self._start_of, _chain(first, self._table)))

    def _start_of(self, sector: int) -> int:
        return (sector + 1) * self._sector

    def _read(self, starts: list[int], size: int) -> bytes:
        return b"".join(self.data[start : start + size] for start in starts)


def _numbers(data: bytes) -> list[int]:
    return list(struct.unpack_from(f"<{len(data) // 4}I", data))


def _chain(sector: int, table: list[int]) -> list[int]:
    sectors: dict[int, None] = {}
    while sector < len(table) and sector not in sectors:
        sectors[sector] = None
        sector = table[sector]
    return list(sectors)
