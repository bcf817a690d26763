"""The recording proxy: any host, and a replay that reaches no model."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.sync.server import serve

from relaycli.core.plumbing.connecting import Origin
from relaycli.models.wire import aws_events
from relaycli.recorder.transport.heads import Head
from relaycli.store.loose_match import loose_form
from tests.support.command import relay, start_relay
from tests.support.provider import Body, counting, echo
from tests.support.strategies import json_values
from tests.support.upstream import Hang, Raw, Reply

FILE = Path("calls.jsonl")
GROQ = "https://api.groq.com/openai/v1"
PROGRAM = f"""
import json, os, requests

def ask(text, base="{GROQ}", **more):
    body = {{"model": "llama-3.3-70b-versatile", "messages": [{{"role": "user", "content": text}}]}}
    reply = requests.post(base + "/chat/completions", json=body | more).json()
    print(reply["choices"][0]["message"]["content"] if "choices" in reply else "No idea.")

def get(url, **options):
    try:
        print(requests.get(url, **options).text)
    except requests.RequestException as error:
        print(type(error).__name__)
"""


def run(mode, code, *flags, **options):
    return relay("exec", mode, FILE, *flags, "--", sys.executable, "-c", PROGRAM + code, **options)


def searching(request):
    return echo(request) if request.method == "POST" else Raw({"found": request.path[-5:]})


def test_a_client_with_its_own_address_is_recorded_and_priced(internet):
    internet.script(echo)
    assert run("--record", "ask('Hi')", env=internet.environment).stdout == "You said: Hi\n"
    assert internet.requests[0].headers["host"] == "api.groq.com"
    replayed = run(
        "--replay", "ask('Hi'); print(os.environ['GROQ_API_KEY'])", env=internet.environment
    )
    assert replayed.stdout == "You said: Hi\nplaceholder\n"
    run("--replay", "ask('Bye')", env=internet.environment, exits=6)
    run("--replay", "ask('Hi', 'https://api.mistral.ai/v1')", env=internet.environment, exits=6)
    assert len(internet.tunnels) == 1
    assert "groq:llama-3.3-70b-versatile" in (shown := relay("replay", FILE).stdout)
    assert "about $0.0000" in shown


def test_a_vendors_own_address_fits_what_came_by_its_base_url(provider):
    provider.script(echo)
    run("--record", "ask('Hi', os.environ['OPENAI_BASE_URL'])", env=provider.variables)
    assert run("--replay", "ask('Hi', 'https://api.openai.com/v1')").stdout == "You said: Hi\n"


def test_a_plain_server_is_recorded_on_a_models_route_alone(provider):
    provider.script(searching)
    code = f"get('{provider.url}/files'); ask('Hi', '{provider.url}')"
    live = run("--record", code, env={"NO_PROXY": "localhost,127.0.0.1"})
    assert f"1 recorded\nReached, and not recorded: localhost:{provider.server_port}" in live.stderr
    assert "proxy-authorization" not in provider.requests[0].headers
    provider.stop()
    assert run("--replay", f"ask('Hi', '{provider.url}')").stdout == "You said: Hi\n"


def test_other_hosts_are_tunnelled_and_named_or_refused(internet):
    internet.script(searching)
    code, own = "get('https://search.example/find?q=tides')", {"env": internet.environment}
    # Trusting only the real server's authority shows that relay did not step in.
    unread = "get('https://search.example/tides', verify='internet.pem')"
    for mode in ("--record", "--replay"):
        done = run(mode, unread, **own)
        assert done.stdout == '{"found": "tides"}\n'
        assert "not recorded: search.example" in done.stderr
    assert "search.example was refused" in run("--replay", code, "--offline", exits=6, **own).stderr
    allowed = run("--replay", code, "--offline", "--allow-host", "*.example", **own)
    assert "search.example" not in allowed.stderr
    assert len(internet.tunnels) == 3
    run("--record", code, "--record-host", "search.example:443", **own)
    internet.stop()
    assert run("--replay", code, "--offline").stdout == '{"found": "tides"}\n'


def test_hosts_in_a_profiles_file(internet):
    internet.script(searching)
    Path("relay.yaml").write_text("record_hosts: [search.example]\nallow_hosts: api.groq.com")
    run("--record", "get('https://search.example/a'); ask('Hi')", env=internet.environment)
    assert [json.loads(line)["request"]["vendor"] for line in FILE.open()] == ["search.example"]
    Path("relay.yaml").write_text("record_hosts: ['a b']")
    assert "relay.yaml:1" in run("--record", "pass", exits=2).stderr


def test_a_server_that_the_client_would_not_trust_gets_nothing(internet):
    run("--record", "ask('Hi')", env={"HTTPS_PROXY": internet.environment["HTTPS_PROXY"]})
    assert (internet.tunnels, internet.requests) == (["api.groq.com"], [])


def test_a_client_that_refuses_the_certificate_is_named(internet):
    code = f"get('{GROQ}/models', verify='internet.pem')"
    done = run("--record", code, env=internet.environment, exits=1)
    assert "refused relay's certificate for api.groq.com" in done.stderr
    assert "--allow-host" in done.stderr


def test_the_proxy_is_for_the_command_alone_and_leaves_nothing(provider):
    code = f"""
