"""What a release has stored goes on opening."""

import shutil
from pathlib import Path

import pytest

from tests.support.command import DATA, json_lines, relay


def batch_answers(server, *flags):
    each = ["run", "ask", "--each", "-", "-m", "ollama:m", *flags]
    done = relay(*each, stdin="red\ngreen\nred\n", env={"OLLAMA_HOST": server})
    return [line["outputText"] for line in json_lines(done.stdout)]


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_released_batch_cache_answers_with_no_call(version):
    shutil.copytree(DATA / f"stored/batch-cache-{version}", Path.home() / ".cache/relay/batches")
    assert batch_answers("127.0.0.1:1") == ["red #1", "green #2", "red #1"]


def test_version_1_of_the_cache_is_tied_to_its_first_server(upstream):
    shutil.copytree(DATA / "stored/batch-cache-v1", Path.home() / ".cache/relay/batches")
    assert batch_answers(upstream.origin, "--limit", 1) == ["red #1"]
    assert batch_answers(f"{upstream.origin}/moved") == ["Hello."] * 3
    assert batch_answers(upstream.origin) == ["red #1", "green #2", "red #1"]


def test_fresh_forgets_only_its_own_rows_of_version_1(upstream):
    shutil.copytree(DATA / "stored/batch-cache-v1", Path.home() / ".cache/relay/batches")
    assert batch_answers(upstream.origin, "--fresh", "--limit", 1) == ["Hello."]
    assert batch_answers(upstream.origin) == ["Hello.", "green #2", "Hello."]


def test_stored_plans_are_followed_with_no_call():
    stored = ["-m", "ollama:m", "--replay", DATA / "stored/plans-v1.jsonl"]
    text = "".join(f"Sentence {number} is here. " for number in range(200))
    assert "in 2 parts" in relay("run", "ask", "--split", "auto", *stored, stdin=text).stderr

    rows = "".join(f"{('odd', 'even')[number % 2 == 0]} {number}\n" for number in range(200))
    schema = '{"properties": {"even": {"type": "boolean"}}}'
    labelling = ["--each", "-", "--schema", schema, "--agreement", "60%"]
    lines = json_lines(relay("run", "ask", *labelling, *stored, stdin=rows).stdout)
    assert [line["output"]["even"] for line in lines] == [True, False] * 100
    assert {line["answeredBy"] for line in lines} == {"model", "classifier"}
