"""A cache of limited size, for what a server keeps from one request to the next."""

from collections import OrderedDict
from typing import Generic, TypeVar

from relaycli.plumbing.limits import MIB

_V = TypeVar("_V")

MAX_BYTES = 64 * MIB
_ENTRY_OVERHEAD_BYTES = 512


class LruCache(Generic[_V]):
    """Forgets what was used longest ago, once its entries come to more than `max_bytes`."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._room = max_bytes
        self._entries: OrderedDict[str, tuple[_V, int]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put(self, key: str, value: _V, size: int) -> None:
        size += _ENTRY_OVERHEAD_BYTES
        self._room += self._entries.pop(key, (None, 0))[1] - size
        self._entries[key] = value, size
        while self._room < 0:
            self._room += self._entries.popitem(last=False)[1][1]

    def get(self, key: str) -> _V | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]
