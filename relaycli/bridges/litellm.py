"""Any runtime, or a runner's profiles, as a provider for programs that use litellm."""

import asyncio
import atexit
import json
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, Self

import httpx
import litellm
from anyio.from_thread import start_blocking_portal
from litellm import exceptions
from litellm.llms.custom_llm import CustomLLM
from litellm.types.utils import ModelResponse, ModelResponseStream

from relaycli.bridges.server.responder import Responder
from relaycli.bridges.server.states import StateMemory
from relaycli.core.errors import suggest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.runtime import Closeable, ModelRuntime
from relaycli.engine.runner import Runner
from relaycli.models.layers.timeout import Timeout
from relaycli.models.wire.chat import server as openai_server
from relaycli.models.wire.replies import PieceKind
from relaycli.models.wire.serving import ApiError, ClientRequest
from relaycli.recorder.hosting.failures import api_error, retry_headers

__all__ = ["RelayLLM"]

_OnChunk = Callable[[Any], object]

_ERROR_OF_STATUS: dict[int, Callable[..., Exception]] = {
    400: exceptions.BadRequestError,
    401: exceptions.AuthenticationError,
    404: exceptions.NotFoundError,
    422: exceptions.UnprocessableEntityError,
    429: exceptions.RateLimitError,
    500: exceptions.InternalServerError,
    502: exceptions.BadGatewayError,
    503: exceptions.ServiceUnavailableError,
    504: exceptions.Timeout,
}


class RelayLLM(CustomLLM):
    """A litellm provider that answers from a `Runner` or a `ModelRuntime`.

    With a `Runner`, litellm's model name is a profile's name; a runtime answers to any name. Calls
    run on an event loop in a thread of their own, so that sync and async callers share the queues
    and connections. Do not use `source` on another loop.
    """

    def __init__(self, source: Runner | ModelRuntime) -> None:
        super().__init__()
        self._source = source
        self._states = StateMemory()
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._stack.callback(self._portal.call, self._shut_down)
        atexit.register(self.close)

    def register(self, provider: str = "relay") -> Self:
        """Make litellm send `PROVIDER/NAME` here."""
        others = [entry for entry in litellm.custom_provider_map if entry["provider"] != provider]
        litellm.custom_provider_map = [*others, {"provider": provider, "custom_handler": self}]
        return self

    def close(self) -> None:
        """Close `source`, and cancel the calls under way. This also happens at exit."""
        atexit.unregister(self.close)
        self._stack.close()

    def completion(self, *_: Any, **call: Any) -> ModelResponse:
        reply = self._start(call)
        try:
            return reply.result()
        finally:
            reply.cancel()

    async def acompletion(self, *_: Any, **call: Any) -> ModelResponse:
        return await asyncio.wrap_future(self._start(call))

    def streaming(self, *_: Any, **call: Any) -> Iterator[Any]:
        chunks: SimpleQueue[Any] = SimpleQueue()
        reply = self._start(call, chunks.put)
        reply.add_done_callback(chunks.put)
        try:
            while (chunk := chunks.get()) is not reply:
                yield chunk
            reply.result()
        finally:
            reply.cancel()

    async def astreaming(self, *_: Any, **call: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        chunks: asyncio.Queue[Any] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def put(chunk: object) -> None:
            loop.call_soon_threadsafe(chunks.put_nowait, chunk)

        reply = self._start(call, put)
        reply.add_done_callback(put)
        try:
            while (chunk := await chunks.get()) is not reply:
                yield chunk
            reply.result()
        finally:
            reply.cancel()

    def _start(self, call: JsonObject, on_chunk: _OnChunk = ignore) -> Future[ModelResponse]:
        return self._portal.start_task_soon(self._answer, call, on_chunk)

    async def _answer(self, call: JsonObject, on_chunk: _OnChunk) -> ModelResponse:
        try:
            asked = _read(call)
            writer = openai_server.writer(asked, asked.model)

            def on_piece(kind: PieceKind, text: str) -> None:
                for event in writer.piece(kind, text) if asked.stream else ():
                    on_chunk(ModelResponseStream(**event))

            runtime = self._runtime(asked.model)
            seconds = call.get("timeout")
            if isinstance(seconds, int | float):
                runtime = Timeout(runtime, seconds * 1000)
            reply = await Responder(runtime, asked, self._states, on_piece=on_piece).run()
        except Exception as error:
            raise _litellm_error(api_error(error), call["model"]) from error
        whole = writer.whole(reply)
        for event in writer.end(reply) if asked.stream else ():
            if event["choices"]:
                finish = event["choices"][0]["finish_reason"]
                on_chunk(_last_chunk(whole, finish) if finish else ModelResponseStream(**event))
        return ModelResponse(**whole)

    def _runtime(self, name: str) -> ModelRuntime:
        runner = self._source
        if not isinstance(runner, Runner):
            return runner
        # The name may come from the host's own clients, so it is never read as PROVIDER:MODEL.
        if name not in runner.profiles:
            message = f"There is no profile '{name}'. {suggest(name, runner.profiles)}"
            raise ApiError(404, "model_not_found", message)
        return runner.runtime(name)

    async def _shut_down(self) -> None:
        if isinstance(self._source, Closeable):
            await self._source.aclose()
        await self._portal.stop(cancel_remaining=True)


def _read(call: JsonObject) -> ClientRequest:
    body = call["optional_params"] | {"model": call["model"], "messages": call["messages"]}
    body.pop("max_retries", None)  # The host's own business.
    # Hosts put litellm's own objects back into the history.
    plain = json.loads(json.dumps(body, default=lambda model: model.model_dump()))
    return openai_server.read_request(plain)


def _last_chunk(whole: JsonObject, finish: str) -> JsonObject:
    """In litellm's generic shape, the only one from which it takes usage."""
    return {
        "text": "",
        "is_finished": True,
        "finish_reason": finish,
        "usage": whole["usage"],
        "provider_specific_fields": {"relay": whole["relay"]},
    }


def _litellm_error(error: ApiError, model: str) -> Exception:
    request = httpx.Request("POST", "relay:")
    response = httpx.Response(error.status, headers=retry_headers(error), request=request)
    kind = _ERROR_OF_STATUS[error.status]
    return kind(message=str(error), model=model, llm_provider="relay", response=response)
