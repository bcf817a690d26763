"""relay's HTTP transport, held against httpx2's own on the same bytes."""

import random
from contextlib import asynccontextmanager, suppress

import anyio
import httpx2
import pytest
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteStream

from relaycli.core.plumbing.http_transport import Transport

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
RESPONSES = {
    "sized": SIZED,
    "empty": OK + b"Content-Length: 0\r\n\r\n",
    "chunked": CHUNKED + b"2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
    "extension and trailer": CHUNKED + b"5;a=b\r\nhello\r\n0\r\nX-Sum: 1\r\n\r\n",
    "space after a chunk's size": CHUNKED + b"5 \r\nhello\r\n0\r\n\r\n",
    "chunked, with a length": OK + b"Content-Length: 9\r\n" + CHUNKED[len(OK) :] + b"0\r\n\r\n",
    "ended by hanging up": OK + b"Content-Type: text/event-stream\r\n\r\nhello",
    "HTTP/1.0": b"HTTP/1.0 200 OK\r\n\r\nhello",
    "no reason": b"HTTP/1.1 200\r\nContent-Length: 5\r\n\r\nhello",
    "bare line feeds": b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello",
    "odd headers": OK + b"A:1\r\na:  2  \r\nB:\r\nC: caf\xe9\r\nContent-Length: 0\r\n\r\n",
    "a control byte in a header": OK + b"A: b\x7f\r\nContent-Length: 0\r\n\r\n",
    "no content": b"HTTP/1.1 204 No Content\r\n\r\n",
    "not modified": b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n",
    "interim": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: a\r\n\r\n" + SIZED,
    "a second response": SIZED + b"HTTP/1.1 408 Timeout\r\nContent-Length: 1\r\n\r\nx",
    "junk after the end": SIZED + b"junk",
    "junk for a chunk": CHUNKED + b"2\r\nhe\r\njunk\r\n",
    "not HTTP": b"SSH-2.0-OpenSSH\r\n\r\n",
    "a length that is no number": OK + b"Content-Length: five\r\n\r\nhello",
    "endless headers": OK + b"A: " + b"a" * 400_000 + b"\r\n\r\n",
}


@asynccontextmanager
async def serving(answer):
    """Yield a server's URL, and the heads of the requests that each connection has brought."""
    connections = []

    async def handle(stream):
        connections.append(heads := [])
        reader = BufferedByteStream(stream)
        with suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
            async with stream:
                while True:
                    heads.append(await reader.receive_until(b"\r\n\r\n", 10_000))
                    if not await answer(stream):
                        return

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, handle)
        yield f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}", connections
        group.cancel_scope.cancel()


def sending(*pieces, stays=False):
    async def answer(stream):
        for piece in pieces:
            await stream.send(piece)
            await anyio.sleep(0)
        return stays

    return answer


async def outcome(transport, url, method="GET", **sent):
    """Return all that a caller sees: the status, the headers, the body and whether it was whole."""
    status, headers, body = None, None, b""
    try:
        response = await transport.handle_async_request(httpx2.Request(method, url, **sent))
        status, headers = response.status_code, response.headers.raw
        try:
            async for chunk in response.aiter_raw():
                body += chunk
        finally:
            await response.aclose()
    except httpx2.TransportError:
        return status, headers, body, False
    return status, headers, body, True


async def both(answer, method="GET"):
    own = httpx2.AsyncHTTPTransport(verify=False)
    async with serving(answer) as (url, _), Transport() as ours, own:
        return await outcome(ours, url, method), await outcome(own, url, method)


@pytest.mark.parametrize("name", RESPONSES)
async def test_a_response_reads_the_same_however_it_is_split(name):
    data, rng = RESPONSES[name], random.Random(name)
    for pieces in (1, 2, 5, 12):
        cuts = [0, *sorted(rng.sample(range(1, len(data)), pieces - 1)), len(data)]
        ours, theirs = await both(sending(*map(data.__getitem__, map(slice, cuts, cuts[1:]))))
        assert ours == theirs


