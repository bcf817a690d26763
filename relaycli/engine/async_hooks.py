"""Async functions as the hooks that watch a turn. Those are called from code that cannot wait."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from relaycli.core.plumbing.tasks import is_async, ungrouped
from relaycli.engine.session_options import SessionOptions

_WATCHERS = (
    "on_text",
    "on_reasoning",
    "on_tool_call",
    "on_tool_result",
    "on_status",
    "on_notice",
    "on_retry",
    "on_abandoned",
)
_Hook = Callable[..., Awaitable[object]]


def has_async_hooks(options: SessionOptions) -> bool:
    """Whether a turn with these options needs `AsyncHooks`."""
    return any(is_async(getattr(options, name)) for name in _WATCHERS)


class AsyncHooks:
    """Has `options` whose async hooks only queue their calls, for `running` to await in order."""

    def __init__(self, options: SessionOptions) -> None:
        self._send, self._receive = anyio.create_memory_object_stream[_Hook](math.inf)
        queueing: dict[str, Any] = {}
        for name in _WATCHERS:
            hook = getattr(options, name)
            if is_async(hook):
                queueing[name] = partial(self._queue, hook)
        self.options = replace(options, **queueing)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Await the calls as they come. Unless it is cancelled, the block ends after the last."""
        failure = None
        with ungrouped(), self._receive:
            async with anyio.create_task_group() as group:
                group.start_soon(self._await_calls)
                try:
                    yield
                except Exception as error:
                    failure = error  # Raised here, it would cancel the calls that are queued.
                finally:
                    self._send.close()
        if failure:
            raise failure

    def _queue(self, hook: _Hook, *arguments: object) -> None:
        self._send.send_nowait(partial(hook, *arguments))

    async def _await_calls(self) -> None:
        async for call in self._receive:
            await call()
