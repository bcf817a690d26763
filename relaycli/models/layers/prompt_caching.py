"""Making use of a provider's prompt cache, where a later call will read what this one writes.

This is below the cassette, so a request has the same digest with or without it.
"""

import math
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import accumulate

import anyio

from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    PromptReuse,
)
from relaycli.core.tokens import LEAST_CACHED_TOKENS, request_tokens
from relaycli.core.types import (
    END_OF_MESSAGE,
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
)

_ENTRY_SECONDS = 300
_MAX_FAILED_WRITERS = 3
_MAX_REMEMBERED = 4096


class PromptCaching(Layer):
    """Marks what a batch's rows share, and a history that is going on. A lone call has no mark.

    A history is going on if its caller says so, or if it continues a request that came through.
    """

    def __init__(self, inner: ModelRuntime) -> None:
        super().__init__(inner)
        self._entries: dict[int, _Entry] = {}
        self._sent: OrderedDict[int, None] = OrderedDict()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        reuse = options._context.reuse or PromptReuse()
        marks = self._history_marks(request, reuse)
        if not reuse.shared:
            return await self.inner.invoke(_marked(request, marks), options)
        request = _marked(request, marks | dict([reuse.shared]))
        entry = self._entries.setdefault(_shared_key(request, *reuse.shared), _Entry())
        async with entry.turn(options) as on_begun:

            def on_activity() -> None:
                on_begun()
                options.on_activity()

            watched = options._replace(
                on_activity=on_activity,
                on_keep_alive=options.on_keep_alive or options.on_activity,
            )
            return await self.inner.invoke(request, watched)

    def _history_marks(self, request: ModelInvocationRequest, reuse: PromptReuse) -> dict[int, int]:
        """Mark this request's end, the end of the one before, and the system prompt."""
        messages = request.messages
        keys = list(accumulate(map(_key, messages), lambda a, b: hash((a, b))))
        replies = [at for at, message in enumerate(messages) if at and message.role == "assistant"]
        is_going_on = replies and (reuse.is_conversation or keys[replies[-1] - 1] in self._sent)
        self._sent[keys[-1] if keys else 0] = None
        if len(self._sent) > _MAX_REMEMBERED:
            self._sent.popitem(last=False)
        # What continues a forced answer is its one repair.
        if not is_going_on or request.forced_tool or request_tokens(request) < LEAST_CACHED_TOKENS:
            return {}
        system = [0] if messages[0].role == "system" else []
        return dict.fromkeys([*system, replies[-1] - 1, len(messages) - 1], END_OF_MESSAGE)


class _Entry:
    """One beginning in the provider's cache. It can be read once a reply to it has begun."""

    def __init__(self) -> None:
        self._expires_at = -math.inf
        self._writing: anyio.Event | None = None
        self._failed_writers = 0

    @asynccontextmanager
    async def turn(self, options: ModelInvocationOptions) -> AsyncIterator[Callable[[], None]]:
        """Wait while another call writes the entry. Yield what to call when the reply has begun."""
        with options.cancellable(), options.waiting():
            while self._writing:
                await self._writing.wait()
        writing = None
        # Without a bound, calls that all fail would do so one at a time.
        if anyio.current_time() >= self._expires_at and self._failed_writers < _MAX_FAILED_WRITERS:
            writing = self._writing = anyio.Event()
            self._failed_writers += 1

        def release() -> None:
            if writing and not writing.is_set():
                self._writing = None
                writing.set()

        def on_begun() -> None:
            self._expires_at, self._failed_writers = anyio.current_time() + _ENTRY_SECONDS, 0
            release()

        try:
            yield on_begun
            on_begun()
        finally:
            release()


def _key(message: ModelMessage) -> int:
    return hash((message.role, message.text, *(part.sha256 for part in message.files)))


def _shared_key(request: ModelInvocationRequest, index: int, length: int) -> int:
    return hash((*map(_key, request.messages[:index]), request.messages[index].text[:length]))


def _marked(request: ModelInvocationRequest, marks: dict[int, int]) -> ModelInvocationRequest:
    if not marks:
        return request
    messages = [
        message.replace(cache_mark=marks[at]) if at in marks else message
        for at, message in enumerate(request.messages)
    ]
    return request.replace(messages=messages)
