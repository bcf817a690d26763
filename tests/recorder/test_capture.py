"""`pytest --relay-capture`, on a suite whose application knows nothing of relay."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import json_lines
from tests.support.provider import KEY, counting, echo

# The official SDKs take a second to import, so only the first test uses them.
SDK_APP = """
import anthropic, openai

gpt, claude = openai.OpenAI(), anthropic.Anthropic()

def ask(text):
    reply = gpt.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content

def stream(text):
    asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
    with claude.messages.stream(**asked) as events:
        yield from events.text_stream
"""
SDK_TESTS = """
import datetime, uuid
import anthropic, openai, pytest
from app import ask, claude, stream

def test_values_that_change():
    text = f"Order {uuid.uuid4()} at {datetime.datetime.now()}"
    assert ask(text) == f"You said: {text}"

@pytest.mark.relay(mask=["email"])
def test_an_address_in_a_stream():
    assert "".join(stream("ada.lovelace@example.org")) == "You said: ada.lovelace@example.org"

def test_the_sdk_gets_over_two_failures(relay):
    relay.fail(503, times=2)
    assert ask("Hi") == "You said: Hi"

def test_a_failure_has_its_providers_shape(relay):
    relay.fail(429, times=6)
    with pytest.raises(openai.RateLimitError) as caught:
        ask("Hi")
    assert caught.value.code == "rate_limit_exceeded"
    with pytest.raises(anthropic.RateLimitError) as caught:
        list(stream("Hi"))
    assert caught.value.body["error"]["type"] == "rate_limit_error"

def test_a_cut_stream(relay):
    relay.cut(after=3)
    pieces = []
    with pytest.raises(Exception, match="incomplete|Connection"):
        pieces.extend(stream("Hi"))
    assert pieces == ["You"]
"""
APP = """
import json, os, urllib.request

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    request = urllib.request.Request(URL, body, {"content-type": "application/json"})
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        error.close()  # Or Python 3.14 warns.
        raise

def ask_or_shrug(text):
    try:
        return ask(text)
    except OSError:
        return "No idea."
"""
HEAD = "import pytest\nfrom app import *\n"


def run_pytest(*flags, env=None, plugins=("relay", "xdist")):
    plugins = [f"-p{name}" for name in plugins]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-W", "error", *plugins, *flags],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | (env or {}),
        capture_output=True,
        text=True,
        errors="replace",  # On Windows, pytest writes in the local code page.
    )
    assert "INTERNALERROR" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def write_suite(tests, app=APP, ini=""):
    Path("app.py").write_text(app)
    Path("test_app.py").write_text(HEAD + tests)
    Path("pytest.ini").write_text(f"[pytest]\nrelay_capture = true\n{ini}")


def prompts():
    """The prompts in each cassette."""
    return {
        path.stem: [r["request"]["json"]["messages"][0]["content"] for r in json_lines(path)]
        for path in Path().rglob("*.jsonl")
    }


def test_a_suite_is_recorded_and_replays_with_no_key_and_no_server(provider):
    provider.script(echo)
    write_suite(SDK_TESTS, SDK_APP, "relay_mask =\n date\n uuid")
    Path("conftest.py").write_text("import app")
    said = run_pytest("--relay-record", env=provider.variables)
    assert "5 passed" in said, said
    assert "relay: 8 injected, 4 recorded" in said
    assert len(provider.requests) == 4
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    stored = "".join(path.read_text() for path in Path("cassettes/test_app").iterdir())
    assert not any(secret in stored for secret in (KEY, "lovelace", "example.org"))
    provider.stop()
    assert "5 passed" in run_pytest()


def test_a_miss_fails_its_test_even_if_it_is_swallowed(provider):
    tests = """
def test_swallowed(): assert ask_or_shrug("Is it raining?")
def test_raised(): assert ask("Is it raining?")
@pytest.mark.xfail
def test_expected_to_fail(): assert ask("Is it raining?") == ""
def test_fixture(relay):
    try: relay.send(["Is it raining?"], profile="openai:m")
    except Exception: pass
def test_untouched(): assert ask("Hello")
"""
    write_suite(tests)
    assert "cassettes/test_app/test_swallowed.jsonl does not exist" in run_pytest()
    assert "4 passed, 1 xfailed" in run_pytest("--relay-record", env=provider.variables)
    assert len(json_lines(Path("cassettes/test_app/test_fixture.jsonl"))) == 1
    write_suite(tests.replace("raining", "snowing"))
    said = run_pytest()
    assert "4 failed, 1 passed" in said, said
    assert said.count("[-raining?-]{+snowing?+}") >= 4
    assert "--relay-record-missing" in said


def test_workers_pay_once_for_what_they_share_and_any_test_runs_alone(provider):
    provider.script(counting())
    write_suite("""
from conftest import AT_IMPORT

@pytest.fixture(scope="module")
def topic(plan):
    yield ask(f"A topic of plan {plan}")
    ask("Goodbye")

