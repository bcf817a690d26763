"""The program's side of an exchange: writing a response to it."""

from collections.abc import Iterable, Mapping

from starlette.requests import Request
from starlette.types import Send

from relaycli.core.plumbing.jsontext import JsonObject, json_bytes
from relaycli.recorder.hosting.bodies import wait_for_disconnect
from relaycli.recorder.responses import ADDRESS_HEADERS, BASE, body_chunks


class Downstream:
    """Writes one response. If it is not ended, the server drops the connection, as a cut does."""

    def __init__(self, request: Request, send: Send, base: str) -> None:
        self.status: int | None = None
        self.has_left = False
        self.gave_up = False
        """Whether the program left before the response began."""
        self._request = request
        self._send = send
        self._base = base

    async def notice_leaving(self) -> None:
        """Return once the program has left, or the response has ended."""
        await wait_for_disconnect(self._request)
        self.has_left, self.gave_up = True, self.status is None

    async def start(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self.status = status
        own = ((n, v.replace(BASE, self._base) if n in ADDRESS_HEADERS else v) for n, v in headers)
        raw = [(name.encode(), value.encode("latin-1", "replace")) for name, value in own]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def write(self, chunk: bytes, *, is_last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not is_last})

    async def send_stored(self, response: JsonObject) -> None:
        chunks, headers = body_chunks(response, self._base), response["headers"]
        if not (response.get("cut") or "events" in response):
            return await self._send_whole(response["status"], headers, chunks[0])
        await self.start(response["status"], headers.items())
        for chunk in chunks:
            await self.write(chunk)
        if not response.get("cut"):
            await self.write(b"", is_last=True)
        return None

    async def send_json(self, status: int, body: JsonObject, headers: Mapping[str, str]) -> None:
        typed = {"content-type": "application/json", **headers}
        await self._send_whole(status, typed, json_bytes(body))

    async def _send_whole(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        length = {"content-length": str(len(body))}
        whole = {**length, **headers} if self._request.method == "HEAD" else {**headers, **length}
        await self.start(status, whole.items())
        await self.write(body, is_last=True)