get('{provider.url}/a', proxies={{'http': 'http://' + os.environ['HTTP_PROXY'].partition('@')[2]}})
folder = os.path.dirname(os.environ['SSL_CERT_FILE'])
print(any('PRIVATE' in open(f'{{folder}}/{{name}}').read() for name in os.listdir(folder)), folder)
"""
    refusal, _, found = run("--record", code).stdout.splitlines()
    assert "only for the command" in refusal
    assert not provider.requests
    assert found.startswith("False")
    assert not Path(found.split()[1]).exists()


def test_a_socket_a_websocket_and_a_download_work_as_before(provider, closed_url):
    provider.script(Body(b"x" * 40_000_000, {"content-encoding": "identity"}))
    with serve(lambda peer: peer.send(peer.recv().upper()), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        code = f"""
import socket, websockets.sync.client
socket.create_connection(('127.0.0.1', {provider.server_port})).close()
with websockets.sync.client.connect('ws://127.0.0.1:{server.socket.getsockname()[1]}') as peer:
    peer.send('hi'); print(peer.recv())
print(len(requests.put('{provider.url}/big', data=b'y' * 40_000_000).content))
try: requests.get('{closed_url}')
except requests.ConnectionError: print('closed')
"""
        for mode in ("--record", "--replay"):
            assert run(mode, code).stdout == "HI\n40000000\nclosed\n"


def test_no_credential_is_stored_wherever_it_travels(internet, provider):
    secrets = [
        f"s3cr3t-{name}-0123456789"
        for name in ("header", "query", "odd", "form", "json", "path", "new", "id")
    ]
    header, query, odd, form, body, path, new, identity = secrets
    internet.script(lambda r: Raw({"access_token": new, "echo": r.headers.get("x-odd")}))
    provider.script(Raw({"access_token": new}))
    code = f"""
base = 'https://tool.example/bot' + os.environ['BOT_TOKEN']
params = {{'q': 'tides', 'apikey': '{query}', 'odd': '{odd}'}}
get(base, params=params, headers={{'x-odd': '{header}'}})
requests.post(base, data={{'grant_type': 'password', 'client_secret': '{form}'}})
requests.post(base, json={{'a': [{{'api_key': '{body}'}}]}})
claude = os.environ['ANTHROPIC_BASE_URL']
requests.post(claude + '/v1/oauth/token', json={{'assertion': '{identity}'}})
"""
    variables = internet.environment | provider.variables | {"BOT_TOKEN": path}
    assert (
        "4 recorded" in run("--record", code, "--record-host", "tool.example", env=variables).stderr
    )
    assert [secret for secret in secrets if secret in FILE.read_text()] == []
    assert "tides" in FILE.read_text()
    for secret in (header, query, form, body, identity):
        code = code.replace(secret, "another-0123456789abc")
    assert "4 replayed" in run("--replay", code, env={"BOT_TOKEN": "a-dummy-token"}).stderr


@pytest.fixture
def plain(provider):
    provider.script(echo)

    def plain(mode, code, *flags, **options):
        direct = "ask.__defaults__ = (os.environ['OPENAI_BASE_URL'],)\n"
        return run(mode, direct + code, *flags, env=provider.variables, **options)

    return plain


def test_masks_see_through_escapes_and_into_numbers(plain, provider):
    key = "sk-" + "a1" * 20
    code = f"""
