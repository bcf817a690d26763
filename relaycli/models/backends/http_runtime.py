"""The base of the back ends that relay speaks to over HTTP itself."""

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TypeVar

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import Clock, ModelInvocationOptions
from relaycli.core.types import ModelInvocationResult
from relaycli.models.backends.adaptive import AdaptiveRuntime
from relaycli.models.backends.http import Endpoint
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.wire.dialect import BaseDialect
from relaycli.models.wire.reading import ReplyReader

_Dialect = TypeVar("_Dialect", bound=BaseDialect)


class HttpRuntime(AdaptiveRuntime[_Dialect]):
    """Posts to one route of a server."""

    def __init__(
        self,
        settings: ProviderSettings,
        dialect: _Dialect,
        route: str,
        headers: Mapping[str, str],
        now: Clock = time.perf_counter,
    ) -> None:
        super().__init__(settings, dialect, now)
        self._endpoint = Endpoint(settings, route, headers)
        self._route, self._answer_from = route, settings.answer_from

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _send(
        self, body: JsonObject, reader: ReplyReader, options: ModelInvocationOptions
    ) -> None:
        if self._answer_from is None:
            await self._endpoint.post(body, reader, options)
            return
        with self._typed_errors():
            reader.read_reply(self._answer_from(self._route, body))

    async def _attempt(
        self, body: JsonObject, reader: ReplyReader, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        result = await super()._attempt(body, reader, options)
        return result.replace(batched=True) if self._answer_from else result

    def _typed_errors(self) -> AbstractContextManager[None]:
        return self._endpoint.typed_errors()


def bearer(key: str | None) -> dict[str, str]:
    """Return the header that carries a key in OpenAI's formats, if there is a key."""
    return {"authorization": f"Bearer {key}"} if key else {}
