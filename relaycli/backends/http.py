"""HTTP for the back ends: one POST to a model server, with its failures as typed errors."""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

import httpx2
from anyio.lowlevel import EventLoopToken, current_token

from relaycli import __version__
from relaycli.core.errors import ModelInvocationError
from relaycli.core.redaction import Redactor, require_sendable
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.plumbing.limits import MAX_REPLY_BYTES, in_mib
from relaycli.plumbing.urls import is_loopback_url, url_for_display
from relaycli.wire.chat import END_MARKER
from relaycli.wire.reading import ReplyReader, WireError, member, provider_error

_EVENT_STREAM = "text/event-stream"
_EXCERPT_LENGTH = 200


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """The wait that a response asks for, whether in milliseconds, in seconds or as a date."""
    with suppress(ValueError):
        return max(0.0, float(headers.get("retry-after-ms", "")) / 1000)
    with suppress(ValueError):
        return max(0.0, float(headers.get("retry-after", "")))
    with suppress(ValueError, OverflowError):
        until = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, until.timestamp() - time.time())
    return None


def open_client(url: str) -> httpx2.AsyncClient:
    """A client for one server. It follows no redirect, which could carry a key elsewhere."""
    return httpx2.AsyncClient(
        # Loading the certificate store takes 100 ms, which plain HTTP has no use for.
        verify=True
        if url.lower().startswith("https:")
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        trust_env=not is_loopback_url(url),
        timeout=None,
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        headers={"user-agent": f"relaycli/{__version__}"},
    )


async def answers(url: str) -> bool:
    """Whether a GET of `url` succeeds."""
    try:
        async with open_client(url) as client, client.stream("GET", url) as response:
            return response.is_success
    except (httpx2.HTTPError, httpx2.InvalidURL):
        return False


async def served_models(base_url: str) -> list[str] | None:
    """The models that an OpenAI-compatible server lists, or `None` if none is there."""
    with suppress(httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        async with open_client(base_url) as client:
            response = (await client.get(f"{base_url.rstrip('/')}/models")).raise_for_status()
        return [member(m, "id", str) for m in member(parse_json(response.content), "data", list)]
    return None


class Endpoint:
    """One route of a server, with its headers and its connection pool."""

    def __init__(self, base_url: str, route: str, headers: dict[str, str], key: str | None) -> None:
        base, mark, query = base_url.partition("?")
        self._url = f"{base.rstrip('/').removesuffix(route)}{route}{mark}{query}"
        self._headers = {"content-type": "application/json", **headers}
        self._redactor = Redactor([key])
        self._client: httpx2.AsyncClient | None = None
        self._loop: EventLoopToken | None = None
        require_sendable(key)

    async def post(
        self, body: JsonObject, reader: ReplyReader, options: ModelInvocationOptions
    ) -> None:
        """Send `body`, and feed the reply to `reader`, whether or not the server streams it."""
        with self.typed_errors():
            async with self._connect().stream(
                "POST", self._url, content=json_bytes(body), headers=self._headers
            ) as response:
                streams = response.headers.get("content-type", "").lower().startswith(_EVENT_STREAM)
                if response.is_success and streams:
                    await self._read_events(response, reader, options)
                else:
                    await self._read_whole(response, reader, options)

    async def aclose(self) -> None:
        if self._client and self._loop == current_token():
            await self._client.aclose()
        self._client = None

    @contextmanager
    def typed_errors(self) -> Iterator[None]:
        """Turn failures into `ModelInvocationError`s that name the server and hold no key."""
        where = url_for_display(self._url)
        try:
            yield
        except ModelInvocationError as error:
            status = f"answered {error.status}" if error.status else "failed"
            error.message = self._redactor.text(f"{where} {status}: {error.message}")
            error.args = (error.message,)
            raise
        except WireError as error:
            message = f"{where} sent something other than a model's reply: {error}"
            raise ModelInvocationError("RUNTIME_FAILURE", self._redactor.text(message)) from None
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol) as error:
            raise ModelInvocationError("INVALID_REQUEST", f"{where} is no valid URL") from error
        except (httpx2.HTTPError, ssl.SSLError) as error:
            unreachable = isinstance(error, httpx2.ConnectError)
            what = "Cannot connect to" if unreachable else "Lost the connection to"
            message = self._redactor.text(f"{what} {where}: {str(error) or type(error).__name__}")
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", message, unreachable=unreachable
            ) from None

    def _connect(self) -> httpx2.AsyncClient:
        # Connections die with their event loop, and a script may run several in turn.
        if self._client is None or self._loop != current_token():
            self._client, self._loop = open_client(self._url), current_token()
        return self._client

    async def _read_whole(
        self, response: httpx2.Response, reader: ReplyReader, options: ModelInvocationOptions
    ) -> None:
        data = bytearray()
        async for chunk in response.aiter_bytes():
            data += chunk
            _check_size(len(data))
        text = data.decode("utf-8-sig", "replace")
        if not response.is_success:
            raise self._refusal(response, text)
        if text.lstrip().startswith(("data:", "event:")):
            relabelled = httpx2.Response(
                200, headers={"content-type": _EVENT_STREAM}, text=text, request=response.request
            )
            await self._read_events(relabelled, reader, options)
        else:
            reader.read_reply(self._parse(text))

    async def _read_events(
        self, response: httpx2.Response, reader: ReplyReader, options: ModelInvocationOptions
    ) -> None:
        size = 0
        async for event in httpx2.EventSource(response, max_event_size=MAX_REPLY_BYTES):
            options.on_activity()
            _check_size(size := size + len(event.data))
            # Servers that imitate other formats also send it.
            if event.data.strip() == END_MARKER:
                reader.ended = True
                return
            if event.data.strip():
                reader.read_event(self._parse(event.data))
            if event.event == reader.LAST_EVENT:
                return

    def _parse(self, text: str) -> object:
        try:
            return parse_json(text)
        except ValueError as error:
            raise WireError(f"it is not JSON ({error}): {self._excerpt(text)}") from None

    def _refusal(self, response: httpx2.Response, text: str) -> ModelInvocationError:
        try:
            payload = self._redactor.json(parse_json(text))
        except ValueError:
            payload = self._excerpt(text)
        if response.has_redirect_location:
            payload = f"it has moved to {response.headers['location']}; correct the base URL"
        return provider_error(payload, response.status_code, retry_after_seconds(response.headers))

    def _excerpt(self, text: str) -> str:
        # Redacted before it is cut, or half a key would survive.
        return " ".join(self._redactor.text(text)[:_EXCERPT_LENGTH].split())


def _check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise ModelInvocationError(
            "RUNTIME_FAILURE", f"the reply is past the limit of {in_mib(MAX_REPLY_BYTES)}"
        )
