"""A large cassette opens from its saved index, with the same results as from its lines."""

import json
import os
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli import Cassette, invocation_digest
from relaycli.core.plumbing.storage import cache_path
from relaycli.store import cassette as store
from relaycli.store import cassette_file as file
from relaycli.store import saved_index
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.records import Source
from tests.support.command import relay

PATH = Path("c.jsonl")
NAMES, MODELS, OCCURRENCES = "abc", ("one", "two"), range(3)
ASK = ("run", "ask", "b", "-m", "ollama:m", "--any-model", "--replay", PATH)


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


def call(text, fingerprint="one", occurrence=0, answer="Yes."):
    result = {"provider": "p", "model": "m", "modelSource": "configured", "outputText": answer}
    return {
        "requestDigest": invocation_digest(asking(text)),
        "request": asking(text),
        "result": result | {"toolCalls": [], "usage": {}, "latencyMs": 1},
        "relay": {"fingerprint": fingerprint, "occurrence": occurrence},
    }


names, occurrences = st.sampled_from(NAMES), st.sampled_from(OCCURRENCES)
records = st.lists(
    st.builds(call, names, st.sampled_from(MODELS), occurrences)
    | st.builds(RecordedExchange.encode, st.just({}), names, st.just({}), occurrences)
    | st.fixed_dictionaries({"kind": st.just("tool-catalog"), "source": names}),
    max_size=12,
)


def write(lines):
    PATH.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def everything_found(cassette):
    for name in NAMES:
        yield list(cassette.repeats_of(name))
        yield getattr(cassette.find("tool-catalog", name), "offset", None)
        for model, occurrence in product(MODELS, OCCURRENCES):
            calls = cassette.calls(invocation_digest(asking(name)), [Source(model)])
            yield getattr(calls.at(occurrence), "offset", None), calls.last()
    yield cassette.fingerprints


@pytest.mark.parametrize(("mode", "buckets"), [("replay", 2**24), ("auto", 2**24), ("auto", 2)])
@given(first=records, later=records)
def test_the_index_finds_what_the_lines_do(mode, buckets, first, later):
    write([call("z"), *first])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "INDEXED_SIZES", range(2**40))
        patch.setattr(saved_index, "_BUCKETS", buckets)
        with Cassette(PATH, mode) as from_lines:
            with pytest.MonkeyPatch.context() as opening:
                opening.delattr(file, "_read_line")
                from_index = Cassette(PATH, mode)
            with from_index:
                for line in later:
                    file.append(PATH, line)
                assert list(everything_found(from_index)) == list(everything_found(from_lines))


@pytest.fixture
def index():
    write([call("a" * 2**22), call("b"), call("c")])
    assert relay(*ASK).stdout == "Yes.\n"
    [path] = cache_path("indexes-v1").iterdir()
    return path


def test_damage_is_noticed_though_size_and_date_are_the_same(index):
    before = PATH.stat()
    with PATH.open("r+b") as cassette:
        cassette.seek(-2, os.SEEK_END)
        cassette.write(b"]")
    os.utime(PATH, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "c.jsonl:3: the line is not JSON" in relay(*ASK, exits=1).stderr


def test_a_torn_line_is_reported_every_time(index):
    file.append(PATH, call("b", answer="No."))
    with PATH.open("a") as cassette:
        cassette.write('{"kind": "to')
    for _ in range(2):
        done = relay(*ASK)
        assert done.stdout == "No.\n"
        assert "c.jsonl:5: skipped an unfinished line" in done.stderr


def test_an_index_that_is_damaged_or_cannot_be_kept_does_no_harm(index):
    sound = index.read_bytes()
    index.write_bytes(sound[:-24] + bytes(24))
    assert relay(*ASK).stdout == "Yes.\n"
    assert index.read_bytes() == sound
    assert relay(*ASK, env={"XDG_CACHE_HOME": str(PATH.absolute())}).stdout == "Yes.\n"
    assert list(Path().iterdir()) == [PATH]
