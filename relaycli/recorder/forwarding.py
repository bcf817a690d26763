"""One live exchange: the provider's bytes go to the program as they come, and are kept."""

import time
from collections.abc import AsyncIterator, Callable
from urllib.parse import urlsplit

import anyio

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.tasks import background_tasks, until_cancelled
from relaycli.core.runtime import elapsed_ms
from relaycli.recorder.downstream import Downstream
from relaycli.recorder.requests import ProgramRequest
from relaycli.recorder.responses import Arrival
from relaycli.recorder.tape import Tape
from relaycli.recorder.upstream import Source
from relaycli.recorder.vendors import VENDORS

# How long a silent provider is waited for once the program has left.
_SILENCE_SECONDS = 120

KeepResponse = Callable[[Callable[[], JsonObject], float], object]
"""Takes a function that returns the response in its stored form, and the latency."""


class Forwarding:
    """Forwards one request. With a `recorder`, the paid call goes on if the program leaves."""

    def __init__(
        self,
        source: Source,
        request: ProgramRequest,
        client: Downstream,
        tape: Tape,
        recorder: KeepResponse | None = None,
    ) -> None:
        self._source = source
        self._request = request
        self._client = client
        self._tape = tape
        self._recorder = recorder
        self.host = urlsplit(request.server.url).hostname or ""
        self.arrival: Arrival | None = None
        """What has come of the response, once it has begun."""

    async def run(self) -> None:
        async with background_tasks() as group:
            group.start_soon(until_cancelled, self._watch, group.cancel_scope)
            await self._forward(group.cancel_scope)

    async def _watch(self, scope: anyio.CancelScope) -> None:
        await self._client.notice_leaving()
        self._allow_silence(scope)

    def _allow_silence(self, scope: anyio.CancelScope) -> None:
        if self._client.has_left:
            scope.deadline = anyio.current_time() + (_SILENCE_SECONDS if self._recorder else 0)

    async def _forward(self, scope: anyio.CancelScope) -> None:
        started = time.perf_counter()
        async with self._source.ask(self._request) as (arrival, chunks):
            self.arrival, is_held = arrival, self._must_hold(arrival)
            try:
                last = await self._pass_on(arrival, chunks, scope, is_held=is_held)
            finally:
                if self._recorder:
                    self._recorder(arrival.stored, elapsed_ms(started, time.perf_counter))
        if is_held:
            await self._client.send_stored(with_injected_cut(arrival.stored(), self._tape))
        elif arrival.is_whole:
            await self._client.write(last, is_last=True)

    async def _pass_on(
        self,
        arrival: Arrival,
        chunks: AsyncIterator[bytes],
        scope: anyio.CancelScope,
        *,
        is_held: bool,
    ) -> bytes:
        """Return the chunk that ends a body of known length. It must wait for the record."""
        if not is_held:
            await self._client.start(arrival.status, arrival.headers)
        length, last = arrival.header("content-length"), b""
        async for chunk in chunks:
            if arrival.is_too_large and (is_held or self._client.has_left):
                break
            if str(arrival.size) == length:
                last = chunk
            elif not is_held:
                await self._client.write(chunk)
            self._allow_silence(scope)
        return last

    def _must_hold(self, arrival: Arrival) -> bool:
        """Whether the body has to change, so that it cannot go on as it comes."""
        if arrival.is_stream:
            return bool(self._tape.cuts_to_inject)
        path = self._request.path
        return (
            self._request.vendor in VENDORS
            and "/messages/batches" in path
            and not path.endswith("/results")
        )


def with_injected_cut(response: JsonObject, tape: Tape) -> JsonObject:
    """End a stream early, if a test has asked for that."""
    if "events" not in response or not tape.cuts_to_inject:
        return response
    return response | {"events": response["events"][: tape.cuts_to_inject.popleft()], "cut": True}