ask('Triage: ' + json.dumps({{'who': 'José', 'log': 'a\\n{key}', 'in': json.dumps('José')}}))
call = {{'type': 'tool_use', 'id': '1', 'name': 'pay', 'input': {{'account': ACCOUNT}}}}
body = {{'model': 'm', 'messages': [{{'role': 'assistant', 'content': [call]}}]}}
reply = requests.post(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', json=body)
print(reply.json()['content'][0]['input'])
"""
    provider.script(echo, Reply(calls=[("pay", {"account": 4417123456})]))
    masks = ("--mask", "José", "--mask", r"\b\d{10}\b")
    plain("--record", code.replace("ACCOUNT", "4417123456"), *masks)
    assert not any(each in FILE.read_text() for each in ("Jos", key, "4417123456"))
    assert (
        "{'account': 5550001111}"
        in plain("--replay", code.replace("ACCOUNT", "5550001111"), *masks).stdout
    )


@pytest.mark.parametrize(
    ("mask", "recorded", "live"),
    [
        (r"\d+ms", "12ms 15ms", "13ms 13ms"),
        ("date", "2026-01-02 10:00 to 2026-01-03 10:00", "2026-02-02 09:00 to 2026-02-02 17:00"),
    ],
)
def test_values_that_are_equal_by_chance(plain, mask, recorded, live):
    plain("--record", f"ask('{recorded}')", "--mask", mask)
    assert plain("--replay", f"ask('{live}')", "--mask", mask).stdout == f"You said: {live}\n"


def test_built_in_masks_are_remembered_and_stand_ins_are_named(plain, provider):
    provider.script(Reply("On 2026-05-06 at 3:00 PM."))
    plain("--record", "ask('Today is 2026-01-02, ACCT-7')", "--mask", "date", "--mask", r"ACCT-\d")
    assert "ACCT" not in FILE.read_text()
    done = plain("--replay", "ask('Today is 2027-03-04, ACCT-8')", "--mask", r"ACCT-\d")
    assert done.stdout.endswith(" at 3:00 PM.\n")
    assert "stand-ins" in done.stderr


def test_what_is_ignored_and_what_means_the_same(plain, provider):
    def turn(result, description="Adds."):
        messages = [{"role": "tool", "tool_call_id": "1", "content": result}]
        return f"ask('', messages={messages}, tools=[{{'description': '{description}'}}])\n"

    provider.script(counting())
    plain("--record", turn('{"a": 1, "b": 2}') + turn("second"))
    first, second = plain("--replay", turn('{"b":2,"a":1}') + turn("second")).stdout.splitlines()
    plain("--replay", turn("other"), exits=6)
    plain("--replay", turn("second", "Sums."), exits=6)
    assert (
        plain("--replay", turn("second", "Sums."), "--ignore", "tools.*.description").stdout
        == f"{second}\n"
    )
    flags = ("--ignore", "tool-results", "--strict")
    assert plain("--replay", turn("x") + turn("y"), *flags).stdout.splitlines() == [first, second]
    anew = plain("--record", turn("p") + turn("q"), *flags).stdout
    assert plain("--replay", turn("x") + turn("y"), *flags).stdout == anew


def test_a_runaway_loop_and_a_skipped_step(plain):
    plain("--record", "ask('a'); ask('b')")
    plain("--replay", "ask('a'); ask('b')", "--strict")
    summary = plain("--replay", "ask('a'); ask('a')").stderr
    assert summary == "calls.jsonl: 2 replayed, 1 unused, 1 replayed more often than recorded\n"
    assert (
        "more often"
        in plain("--replay", "ask('a'); ask('b'); ask('b')", "--strict", exits=6).stderr
    )
    assert "went unused" in plain("--replay", "ask('a')", "--strict", exits=6).stderr


def test_two_runs_on_one_cassette_pay_once(provider):
    provider.script(Reply("Hi.", delay=3))
    code = PROGRAM + "ask('a', os.environ['OPENAI_BASE_URL'])"
    command = ("exec", "--cassette", FILE, "--", sys.executable, "-c", code)
    runs = [start_relay(*command, env=os.environ | provider.variables) for _ in range(2)]
    assert [each.wait() for each in runs] == [0, 0]
    assert len(provider.requests) == 1


def test_a_call_that_never_ends_is_no_success(provider):
    provider.script(Hang())
    quick = "from relaycli.cli.commands import exec; exec.GRACE_SECONDS = 0"
    program = (
        "try: requests.post(os.environ['OPENAI_BASE_URL'] + '/a', timeout=1)\nexcept OSError: pass"
    )
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"{quick}; import runpy; runpy.run_module('relaycli')",
            "exec",
            "--record",
            FILE,
            "--",
            sys.executable,
            "-c",
            PROGRAM + program,
        ],
        env=os.environ | provider.variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "is not recorded whole" in done.stderr


def test_relays_own_calls_are_masked_and_older_ones_still_fit(upstream):
    upstream.script(lambda request: Reply(f"Sent to {request.prompt.split()[-1]}"))
    ask = ("run", "ask", "-m", "openai-compatible:m", "--base-url", upstream.url)
    relay(*ask, "Write to old@example.org", "--record", "old.jsonl")
    Path("relay.yaml").write_text("mask: [email]")
    relay(*ask, "Write to old@example.org", "--replay", "old.jsonl")
    relay(*ask, "Write to ann@example.org", "--record", FILE)
    assert (
        relay(*ask, "Write to bob@example.org", "--replay", FILE).stdout
        == "Sent to bob@example.org\n"
    )
    for _ in range(2):
        rows = relay(
            *ask, "--each", "-", "--cassette", FILE, stdin="c@example.org\nd@example.org\n"
        )
        assert "Sent to d@example.org" in rows.stdout
    assert len(upstream.requests) == 4
    Path("note.txt").write_text("From eve@example.org")
    upstream.script(Reply(calls=[("read_file", {"path": "note.txt"})]), Reply("Read."))
    for mode in ("--record", "--replay"):
        relay(*ask, "Read the file note.txt", "--tool", "read_file", mode, FILE)
    assert "@example.org" not in FILE.read_text()


def test_a_vcrpy_cassette_is_named_in_one_line():
    Path("a.yaml").write_text("interactions:\n- request:\n    body: null\nversion: 1\n")
    assert relay("replay", "a.yaml", exits=1).stderr.count("vcrpy") == 1
    assert "not JSON" not in relay("replay", "a.yaml", exits=1).stderr


def test_a_value_split_across_lines_or_frames_is_masked(internet):
    pieces = ("Mail ann@ex", "ample.org now")
    lines = "".join(
        json.dumps({"message": {"content": p}, "done": p == pieces[1]}) + "\n" for p in pieces
    )
    events = [{"contentBlockIndex": 0, "delta": {"text": p}} for p in pieces] + [
        {"stopReason": "end_turn"}
    ]
    frames = b"".join(aws_events.as_frame(f"event: e\ndata: {json.dumps(e)}\n\n") for e in events)
    internet.script(
        Body(lines.encode(), {"content-type": "application/x-ndjson"}),
        Body(frames, {"content-type": aws_events.CONTENT_TYPE}),
    )
    code = """
to = {'role': 'user', 'content': 'ann@example.org'}
requests.post('https://ollama.com/api/chat', json={'model': 'm', 'messages': [to]})
url = 'https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse-stream'
requests.post(url, json={'messages': [to | {'content': [{'text': to['content']}]}]})
"""
    run("--record", code, "--mask", "email", env=internet.environment)
    assert "ann@" not in FILE.read_text()
    assert relay("replay", FILE).stdout.count("Mail <email-1> now") == 2


@given(
    st.binary(max_size=80)
    | st.from_regex(rb"(GET|CONNECT) [ -~]{0,30} HTTP/1\.1(\r\n[ -~]{0,20}){0,3}", fullmatch=True)
)
def test_any_head_is_read_or_refused(data):
    with suppress(ValueError):
        head = Head.parse(data)
        assert Head.parse(head.encode().removesuffix(b"\r\n\r\n")) == head
        assert not head.for_its_server().header("proxy-authorization")
        assert Origin.of(Origin.of(head.target).url) == Origin.of(head.target)


@given(st.lists(json_values, max_size=3), st.integers(0, 300), st.binary(max_size=4))
def test_frames_come_back_and_damage_is_a_value_error(values, at, junk):
    events = [f"event: chunk\ndata: {json.dumps(value)}\n\n" for value in values]
    body = b"".join(map(aws_events.as_frame, events))
    assert aws_events.as_events(body) == events
    with suppress(ValueError):
        aws_events.as_events(body[:at] + junk + body[at + len(junk) :])


@given(json_values, st.lists(st.sampled_from(["a", "*.a", "*.*", "0.b", "tool-results"])))
def test_a_loose_form_leaves_its_request_alone(value, ignored):
    request = {"json": {"a": value, "b": json.dumps([value])}}
    before = json.dumps(request)
    assert loose_form(request, ignored) == loose_form(json.loads(before), ignored)
    assert json.dumps(request) == before


def test_a_host_that_a_client_names_may_hold_no_percent_sign():
    with pytest.raises(ValueError, match="names no server"):
        Origin.of("https://api%2Eexample.com")
    assert Origin.of("http://[fe80::1%eth0]:8", allow_zone=True).host == "fe80::1%eth0"
