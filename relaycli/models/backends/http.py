"""HTTP for the back ends: one POST to a model server, with its failures as typed errors."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from functools import cached_property

import anyio
import httpx2
from anyio.lowlevel import EventLoopToken, current_token

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.inspection import HttpExchange
from relaycli.core.plumbing.certificates import is_refused_certificate
from relaycli.core.plumbing.http_client import ServerPools, open_client, with_usual_headers
from relaycli.core.plumbing.jsontext import JsonObject, parse_json, well_formed_json
from relaycli.core.plumbing.limits import MAX_REPLY_BYTES, in_mib
from relaycli.core.plumbing.network import NetworkSettingsError
from relaycli.core.plumbing.urls import url_for_display
from relaycli.core.redaction import Redactor, require_sendable
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.wire.chat import END_MARKER
from relaycli.models.wire.errors import name_server, provider_error
from relaycli.models.wire.events import BARE_JSON, Event, EventParser, LineParser
from relaycli.models.wire.members import WireError, member
from relaycli.models.wire.rate_limits import allowances
from relaycli.models.wire.reading import ReplyReader

_EVENT_STREAM = "text/event-stream"
_JSON_LINES = "application/x-ndjson"
_STARTS_OF_EVENTS = (b"data:", b"event:", b":")
# People paste a whole endpoint where the base URL is wanted.
_ANY_ROUTE = r"/(chat/completions|responses|v1/messages)$"
_NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout)
_LOOKUP_SECONDS = 30
_EXCERPT_LENGTH = 200
# A response that is read to its end leaves its connection for the next call.
_SECONDS_FOR_THE_REST = 0.05


async def answers(url: str) -> bool:
    """Whether a GET of `url` succeeds."""
    try:
        async with open_client() as client, client.stream("GET", url) as response:
            return response.is_success
    except (httpx2.HTTPError, httpx2.InvalidURL, NetworkSettingsError):
        return False


async def served_models(base_url: str) -> list[str] | None:
    """The models that an OpenAI-compatible server lists, or `None` if none is there."""
    with suppress(httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        async with open_client() as client:
            response = (await client.get(f"{base_url.rstrip('/')}/models")).raise_for_status()
        return [member(m, "id", str) for m in member(parse_json(response.content), "data", list)]
    return None


class Endpoint:
    """One route of a server, with its headers and its connection pool."""

    def __init__(self, settings: ProviderSettings, route: str, headers: Mapping[str, str]) -> None:
        base, mark, query = (settings.base_url or "").partition("?")
        self._url = f"{re.sub(_ANY_ROUTE, '', base.rstrip('/'))}{route}{mark}{query}"
        self._route = route
        own = {name.lower(): value for name, value in settings.headers.items()}
        self._headers = with_usual_headers({"content-type": "application/json", **headers, **own})
        self._redactor = Redactor(settings.secrets)
        self._cookies = httpx2.Cookies()  # A gateway may route by one.
        self._transport: ServerPools | None = None
        self._loop: EventLoopToken | None = None
        require_sendable(settings.api_key)

    async def post(
        self, body: JsonObject, reader: ReplyReader, options: ModelInvocationOptions
    ) -> None:
        """Send `body`, and feed the reply to `reader`, whether or not the server streams it."""
        exchange, inspection = None, options._context.inspection
        if inspection:
            exchange = HttpExchange(self._url, self._route, self._headers, body)
            inspection.exchanges.append(exchange)
        with self.typed_errors():
            async with await self._send(self._request(body)) as response:
                if options.on_allowances:
                    options.on_allowances(allowances(response.headers))
                chunks = _watched(response, options)
                if exchange:
                    chunks = _copied(chunks, response, exchange)
                kind = response.headers.get("content-type", "").lower()
                streams = kind.startswith((_EVENT_STREAM, _JSON_LINES))
                start = b"" if streams else await _first_content(chunks)
                if response.is_success and (streams or start.startswith(_STARTS_OF_EVENTS)):
                    parser = LineParser() if kind.startswith(_JSON_LINES) else EventParser()
                    await self._read_events(parser, start, chunks, reader)
                else:
                    data = b"".join([start, *[chunk async for chunk in chunks]])
                    self._read_whole(response, data.decode("utf-8-sig", "replace"), reader)
        if exchange and reader.is_closed:
            exchange.is_whole = True

    async def look_up(self, body: JsonObject | None = None) -> object:
        """Get the route, or post `body`. Return the JSON of a successful reply, or else `None`."""
        with self.typed_errors(), suppress(ValueError):
            async with await self._send(self._request(body), _LOOKUP_SECONDS) as response:
                return parse_json(await response.aread()) if response.is_success else None
        return None

    async def aclose(self) -> None:
        if self._transport and self._loop == current_token():
            await self._transport.aclose()
        self._transport = None

    @contextmanager
    def typed_errors(self) -> Iterator[None]:
        """Turn failures into `ModelInvocationError`s that name the server and hold no key."""
        where = url_for_display(self._url)
        try:
            yield
        except ModelInvocationError as error:
            name_server(error, where, self._redactor)
            raise
        except WireError as error:
            message = f"{where} sent something other than a model's reply: {error}"
            raise ModelInvocationError("RUNTIME_FAILURE", self._redactor.text(message)) from None
        except NetworkSettingsError as error:
            raise UsageError(str(error)) from None
        except httpx2.InvalidURL as error:
            raise ModelInvocationError("INVALID_REQUEST", f"{where} is no valid URL") from error
        except httpx2.HTTPError as error:
            raise self._connection_error(error, where) from None

    def _connection_error(self, error: Exception, where: str) -> ModelInvocationError:
        unreachable = isinstance(error, _NO_CONNECTION)
        what = "Cannot connect to" if unreachable else "Lost the connection to"
        message = self._redactor.text(f"{what} {where}: {str(error) or type(error).__name__}")
        is_untrusted = is_refused_certificate(error)
        if is_untrusted:
            message += "\nIf a private authority signed it, name its certificate in SSL_CERT_FILE."
        return ModelInvocationError(
            "PROVIDER_UNAVAILABLE", message, not is_untrusted, unreachable=unreachable
        )

    @cached_property
    def _bare_request(self) -> httpx2.Request:
        """The URL and the headers, which are slow to parse anew for each call."""
        return httpx2.Request("GET", self._url, headers=self._headers)

    def _request(self, body: JsonObject | None) -> httpx2.Request:
        """Make a POST of `body`, or with none a GET."""
        if body is None:
            return httpx2.Request("GET", self._url, headers=self._headers)
        content, bare = well_formed_json(body), self._bare_request
        request = httpx2.Request(
            "POST", bare.url, headers=bare.headers, stream=httpx2.ByteStream(content)
        )
        request.headers["content-length"] = str(len(content))
        return request

    async def _send(
        self, request: httpx2.Request, silence_seconds: float | None = None
    ) -> "aclosing[httpx2.Response]":
        # Connections die with their event loop, and a script may run several in turn.
        if self._transport is None or self._loop != current_token():
            self._transport, self._loop = ServerPools(), current_token()
        request.extensions["timeout"] = {"read": silence_seconds}
        if self._cookies:
            self._cookies.set_cookie_header(request)
        response = await self._transport.handle_async_request(request)
        if "set-cookie" in response.headers:
            self._cookies.extract_cookies(response)
        return aclosing(response)

    def _read_whole(self, response: httpx2.Response, text: str, reader: ReplyReader) -> None:
        if not response.is_success:
            raise self._status_error(response, text)
        reader.read_reply(self._parse(text))

    async def _read_events(
        self, parser: EventParser, start: bytes, chunks: AsyncIterator[bytes], reader: ReplyReader
    ) -> None:
        chunk = start
        while not self._feed(parser.feed(chunk), reader):
            try:
                chunk = await anext(chunks)
            except StopAsyncIteration:
                self._feed(parser.close(), reader, is_rest=True)
                return
            except httpx2.TransportError:
                if not reader.ended:
                    raise
                return  # At most the usage is lost, which is no reason to pay again.
        with anyio.move_on_after(_SECONDS_FOR_THE_REST, shield=True), suppress(httpx2.HTTPError):
            async for _ in chunks:
                pass

    def _feed(self, events: Iterator[Event], reader: ReplyReader, *, is_rest: bool = False) -> bool:
        """Pass events to the reader. Return whether its last one has come."""
        for event in events:
            if event.data.strip() == END_MARKER:
                reader.read_end_marker()
            elif event.name == "error":
                raise provider_error(self._payload(event.data))
            elif is_rest and not _is_json(event.data):
                break  # The stream stopped inside an event, which the reader will notice.
            elif event.name == BARE_JSON and not reader.has_started:
                reader.read_reply(self._parse(event.data))
            elif event.name != "ping" or _is_json(event.data):
                reader.read_event(self._parse(event.data))
            if reader.is_closed:
                return True
        return False

    def _parse(self, text: str) -> object:
        try:
            return parse_json(text)
        except ValueError as error:
            raise WireError(f"it is not JSON ({error}): {self._excerpt(text)}") from None

    def _payload(self, text: str) -> object:
        try:
            return self._redactor.json(parse_json(text))
        except ValueError:
            return self._excerpt(text)

    def _status_error(self, response: httpx2.Response, text: str) -> ModelInvocationError:
        payload = self._payload(text)
        if response.has_redirect_location:
            payload = f"it has moved to {response.headers['location']}; correct the base URL"
        return provider_error(payload, response.status_code, response.headers)

    def _excerpt(self, text: str) -> str:
        # Redacted before it is cut, or half a key would survive.
        return " ".join(self._redactor.text(text)[:_EXCERPT_LENGTH].split())


async def _watched(
    response: httpx2.Response, options: ModelInvocationOptions
) -> AsyncIterator[bytes]:
    """Yield a body's chunks. Each is a sign of life, even a comment or a space."""
    size, on_chunk = 0, options.on_keep_alive or options.on_activity
    async for chunk in response.aiter_bytes():
        on_chunk()
        size = size + len(chunk)
        if size > MAX_REPLY_BYTES:
            raise ModelInvocationError(
                "RUNTIME_FAILURE", f"the reply is past the limit of {in_mib(MAX_REPLY_BYTES)}"
            )
        yield chunk


async def _copied(
    chunks: AsyncIterator[bytes], response: httpx2.Response, exchange: HttpExchange
) -> AsyncIterator[bytes]:
    """Yield a body's chunks, and keep the response in `exchange`."""
    exchange.status, exchange.response_headers = response.status_code, dict(response.headers)
    async for chunk in chunks:
        exchange.add(chunk)
        yield chunk
    exchange.is_whole = True


async def _first_content(chunks: AsyncIterator[bytes]) -> bytes:
    """Read far enough to tell events from JSON: some servers label a stream wrongly."""
    start = b""
    while len(start) < len(b"event:") and (chunk := await anext(chunks, None)) is not None:
        start = (start + chunk).lstrip()
    return start


def _is_json(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(parse_json(text), dict)
    return False
