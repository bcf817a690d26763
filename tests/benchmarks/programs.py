"""What another program waits for."""

import http.client
import json
import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import trustme

from tests.benchmarks import peers
from tests.benchmarks.measuring import (
    BENCH,
    PYTHON,
    RELAY,
    measure,
    medians,
    report,
    serving,
    target,
)
from tests.support.command import free_port, wait_until

AIMOCK = BENCH / "node_modules/.bin/llmock"
# The server's token is also the secret with which the pass-through's addresses start.
TOKEN = "none"
PASS_THROUGH_PATH = f"/{TOKEN}/openai"
REQUESTS, TURN = 1000, 50
CONNECTING = """
import socket, statistics, time
server, times = socket.create_server(("127.0.0.1", 0)), []
for _ in range(3000):
    with socket.socket() as client:
        started = time.perf_counter()
        client.connect(server.getsockname())
        times.append(time.perf_counter() - started)
        server.accept()[0].close()
open("median", "w").write(str(statistics.median(times) * 1e6))
"""


@contextmanager
def listening(*command, url, option="--port"):
    port = free_port()
    variables = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), "OPENAI_BASE_URL": url}
    variables["RELAY_SERVE_TOKEN"] = TOKEN
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def connection():
        with suppress(ConnectionError):
            (client := http.client.HTTPConnection("127.0.0.1", port)).connect()
            return client

    with subprocess.Popen([*command, option, str(port)], env=variables, **silent) as server:
        try:
            with closing(wait_until(connection)) as client:
                yield client
        finally:
            server.terminate()


def milliseconds(client, path, content):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": content}]}).encode()
    headers = {"content-type": "application/json", "authorization": f"Bearer {TOKEN}"}
    started = time.perf_counter()
    client.request("POST", f"{path}/v1/chat/completions", body, headers)
    reply = client.getresponse().read()
    assert b"Hello." in reply, reply
    return (time.perf_counter() - started) * 1000


def pass_through(url):
    Path("fixtures").mkdir()
    recording = ["--record", "--provider-openai", url.removesuffix("/v1")]
    for work, flag, their_flags, most in (
        ("A recorded request", "--record", recording, 1.5),
        ("A replayed request", "--replay", [], 1),
    ):
        folder = "fixtures" if their_flags else "fixtures/recorded"
        with (
            listening(RELAY, "serve", "--pass-through", flag, "through.jsonl", url=url) as relay,
            listening(AIMOCK, "--fixtures", folder, *their_flags, url=url) as aimock,
        ):
            times = {(relay, PASS_THROUGH_PATH): [], (aimock, ""): []}
            for start in range(0, REQUESTS, TURN):
                for server, own in times.items():
                    own += (
                        milliseconds(*server, f"call {n:04}.") for n in range(start, start + TURN)
                    )
        ours, theirs = map(statistics.median, times.values())
        report(f"{work} through the pass-through, beside aimock", ours, theirs, "ms", most=most)


def capture(url):
    Path("test_sdk.py").write_text(peers.SDK_TESTS)
    suite = ["env", f"OPENAI_BASE_URL={url}"]
    small_plugin = [f"RELAY_COMMAND={RELAY}", BENCH / "application/bin/pytest"]
    with_relay = [*suite, *small_plugin, "test_sdk.py", "--relay-capture"]
    with_vcrpy = [BENCH / "peers/bin/pytest", "test_sdk.py"]
    with_cassetter = [BENCH / "cassetter/bin/pytest", "test_sdk.py"]
    measure(*with_relay, "--relay-record")
    measure(*suite, "VCR_MODE=all", *with_vcrpy)
    measure(*suite, "VCR_MODE=cassetter all", *with_cassetter)
    ours, alone, vcrpy, cassetter = medians(
        with_relay,
        with_relay[:-1],
        [*suite, "VCR_MODE=none", *with_vcrpy],
        [*suite, "VCR_MODE=cassetter none", *with_cassetter],
        runs=5,
    )
    report("200 tests of five SDK calls, beside vcrpy", ours.seconds, vcrpy.seconds, "s", most=1)
    report("The same beside cassetter", ours.seconds, cassetter.seconds, "s")
    report("With no recorder, on a live server, beside vcrpy", alone.seconds, vcrpy.seconds, "s")


