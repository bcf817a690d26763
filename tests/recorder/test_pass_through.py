"""`relay serve --pass-through`: what reaches each side, what is stored, and what is replayed."""

import gzip
import json
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.recorder.encodings import EncodingError, decoded
from tests.support.command import json_lines, relay, wait_until
from tests.support.provider import CHAT, KEY, Body, Provider, counting, passing_through, question
from tests.support.serving import Stalled
from tests.support.upstream import Drop, Failure, Raw, Reply

FILE = Path("calls.jsonl")
JSON = {"content-type": "application/json"}


def test_each_side_gets_the_bytes_that_the_other_sent(provider):
    body = b'{ "model":"m",\n "n": 1.0, "big": 12345678901234567890, "s": "\\u00e9\xc3\xa9" }'
    answer = gzip.compress(b'{ "ok" :1e0 }')
    provider.script(Body(answer, {**JSON, "content-encoding": "gzip", "x-odd": "kept"}, 201))
    sent = {"accept-encoding": "gzip", "x-custom": "1", "user-agent": "mine/1.0"}
    with passing_through(provider, "--record", FILE) as served:
        got = served.send("/openai/v1/some%2Fwhere?b=2&a=%20", body, sent)
    assert got.status == 201
    assert got.data == answer
    assert got.headers["x-odd"] == "kept"
    [seen] = provider.requests
    assert seen.path == "/v1/some%2Fwhere?b=2&a=%20"
    assert seen.data == body
    framing = {"host": provider.origin[7:], "content-length": str(len(body))}
    assert seen.headers == {**sent, **JSON, **framing, "authorization": f"Bearer {KEY}"}


def test_every_kind_of_body_replays(provider):
    def form(boundary):
        part = b'Content-Disposition: form-data; name="file"\r\n\r\n\xff\x00audio'
        data = b"--%s\r\n%s\r\n--%s--\r\n" % (boundary, part, boundary)
        return data, {"content-type": f"multipart/form-data; boundary={boundary.decode()}"}

    def send_all(served, boundary, squeeze, encoding):
        squeezed = squeeze(b'{"model": "m", "input": "x"}'), {"content-encoding": encoding}
        requests = [
            ("/openai/v1/audio/transcriptions", *form(boundary), "POST"),
            ("/openai/v1/files/file-1/content", None, {}, "GET"),
            ("/openai/v1/embeddings", *squeezed, "POST"),
            ("/anthropic/v1/files/f", None, {}, "DELETE"),
            ("/gemini/v1beta/models?pageSize=1", None, {}, "GET"),
            (CHAT, question("Hi", stream=True), {}, "POST"),
        ]
        return [served.send(*request) for request in requests]

    binary = bytes(range(256))
    provider.script(
        Raw("Gr\xfc\xdfe".encode("latin-1"), "text/plain; charset=latin-1"),
        Raw(binary, "audio/mpeg"),
        Body(brotli.compress(b'{"data": []}'), {**JSON, "content-encoding": "br"}),
        Body(b"", {}, 204),
        Failure(404),
        Reply("Hello there."),
    )
    with passing_through(provider, "--record", FILE) as served:
        live = send_all(served, b"one", gzip.compress, "gzip")
    provider.stop()
    with passing_through(None, "--replay", FILE) as served:
        again = send_all(served, b"two", zlib.compress, "deflate")
    live[2].data = brotli.decompress(live[2].data)
    assert [(got.status, got.data) for got in again] == [(got.status, got.data) for got in live]
    assert [got.status for got in again] == [200, 200, 200, 204, 404, 200]
    assert again[1].headers["content-type"] == "audio/mpeg"


def test_a_stream_goes_on_as_it_comes(provider):
    go = threading.Event()
    provider.script(Stalled(go, ends=True))
    with passing_through(provider, "--record", FILE) as served:
        connection = served.open(CHAT, question("Hi", stream=True))
        response = connection.getresponse()
        assert b"Half" in response.readline()
        go.set()
        assert b"and half" in response.read()
        connection.close()


def test_a_request_fits_on_what_shapes_its_answer_and_on_nothing_else(provider):
    route = "/anthropic/v1/messages"
    asked = question("Hi", thinking={"type": "adaptive"}, metadata={"user_id": "one"})
    with passing_through(provider, "--record", FILE) as served:
        served.send(route, asked, {"anthropic-beta": "a,b", "x-stainless-retry-count": "0"})
    with passing_through(None, "--replay", FILE) as served:

        def status(body=asked, path=route, beta="b, a"):
            return served.send(path, body, {"anthropic-beta": beta, "user-agent": "new"}).status

        assert status(dict(reversed(asked.items())) | {"metadata": {"user_id": "two"}}) == 200
        assert status(beta="a") == 400
        assert status(asked | {"thinking": {"type": "disabled"}}) == 400
        assert status(path=f"{route}/count_tokens") == 400
        error = served.send(route, asked | question("Ho"), {"anthropic-beta": "a,b"}).json["error"]
    assert "messages[0].content: [-Hi-]{+Ho+}" in error["message"]


