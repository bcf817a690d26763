"""`Project.run` and `Project.batch`, held against the command."""

import asyncio
import collections
import csv
import datetime
import itertools
import json
import sys
from pathlib import Path

import anyio
import pytest
import yaml
from pydantic import BaseModel

from relaycli import (
    CancelToken,
    Cassette,
    CassetteError,
    IncompleteAnswerError,
    ModelInvocationError,
    Project,
    ReplayMissError,
    RequestCancelledError,
    UsageError,
    recipe,
)
from tests.support.command import json_lines, relay
from tests.support.upstream import Failure, Hang, Reply

PROFILES = Path("profiles.yaml")
ROWS = [{"input": text} for text in "abc"]


class Label(BaseModel):
    label: str
    on: datetime.date | None = None


@pytest.fixture
def server(upstream, monkeypatch):
    """It echoes in capitals until it is scripted."""
    main = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
    config = {
        "default": "main",
        "profiles": {
            "main": main | {"max_retries": 1},
            "single": main | {"queue": {"max_concurrent": 1}},
            "priced": main | {"costs": {"input_per_1m": 10_000, "output_per_1m": 0}},
        },
        "recipes": {
            "triage": {
                "system": "You work for {{ team }}.",
                "prompt": "Label: {{ input }}",
                "vars": {"team": "us"},
                "max_output_tokens": 50,
            },
            "greet": {"prompt": "Greet {{ name }}"},
        },
        "tools": {"hello": {"command": [sys.executable, "-c", "print('hello')"]}},
    }
    PROFILES.write_text(yaml.safe_dump(config))
    monkeypatch.setenv("RELAY_PROFILES", str(PROFILES))
    upstream.script(lambda request: Reply(request.prompt.upper()))
    return upstream


@pytest.fixture
async def project(server):
    async with Project() as project:
        yield project


async def outcomes_of(project, *arguments, **options):
    async with project.batch(*arguments, **options) as outcomes:
        return [outcome async for outcome in outcomes]


def answers(outcomes):
    return [each.result.text if each.result else each.error.code for each in outcomes]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--var", "team=them", "-m", "main:big"], {"vars": {"team": "them"}, "model": "main:big"}),
        (["--system", "{{ Hi }}", "-f", PROFILES], {"system": "{{ Hi }}", "files": [PROFILES]}),
        (["--max-output-tokens", 7], {"max_output_tokens": 7}),
        (["--tool", "hello", "--yes"], {"tools": ["hello"], "yes": True}),
        (["--schema", "s.json"], {"schema": "s.json"}),
        (["--schema", "s.json"], {"schema": Label}),
    ],
)
async def test_it_sends_what_the_command_sends(project, server, flags, options):
    Path("s.json").write_text(json.dumps(Label.model_json_schema()))
    server.script(Reply('{"label": "bug"}'))
    relay("run", "triage", "It crashes", *flags)
    await project.run("triage", "It crashes", **options)
    by_command, by_project = server.requests
    assert by_project.body == by_command.body


async def test_it_retries_and_takes_steps_as_the_command_does(project, server):
    call = Reply(calls=[("hello", {})])
    server.script(Failure(503), call, Reply("done"), call, Reply("done"))
    allowed = await project.run("ask", "hi", tools=["hello"], yes=True)
    refused = await project.run("ask", "hi", tools=["hello"], approve=lambda _: False)
    assert allowed.text == "done"
    assert allowed.steps[0].tool_results[0].output == "hello"
    assert refused.steps[0].tool_results[0].is_error


async def test_functions_as_tools_and_callbacks(project, server):
    def double(n: int) -> int:
        return 2 * n

    server.script(Reply(calls=[("double", {"n": 4})]), Reply("eight"))
    pieces, results = [], []
    await project.run(
        "ask", "hi", tools=[double], on_text=pieces.append, on_tool_result=results.append
    )
    assert "".join(pieces) == "eight"
    assert results[0].output == 8


