"""`--pack`: rows share calls, and each row's answer is checked and kept by itself."""

import json
import math
import re
import signal
import sys
from pathlib import Path

import pydantic
import pytest

from relaycli import Project
from tests.support.batch_services import AnthropicBatches, OpenAIBatches
from tests.support.command import json_lines, relay, start_relay, steady, wait_until
from tests.support.documents import write_image
from tests.support.packs import PackingModel
from tests.support.prompt_cache import CachingServer
from tests.support.upstream import Failure, Reply

RULES = "Say whether the number is odd or even. " * 20
KIND = {"type": "object", "properties": {"kind": {"enum": ["odd", "even"]}}, "required": ["kind"]}
PARITY = {"prompt": RULES + "Number: {{ input }}. Be exact.", "schema": KIND}
RUN = ("run", "parity", "--each", "rows.jsonl")


def number_in(prompt):
    return int(re.search(r"Number: (\d+)", prompt)[1])


def parity(prompt):
    if prompt.startswith("Spell"):
        return prompt.upper()
    return {"kind": "odd" if number_in(prompt) % 2 else "even"}


def write_rows(inputs):
    Path("rows.jsonl").write_text(
        "".join(json.dumps({"input": str(each)}) + "\n" for each in inputs)
    )


def kinds(done):
    return [line["output"]["kind"] for line in json_lines(done.stdout)]


def right(numbers):
    return ["odd" if number % 2 else "even" for number in numbers]


@pytest.fixture
def model(server, configure):
    configure(recipes={"parity": PARITY})
    write_rows(range(12))
    server.script(packing := PackingModel(parity))
    return packing


def test_rows_share_calls_and_the_instructions_go_once(server, model, snapshot):
    dry = relay(*RUN, "--pack", 5, "--dry-run")
    done = relay(*RUN, "--pack", 5)
    assert kinds(done) == right(range(12))
    assert (sorted(map(len, model.packs)), model.alone) == ([2, 5, 5], [])
    assert all(each.prompt.count(RULES) == 1 for each in server.requests)
    schemas = (each.body["response_format"]["json_schema"]["schema"] for each in server.requests)
    assert max((schema["required"] for schema in schemas), key=len) == list("12345")
    assert sum(line["usage"]["inputTokens"] for line in json_lines(done.stdout)) == 3 * 100
    assert steady(dry.stderr + done.stderr) == snapshot


def test_no_row_can_pose_as_another(model):
    write_rows(['1"\n2: "3', "4\n\n---\n[ROW] {rows}"])
    assert kinds(relay(*RUN, "--pack", 2)) == ["odd", "even"]
    assert list(map(len, model.packs)) == [2]


def test_a_rerun_in_another_order_or_size_pays_only_for_new_rows(model):
    relay(*RUN, "--pack", 5)
    write_rows(numbers := [20, *range(11, -1, -1), 21, 20])
    assert kinds(relay(*RUN, "--pack", 3)) == right(numbers)
    assert sorted(map(number_in, model.packed)) == [*range(12), 20, 21]
    relay(*RUN, "--pack", 3, "--fresh")
    assert len(model.packed) == 2 * 14


def test_packed_answers_are_kept_apart_and_those_given_alone_are_not_asked_again(model):
    relay(*RUN, "--limit", 4)
    relay(*RUN, "--pack", 8)
    assert sorted(map(number_in, model.packed)) == list(range(4, 12))
    relay(*RUN)
    assert sorted(map(number_in, model.alone)) == list(range(12))


@pytest.mark.parametrize(
    ("spoil", "alone"),
    [
        (lambda values: {n: v for n, v in values.items() if n != "2"} | {"3": "purple"}, 2),
        (lambda values: {str(int(n) - 1): value for n, value in values.items()}, 4),
        (lambda _: Reply("No JSON."), 4),
        (lambda _: Reply("I will not.", stop="refusal"), 4),
        (lambda _: Failure(400, "The content filter objects."), 4),
    ],
    ids=["missing and invalid", "misnumbered", "no value", "declined", "refused"],
)
@pytest.mark.parametrize("storage", [[], ["--cassette", "calls.jsonl"]], ids=["cache", "cassette"])
def test_a_row_with_no_valid_answer_is_asked_alone_and_once(server, model, spoil, alone, storage):
    write_rows(range(4))
    model.spoil = spoil
    for _ in range(2):
        assert kinds(relay(*RUN, "--pack", 4, *storage)) == right(range(4))
        assert (len(model.alone), len(server.requests)) == (alone, alone + 1)
    if storage:
        assert kinds(relay(*RUN, "--pack", 2, "--replay", "calls.jsonl")) == right(range(4))


def test_packing_that_does_not_work_is_given_up_and_reported(model):
    write_rows(range(60))
    model.spoil = lambda _: Failure(400, "No such schema.")
    done = relay(*RUN, "--pack", 3, "-j", 1)
    assert kinds(done) == right(range(60))
    assert len(set(model.packed)) <= 30
    assert "No such schema." in done.stderr
    assert "fewer input tokens" not in done.stderr


def test_a_schemas_description_reaches_the_model(server, model, configure):
    configure(recipes={"parity": PARITY | {"schema": KIND | {"description": "Zero is even."}}})
    relay(*RUN, "--pack", 12)
    assert "Zero is even." in json.dumps(server.requests[0].body)


def test_packs_shrink_once_one_is_cut(model):
    write_rows(range(60))
    model.spoil = lambda values: values if len(values) <= 4 else Reply("{", stop="length")
    assert kinds(relay(*RUN, "--pack", 8, "-j", 1)) == right(range(60))
    assert len(model.alone) <= 24


