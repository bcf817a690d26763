"""Input past each limit is refused by name, within a cap on memory and on processor time."""

import json
from pathlib import Path

import pytest

from tests.support.command import relay, start_relay
from tests.support.system import resource
from tests.support.upstream import Raw, Reply

MIB = 2**20
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99)
)
DEEP = "[" * MIB


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (512 * MIB, 512 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refusal(*arguments):
    with start_relay(*arguments, preexec_fn=capped) as process:
        return process.communicate()[1], process.returncode


@pytest.mark.parametrize(
    ("arguments", "content", "named", "code"),
    [
        ("profiles --profiles /dev/zero", "", "4 MiB", 2),
        ("profiles --profiles given", ALIAS_BOMB, "4 MiB", 2),
        ("run given", "prompt: " + DEEP, "200 levels", 2),
        ("run ask x --schema given", DEEP, "200 levels", 2),
        ("run ask -f /dev/zero", "", "32 MiB", 2),
        ("run ask --each given", "x" * (32 * MIB + 1), "32 MiB", 2),
        ("run ask --each given", '[{"input":' + DEEP, "200 levels", 2),
        ("replay /dev/zero", "", "64 MiB", 1),
        ("run ask x --replay /dev/zero", "", "64 MiB", 1),
        ("replay given", '{"kind":' + DEEP + "\n", "200 levels", 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_files(server, arguments, content, named, code):
    Path("given").write_text(content)
    message, exit_code = refusal(*arguments.split())
    assert named in message
    assert exit_code == code
    assert server.requests == []


def test_a_reply(server):
    server.script(Raw(b" " * (64 * MIB + 1)))
    message, code = refusal("run", "ask", "x")
    assert "64 MiB" in message
    assert code == 5


def test_a_harness_that_never_stops_writing(configure):
    Path("flood").write_text("#!/bin/sh\nexec yes")
    Path("flood").chmod(0o755)
    configure(profiles={"cli": {"provider": "codex", "model": "m", "executable": "./flood"}})
    message, code = refusal("run", "ask", "x", "-m", "cli")
    assert "exceeded the configured limit" in message
    assert code == 5


def test_a_value_at_the_limit_of_nesting_is_recorded_and_replayed(server):
    value = json.loads("[" * 190 + "]" * 190)
    server.script(Reply(value={"deep": value}))
    for option in ("--record", "--replay"):
        done = relay("run", "ask", "x", "--schema", '{"type":"object"}', option, "c.jsonl")
        assert json.loads(done.stdout) == {"deep": value}