def proxy(url):
    (authority := trustme.CA()).cert_pem.write_to_path("authority.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path("server.pem")
    mitmdump = [BENCH / "mitmproxy/bin/mitmdump", "-q", "--listen-host", "127.0.0.1"]
    mitmdump += ["--set", "ssl_verify_upstream_trusted_ca=authority.pem"]
    with serving("server.pem") as port:
        client = PYTHON, "-c", peers.THROUGH_A_PROXY, port
        for work, flag, their_flag in (
            ("recorded", "--record", "-w"),
            ("replayed", "--replay", "-S"),
        ):
            recorder = RELAY, "exec", flag, "proxied.jsonl", "--record-host", "localhost", "--"
            measure(*recorder, *client, SSL_CERT_FILE="authority.pem")
            ours = float(Path("median").read_text())
            with listening(*mitmdump, their_flag, "flows", url=url, option="-p") as theirs:
                trust = {"SSL_CERT_FILE": ".mitmproxy/mitmproxy-ca-cert.pem"}
                wait_until(Path(trust["SSL_CERT_FILE"]).exists)
                measure(*client, HTTPS_PROXY=f"http://127.0.0.1:{theirs.port}", **trust)
            work = f"A {work} HTTPS request through the proxy, beside mitmproxy"
            report(work, ours, float(Path("median").read_text()), "ms", most=0.5)
        measure(*client, SSL_CERT_FILE="authority.pem")
        report(
            "With no proxy, beside a replayed one", float(Path("median").read_text()), ours, "ms"
        )


def guard(url):
    """What the guard adds: at most 50 ms to a command, and 0.2 ms to a connection."""
    Path("empty.jsonl").touch()
    replaying = RELAY, "exec", "--replay", "empty.jsonl", "--"
    unguarded = "env", "RELAY_GUARD=off", *replaying
    on, off = medians([*replaying, "true"], [*unguarded, "true"], runs=15)
    added = (on.seconds - off.seconds) * 1000
    report("The guard's time for a command, beside its limit", added, 50, "ms", most=1)
    times = []
    for prefix in (replaying, ()):
        measure(*prefix, PYTHON, "-c", CONNECTING)
        times.append(float(Path("median").read_text()))
    added = times[0] - times[1]
    report("The guard's time for a connection, beside its limit", added, 200, "µs", most=1)
    hooked, bare = medians(
        [*replaying, "sh", "-c", f"for _ in $(seq 20); do {PYTHON} -c pass; done"],
        [*replaying, "sh", "-c", f"for _ in $(seq 20); do {PYTHON} -E -c pass; done"],
        runs=7,
    )
    added = (hooked.seconds - bare.seconds) * 50
    report("The hook's time for a start of Python, beside the same limit", added, 50, "ms")


def large_body(url):
    """The longest that another client waits while one sends 30 MB."""
    text = "A sentence of ordinary words, with a number such as 12.5 in it.\n" * 460_000
    for name, path, flags in (
        ("serve", "", target(url)),
        ("the pass-through", PASS_THROUGH_PATH, ["--pass-through", "--mask", "date,email"]),
    ):
        command = RELAY, "serve", *flags, "--record", "large-body.jsonl"
        with listening(*command, url=url) as small, ThreadPoolExecutor() as threads:
            milliseconds(small, path, "Hi")
            with closing(http.client.HTTPConnection(small.host, small.port)) as other:
                large, waits = threads.submit(milliseconds, other, path, text), []
                while not large.done():
                    waits.append(milliseconds(small, path, "Hi"))
                    time.sleep(0.02)
        work = f"The longest wait on {name}, beside a request of 30 MB"
        report(work, max(waits), large.result(), "ms", most=0.25)
        Path("large-body.jsonl").unlink()
