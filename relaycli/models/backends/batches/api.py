"""HTTP for the routes of a batch service."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, BinaryIO

import httpx2

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.http import Endpoint
from relaycli.models.wire.members import WireError

# For silence, not for a whole transfer. A service may think for long about a large upload.
_SILENCE_SECONDS = 600


class BatchApi(Endpoint):
    """The routes below one address. No address from a reply is followed, so the key stays here."""

    async def call(self, method: str, path: str, **sent: Any) -> JsonObject:
        """Return a route's JSON object. `sent` are httpx's keywords."""
        async with self._response(method, path, **sent) as response:
            reply = self._parse((await response.aread()).decode("utf-8-sig", "replace"))
            if not isinstance(reply, dict):
                raise WireError("it is no JSON object")
            return reply

    async def download(self, path: str, file: BinaryIO) -> None:
        """Append a route's body to `file`."""
        async with self._response("GET", path) as response:
            async for chunk in response.aiter_bytes():
                file.write(chunk)

    @asynccontextmanager
    async def _response(
        self,
        method: str,
        path: str,
        params: Mapping[str, str | int] | None = None,
        headers: Mapping[str, str] | None = None,
        **sent: Any,
    ) -> AsyncIterator[httpx2.Response]:
        base, mark, query = self._url.partition("?")
        all_headers = {**self._headers, **(headers or {})}
        if "files" in sent:
            del all_headers["content-type"]
        with self.typed_errors():
            url = httpx2.URL(f"{base}{path}{mark}{query}")
            url = url.copy_merge_params(params) if params else url
            request = httpx2.Request(method, url, headers=all_headers, **sent)
            async with await self._send(request, _SILENCE_SECONDS) as response:
                if not response.is_success:
                    raise self._status_error(
                        response, (await response.aread()).decode(errors="replace")
                    )
                yield response
