"""The runtime for the Responses API."""

from dataclasses import replace

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.stop_reasons import is_success
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.backends.http_runtime import HttpRuntime, bearer
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.wire.dialect import BaseDialect
from relaycli.models.wire.members import count
from relaycli.models.wire.responses import ROUTE
from relaycli.models.wire.responses.chat_options import from_chat_options
from relaycli.models.wire.responses.client import Dialect, encode_request
from relaycli.models.wire.responses.reader import ResponseReader


class ResponsesRuntime(HttpRuntime[Dialect]):
    """Sends requests to `/responses`, each with its whole history."""

    def __init__(self, settings: ProviderSettings, declared: BaseDialect) -> None:
        options, self._option_warnings = from_chat_options(settings.provider_options)
        dialect = Dialect(
            tool_schemas=declared.tool_schemas,
            native_output=declared.native_output,
            schema_shown=declared.schema_shown,
            cache_marks=declared.cache_marks if declared.cache_marks == "breakpoint" else None,
        )
        settings = replace(settings, provider_options=options)
        super().__init__(settings, dialect, ROUTE, bearer(settings.api_key))

    def _encode(
        self, request: ModelInvocationRequest, dialect: Dialect
    ) -> tuple[JsonObject, list[str]]:
        body, warnings = encode_request(
            request, provider=self._provider, model=self._model, dialect=dialect
        )
        return body | {"stream": dialect.streams}, [*warnings, *self._option_warnings]

    def _reader(self, options: ModelInvocationOptions) -> ResponseReader:
        return ResponseReader(self._provider, self._model, options)

    def _checked(self, body: JsonObject, result: ModelInvocationResult) -> ModelInvocationResult:
        # Ollama says "completed" of a reply that it cut at the cap.
        cap = count(body, "max_output_tokens")
        if cap and (result.usage.output_tokens or 0) >= cap and is_success(result.stop_reason):
            return result.replace(stop_reason="max_output_tokens")
        return result
