"""Remembering provider state, such as signed thinking, that clients do not send back."""

from collections import OrderedDict

from relaycli.core.digest import invocation_digest
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelToolCall,
    ProviderState,
    ToolCallPart,
)
from relaycli.plumbing.jsontext import json_bytes
from relaycli.plumbing.limits import MIB

_MAX_BYTES = 64 * MIB
_ENTRY_OVERHEAD_BYTES = 512


class StateMemory:
    """LRU cache of provider state, keyed by tool-call id and limited to `most_bytes`."""

    def __init__(self, most_bytes: int = _MAX_BYTES) -> None:
        self._room = most_bytes
        self._entries: OrderedDict[str, tuple[ProviderState, int]] = OrderedDict()

    def keep(self, reply: ModelInvocationResult) -> None:
        if not (state := reply.provider_state) or not reply.tool_calls:
            return
        size = len(json_bytes(state.data)) + _ENTRY_OVERHEAD_BYTES
        for key in (key for call in reply.tool_calls for key in _keys(call)):
            self._room += self._entries.pop(key, (None, 0))[1] - size
            self._entries[key] = state, size
        while self._room < 0:
            self._room += self._entries.popitem(last=False)[1][1]

    def restore(self, request: ModelInvocationRequest) -> ModelInvocationRequest:
        if not self._entries:
            return request
        return request.replace(messages=[self._with_state(m) for m in request.messages])

    def _with_state(self, message: ModelMessage) -> ModelMessage:
        for key in (key for call in message.tool_calls for key in _keys(call)):
            if key in self._entries:
                self._entries.move_to_end(key)
                return message.replace(provider_state=self._entries[key][0])
        return message


def _keys(call: ModelToolCall | ToolCallPart) -> tuple[str, str]:
    """Key by content as well as by id: some servers reuse ids, and some clients edit arguments."""
    return invocation_digest([call.id, call.name, call.input]), call.id