async def test_an_answer_that_falls_short_is_raised(project, server):
    server.script(Reply("half", stop="length"))
    with pytest.raises(IncompleteAnswerError, match="cut short") as raised:
        await project.run("ask", "hi")
    assert raised.value.messages[-1].text == "half"
    assert (await project.run("ask", "hi", allow_partial=True)).text == "half"


@pytest.mark.parametrize(
    ("arguments", "options", "error", "named"),
    [
        (["extract", "x"], {}, UsageError, "needs a JSON Schema or a pydantic class"),
        (["greet"], {}, UsageError, "needs a value for name"),
        (["ask"], {}, UsageError, "got no input"),
        (["traige", "x"], {}, UsageError, "Did you mean 'triage'"),
        (["ask", "x"], {"record": "a", "replay": "b"}, UsageError, "only one of record="),
        (["ask", "x"], {"base_url": "nowhere"}, UsageError, "base_url=: this must be"),
        (["ask", "x"], {"max_steps": 0}, UsageError, "at least 1"),
        (["ask", "x"], {"schema": {"type": "objet"}}, UsageError, "cannot be used"),
        (["ask", "x"], {"schema": {"name": "string"}}, UsageError, "no keyword that constrains"),
        (["ask", "x"], {"schema": {"type": "object", "requried": []}}, UsageError, "'required'"),
        (["ask", "x"], {"schema": list[Label]}, TypeError, "RootModel"),
        (["ask", {"a": 1}], {}, TypeError, "text is a string"),
        (["ask", "x"], {"modle": "m"}, TypeError, "Did you mean 'model'"),
        (["ask", "x"], {"tools": "hello"}, TypeError, "is a list"),
    ],
)
async def test_mistakes_are_named_in_pythons_terms(
    project, server, arguments, options, error, named
):
    with pytest.raises(error, match=named) as raised:
        await project.run(*arguments, **options)
    assert "--" not in str(raised.value)
    assert server.requests == []


async def test_a_found_file_needs_the_commands_approval(server, monkeypatch):
    relay("run", "ask", "hi", "--record", "c.jsonl")
    monkeypatch.delenv("RELAY_PROFILES")
    PROFILES.rename("relay.yaml")
    async with Project() as project:
        with pytest.raises(UsageError, match="has not been approved"):
            await project.run("ask", "hi")
        with pytest.raises(UsageError, match="has not been approved"):
            await outcomes_of(project, "ask", ROWS)
        assert (await project.run("ask", "hi", replay="c.jsonl")).replayed
        assert len(server.requests) == 1
        relay("trust")
        assert (await project.run("ask", "hi")).text == "HI"


async def test_a_cassette_by_path_or_already_open(server):
    for replayed in (False, True):
        async with Project(PROFILES, "c.jsonl") as project:
            assert (await project.run("ask", "hi")).replayed is replayed
    with Cassette("c.jsonl", "replay") as cassette:
        for _ in "12":
            async with Project(cassette=cassette) as project:
                assert (await project.run("ask", "hi")).replayed
    assert len(server.requests) == 1


async def test_the_advice_for_a_miss_works(project):
    await project.run("ask", "hi", record="c.jsonl")
    with pytest.raises(ReplayMissError, match="any_model=True takes it") as raised:
        await project.run("ask", "hi", replay="c.jsonl", model="main:other")
    assert "--" not in str(raised.value)
    again = await project.run("ask", "hi", replay="c.jsonl", model="main:other", any_model=True)
    assert again.replayed


async def test_runs_and_batches_share_one_queue(project, server):
    running, peak = set(), []

    def slowly(request):
        running.add(request.prompt)
        peak.append(len(running))
        anyio.run(anyio.sleep, 0.03)
        running.remove(request.prompt)
        return Reply("ok")

    server.script(slowly)
    async with anyio.create_task_group() as group:
        for text in "xyz":
            group.start_soon(lambda text=text: project.run("ask", text, model="single"))
        await outcomes_of(project, "ask", ROWS, model="single")
    assert peak == [1] * 6


