"""Proxies, for each of relay's HTTP clients."""

import socket
import socketserver
import threading
import urllib.request
from contextlib import suppress

import pytest

from relaycli import UsageError
from relaycli.core.plumbing.network import is_this_machine, proxy_for
from relaycli.models.backends.litellm.client import _set_up_proxies
from tests.support.command import relay
from tests.support.upstream import Reply

EVERY_CLIENT = ["openai-compatible:m", "litellm:openai/m", "google:gemini-2.5-flash"]


@pytest.fixture
def socks(upstream):
    """A SOCKS5 proxy that leads every name to the scripted server, and notes the names."""

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(257)
            self.request.sendall(b"\5\0")
            asked = self.request.recv(262)
            proxy.names.append(asked[5 : 5 + asked[4]].decode())
            self.request.sendall(b"\5\0\0\1\0\0\0\0\0\0")
            with socket.create_connection(upstream.server_address) as server:
                threading.Thread(target=pump, args=(self.request, server), daemon=True).start()
                pump(server, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.names, proxy.daemon_threads = [], True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.mark.parametrize("target", EVERY_CLIENT)
def test_only_the_proxy_that_applies_is_used(upstream, target):
    proxies = {"http_proxy": upstream.origin, "ALL_PROXY": "socks://127.0.0.1:1/"}
    relay("run", "ask", "hi", "-m", target, "--base-url", "http://models.invalid/v1", env=proxies)
    assert upstream.requests[0].path.startswith("http://models.invalid/")


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
@pytest.mark.parametrize("target", EVERY_CLIENT)
def test_a_socks_proxy_is_used(socks, target, scheme):
    proxy = {"ALL_PROXY": f"{scheme}://127.0.0.1:{socks.server_address[1]}"}
    relay("run", "ask", "hi", "-m", target, "--base-url", "http://models.invalid/v1", env=proxy)
    assert socks.names == ["models.invalid"]


@pytest.mark.parametrize("target", EVERY_CLIENT)
def test_this_machine_is_reached_directly(upstream, closed_url, target):
    url = upstream.url.replace("127.0.0.1", "LOCALHOST")
    relay("run", "ask", "hi", "-m", target, "--base-url", url, env={"HTTP_PROXY": closed_url})


async def test_a_gateways_cookie_goes_back_to_it(ask, upstream):
    upstream.script(Reply("ok", headers={"set-cookie": "node=7"}))
    for _ in range(2):
        await ask()
    assert [request.headers.get("cookie") for request in upstream.requests] == [None, "node=7"]


def test_the_spellings_of_this_machine():
    ours = [
        "localhost.",
        "a.localhost",
        "127.1",
        "2130706433",
        "0.0.0.0",
        "[::]",
        "[::ffff:127.0.0.1]",
    ]
    others = ["localhost.example", "127.0.0.1.example", "192.0.2.1", "[2001:db8::1]"]
    assert [host for host in ours + others if is_this_machine(f"http://{host}:80")] == ours


async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(ask, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "gopher://me:hunter2@127.0.0.1:1")
    with pytest.raises(UsageError, match="ALL_PROXY") as raised:
        await ask(profile={"base_url": "http://models.invalid/v1"})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("192.0.2.0/24", "192.0.2.7:8000", "198.51.100.7"),
        ("a.example, 192.0.2.9/29", "192.0.2.15", "192.0.2.16"),
        ("2001:db8::/64", "[2001:db8::7]:8000", "[2001:db8:1::7]"),
        ("2001:db8::7", "[2001:db8:0::7]", "[2001:db8::8]"),
        ("[2001:db8::7]", "[2001:db8::7]:8000", "192.0.2.7"),
        ("192.0.2.0/99,192.0.2.7", "192.0.2.7", "192.0.2.8"),
        ("192.0.2.0/24", "192.0.2.0", "192.0.2.7.example"),
        ("192.0.2.7:8000", "192.0.2.7:8000", "192.0.2.7:9000"),
        ("*.office.example", "gpu.office.example", "backoffice.example"),
        (".office.example b.example", "gpu.OFFICE.example", "example"),
    ],
)
def test_the_forms_of_no_proxy(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("HTTP_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(f"http://{direct}/v1") is None
    assert proxy_for(f"http://{proxied}/v1").hostname == "proxy.invalid"


def test_a_proxy_from_the_systems_settings_has_the_systems_exceptions(monkeypatch):
    monkeypatch.setattr(urllib.request, "getproxies", lambda: {"http": "proxy.invalid:3128"})
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: host == "gpu:8000")
    assert proxy_for("http://gpu:8000/v1") is None
    assert proxy_for("http://models.invalid/v1").hostname == "proxy.invalid"


def test_litellm_is_told_of_a_host_that_is_in_a_range(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", "192.0.2.0/24")
    _set_up_proxies(None, "http://192.0.2.7:8000/v1", "openai")
    assert urllib.request.proxy_bypass_environment("192.0.2.7:8000")