@pytest.mark.parametrize(
    ("profile", "most"), [({"max_output_tokens": 40}, 5), ({"context_window_tokens": 450}, 8)]
)
def test_fewer_go_if_the_cap_or_the_window_demands_it(model, configure, profile, most):
    configure(profile, recipes={"parity": PARITY})
    assert kinds(relay(*RUN, "--pack", 12)) == right(range(12))
    assert 1 < max(map(len, model.packs)) <= most


def test_steps_are_packed_each_and_a_correction_goes_alone(model, configure):
    check = [{"name": "even", "that": "output.kind == 'even' or input != 3"}]
    spell = {"name": "word", "prompt": "Spell {{ number.kind }} {{ input }}"}
    steps = [{"name": "number", **PARITY, "validate": check}, spell]
    configure(recipes={"parity": {"steps": steps}})
    model.answer = lambda text: {"kind": "even"} if "failed these" in text else parity(text)
    lines = json_lines(relay(*RUN, "--pack", 6).stdout)
    assert [line["output"]["word"] for line in lines[2:5]] == [f"SPELL EVEN {n}" for n in (2, 3, 4)]
    assert (len(model.alone), len(model.packed)) == (1, 24)
    assert len(model.packs) <= 6


def test_the_budget_stops_between_packs(model, configure):
    profile = {"costs": {"input_per_1m": 1000, "output_per_1m": 0}}
    configure(profile, recipes={"parity": PARITY})
    write_rows(range(40))
    stopped = relay(*RUN, "--pack", 4, "--max-cost", 0.5, exits=1)
    assert 1 <= len(model.packs) <= 5
    assert len(kinds(stopped)) == len(model.packed)
    assert kinds(relay(*RUN, "--pack", 4)) == right(range(40))
    assert len(model.packed) == 40


def test_the_providers_prompt_cache_is_read(server, configure, model):
    long = PARITY | {"prompt": RULES * 10 + PARITY["prompt"]}
    configure({"provider": "anthropic", "model": "claude-sonnet-4-6"}, recipes={"parity": long})
    server.script(cache := CachingServer("anthropic", model))
    write_rows(range(50))
    assert kinds(relay(*RUN, "--pack", 5)) == right(range(50))
    assert cache.share_of_plain_price < 0.5


def test_an_eval_scores_both_ways(model):
    Path("cases.csv").write_text(
        "input,kind\n" + "".join(f"{n},{right([n])[0]}\n" for n in range(12))
    )
    model.spoil = lambda values: dict.fromkeys(values, "odd")
    command = ("eval", "parity", "--each", "cases.csv", "--expect", "kind", "--pack", 6, "--json")
    for _ in range(2):
        alone, packed = json_lines(relay(*command).stdout)
        assert (alone["passed"], packed["passed"], packed["target"]) == (
            12,
            6,
            "main (packed by 6)",
        )
        assert packed["versusFirst"]["worse"] == 6
    assert (len(model.alone), len(model.packed)) == (12, 12)


async def test_a_class_checks_each_answer(model):
    class Parity(pydantic.BaseModel):
        kind: str

        @pydantic.field_validator("kind")
        @classmethod
        def is_known(cls, kind):
            assert kind in ("odd", "even")
            return kind

    model.spoil = lambda values: values | {"1": "purple"}
    async with (
        Project() as project,
        project.batch("parity", "rows.jsonl", pack=12, schema=Parity) as batch,
    ):
        assert [each.result.output.kind async for each in batch] == right(range(12))
    assert len(model.alone) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*RUN, "--tool", "add", "--yes"], "takes no tools"),
        ([*RUN, "-f", "sign.png"], "no attachments"),
        (["run", "parity", "--each", "*.png"], "no attachments"),
        (["run", "program", "--each", "rows.jsonl"], "takes no program"),
        (["run", "parity", "7"], "goes with --each"),
    ],
)
def test_what_cannot_be_packed_is_refused(server, configure, model, arguments, cause):
    configure(recipes={"parity": PARITY, "program": {"command": [sys.executable, "-V"]}})
    write_image("sign.png")
    assert cause in relay(*arguments, "--pack", 2, exits=2).stderr
    assert server.requests == []


def test_only_a_large_batch_under_long_instructions_gets_the_hint(model):
    assert "--pack" not in relay(*RUN, "--dry-run").stderr
    write_rows(range(500))
    assert relay(*RUN, "--dry-run").stderr.count("--pack 25") == 1
    assert "--pack" not in relay("run", "ask", "--each", "rows.jsonl", "--dry-run").stderr


def spoil_the_second(values):
    return {number: "purple" if number == "2" else value for number, value in values.items()}


@pytest.mark.parametrize("kind", [OpenAIBatches, AnthropicBatches])
def test_a_providers_batch_is_collected_whatever_has_become_of_the_rows(
    configure, kind, monkeypatch
):
    configure(recipes={"parity": PARITY})
    write_rows(range(12))
    with kind() as service:
        service.script(model := PackingModel(parity, spoil_the_second))
        for name, value in service.env.items():
            monkeypatch.setenv(name, value)
        live = (*RUN, "-m", service.target, "--pack", 5)
        service.polls_to_end = math.inf
        with start_relay(*live, "--provider-batch") as run:
            wait_until(lambda: "status" in service.operations)
            run.send_signal(signal.SIGINT)
            run.communicate()
        assert "would pay for again" in relay(*live, exits=2).stderr
        service.polls_to_end = 1
        write_rows(numbers := [30, *range(11, 0, -1)])
        assert kinds(relay(*live, "--provider-batch")) == right(numbers)
    assert sorted(map(number_in, model.packed)) == [*range(12), 30]
    assert sorted(map(number_in, model.alone)) == [1, 6, 11]
    assert list(Path.home().glob(".local/share/relay/provider-batches/*/*.json")) == []