async def test_outcomes_come_in_order_with_a_result_or_an_error(project, server):
    replies = {"a": Reply("A", delay=0.2), "b": Failure(400), "c": Reply("C", stop="length")}
    server.script(lambda request: replies[request.prompt])
    outcomes = await outcomes_of(project, "ask", iter(ROWS), jobs=3)
    assert answers(outcomes) == ["A", "INVALID_REQUEST", "RUNTIME_FAILURE"]
    assert [(each.row, each.input) for each in outcomes] == list(enumerate(ROWS, 1))
    assert all((each.result is None) != (each.error is None) for each in outcomes)


async def test_it_shares_the_commands_cache_both_ways(project, server):
    Path("rows.csv").write_text("Input\na\nb\nc\n")
    relay("run", "ask", "--each", "rows.csv", "--limit", 2)
    outcomes = await outcomes_of(project, "ask", "rows.csv")
    assert [each.result.replayed for each in outcomes] == [True, True, False]
    assert "3 from the cache" in relay("run", "ask", "--each", "rows.csv").stderr
    await outcomes_of(project, "ask", Path("rows.csv"), fresh=True, limit=1)
    assert len(server.requests) == 4


async def test_python_rows_are_cached_and_read_as_a_files_are(project, server):
    rows = [{"Name": datetime.date(2026, 1, 2), 7: float("nan")}]
    for replayed in (False, True):
        [outcome] = await outcomes_of(project, "greet", rows)
        assert outcome.result.text == "GREET 2026-01-02"
        assert outcome.result.replayed == replayed
    assert outcome.input == {"name": "2026-01-02", "7": None}
    assert await outcomes_of(project, "greet", []) == []
    for bad, named in (
        ({"nmae": "x"}, "Row 2: there is no column"),
        ({"name": len}, "Row 2 cannot be written as JSON"),
    ):
        with pytest.raises(UsageError, match=named):
            await outcomes_of(project, "greet", [{"name": "new"}, bad])
    assert len(server.requests) == 1


async def test_a_pydantic_class_and_an_output_file(project, server):
    server.script(Reply(value={"label": "bug", "on": "2026-01-02"}))
    for name in ("out.csv", "out.jsonl"):
        [outcome] = await outcomes_of(project, "ask", ROWS[:1], schema=Label, output=name)
        assert outcome.result.output == Label(label="bug", on=datetime.date(2026, 1, 2))
    _, row = csv.reader(Path("out.csv").read_text().splitlines())
    assert row == ["a", "bug", "2026-01-02", ""]
    assert json_lines(Path("out.jsonl"))[0]["output"] == {"label": "bug", "on": "2026-01-02"}


async def test_rows_past_the_budget_get_an_error(project, server):
    outcomes = await outcomes_of(project, "ask", ROWS, model="priced", max_cost=2, jobs=1)
    assert answers(outcomes) == ["A", "B", "ABORTED"]
    assert len(server.requests) == 2
    with pytest.raises(UsageError, match="max_cost= needs a price"):
        await outcomes_of(project, "ask", ROWS, max_cost=2)


async def test_a_bad_key_stops_the_batch_and_is_raised(project, server):
    server.script(Failure(401))
    with pytest.raises(ModelInvocationError) as raised:
        await outcomes_of(project, "ask", ROWS, jobs=1)
    assert raised.value.code == "AUTHENTICATION_FAILED"
    assert len(server.requests) == 1


@pytest.mark.parametrize("error", [None, KeyError("mine")], ids=["break", "raise"])
async def test_leaving_early_keeps_the_replies_in_flight(project, server, error):
    server.script(lambda r: Reply(r.prompt, delay=0 if r.prompt == "0" else 0.3))
    rows, raised = [{"input": str(n)} for n in range(12)], None
    try:
        async with project.batch("ask", rows, jobs=4, output="out.csv") as outcomes:
            async for _ in outcomes:
                if error:
                    raise error
                break
    except KeyError as caught:
        raised = caught
    assert raised == error
    assert not Path("out.csv").exists()
    assert len(server.requests) < 12
    await outcomes_of(project, "ask", rows, jobs=12)
    assert len(server.requests) == 12


