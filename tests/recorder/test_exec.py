"""`relay exec`: the command's streams, exit code and signals, and the views of what it records."""

import os
import signal
import sys
from pathlib import Path

from tests.support.command import (
    relay,
    steady,
)
from tests.support.provider import counting, echo
from tests.support.upstream import Failure, Raw, Reply

FILE = Path("calls.jsonl")
PROGRAM = """
import json, os, sys, urllib.request

def post(variable, path, **body):
    headers = {"content-type": "application/json", "x-api-key": os.environ["OPENAI_API_KEY"]}
    url = os.environ[variable] + path
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        return urllib.request.urlopen(request).read()
    except OSError:
        return None

def ask(text, model="gpt-5.4-mini"):
    messages = [{"role": "user", "content": text}]
    reply = post("OPENAI_BASE_URL", "/chat/completions", model=model, messages=messages)
    return json.loads(reply)["choices"][0]["message"]["content"] if reply else "No idea."
"""
ALL_VENDORS = """
add = {"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}
user = [{"role": "user", "content": "What is 2 + 3?"}]
ask("What is the capital of France?")
post("OPENAI_BASE_URL", "/responses", model="gpt-5.4-mini",
     instructions="Be brief.", input="Hi", stream=True)
post("ANTHROPIC_BASE_URL", "/v1/messages", model="claude-haiku-4-5", max_tokens=9,
     messages=user, tools=[add], stream=True)
post("GOOGLE_GEMINI_BASE_URL", "/v1beta/models/gemini-2.5-flash:generateContent",
     contents=[{"parts": [{"text": "Hola"}]}])
post("OPENAI_BASE_URL", "/embeddings", model="text-embedding-3-small", input="A passage")
ask("Once more?")
"""


def python(code):
    return "--", sys.executable, "-c", PROGRAM + code


def test_a_program_is_recorded_and_replays_with_no_key(provider):
    provider.script(echo)
    program = python("print(ask(input())); print('Done.', file=sys.stderr)")
    live = relay("exec", "--record", FILE, *program, stdin="Hi", env=provider.variables)
    assert live.stdout == "You said: Hi\n"
    assert live.stderr == "Done.\ncalls.jsonl: 1 recorded\n"
    provider.stop()
    assert relay("exec", "--replay", FILE, *program, stdin="Hi").stdout == live.stdout


def test_a_swallowed_miss_is_exit_6_and_a_failure_keeps_its_own_code(provider, snapshot):
    relay("exec", "--record", FILE, *python("ask('Due on 2026-01-02')"), env=provider.variables)
    missing = "print(ask('Due on 2026-03-04'))"
    assert relay("exec", "--replay", FILE, *python(missing), exits=6).stderr == snapshot
    relay("exec", "--replay", FILE, *python(f"{missing}; sys.exit(9)"), exits=9)


def test_masks_come_from_flags_and_from_the_profiles_file(provider):
    provider.script(echo)
    Path("relay.yaml").write_text('mask: [date, {pattern: "ACCT-[0-9]+"}]')
    program = ("--mask", "email", "--mask", "cwd", *python("print(ask(input() + os.getcwd()))"))
    first = "2026-01-02 ACCT-12 ada@example.org "
    relay("exec", "--record", FILE, *program, stdin=first, env=provider.variables)
    assert provider.requests[0].prompt == f"{first}{Path.cwd()}"
    assert "You said: <date-1> <mask-1> <email-1> <cwd-1>" in FILE.read_text()
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    second = "3 March 2031 ACCT-9 bo@example.com "
    replayed = relay("exec", "--replay", ".." / FILE, *program, stdin=second)
    assert replayed.stdout == f"You said: {second}{Path.cwd()}\n"


def test_a_command_that_ctrl_c_kills_takes_relay_with_it_so_that_a_shell_loop_ends():
    relay("exec", "--record", FILE, "--", "sh", "-c", "kill -INT $$", exits=-signal.SIGINT)
    relay("exec", "--record", FILE, "--", "sh", "-c", "exit 130", exits=130)


def test_exchanges_show_as_a_transcript_with_tokens_and_cost(provider, snapshot):
    provider.script(
        Reply("Paris."),
        Reply("Hello \x1b[31mthere."),
        Reply("Let me add.", calls=[("add", {"a": 2, "b": 3})]),
        Reply("Buenas."),
        Raw({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 5000}}),
        Failure(429, "Slow down."),
    )
    relay("exec", "--record", FILE, *python(ALL_VENDORS), env=provider.variables)
    assert steady(relay("replay", FILE).stdout) == snapshot
    assert relay("replay", "--plain", FILE).stdout == snapshot
    assert steady(relay("cassette", "stats", FILE).stdout) == snapshot


def test_exchanges_are_compared_with_each_other_and_with_another_model(provider):
    provider.script(counting())
    for name in ("a.jsonl", "b.jsonl"):
        relay("exec", "--record", name, *python("ask('Roll')"), env=provider.variables)
    assert (
        "text-differs  a.jsonl:1  Roll"
        in relay("cassette", "diff", "a.jsonl", "b.jsonl", exits=1).stdout
    )
    relay("cassette", "diff", "a.jsonl", "a.jsonl")
    other = ("--against", "openai-compatible:other", "--base-url", provider.url)
    assert "text-differs" in relay("replay", "a.jsonl", *other, exits=None).stdout
    assert provider.requests[-1].body["model"] == "other"
    assert provider.requests[-1].prompt == "Roll"