@pytest.mark.parametrize("number", range(6))
def test_each(topic, number): assert ask(f"{AT_IMPORT} {topic} {number}")
""")
    Path("conftest.py").write_text(
        f"{HEAD}AT_IMPORT = ask('At import')\n"
        "@pytest.fixture(scope='session')\ndef plan(): return ask('A plan')"
    )
    for paid in (10, 20):
        assert "6 passed" in run_pytest("--relay-record", "-n", "2", env=provider.variables)
        assert len(provider.requests) == paid
    assert "pruned 0 records" in run_pytest("-n", "2", "--relay-prune")
    assert prompts().keys() > {"import", "fixture-plan", "fixture-topic", "test_each[5]"}
    assert "1 passed" in run_pytest("test_app.py::test_each[4]")


def test_prune_drops_only_what_a_green_run_shows_to_be_unused(provider):
    tests = """
@pytest.fixture(scope="module")
def topic(): return ask("{0} topic")
def test_one(topic): assert [ask("{0} one"), ask("{0} one"), ask("kept")]
def test_two(topic): assert ask("{0} two")
def test_quiet(): "{0}" == "old" and ask("old three")
def test_other(relay): relay.send(["{0}"], profile="openai:m")
"""
    for word in ("old", "new"):
        write_suite(tests.format(word))
        run_pytest("--relay-record-missing", env=provider.variables)
    other = Path("cassettes/test_app/test_other.jsonl")
    other.rename("other")
    before = prompts()
    assert "pruned nothing, since the run was not green" in run_pytest("--relay-prune")
    assert prompts() == before

    assert "left 1 cassette" in run_pytest("--relay-prune", "-k", "one")
    assert prompts() == before | {"test_one": ["kept", "new one"]}

    Path("other").rename(other)
    assert "4 passed" in run_pytest("--relay-prune")
    assert len(json_lines(other)) == 1
    assert "4 passed" in run_pytest()
    other.unlink()
    assert prompts() == {
        "fixture-topic": ["new topic"],
        "test_one": ["kept", "new one"],
        "test_two": ["new two"],
    }


def test_without_the_opt_in_nothing_is_new():
    Path("test_plain.py").write_text("""
import os, sys, threading, pytest

def test_untouched():
    assert not {"OPENAI_BASE_URL", "OPENAI_API_KEY"} & os.environ.keys()
    assert "relaycli.core" not in sys.modules and threading.active_count() == 1

def test_failures_need_it(relay):
    with pytest.raises(Exception, match="needs --relay-capture"):
        relay.fail(500)
""")
    said = run_pytest()
    assert "2 passed" in said
    assert "relay:" not in said


@pytest.mark.parametrize(
    ("tests", "ini", "told"),
    [
        ("", "relay_mask = emails", "There is no mask 'emails'. Did you mean 'email'?"),
        ("", "relay_mask = email, ACCT-[0-9]+", "is a list with a pattern in it"),
        ("@pytest.mark.relay(mask='(')\ndef test(): pass", "", "nor a regular expression"),
        ("@pytest.mark.relay(masks=[])\ndef test(): pass", "", "takes only model=, cassette="),
        ("def test(relay): relay.fail(200)", "", "a status from 400 to 599"),
        ("ask_or_shrug('Hi')\ndef test(): pass", "", "import.jsonl does not exist"),
    ],
)
def test_a_mistake_is_named(tests, ini, told):
    write_suite(tests, ini=ini)
    said = run_pytest()
    assert told in said
    assert "passed" not in said


def test_an_address_that_is_replaced_at_import_is_pointed_out():
    write_suite("os.environ['OPENAI_BASE_URL'] = 'http://127.0.0.1:9'\ndef test(): pass")
    told = "OPENAI_BASE_URL changed at import, so calls may go around relay"
    recording, replaying = run_pytest("--relay-record"), run_pytest()
    assert told in recording
    assert "1 passed" in recording
    assert told in replaying
    assert "passed" not in replaying


def test_modules_that_ask_alike_at_import_can_each_run_alone(provider):
    provider.script(counting())
    write_suite("TOPIC = ask('A topic')\ndef test(): assert ask(TOPIC)")
    Path("test_more.py").write_text(Path("test_app.py").read_text())
    assert "2 passed" in run_pytest("--relay-record", env=provider.variables)
    assert "1 passed" in run_pytest("test_more.py")


def test_prune_leaves_a_test_that_was_skipped_in_part(provider):
    write_suite("""
def test(subtests):
    assert ask("Always")
    with subtests.test():
        assert ask("Seldom") if "ALL" in os.environ else pytest.skip()
""")
    run_pytest("--relay-record", env=provider.variables | {"ALL": "1"})
    assert "left 1 cassette" in run_pytest("--relay-prune")
    assert prompts() == {"test": ["Always", "Seldom"]}
