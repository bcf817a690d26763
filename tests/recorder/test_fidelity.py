"""A program under the recorder behaves as it does alone, and every view agrees on what it did."""

import json
import sys
from pathlib import Path

import pytest

from relaycli.store.loose_match import loose_form
from tests.recorder.test_exec import FILE, python
from tests.support.command import json_lines, relay
from tests.support.provider import KEY, Body, HostedExchange, Provider, passing_through, question
from tests.support.upstream import Failure, Reply

FILES = "/openai/v1/files"


def test_all_headers_come_back_but_cookies_and_credentials(provider):
    kept = {
        "link": '<https://a.example/?page=2>; rel="next"',
        "x-next-page-token": "abc123",
        "x-ratelimit-remaining-tokens": "9",
        "last-modified": "Sat, 26 Dec 2026 10:00:00 GMT",
        "content-md5": "mZFLkyvTelC5g8XnyQrpOw==",
        "x-owner": "ann@example.org",
        "x-title": "Caf\xc3\xa9",
        "x-request-id": f"of {KEY}",
    }
    private = dict.fromkeys(["set-cookie", "x-auth-token", "x-api-key"], "private")
    provider.script(Body(b"{}", kept | private))
    path = f"{FILES}?q=ann@example.org"
    with passing_through(provider, "--record", FILE, "--mask", "date,email") as served:
        live = served.send(path, method="GET").headers
        served.send(path, method="HEAD")
    assert not any(text in FILE.read_text() for text in ("private", KEY, "ann@"))
    with passing_through(None, "--replay", FILE) as served:
        replayed = served.send(path, method="GET").headers
        assert served.send(path, method="HEAD").headers["content-length"] == "2"
    assert kept.items() <= replayed.items()
    assert replayed == {name: value for name, value in live.items() if name not in private}


def test_a_checksum_goes_when_a_mask_changes_its_body(provider):
    provider.script(Body(b"ann@example.org", {"content-md5": "abc"}))
    with passing_through(provider, "--record", FILE, "--mask", "email") as served:
        served.send(FILES, method="GET")
    assert "content-md5" not in FILE.read_text()


def test_a_connection_is_reused_only_where_the_program_reuses_its_own():
    ports = []

    class Noting(HostedExchange):
        def do_POST(self):  # noqa: N802
            ports.append(self.client_address[1])
            self.serve()

    class Server(Provider):
        handler = Noting

    code = f"""
import os, httpx
session, url = httpx.Client(), os.environ["OPENAI_BASE_URL"] + "/chat/completions"
for client in (session, httpx, session, httpx):
    client.post(url, json={question("Hi")})
"""
    with Server() as server:
        relay("exec", "--record", FILE, "--", sys.executable, "-c", code, env=server.variables)
    assert [ports.index(port) for port in ports] == [0, 1, 0, 3]


def test_a_client_that_sends_no_password_to_the_proxy_is_named(provider):
    code = f"""
import os, requests
bare = "http://" + os.environ["HTTP_PROXY"].partition("@")[2]
requests.get("{provider.url}/files", proxies={{"http": bare}})
"""
    told = relay("exec", "--record", FILE, "--", sys.executable, "-c", code).stderr
    assert f"localhost:{provider.server_port} got a 407, since it did not send the proxy's" in told
    retried = f"{code}requests.get('{provider.url}/files')"
    told = relay("exec", "--record", FILE, "--", sys.executable, "-c", retried).stderr
    assert "got a 407" not in told


def chat_turn(first, second, answered):
    calls = [{"id": each, "function": {"name": "f", "arguments": "{}"}} for each in (first, second)]
    result = {"role": "tool", "tool_call_id": answered, "content": "1"}
    return {"messages": [{"role": "assistant", "id": first, "tool_calls": calls}, result]}


def messages_turn(first, second, answered):
    calls = [{"type": "tool_use", "id": each, "name": "f", "input": {}} for each in (first, second)]
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": answered}]}
    return {"messages": [{"role": "assistant", "content": calls}, result]}


def responses_turn(first, second, answered):
    calls = [{"call_id": each, "name": "f", "arguments": "{}"} for each in (first, second)]
    return {"input": [*calls, {"type": "function_call_output", "call_id": answered}]}


@pytest.mark.parametrize("turn", [chat_turn, messages_turn, responses_turn])
def test_ids_that_a_client_makes_up_count_only_by_what_they_link(turn):
    def key(*ids):
        return loose_form({"json": {"model": "m", **turn(*ids)}}).key

    assert key("a", "b", "a") == key("x", "y", "x")
    assert key("a", "b", "a") != key("x", "y", "y")
    assert key("a", "b", "stored") != key("a", "b", "other")


def test_an_id_among_a_tools_arguments_still_counts():
    def key(order):
        call = {"type": "tool_use", "id": "a", "name": "f", "input": {"role": "x", "id": order}}
        return loose_form({"json": {"model": "m", "messages": [{"content": [call]}]}}).key

    assert key("1") != key("2")


def test_the_log_and_the_statistics_bill_alike(internet):
    """Through a base URL to another provider, and with a stream that breaks off."""
    internet.script(Reply("Hello."), Reply("Hello.", cut=True))
    model = "llama-3.3-70b-versatile"
    code = f"""
ask("Hi", "{model}")
try: post("OPENAI_BASE_URL", "/chat/completions", model="{model}", messages=[], stream=True)
except Exception: pass
"""
    groq = {"OPENAI_BASE_URL": "https://api.groq.com/openai/v1", "OPENAI_API_KEY": KEY}
    relay("exec", "--record", FILE, *python(code), env=internet.environment | groq)
    [(name, bill)] = json.loads(relay("cassette", "stats", "--json", FILE).stdout)["models"].items()
    [logged] = json_lines(relay("log", "--json").stdout)
    assert name == f"groq:{model}"
    assert name in json.dumps(logged)
    assert logged["usage"]["costUsd"] == pytest.approx(bill["costUsd"])
    assert "1 abandoned call" in relay("replay", FILE).stdout


def test_the_page_shows_the_tools_and_marks_a_tools_error_but_no_retry(provider):
    provider.script(Failure(429), Reply("Fine."))
    tools = [{"type": "function", "function": {"name": "find", "description": "Finds <orders>."}}]
    call = {"id": "1", "function": {"name": "find", "arguments": "{}"}}
    failed = [
        {"role": "user", "content": "Broken"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Error: no such order"},
    ]
    code = f"""
ask("Throttled"); ask("Throttled")
post("OPENAI_BASE_URL", "/chat/completions", model="m", messages={failed}, tools={tools})
"""
    relay("exec", "--record", FILE, *python(code), env=provider.variables)
    relay("replay", FILE, "--html", "page.html")
    page = Path("page.html").read_text()
    assert "find: Finds &lt;orders&gt;." in page
    assert 'class="thread" open><summary>Throttled<small>retried' in page
    assert 'class="thread bad" open><summary>Broken<small>a tool failed' in page