def test_repeats_replay_in_order_and_survive_upkeep(provider):
    provider.script(counting())
    for _ in range(2):
        with passing_through(provider, "--record", FILE) as served:
            answers = [served.ask("Roll").text for _ in range(3)]
    assert answers == ["4", "5", "6"]
    relay("cassette", "prune", FILE)
    relay("cassette", "merge", FILE, "-o", "merged.jsonl")
    assert len(json_lines(Path("merged.jsonl"))) == 3
    with passing_through(None, "--replay", "merged.jsonl") as served:
        assert [served.ask("Roll").text for _ in range(4)] == ["4", "5", "6", "6"]


def test_failures_replay_as_they_were_but_a_cassette_calls_again(provider):
    def ask_all(served):
        asked = [served.ask(text, stream=True) for text in "abcd"]
        return [(got.status, got.is_cut, got.data) for got in asked]

    limited = Failure(429, headers={"retry-after": "20"})
    provider.script(limited, Failure(529), Reply("Hello.", cut=True), Failure(400), Reply())
    with passing_through(provider, "--record", FILE) as served:
        live = ask_all(served)
    assert [each[:2] for each in live] == [(429, False), (529, False), (200, True), (400, False)]
    assert len(provider.requests) == 4
    with passing_through(None, "--replay", FILE) as served:
        assert ask_all(served) == live
    for _ in range(2):
        with passing_through(provider, "--cassette", FILE) as served:
            assert [status for status, *_ in ask_all(served)] == [200, 200, 200, 400]
        assert [request.prompt for request in provider.requests[4:]] == ["a", "b", "c"]


def test_a_client_that_gives_up_and_asks_again_pays_once(provider):
    go = threading.Event()
    provider.script(lambda _: go.wait(60) and Reply("Late."))
    with passing_through(provider, "--cassette", FILE) as served, ThreadPoolExecutor() as pool:
        for _ in range(2):
            connection = served.open(CHAT, question("Hi"))
            wait_until(lambda: provider.requests)
            connection.close()
        last = pool.submit(served.ask, "Hi")
        go.set()
        assert last.result().text == "Late."
    assert len(provider.requests) == len(json_lines(FILE)) == 1


def test_a_provider_that_does_not_answer_is_a_502_and_no_record(provider):
    provider.script(Drop())
    with passing_through(provider, "--record", FILE) as served:
        got = served.ask("Hi")
    assert got.status == 502
    assert got.json["error"]["code"] == "provider_unreachable"
    assert len(provider.requests) == 1
    assert not FILE.read_text()


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        (CHAT, {"authorization": "Bearer {}"}),
        (CHAT, {"api-key": "{}"}),
        ("/anthropic/v1/messages", {"x-api-key": "{}"}),
        ("/gemini/v1beta/models/m:generateContent", {"x-goog-api-key": "{}"}),
        ("/gemini/v1beta/models/m:generateContent?key={}", {}),
    ],
)
def test_no_key_is_stored_or_logged(provider, path, headers):
    key = "plain-secret-0123456789"
    sent = {name: value.format(key) for name, value in headers.items()}
    sent |= {"cookie": "session=crumb", "openai-organization": "org-acme-account"}
    provider.script(Failure(401, f"Incorrect API key: {key} of org-acme-account"), Reply(key))
    with passing_through(provider, "--record", FILE) as served:
        assert key.encode() in served.send(path.format(key), question("Hi"), sent).data
        served.send(path.format(key), question(f"env says {KEY}", stream=True), sent)
        wait_until(lambda: served.log.count("recorded") == 2)
        log = served.log
    told = FILE.read_text() + log + relay("replay", FILE).stdout
    assert [secret for secret in (key, key[:6], KEY, "crumb", "acme") if secret in told] == []
    with passing_through(None, "--replay", FILE) as served:
        other = {name: value.format("placeholder") for name, value in headers.items()}
        assert served.send(path.format("placeholder"), question("Hi"), other).status == 401


