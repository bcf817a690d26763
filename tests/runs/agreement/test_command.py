"""`--agreement`, through the command and the library."""

import csv
import json
import random
import re
import signal
from pathlib import Path
from typing import Literal

import pandas as pd
import pydantic
import pytest
import yaml
from PIL import Image

import relaycli
from tests.support.command import json_lines, relay, start_relay, wait_until
from tests.support.packs import PackingModel
from tests.support.upstream import Failure, Reply

CUES = {
    "billing": ["invoice", "refund", "charged"],
    "bug": ["crash", "frozen", "error"],
    "idea": ["wish", "suggest", "could"],
}
UNSPACED = {"billing": ["請求書", "返金"], "bug": ["故障", "停止した"], "idea": ["提案", "希望"]}
SCHEMA = {
    "type": "object",
    "properties": {"label": {"enum": [*CUES, "fraud"]}, "urgent": {"type": "boolean"}},
    "required": ["label", "urgent"],
}
COUNT = 1000


def truth(text):
    cues = {label: CUES[label] + UNSPACED[label] for label in CUES}
    label = next(label for label, words in cues.items() if any(word in text for word in words))
    return {"label": label, "urgent": "ASAP" in text}


def model(request):
    return Reply(value=truth(request.prompt))


def write_rows(count=COUNT, cues=CUES, gap=" ", filler="the my app it today please again"):
    rng, texts = random.Random(1), []
    for number in range(count):
        words = [*rng.choices(filler.split(), k=5), rng.choice(rng.choice([*cues.values()]))]
        words += ["ASAP"] * (rng.random() < 0.3)
        texts.append(gap.join([*rng.sample(words, len(words)), str(number)]))
    Path("in.csv").write_text("input\n" + "\n".join(texts))
    return texts


@pytest.fixture(autouse=True)
def server(upstream):
    profile = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
    profile |= {"max_retries": 0, "costs": {"input_per_1m": 100, "output_per_1m": 0}}
    recipes = {"triage": {"prompt": "Label: {{ input }}", "schema": SCHEMA}}
    settings = {"default": "m", "profiles": {"m": profile}, "recipes": recipes}
    Path("relay.yaml").write_text(yaml.safe_dump(settings))
    upstream.script(model)
    return upstream


PLAIN = ["run", "triage", "--each", "in.csv", "-j", 8]


def label(*flags, share="95%", **settings):
    return relay(*PLAIN, "--agreement", share, *flags, **settings)


def said(done):
    return [(line.get("output"), line.get("answeredBy")) for line in json_lines(done.stdout)]


def assert_agrees(done, texts):
    agreeing = sum(out == truth(text) for (out, _), text in zip(said(done), texts, strict=True))
    assert agreeing >= 0.95 * len(texts)


def test_most_rows_are_never_asked_and_the_summary_says_what_is_proven(server):
    texts = write_rows()
    done = label()
    assert_agrees(done, texts)
    asked = {request.prompt.removeprefix("Label: ") for request in server.requests}
    assert len(asked) == len(server.requests) < COUNT / 3
    assert [who for _, who in said(done)] == [
        "model" if text in asked else "classifier" for text in texts
    ]
    guessed = COUNT - len(asked)
    assert f"the classifier {guessed}, which saved about ${guessed / 100:.2f}" in done.stderr
    assert 95 <= float(re.search(r"at least ([\d.]+)%", done.stderr)[1]) < 100
    assert "not being right" in done.stderr
    assert re.search(r"label: .*billing \d+/\d+", done.stderr)
    assert """Rare in 'label': "fraud" (0).""" in done.stderr


def test_rows_to_learn_from_go_packed_and_the_audit_goes_alone(server):
    texts = write_rows()
    server.script(packing := PackingModel(truth))
    done = label("--pack", 25, "--record", "c.jsonl")
    assert_agrees(done, texts)
    expected = dict.fromkeys(packing.packed, "packed") | dict.fromkeys(packing.alone, "model")
    assert [who for _, who in said(done)] == [
        expected.get(f"Label: {t}", "classifier") for t in texts
    ]
    assert {who for _, who in said(done)} == {"model", "packed", "classifier"}
    assert len(server.requests) < COUNT / 5
    assert said(label("--pack", 25, "--replay", "c.jsonl")) == said(done)


def test_a_model_that_packs_badly_is_found_out(server):
    texts = write_rows()

    def shifted(values):
        return dict(zip(values, [*values.values()][::-1], strict=True))

    server.script(packing := PackingModel(truth, shifted))
    done = label("--pack", 25)
    assert_agrees(done, texts)
    assert "so the rest were not packed" in done.stderr
    assert len(packing.packed) == 100
    paid = len(server.requests)
    assert said(label("--pack", 25)) == said(done)
    assert len(server.requests) == paid


def test_a_script_with_no_spaces_is_learnt_too(server):
    texts = write_rows(cues=UNSPACED, gap="", filler="私 の アプリ 今日 お願い また")
    assert_agrees(label(), texts)
    assert len(server.requests) < COUNT / 2