async def test_a_batch_can_be_cancelled(project, server):
    server.script(Hang())
    with anyio.move_on_after(0.1) as scope:
        await outcomes_of(project, "ask", ROWS)
    assert scope.cancelled_caught
    token = CancelToken()
    token.cancel()
    with pytest.raises(RequestCancelledError):
        await outcomes_of(project, "ask", ROWS, cancel=token)


async def test_a_cassette_that_fails_half_way_is_raised_as_itself(project):
    with pytest.raises(CassetteError):
        await outcomes_of(project, "ask", ROWS, record="/dev/full")


async def test_a_batch_is_iterated_once_inside_its_block(project):
    with pytest.raises(RuntimeError, match="async with"):
        [outcome async for outcome in project.batch("ask", ROWS)]
    async with project.batch("ask", ROWS) as outcomes:
        assert len([outcome async for outcome in outcomes]) == 3
        with pytest.raises(RuntimeError, match="once"):
            [outcome async for outcome in outcomes]


async def test_equal_runs_are_numbered_on_a_cassette_of_their_own(project, server):
    numbers = itertools.count(1)
    server.script(lambda _: Reply(str(next(numbers))))
    for option in ("record", "replay", "cassette"):
        runs = [await project.run("ask", "Roll a die", **{option: "c.jsonl"}) for _ in range(3)]
        assert [run.text for run in runs] == ["1", "2", "3"]


async def test_two_equal_batches_at_once_pay_once(project, server):
    server.script(Reply("ok", delay=0.1))
    both = await asyncio.gather(*(outcomes_of(project, "ask", ROWS) for _ in range(2)))
    assert list(map(answers, both)) == [["ok"] * 3] * 2
    assert len(server.requests) == 3


async def test_a_batch_with_jobs_counts_toward_the_profiles_rate(server):
    config = yaml.safe_load(PROFILES.read_text())
    config["profiles"]["main"]["queue"] = {"requests_per_minute": 3}
    PROFILES.write_text(yaml.safe_dump(config))
    async with Project() as project:
        await outcomes_of(project, "ask", ROWS, jobs=9)
        with anyio.move_on_after(0.3):
            await project.run("ask", "one too many")
    assert len(server.requests) == 3


async def test_closing_keeps_the_runs_in_flight_and_starts_no_other(server):
    server.script(lambda r: Failure(400) if r.prompt == "0" else Reply("ok", delay=0.3))

    async def run_all():
        async with Project(cassette="c.jsonl") as project:
            runs.extend(asyncio.create_task(project.run("ask", str(n))) for n in range(12))
            await asyncio.gather(*runs)

    runs = []
    with pytest.raises(ModelInvocationError):
        await run_all()
    errors = [run.exception() for run in runs[1:]]
    assert errors.count(None) == len(json_lines(Path("c.jsonl"))) == len(server.requests) - 1
    assert isinstance(errors[-1], RequestCancelledError)


async def test_a_callback_that_raises_names_its_row_and_loses_no_reply(project, server):
    server.script(lambda r: Reply(r.prompt, delay=0 if r.prompt == "a" else 0.3))
    with pytest.raises(KeyError, match="In row 1"):
        await outcomes_of(project, "ask", ROWS, on_step_finish=lambda step: {}[step.text])
    assert answers(await outcomes_of(project, "ask", ROWS)) == list("abc")
    assert len(server.requests) == 3


async def test_a_generator_that_is_closed_keeps_the_replies_in_flight(project, server):
    async def outcomes():
        async with project.batch("ask", ROWS) as batch:
            async for outcome in batch:
                yield outcome

    server.script(lambda r: Reply(r.prompt, delay=0 if r.prompt == "a" else 0.3))
    await anext(generator := outcomes())
    await generator.aclose()
    await outcomes_of(project, "ask", ROWS)
    assert len(server.requests) == 3


