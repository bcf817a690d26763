import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli import (
    Cassette,
    CassetteError,
    ModelInvocationRequest,
    ReplayModelRuntime,
    read_records,
)
from relaycli.store.cassette_file import Damage, append, read_cassette
from relaycli.store.diff import word_diff
from relaycli.store.records import Record as Line
from relaycli.store.records import Source, recorded_result
from relaycli.store.upkeep import rewrite
from relaycli.store.verify import verified_lines
from tests.support.command import DATA, json_lines
from tests.support.strategies import json_values

REFERENCE = DATA / "reference-cassette.jsonl"
PATH = Path("c.jsonl")


async def test_every_record_of_the_typescript_package_replays():
    records = json_lines(REFERENCE)
    last = {record["requestDigest"]: record["result"] for record in records}
    for source in (records, read_records(REFERENCE)):
        replay = ReplayModelRuntime(source)
        for record in records:
            result = await replay.invoke(ModelInvocationRequest(**record["request"]))
            assert result.to_json() == last[record["requestDigest"]]


@given(st.lists(json_values, max_size=4))
def test_any_value_comes_back(values):
    PATH.write_bytes(b"")
    for value in values:
        append(PATH, {"kind": "note", "value": value})
    assert [line.data["value"] for line in read_cassette(PATH)] == values


@given(st.lists(st.integers(1, 60), min_size=1, max_size=4))
def test_writers_killed_at_any_byte_leave_no_damage(cuts):
    PATH.write_bytes(b"")
    for cut in cuts:
        size = PATH.stat().st_size
        append(PATH, {"kind": "note", "text": "é}\ud83d" * 30})
        PATH.write_bytes(PATH.read_bytes()[: size + cut + 1])
        assert all(line.torn for line in read_cassette(PATH))
    append(PATH, {"kind": "last"})
    *torn, last = read_cassette(PATH)
    assert [line.torn for line in torn] == [True] * len(cuts)
    assert last.kind == "last"


@given(st.data(), json_values)
def test_a_spoiled_record_is_usable_or_is_named(data, value):
    def spoil(node):
        if not isinstance(node, dict) or not node or data.draw(st.integers(0, 3)) == 0:
            return value
        key = data.draw(st.sampled_from(list(node)))
        return node | {key: spoil(node[key])}

    record = data.draw(st.sampled_from(json_lines(DATA / "stored/cassette-v1.jsonl")))
    PATH.write_text(json.dumps(spoil(record)) + "\n")
    [line] = verified_lines(PATH)
    if isinstance(line, Line) and line.kind == "invocation":
        assert isinstance(recorded_result(line).profile, str | None)
    assert line.number == 1
    with suppress(CassetteError), Cassette(PATH, "replay") as cassette:
        cassette.calls(record.get("requestDigest", ""), [Source(None)]).at(0)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (b'{"kind":' + b"[" * 100_000, "nested"),
        (b"x" * (64 * 2**20 + 1), "64 MiB"),
        (b'{"schemaVersion":2,"kind":"x"}', "upgrade"),
        (b'{"kind":"\xff"}', "UTF-8"),
    ],
    ids=["deep", "long", "newer", "bytes"],
)
def test_a_line_that_cannot_be_read_names_the_cause(line, named):
    PATH.write_bytes(line + b"\n")
    [damage] = read_cassette(PATH)
    assert type(damage) is Damage
    assert damage.torn is False
    assert named in damage.reason


def test_an_open_cassette_sees_other_writers_and_survives_a_prune():
    with Cassette(PATH) as cassette:
        for tools in ("old", "new"):
            append(PATH, {"kind": "tool-catalog", "source": "s", "tools": tools})
            assert cassette.find("tool-catalog", "s").data["tools"] == tools
        assert rewrite(PATH, [PATH]) == 1
        cassette.append({"kind": "tool-catalog", "source": "t"})
        assert cassette.find("tool-catalog", "t")
        assert cassette.find("tool-catalog", "s").data["tools"] == "new"


@given(st.text("ab \n"), st.text("ab \n"))
def test_a_word_diff_holds_both_texts(old, new):
    segments = word_diff(old, new)
    assert "".join(text for change, text in segments if change != "added") == old
    assert "".join(text for change, text in segments if change != "removed") == new


@pytest.mark.parametrize("text", [b'{"kind":"a"}\r{"kind":"b"}', b'{"a":1,}'])
def test_only_what_stops_short_is_taken_for_torn_and_pruned(text):
    PATH.write_bytes(text)
    with pytest.raises(CassetteError):
        rewrite(PATH, [PATH])
    assert PATH.read_bytes() == text
