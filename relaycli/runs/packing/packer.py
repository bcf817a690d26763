"""Joining the requests that rows make at about the same time."""

from copy import copy

import anyio

from relaycli.core.errors import ModelInvocationError, RequestCancelledError
from relaycli.core.plumbing.text import one_line
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.stop_reasons import stop_kind
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.requests import is_packed
from relaycli.engine.windows import is_too_long
from relaycli.models.backends.cut_prompts import find_prompt_cut
from relaycli.models.layers.failures import is_fatal
from relaycli.runs.packing.pack import LEFT_OUT, LeftOutError, Pack, Savings, Terms, kind_of

# A pack that is not full goes once no row has joined it for so long.
_LINGER_SECONDS = 0.05


class Packer(Layer):
    """The base of packers. A request that is not marked as packed passes through."""

    def __init__(self, inner: ModelRuntime, terms: Terms, savings: Savings) -> None:
        super().__init__(inner)
        self._terms, self._savings = terms, savings

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if not is_packed(request):
            return await self.inner.invoke(request, options)
        piece = await self._piece_for(request, options)
        if isinstance(piece, ModelInvocationError):
            raise copy(piece)  # Each row's turn adds its own facts to it.
        return piece

    async def _piece_for(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult | ModelInvocationError:
        raise NotImplementedError

    async def _send(
        self, pack: Pack, options: ModelInvocationOptions
    ) -> list[ModelInvocationResult] | ModelInvocationError:
        """Return each row's piece, or the error that they all get."""
        request = pack.request()
        try:
            reply = await self.inner.invoke(request, options._replace(on_text=None))
        except ModelInvocationError as error:
            if is_too_long(error):
                self._shrink(pack)
            elif error.code != "INVALID_REQUEST" or is_fatal(error, any_answered=True):
                return error
            self._savings.add(pack, left_out=len(pack.texts))
            self._savings.refusal = one_line(error.message, 200)
            return LeftOutError()
        if find_prompt_cut(request, reply):
            self._shrink(pack)
            reply = reply.replace(stop_reason=LEFT_OUT)
        elif stop_kind(reply.stop_reason) == "limit":
            self._shrink(pack)
        pieces = pack.pieces(reply)
        self._savings.add(pack, left_out=sum(piece.stop_reason == LEFT_OUT for piece in pieces))
        return pieces

    def _shrink(self, pack: Pack) -> None:
        """Learn from a pack that was too long for the window or the token cap."""
        self._savings.too_many += len(pack.texts)
        self._terms.size = min(self._terms.size, max(len(pack.texts) // 2, 1))


class _Call:
    """A pack that rows are joining, and then waiting for."""

    def __init__(self, pack: Pack) -> None:
        self.pack = pack
        self.is_closed, self.has_ended = anyio.Event(), anyio.Event()
        self.outcome: list[ModelInvocationResult] | ModelInvocationError = RequestCancelledError()


class LivePacker(Packer):
    """The first row of a pack waits for the others, and makes the call for them all.

    A row that nobody has joined is sent as it is.
    """

    def __init__(self, inner: ModelRuntime, terms: Terms, savings: Savings) -> None:
        super().__init__(inner, terms, savings)
        self._open: dict[str, _Call] = {}

    async def _piece_for(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult | ModelInvocationError:
        if options.wind_down and options.wind_down.cancelled:
            return RequestCancelledError()
        kind = kind_of(request, self._terms)
        call = self._open.get(kind)
        if call and not call.pack.has_room_for(request):
            self._close(kind, call)
        if kind not in self._open:
            self._open[kind] = _Call(Pack(request, self._terms))
        call = self._open[kind]
        index = len(call.pack.texts)
        call.pack.add(request)
        if call.pack.is_full:
            self._close(kind, call)
        if index == 0:
            await self._lead(kind, call, options)
            if len(call.pack.texts) == 1:
                return await self.inner.invoke(request.replace(metadata=None), options)
        await call.has_ended.wait()
        if isinstance(call.outcome, ModelInvocationError):
            return call.outcome
        return call.outcome[index]

    async def _lead(self, kind: str, call: _Call, options: ModelInvocationOptions) -> None:
        try:
            rows = 0
            while rows < len(call.pack.texts) and not call.is_closed.is_set():
                rows = len(call.pack.texts)
                with anyio.move_on_after(_LINGER_SECONDS):
                    await call.is_closed.wait()
            self._close(kind, call)
            if len(call.pack.texts) > 1:
                call.outcome = await self._send(call.pack, options)
        finally:
            self._close(kind, call)
            call.has_ended.set()

    def _close(self, kind: str, call: _Call) -> None:
        call.is_closed.set()
        if self._open.get(kind) is call:
            del self._open[kind]
