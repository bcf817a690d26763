"""`--relay-record` on a suite that has cassettes, and `relay cassette prune` on what git leaves."""

import subprocess
from pathlib import Path

import pytest

from tests.recorder.test_capture import HEAD, prompts, run_pytest, write_suite
from tests.recorder.test_exec import FILE, python
from tests.support.command import relay
from tests.support.provider import counting, echo


def test_a_test_that_passes_loses_its_old_records_and_one_that_fails_keeps_them(provider):
    tests = """
def test_one(): assert ask("{0}")
def test_two(): assert ask("{0}") and "{0}" == "old"
"""
    for word in ("old", "new"):
        write_suite(tests.format(word), ini="relay_strict = true")
        run_pytest("--relay-record", env=provider.variables)
    assert prompts() == {"test_one": ["new"], "test_two": ["old", "new"]}


def test_shared_answers_are_renewed_only_by_a_run_of_all_who_use_them(provider):
    provider.script(counting())
    write_suite("""
from conftest import AT_IMPORT
@pytest.fixture(scope="module")
def topic(): return ask("Topic")
def test_one(topic, plan): assert ask(f"One {AT_IMPORT} {topic} {plan}")
def test_two(topic): assert ask(f"Two {AT_IMPORT} {topic}")
def test_quiet(): pass
""")
    Path("conftest.py").write_text(
        f"{HEAD}AT_IMPORT = ask('Import')\n"
        "@pytest.fixture(scope='session')\ndef plan(): return ask('Plan')"
    )
    Path("test_more.py").write_text(f"{HEAD}def test(plan): assert ask('More ' + plan)")
    run_pytest("--relay-record", env=provider.variables)
    for arguments, renewed in [
        (["test_app.py::test_one"], {"One"}),
        (["-k", "one or more"], {"One", "More", "Plan"}),
        (["test_app.py"], {"One", "Two", "Topic"}),
    ]:
        provider.requests.clear()
        said = run_pytest("--relay-record", *arguments, env=provider.variables)
        assert {request.prompt.split()[0] for request in provider.requests} == renewed
        assert "Kept the answers in cassettes/import.jsonl" in said
        assert "4 passed" in run_pytest()


def git(command):
    settings = "-c user.name=a -c user.email=a@example.org"
    return subprocess.run(f"git {settings} {command}".split(), capture_output=True).returncode


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_prune_keeps_both_sides_of_a_conflict(provider, style):
    provider.script(echo)
    git("init -b base")
    for branch in ("base", "ours", "theirs"):
        git(f"checkout -b {branch} base")
        FILE.unlink(missing_ok=True)
        code = python(f"ask('{branch}'); ask('both')")
        relay("exec", "--record", FILE, *code, env=provider.variables)
        git("add .")
        git("commit -m recorded")
    assert git(f"-c merge.conflictStyle={style} merge ours") == 1
    both = python("ask('ours'); ask('theirs'); ask('both')")
    told = relay("exec", "--replay", FILE, *both, exits=1).stderr
    assert "merge conflict here. `relay cassette prune` keeps both sides" in told
    assert "kept 3 of 4 lines, resolved 1 conflict" in relay("cassette", "prune", ".").stderr
    relay("exec", "--replay", FILE, "--strict", *both)


def test_prune_masks_what_is_recorded_and_it_still_replays(provider):
    provider.script(echo)
    own = "run", "ask", "Write to ann@example.org", "-m", "openai:m"
    program = python("print(ask('ACCT-12 of bo@example.org'))")
    relay(*own, "--record", "own.jsonl", env=provider.variables)
    relay("exec", "--record", FILE, *program, env=provider.variables)
    Path("relay.yaml").write_text("mask: [{pattern: 'ACCT-[0-9]+'}]")
    assert relay("cassette", "prune", "--mask", "email", ".").stderr.count("masked 1 record") == 2
    stored = FILE.read_text() + Path("own.jsonl").read_text()
    assert not any(value in stored for value in ("example.org", "ACCT"))
    assert "ann@example.org" in relay(*own, "--replay", "own.jsonl").stdout
    assert "ACCT-12 of bo@example.org" in relay("exec", "--replay", FILE, *program).stdout
    assert "masked" not in relay("cassette", "prune", "--mask", "email", ".").stderr
    assert "no mask 'emails'" in relay("cassette", "prune", "--mask=emails", ".", exits=2).stderr
