"""Reading a stream of a compound file, the container of an .xls workbook. See [MS-CFB]."""

from collections.abc import Collection, Sequence
from struct import iter_unpack, unpack_from

_HEADER_SIZE, _ENTRY_SIZE, _MINI_SECTOR_SIZE, _MINI_STREAM_LIMIT = 512, 128, 64, 4096


def read_stream(data: bytes, names: Collection[str]) -> bytes:
    """Return the first stream that has one of these names, which are in lower case."""
    size = 1 << unpack_from("<H", data, 30)[0]
    table_count, first_entry, _, _, first_mini, _, more, more_count = unpack_from("<8I", data, 44)
    sectors = data[max(size, _HEADER_SIZE) :]
    places = _numbers(data[76:_HEADER_SIZE])
    for _ in range(min(more_count, len(sectors) // size)):
        *others, more = _numbers(sectors[more * size : (more + 1) * size])
        places += others
    table = _numbers(b"".join(sectors[at * size : (at + 1) * size] for at in places[:table_count]))
    entries = _chain(sectors, size, table, first_entry)
    for at in range(0, len(entries), _ENTRY_SIZE):
        name = entries[at : at + 64].decode("utf-16-le", "replace").partition("\0")[0]
        if name.lower() not in names:
            continue
        first, length = unpack_from("<II", entries, at + 116)
        if length >= _MINI_STREAM_LIMIT:
            return _chain(sectors, size, table, first)[:length]
        mini_sectors = _chain(sectors, size, table, unpack_from("<I", entries, 116)[0])
        mini_table = _numbers(_chain(sectors, size, table, first_mini))
        return _chain(mini_sectors, _MINI_SECTOR_SIZE, mini_table, first)[:length]
    raise ValueError("it holds no workbook")


def _numbers(data: bytes) -> list[int]:
    return [number for (number,) in iter_unpack("<I", data[: len(data) // 4 * 4])]


def _chain(sectors: bytes, size: int, table: Sequence[int], at: int) -> bytes:
    """Join the sectors of one stream. The table has the next of each."""
    pieces = list[bytes]()
    while at < len(table) and len(pieces) < len(table):  # A damaged chain may be a circle.
        pieces.append(sectors[at * size : (at + 1) * size])
        at = table[at]
    return b"".join(pieces)