async def test_no_tool_starts_once_the_reader_has_left(project, server):
    ran = []

    def note() -> None:
        ran.append(True)

    late_call = Reply(calls=[("note", {})], delay=0.3)
    server.script(lambda r: Reply("ok") if r.prompt == "a" else late_call)
    async with project.batch("ask", ROWS, tools=[note]) as outcomes:
        await anext(aiter(outcomes))
    assert ran == []
    assert len(server.requests) == 3


async def test_a_cancelled_batch_leaves_the_earlier_output(project, server):
    Path("out.csv").write_text("complete")
    token = CancelToken()
    options = {"cancel": token, "on_step_finish": lambda _: token.cancel()}
    with pytest.raises(RequestCancelledError):
        await outcomes_of(project, "ask", ROWS, jobs=1, output="out.csv", **options)
    assert Path("out.csv").read_text() == "complete"


async def test_what_would_iterate_over_its_column_names_is_refused(project):
    class Frame(list):
        columns = ("input",)

    for rows, advice in ((ROWS[0], "put the row in one"), (Frame(["input"]), "to_dict")):
        with pytest.raises(TypeError, match=advice):
            project.batch("ask", rows)
    named = collections.namedtuple("Row", "name")("Ada")
    assert answers(await outcomes_of(project, "greet", [named])) == ["GREET ADA"]


async def test_two_closures_of_one_function_do_not_share_their_runs(project, server):
    def tool_for(client):
        def whose() -> str:
            return client

        return whose

    call = Reply(calls=[("whose", {})])
    server.script(lambda r: Reply(r.prompt) if len(r.body["messages"]) > 1 else call)
    for client in ("Ada", "Bo"):
        outcomes = await outcomes_of(project, "ask", ROWS[:1], tools=[tool_for(client)])
        assert answers(outcomes) == [client]


@pytest.mark.anyio
async def test_a_recipe_may_be_a_mapping(server):
    given = {"prompt": "Label: {{ input }}", "system": "Be {{ how }}.", "vars": {"how": "brief"}}
    async with Project(PROFILES) as project:
        assert (await project.run(given, "it")).text == "LABEL: IT"
        async with project.batch(given, ROWS) as batch:
            assert [row.result.text async for row in batch] == ["LABEL: A", "LABEL: B", "LABEL: C"]
        [score] = await project.eval(given, ROWS)
        assert score.passed == 3
        with pytest.raises(UsageError, match="recipe.promt"):
            await project.run({"promt": "hi"})
    assert server.requests[0].body["messages"][0]["content"] == "Be brief."


@pytest.mark.anyio
async def test_a_recipe_may_be_a_function_and_sends_what_a_runner_would(server):
    def greeting(name, *, mark="!"):
        return f"Greet {name}{mark}"

    examples = [{"input": "Ada", "output": "Hello."}]
    greet = recipe("main", greeting, system_prompt="{{ as is }}", seed=3, examples=examples)
    async with Project(PROFILES) as project:
        await project.runner().run(greet, ["Bo"])
        await project.run(greet, "Bo")
        await project.run(greet, vars={"name": "Bo"})
        async with project.batch(greet, [{"name": "Cy", "mark": "?"}, {"name": "Di"}]) as batch:
            assert [row.result.text async for row in batch] == ["GREET CY?", "GREET DI!"]
        with pytest.raises(TypeError, match="A recipe is a name"):
            await project.run(greeting, "Bo")
    by_runner, by_text, by_variable = (request.body for request in server.requests[:3])
    assert by_text == by_runner
    assert by_variable == by_runner


@pytest.mark.anyio
async def test_a_single_run_has_a_budget(server):
    server.script(Reply(calls=[("hello", {})]))
    async with Project(PROFILES) as project:
        with pytest.raises(ModelInvocationError, match="Stopped by the budget") as stopped:
            await project.run("ask", "hi", model="priced", tools=["hello"], yes=True, max_cost=2)
    assert len(server.requests) == 2
    assert stopped.value.usage.cost_usd == 2
