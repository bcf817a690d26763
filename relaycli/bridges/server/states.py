"""Remembering the parts of a reply that clients do not send back."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from relaycli.core.digest import invocation_digest
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes
from relaycli.core.plumbing.limits import MIB
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelToolCall,
    ProviderState,
    ToolCallPart,
)
from relaycli.models.wire.responses.requests import is_reference

_V = TypeVar("_V")

_MAX_BYTES = 64 * MIB
_ENTRY_OVERHEAD_BYTES = 512


class _LruCache(Generic[_V]):
    """A least-recently-used cache, limited by the total size of its entries."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._entries: OrderedDict[str, tuple[_V, int]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put(self, key: str, value: _V, size: int) -> None:
        size += _ENTRY_OVERHEAD_BYTES
        _, replaced = self._entries.pop(key, (None, 0))
        self._entries[key] = value, size
        self._room += replaced - size
        while self._room < 0:
            _, (_, evicted) = self._entries.popitem(last=False)
            self._room += evicted

    def get(self, key: str) -> _V | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]


class StateMemory:
    """Provider state, such as signed thinking, keyed by tool call and limited to `max_bytes`."""

    def __init__(self, max_bytes: int = _MAX_BYTES) -> None:
        self._states = _LruCache[ProviderState](max_bytes)

    def keep(self, reply: ModelInvocationResult) -> None:
        state = reply.provider_state
        if not state or not reply.tool_calls:
            return
        size = len(json_bytes(state.data))
        for key in _keys(reply.tool_calls):
            self._states.put(key, state, size)

    def restore(self, request: ModelInvocationRequest) -> ModelInvocationRequest:
        if not self._states:
            return request
        return request.replace(messages=[self._with_state(m) for m in request.messages])

    def _with_state(self, message: ModelMessage) -> ModelMessage:
        for key in _keys(message.tool_calls):
            if state := self._states.get(key):
                return message.replace(provider_state=state)
        return message


class ItemMemory:
    """The items of recent responses. By default, the AI SDK sends back only their ids."""

    def __init__(self) -> None:
        self._items = _LruCache[JsonObject](_MAX_BYTES)

    def keep(self, items: list[JsonObject]) -> None:
        for item in items:
            self._items.put(item["id"], item, len(json_bytes(item)))

    def restore(self, body: object) -> object:
        if not (isinstance(body, dict) and isinstance(items := body.get("input"), list)):
            return body
        return body | {"input": [self._resolved(item) for item in items]}

    def _resolved(self, item: object) -> object:
        if isinstance(item, dict) and is_reference(item):
            return self._items.get(str(item.get("id"))) or item
        return item


def _keys(calls: Iterable[ModelToolCall | ToolCallPart]) -> Iterator[str]:
    """Yield each call's digest and id. Some servers reuse ids, and some clients edit arguments."""
    for call in calls:
        yield invocation_digest([call.id, call.name, call.input])
        yield call.id