@pytest.mark.parametrize("name", ["sized", "chunked", "interim"])
async def test_a_response_that_is_cut_anywhere_is_never_whole(name):
    for size in range(1, len(RESPONSES[name])):
        ours, theirs = await both(sending(RESPONSES[name][:size]))
        assert ours == theirs
        assert not ours[-1]


async def test_the_response_to_head_has_no_body():
    ours, theirs = await both(sending(SIZED.removesuffix(b"hello"), stays=True), "HEAD")
    assert ours == theirs
    assert ours[-1]


@pytest.mark.parametrize(
    ("response", "requests"),
    [
        (SIZED, [3]),
        (RESPONSES["chunked"], [3]),
        (RESPONSES["interim"], [3]),
        (OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", [1, 1, 1]),
        (RESPONSES["a second response"], [1, 1, 1]),
    ],
)
async def test_a_connection_is_used_again_only_if_it_is_clean(response, requests):
    async with serving(sending(response, stays=True)) as (url, heads), Transport() as transport:
        bodies = [(await outcome(transport, url))[2] for _ in range(3)]
    assert bodies == [b"hello"] * 3
    assert list(map(len, heads)) == requests


async def test_a_connection_that_the_server_closed_while_idle_fails_no_request():
    async with serving(sending(SIZED)) as (url, _), Transport() as transport:
        await outcome(transport, url)
        await anyio.wait_all_tasks_blocked()
        assert (await outcome(transport, url))[2:] == (b"hello", True)


async def test_the_rest_of_an_abandoned_response_never_answers_the_next_request():
    async with serving(sending(SIZED[:-2], stays=True)) as (url, heads), Transport() as transport:
        for _ in range(2):
            await (await transport.handle_async_request(httpx2.Request("GET", url))).aclose()
    assert list(map(len, heads)) == [1, 1]


async def test_closing_while_cancelled_closes_every_connection():
    ended = []

    async def answer(stream):
        await stream.send(SIZED[:-2])
        with suppress(anyio.EndOfStream, anyio.BrokenResourceError):
            await stream.receive()
        ended.append(stream)

    async with serving(answer) as (url, _):
        with anyio.CancelScope() as scope:
            async with Transport() as transport:
                for _ in range(3):
                    await transport.handle_async_request(httpx2.Request("GET", url))
                scope.cancel()
        with anyio.fail_after(30):
            while len(ended) < 3:
                await anyio.sleep(0.01)


async def test_a_silent_server_times_out():
    async with serving(sending(stays=True)) as (url, _), Transport() as transport:
        request = httpx2.Request("GET", url, extensions={"timeout": {"read": 0.01}})
        with pytest.raises(httpx2.ReadTimeout):
            await transport.handle_async_request(request)


@pytest.mark.parametrize("headers", [{"a": "secret\r\nb: c"}, {"a": "secret\0"}, {"a b": "secret"}])
async def test_a_header_cannot_add_another_and_is_not_quoted(headers):
    async with serving(sending(SIZED)) as (url, heads), Transport() as transport:
        with pytest.raises(httpx2.LocalProtocolError) as raised:
            await transport.handle_async_request(httpx2.Request("GET", url, headers=headers))
    assert "secret" not in str(raised.value)
    assert not any(heads)


async def test_a_request_is_written_as_a_client_writes_it():
    async with serving(sending(SIZED)) as (url, heads), Transport() as transport:
        url = url.replace("//", "//me:p%40ss@") + "/a b/é?q=1 2"
        async with httpx2.AsyncClient(trust_env=False) as client:
            await client.send(httpx2.Request("POST", url, headers={"X-A": "1"}))
        await outcome(transport, url, "POST", headers={"X-A": "1"})
    [theirs], [ours] = heads
    assert sorted(ours.lower().split(b"\r\n")) == sorted(theirs.lower().split(b"\r\n"))
