"""What the back ends of model servers share: streaming, and adapting to what a server rejects."""

import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

import anyio

from relaycli.core.answers import parse_json_answer
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.reasoning import split_reasoning
from relaycli.core.runtime import DEFAULT_OPTIONS, Clock, ModelInvocationOptions, elapsed_ms
from relaycli.core.tokens import request_tokens
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelRuntimeCapabilities,
    ModelTool,
    ModelToolCall,
)
from relaycli.models.backends.provider_options import with_options
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.wire.cache_marks import sets_own_caching
from relaycli.models.wire.dialect import BaseDialect
from relaycli.models.wire.errors import INVALID_ANSWER, server_words
from relaycli.models.wire.reading import ReplyReader

if TYPE_CHECKING:
    from relaycli.core.schemas.native import NativeSchema

_Dialect = TypeVar("_Dialect", bound=BaseDialect)

# With a 404, OpenRouter says that none of a model's providers takes a parameter.
_REJECTIONS = (400, 404, 422, 501)
# llama.cpp says the first with a 500, and Bedrock the second with a 403.
_OTHER_REJECTIONS = r"Cannot use tools with stream|did not allow prompt caching"


class AdaptiveRuntime(ABC, Generic[_Dialect]):
    """Sends a request, and again in another form for as long as rejections say what to change.

    Rejections cost nothing. Replies are streamed even if nobody listens, so that the timeout
    measures silence and not length.
    """

    def __init__(
        self, settings: ProviderSettings, dialect: _Dialect, now: Clock = time.perf_counter
    ) -> None:
        self.id = f"{settings.provider}:{settings.model}"
        self._provider = settings.provider
        self._model = settings.model
        self._provider_options = dict(settings.provider_options)
        self._overriding_options = settings.overriding_options
        wants_whole = self._provider_options.get("stream") is False
        if sets_own_caching(self._provider_options):
            dialect = replace(dialect, cache_marks=None)
        elif settings.caches_only_where_marked:
            dialect = replace(dialect, caches_only_where_marked=True)
        self._dialect = replace(dialect, streams=False) if wants_whole else dialect
        self._now = now
        server = (settings.base_url or "").partition("?")[0].rpartition("@")[2].rstrip("/")
        origin = f"{server} {settings.model}".encode(errors="replace")
        self._origin = hashlib.sha256(origin).hexdigest()[:8]

    @abstractmethod
    def _encode(
        self, request: ModelInvocationRequest, dialect: _Dialect
    ) -> tuple[JsonObject, list[str]]:
        """Return the body, and a warning for each option that it leaves out."""

    @abstractmethod
    def _reader(self, options: ModelInvocationOptions) -> ReplyReader: ...

    @abstractmethod
    async def _send(
        self, body: JsonObject, reader: ReplyReader, options: ModelInvocationOptions
    ) -> None: ...

    @abstractmethod
    def _typed_errors(self) -> AbstractContextManager[None]: ...

    def _checked(self, body: JsonObject, result: ModelInvocationResult) -> ModelInvocationResult:
        """A hook for servers that report success after something went wrong."""
        return result

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities.native(streaming=self._dialect.streams)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if any(message.provider_state for message in request.messages):
            request = request.replace(messages=list(map(self._with_own_state, request.messages)))
        inspection = options._context.inspection
        imposed = inspection.dialect if inspection else {}
        dialect, rejected = self._dialect.with_fields(imposed), set()
        while True:
            body, warnings = self._encode(request, dialect)
            body = with_options(body, self._provider_options, self._overriding_options)
            if inspection:
                body = inspection.edit_body(body)
            native = dialect.native_schema(request)
            # Under structured output the text is a call's arguments, not the answer.
            reader = self._reader(options._replace(on_text=None) if native else options)
            try:
                with options.cancellable(), _reporting_abandonment(request, reader, options):
                    result = await self._attempt(body, reader, options)
                break
            except ModelInvocationError as error:
                rejected.add(dialect)
                if not _is_rejection(error) or reader.has_started:
                    raise
                adapted = dialect.after_rejection(request, body, server_words(error))
                if adapted in rejected:
                    raise
                if inspection:
                    inspection.note_adaptation(adapted.difference(dialect), server_words(error))
                dialect = adapted
        if rejected:
            usual = {name: getattr(self._dialect, name, None) for name in imposed}
            self._dialect = dialect.with_fields(usual).lasting(self._dialect)
        if native and request.forced_tool:
            result = _text_as_call(result, request.forced_tool, native)
        return self._marked(result).with_warnings(*warnings)

    async def _attempt(
        self, body: JsonObject, reader: ReplyReader, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        started = self._now()
        await self._send(body, reader, options)
        with self._typed_errors():
            return self._checked(body, reader.result(elapsed_ms(started, self._now)))

    def _marked(self, result: ModelInvocationResult) -> ModelInvocationResult:
        state = result.provider_state
        if not state:
            return result
        return result.replace(
            provider_state=replace(state, data=state.data | {"origin": self._origin})
        )

    def _with_own_state(self, message: ModelMessage) -> ModelMessage:
        """Drop a message's provider state, unless this server and model wrote it."""
        state = message.provider_state
        is_foreign = state and state.data.get("origin", self._origin) != self._origin
        return message.replace(provider_state=None) if is_foreign else message


def _is_rejection(error: ModelInvocationError) -> bool:
    is_rejected = error.status in _REJECTIONS or bool(re.search(_OTHER_REJECTIONS, error.message))
    return is_rejected and not is_bad_generation(error)


def is_bad_generation(error: BaseException) -> bool:
    """Whether the server ran the model, and then rejected what it wrote."""
    if not isinstance(error, ModelInvocationError):
        return False
    return (error.status == 400 and error.retryable) or error.provider_code == INVALID_ANSWER


@contextmanager
def _reporting_abandonment(
    request: ModelInvocationRequest, reader: ReplyReader, options: ModelInvocationOptions
) -> Iterator[None]:
    """Report an attempt that fails after the model began, since the provider still bills it."""
    try:
        yield
    except BaseException as error:
        is_cancelled = isinstance(error, anyio.get_cancelled_exc_class())
        if reader.has_started or is_cancelled or is_bad_generation(error):
            options.on_abandoned(reader.abandoned(request_tokens(request)))
        raise


def _text_as_call(
    result: ModelInvocationResult, tool: ModelTool, native: "NativeSchema"
) -> ModelInvocationResult:
    if result.tool_calls:
        return result
    # LM Studio holds a reasoning model's thoughts to the schema, and then there is no text.
    text = result.output_text if result.output_text.strip() or result.cut else result.reasoning
    thought, answer = split_reasoning(text)
    try:
        arguments = native.restore(parse_json_answer(answer))
    except ValueError:
        return result
    reasoning = "" if text is result.reasoning else result.reasoning
    return result.replace(
        output_text="",
        reasoning=reasoning or thought,
        tool_calls=[ModelToolCall.new(tool.name, arguments)],
    )
