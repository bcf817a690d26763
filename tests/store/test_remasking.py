"""A mask or a shape of secret that is newer than a record applies to that record too."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from relaycli.store.masks.calls import MaskedCall
from relaycli.store.masks.masker import Masks
from tests.support.command import DATA, json_lines, relay
from tests.support.provider import echo
from tests.support.upstream import Reply

FILE = Path("calls.jsonl")
ADA, BO = "ada@clinic.example", "bo@clinic.example"
TOKEN = "ghp_" + "Zq81" * 9
PROGRAM = """
import json, os, sys, urllib.request
for text in sys.argv[1:]:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""


@pytest.fixture
def numbering(provider):
    provider.script(lambda request: Reply(f"{len(provider.requests)}: {request.prompt}"))
    return provider


def settings(masks, **profile):
    profiles = {"p": {"provider": "ollama", "model": "m", "api": "chat", **profile}}
    Path("p.yaml").write_text(json.dumps({"default": "p", "profiles": profiles, "mask": masks}))
    return "--profiles", "p.yaml"


def as_program(server, mode, masks, *texts):
    command = ("--", sys.executable, "-c", PROGRAM, *texts)
    done = relay("exec", mode, FILE, "--strict", *settings(masks), *command, env=server.variables)
    return done.stdout.splitlines()


def as_rows(server, mode, masks, *texts):
    command = ("run", "ask", "--each", "-", "-j", 1, mode, FILE, *settings(masks))
    done = relay(*command, stdin="\n".join(texts), env={"OLLAMA_HOST": server.origin})
    return [line["outputText"] for line in json_lines(done.stdout)]


def as_single_runs(server, mode, masks, *texts):
    command, env = ("run", "ask", mode, FILE, *settings(masks)), {"OLLAMA_HOST": server.origin}
    return [relay(*command, text, env=env).stdout.strip() for text in texts]


WAYS = pytest.mark.parametrize("ask", [as_program, as_rows, as_single_runs])


@WAYS
@pytest.mark.parametrize("mask", ["email", {"pattern": r"\w+@clinic\.example"}])
def test_a_later_mask_takes_the_value_out_and_costs_nothing(numbering, ask, mask):
    texts = f"Write to {ADA}", f"Write to {BO}", "Write to nobody"
    answers = ask(numbering, "--record", [], *texts)
    before = FILE.read_text()
    assert ask(numbering, "--replay", [mask], *texts) == answers
    assert FILE.read_text() == before
    assert ask(numbering, "--cassette", [mask], *texts) == answers
    assert "clinic" not in FILE.read_text()
    assert ask(numbering, "--replay", [mask], *texts) == answers
    assert len(numbering.requests) == 3


@WAYS
def test_masks_that_are_added_one_by_one_keep_each_answer(numbering, ask):
    texts = [f"{TOKEN} {to} 2031-03-0{day}" for to, day in [(ADA, 1), (BO, 1), (ADA, 2)]]
    answers = ask(numbering, "--record", [], *texts)
    for masks in (["email"], ["email", "date"]):
        for mode in ("--replay", "--cassette"):
            assert ask(numbering, mode, masks, *texts) == answers
    assert "clinic" not in FILE.read_text()
    assert len(numbering.requests) == 3


def test_thousands_of_rows_that_differ_in_masked_values_stay_apart():
    masks = Masks(["email"])
    variants = {MaskedCall(masks, {"text": f"u{n}@x.example"}).variant for n in range(12_000)}
    assert len(variants) == 12_000
    assert max(variants) < 2**52


@WAYS
def test_recording_again_with_a_mask_replaces_the_record(numbering, ask):
    text = f"On 2026-12-26, write to {ADA}"
    ask(numbering, "--record", [], text)
    ask(numbering, "--record", ["date"], text)
    ask(numbering, "--record", ["date", "email"], text)
    assert "clinic" not in FILE.read_text()
    assert ask(numbering, "--replay", ["date", "email"], text) == [f"3: {text}"]
    relay("cassette", "prune", FILE)
    assert len(json_lines(FILE)) == 1


@pytest.mark.parametrize("ask", [as_program, as_single_runs])
def test_a_released_record_with_a_token_replays_and_loses_it(numbering, ask):
    shutil.copy(DATA / "stored/unmasked-v1.jsonl", FILE)
    text = f"On 2031-03-04, {TOKEN} and sk-{'Ab3' * 12}"
    assert TOKEN in FILE.read_text()
    for mode in ("--replay", "--cassette", "--replay"):
        assert ask(numbering, mode, ["date"], text) == [f"You said: {text}"]
    assert numbering.requests == []
    kept = [line for line in json_lines(FILE) if ("kind" in line) == (ask is as_program)]
    assert len(kept) == 1
    assert TOKEN not in json.dumps(kept)


def test_a_record_that_was_edited_is_not_made_whole_by_a_mask(provider):
    provider.script(echo)
    as_single_runs(provider, "--record", [], f"Write to {ADA}")
    FILE.write_text(FILE.read_text().replace("Write", "Wrote"))
    as_single_runs(provider, "--cassette", ["email"], "Something else")
    assert "changed after it was recorded" in relay("replay", FILE, exits=1).stderr


def test_each_routing_header_has_its_own_answers(numbering):
    def ask(mode, deployment, **options):
        headers = {"headers": {"x-deployment": deployment}} if deployment else {}
        command = ("run", "ask", "hi", mode, FILE, *settings([], **headers))
        return relay(*command, env={"OLLAMA_HOST": numbering.origin}, **options).stdout[:1]

    deployments = (None, "blue", "green", "blue", None)
    assert [ask("--cassette", each) for each in deployments] == list("12321")
    relay("cassette", "prune", FILE)
    assert [ask("--replay", each) for each in deployments] == list("12321")
    ask("--replay", "red", exits=6)


def test_another_server_is_asked_anew_and_any_fits_a_replay(numbering):
    def ask(mode, path):
        command = ("run", "ask", "hi", mode, FILE, *settings([]))
        return relay(*command, env={"OLLAMA_HOST": numbering.origin + path}).stdout[:1]

    assert [ask("--cassette", path) for path in ("/a", "/b", "/a")] == list("121")
    assert ask("--replay", "/c") == "2"
