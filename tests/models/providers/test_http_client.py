"""What a call makes of a server's bytes, and what it adds to httpx2's transport."""

import json
from base64 import b64encode
from contextlib import asynccontextmanager, suppress

import anyio
import httpx2
import pytest
from anyio.abc import SocketAttribute

from relaycli import ModelInvocationError
from relaycli.core.plumbing.http_client import ServerPools, open_client
from tests.support.command import relay

ANSWER = json.dumps({"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]})
LENGTH = len(ANSWER)
ODD_HEADERS = {
    "a length stated twice": f"Content-Length: {LENGTH}\r\nContent-Length: {LENGTH}\r\n",
    "a list of equal lengths": f"Content-Length: {LENGTH}, {LENGTH}\r\n",
    "a folded header": f"A: b\r\n c\r\nContent-Length: {LENGTH}\r\n",
    "a bare line feed": f"Content-Length: {LENGTH}\n",
    "no length": "",
}


@asynccontextmanager
async def answering(response):
    """Yield the address of a server that sends these bytes, and a list of its open connections."""
    connections = []

    async def handle(stream):
        connections.append(stream)
        with suppress(anyio.EndOfStream, anyio.BrokenResourceError):
            async with stream:
                await stream.receive()
                await stream.send(response.encode())
                await stream.send_eof()
                while True:
                    await stream.receive()
        connections.remove(stream)

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, handle)
        yield f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}", connections
        group.cancel_scope.cancel()


@pytest.mark.parametrize("name", ODD_HEADERS)
async def test_a_reply_that_the_official_clients_read_is_read(ask, name):
    async with answering(f"HTTP/1.1 200 OK\r\n{ODD_HEADERS[name]}\r\n{ANSWER}") as (address, _):
        assert (await ask(profile={"base_url": f"http://{address}/v1"})).text == "Hello."


@pytest.mark.parametrize(("scheme", "cause"), [("http", "407 Who"), ("socks5", "Malformed")])
async def test_a_proxy_that_refuses_is_a_failure_to_connect(ask, monkeypatch, scheme, cause):
    async with answering("HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n") as (address, _):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{address}")
        with pytest.raises(ModelInvocationError, match=f"Cannot connect to .*proxy.*{cause}"):
            await ask(profile={"base_url": "https://models.invalid/v1"})


async def test_requests_open_no_more_connections_than_are_in_flight_at_once(upstream):
    ports = set()

    async def get(client):
        response = await client.get(f"{upstream.url}/models")
        ports.add(response.extensions["network_stream"].get_extra_info("client_addr"))

    async with open_client() as client:
        for _ in range(5):
            async with anyio.create_task_group() as group:
                for _ in range(3):
                    group.start_soon(get, client)
    assert len(ports) == 3


async def test_closing_while_cancelled_closes_every_connection():
    async with answering("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhel") as (address, opened):
        with anyio.CancelScope() as scope:
            async with ServerPools() as pools:
                for _ in range(3):
                    await pools.handle_async_request(httpx2.Request("GET", f"http://{address}"))
                assert len(opened) == 3
                scope.cancel()
        with anyio.fail_after(30):
            while opened:
                await anyio.sleep(0.01)


@pytest.mark.parametrize("headers", [{"a": "secret\r\nb: c"}, {"a": "secret\0"}, {"a b": "secret"}])
async def test_a_header_cannot_add_another_and_is_not_quoted(upstream, headers):
    async with open_client(headers) as client:
        with pytest.raises(httpx2.LocalProtocolError) as raised:
            await client.post(upstream.url)
    assert "secret" not in str(raised.value)
    assert not upstream.requests


async def test_spaces_around_a_header_are_dropped(ask, upstream):
    await ask(profile={"headers": {"x-team": " blue "}})
    assert upstream.requests[0].headers["x-team"] == "blue"


def test_a_login_in_the_url_is_sent_and_plain_http_reads_no_certificates(upstream):
    url = upstream.url.replace("//", "//me:p%40ss@")
    missing = {"SSL_CERT_FILE": "missing.pem"}
    relay("run", "ask", "hi", "-m", "openai-compatible:m", "--base-url", url, env=missing)
    login = b64encode(b"me:p@ss").decode()
    assert upstream.requests[0].headers["authorization"] == f"Basic {login}"