def test_no_request_can_choose_the_host(provider):
    with Provider() as other, passing_through(provider, "--record", FILE) as served:
        host = other.origin.removeprefix("http://")
        provider.script(Body(b"", {"location": f"{other.url}/models"}, 307))
        targets = [
            *(f"{other.origin}{CHAT}", f"//{host}{CHAT}", f"/anthropic@{host}/v1/messages"),
            *(f"/anthropic//{host}/v1/messages", f"/anthropic/@{host}/", f"/gemini/../../{host}"),
            *(f"/gemini/\\{host}/", f"/gemini/{other.origin}/", CHAT),
        ]
        forwarded = {"x-forwarded-host": host, "forwarded": f"host={host}"}
        for target in targets:
            assert served.send(target, {}, {"host": host, **forwarded}).status in (307, 401, 404)
        with socket.create_connection(("127.0.0.1", served.port)) as tunnel:
            tunnel.sendall(f"CONNECT {host} HTTP/1.1\r\nhost: {host}\r\n\r\n".encode())
            assert tunnel.recv(12) == b"HTTP/1.1 400"
    assert provider.requests
    assert other.requests == []


def test_addresses_that_lead_back_to_the_provider_lead_to_relay(provider):
    def addresses(served):
        upload = served.send("/gemini/upload/v1beta/files", {}).headers["x-goog-upload-url"]
        batch = served.send("/anthropic/v1/messages/batches/b", method="GET").json
        own = f"http://127.0.0.1:{served.port}/{served.secret}"
        return [url.replace(own, "RELAY") for url in (upload, batch["results_url"])]

    provider.script(
        Body(b"", {"x-goog-upload-url": f"{provider.origin}/upload/v1beta/files?upload_id=1"}),
        Raw({"results_url": f"{provider.url}/messages/batches/b/results"}),
    )
    for source, mode in ((provider, "--record"), (None, "--replay")):
        with passing_through(source, mode, FILE) as served:
            assert addresses(served) == [
                "RELAY/gemini/upload/v1beta/files?upload_id=1",
                "RELAY/anthropic/v1/messages/batches/b/results",
            ]


def test_a_request_that_cannot_be_recorded_is_refused_before_it_is_paid_for(provider):
    bomb = gzip.compress(bytes(40 * 2**20))
    with passing_through(provider, "--record", FILE) as served:
        for body, told in ((bomb, "past the limit of 32 MiB"), (b"plain", "not valid gzip")):
            got = served.send(CHAT, body, {"content-encoding": "gzip"})
            assert got.status == 400
            assert told in got.json["error"]["message"]
        assert served.send(CHAT, {}, {"origin": "https://example.com"}).status == 403
    assert provider.requests == []


def test_an_edited_request_is_damage(provider):
    with passing_through(provider, "--record", FILE) as served:
        served.ask("Hi")
    [record] = json_lines(FILE)
    record["request"]["json"]["model"] = "other"
    FILE.write_text(json.dumps(record) + "\n")
    with passing_through(None, "--replay", FILE) as served:
        assert "changed after it was recorded" in served.ask("Hi").json["error"]["message"]


def test_options_of_the_translating_server_are_refused():
    assert "Leave out -m" in relay("serve", "--pass-through", "-m", "openai:m", exits=2).stderr
    assert "--mask needs --pass-through" in relay("serve", "--mask", "date", exits=2).stderr


@given(st.binary(max_size=60), st.integers(0, 80), st.binary(max_size=3))
@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("br", brotli.compress)])
def test_a_damaged_body_is_decoded_or_refused(name, pack, content, place, noise):
    packed = pack(content)
    assert content.startswith(decoded(packed[:place], name, 100))
    for encoding in (name, "zstd", "deflate, br"):
        with suppress(EncodingError):
            assert len(decoded(packed[:place] + noise + packed[place:], encoding, 30)) <= 30


def test_a_clients_telemetry_is_neither_recorded_nor_a_miss(provider):
    provider.script(Raw({}))
    for flag in ("--cassette", "--replay"):
        with passing_through(provider, flag, "c.jsonl") as served:
            assert served.send("/openai/v1/traces/ingest", {"run": flag}).status == 200
        assert Path("c.jsonl").read_text() == ""
    assert len(provider.requests) == 1


def test_the_port_alone_gets_no_answer_and_no_prompt(provider):
    with passing_through(provider, "--cassette", FILE) as served:
        assert served.ask("Jane earns 91000").status == 200
        secret, served.secret = served.secret, "guess"
        for text in ("Jane earns 91000", "Jane earns"):
            got = served.ask(text)
            assert (got.status, b"91000" in got.data) == (401, False)
        assert secret not in served.log
    assert len(provider.requests) == 1


def test_a_token_of_the_users_own_fixes_the_base_urls(provider):
    with passing_through(provider, RELAY_SERVE_TOKEN="my-own-token") as served:
        assert served.secret == "${RELAY_SERVE_TOKEN}"
        served.secret = "my-own-token"
        assert served.ask("hi").status == 200