def test_no_call_is_paid_twice_and_no_guess_is_stored(server):
    write_rows()
    first, paid = said(label()), len(server.requests)
    assert said(label(share="0.95")) == first
    assert len(server.requests) == paid
    label("-o", "out.csv", share="99%")
    lines = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert list(lines[0]) == ["input", "label", "urgent", "answered_by", "error"]
    assert sum(line["answered_by"] == "model" for line in lines) == len(server.requests) > paid
    relay(*PLAIN)
    assert {who for _, who in said(label())} == {"model"}
    assert len(server.requests) == COUNT


def test_cached_rows_are_free_to_learn_from(server):
    write_rows()
    relay(*PLAIN, "--limit", 300)
    assert {who for _, who in said(label())[:300]} == {"model"}
    assert len(server.requests) < 300 + 100


def test_a_cassette_replays_it_and_a_miss_is_no_audit(server):
    write_rows()
    recorded = said(label("--record", "c.jsonl"))
    server.script(Failure(500))
    assert said(label("--replay", "c.jsonl")) == recorded
    assert "classifier" not in label("--replay", "c.jsonl", share="99.9%", exits=6).stdout


def test_a_run_that_stops_before_its_proof_guesses_nothing(server):
    texts = write_rows()
    done = label("--max-cost", 1.2, exits=1)
    assert {who for _, who in said(done)} == {"model"}
    assert "not proven yet" in done.stderr
    server.script(lambda request: Reply(value=truth(request.prompt), delay=0.1))
    with start_relay(*PLAIN, "--agreement", "95") as process:
        paid = len(server.requests)
        wait_until(lambda: len(server.requests) > paid)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0] == ""
    server.script(model)
    assert_agrees(label(), texts)
    assert len({request.prompt for request in server.requests}) == len(server.requests)


def test_rows_that_cannot_be_learnt_cost_no_more_than_a_plain_run(server):
    write_rows(400)
    server.script(
        lambda r: Reply(value={"label": random.Random(r.prompt).choice([*CUES]), "urgent": False})
    )
    assert "The model answered every row" in label().stderr
    assert len(server.requests) == 400


def test_failed_and_empty_rows_keep_their_places_and_do_not_flatter_the_proof(server):
    texts = write_rows()
    Path("in.csv").write_text("n,input\n0,\n" + "".join(f"1,{text}\n" for text in texts))
    server.script(lambda r: Failure(400) if r.prompt[-1] in "01" else model(r))
    lines = json_lines(label(exits=1).stdout)
    assert [line["row"] for line in lines] == [*range(1, COUNT + 2)]
    assert lines[0]["skipped"]
    hidden = [n for n in lines[1:] if n["input"]["input"][-1] in "01" and "error" not in n]
    assert len(hidden) <= 0.05 * COUNT


def test_with_unique_equal_rows_share_the_models_answer(server):
    texts = write_rows(300)
    Path("in.csv").write_text("input\n" + "\n".join(texts * 3))
    lines = said(label("--unique"))
    assert lines[:300] == lines[300:600] == lines[600:]
    assert len(server.requests) * 3 == sum(who == "model" for _, who in lines)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--schema", json.dumps({"properties": {"why": {"type": "string"}}})], "'why' is neither"),
        (["--schema", '{"type": "array"}'], "needs a schema"),
        (["--tool", "read_file"], "no tools"),
        (["-f", "picture.png"], "no attached file"),
        (["--each", "*.png"], "as row 1 has"),
        (["--split", "auto"], "one prompt"),
        (["--provider-batch"], "many rounds"),
        (["--only-failed", "-o", "out.csv"], "all lines"),
        (["--agreement", "most"], "not 'most'"),
        (["--agreement", "5%"], "from 50% to 100%"),
        (["--agreement", "101", "--dry-run"], "from 50% to 100%"),
    ],
)
def test_what_cannot_be_learnt_is_refused_before_any_call(server, flags, cause):
    write_rows(3)
    Image.new("RGB", (4, 4)).save("picture.png")
    assert cause in label(*flags, exits=2).stderr
    assert server.requests == []


async def test_from_python_every_guess_passes_the_class(server):
    class Triage(pydantic.BaseModel):
        label: Literal["billing", "bug", "idea"]
        urgent: bool

        @pydantic.model_validator(mode="after")
        def no_urgent_idea(self):
            assert not (self.urgent and self.label == "idea")
            return self

    def careful(request):
        value = truth(request.prompt)
        return Reply(value=value | {"urgent": value["urgent"] and value["label"] != "idea"})

    server.script(careful)
    frame = pd.DataFrame({"input": write_rows()})
    async with (
        relaycli.Project() as project,
        project.batch("triage", "in.csv", schema=Triage, agreement=0.8) as batch,
    ):
        outcomes = [outcome async for outcome in batch]
    assert {type(outcome.result.output) for outcome in outcomes} == {Triage}
    labelled = relaycli.apply(frame, "triage", schema=Triage, agreement="80%")
    assert labelled["answered_by"].tolist() == [outcome.answered_by for outcome in outcomes]
    assert set(labelled["answered_by"]) == {"model", "classifier"}
