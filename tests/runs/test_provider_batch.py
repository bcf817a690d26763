"""`--provider-batch` and `invoke_batch`, against scripted services in the vendors' shapes."""

import json
import math
import os
import re
import shutil
import signal
import time
from pathlib import Path

import anyio
import pytest

import relaycli
from relaycli import ModelInvocationRequest, ModelMessage, Project
from relaycli.models.backends.batches import anthropic, openai
from tests.support.batch_services import KEY, AnthropicBatches, OpenAIBatches
from tests.support.command import DATA, json_lines, relay, start_relay, steady, wait_until
from tests.support.sdk_types import assert_valid
from tests.support.upstream import Drop, Failure, Raw, Reply

WORDS = ["red", "grün\u2028", "rose", "blue"]
ANSWERS = [word.upper() for word in WORDS]
SCHEMA = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'
INVALID = {"type": "invalid_request_error"}

only_openai = pytest.mark.parametrize("service", [OpenAIBatches], indirect=True)


@pytest.fixture(params=[OpenAIBatches, AnthropicBatches])
def service(request, monkeypatch):
    Path("rows.json").write_text(json.dumps(WORDS))
    with request.param() as server:
        for name, value in (server.env | {"RELAY_MODEL": server.target}).items():
            monkeypatch.setenv(name, value)
        yield server


PLAIN = ["run", "ask", "--each", "rows.json"]
BATCHED = [*PLAIN, "--provider-batch"]


def answers(text):
    return [line.get("outputText") or line["error"]["message"] for line in json_lines(text)]


def journal():
    return list(Path.home().glob(".local/share/relay/provider-batches/*/*.json"))


def in_turn(*steps):
    """A hook that gives these steps, and then none."""
    left = list(steps)
    return lambda: left.pop(0) if left else None


def detach(service, *command):
    service.polls_to_end = math.inf
    polls = service.operations.count("status")
    with start_relay(*command) as run:
        wait_until(lambda: service.operations.count("status") > polls)
        run.send_signal(signal.SIGINT)
        stderr = run.communicate()[1]
    assert run.returncode == 130, stderr
    service.polls_to_end = 1
    return stderr


def test_rows_go_in_one_batch_and_become_ordinary_records(service):
    service.polls_to_end = 2
    done = relay(*BATCHED)
    assert answers(done.stdout) == ANSWERS
    assert not any(line["replayed"] for line in json_lines(done.stdout))
    assert service.sizes == [4]
    assert journal() == []
    for request in service.requests:
        assert_valid(request, streams=False)

    service.operations.clear()
    assert answers(relay(*PLAIN).stdout) == answers(relay(*BATCHED).stdout) == ANSWERS
    assert len(service.requests) == 4
    assert service.operations == []


def test_a_shared_prompt_is_marked_and_its_rows_are_found_without_the_marks(service):
    model = {OpenAIBatches: "openai:gpt-5.6"}.get(type(service), service.target)
    command = [*BATCHED, "-m", model, "--system", "Be brief, and be kind. " * 400]
    detach(service, *command)
    Path("rows.json").write_text(json.dumps(WORDS[:1]))  # A lone row would get no mark.
    assert answers(relay(*command).stdout) == ANSWERS[:1]
    assert service.sizes == [4]
    for request in service.requests:
        assert re.search("cache_control|prompt_cache_breakpoint", json.dumps(request.body))
        assert_valid(request, streams=False)


def test_the_scripted_services_are_what_the_official_sdks_expect(service):
    from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse
    from openai.types import Batch, BatchCreateParams
    from pydantic import TypeAdapter

    service.script(Reply("ok"), Failure(400, error=INVALID))
    service.next_ending = ("expired", 2)
    relay(*BATCHED, exits=1)
    (batch,) = service.batches.values()
    if isinstance(service, OpenAIBatches):
        assert Batch.model_validate(service.described(batch)).status == "expired"
        assert TypeAdapter(BatchCreateParams).validate_python(batch.fields) == batch.fields
    else:
        assert MessageBatch.model_validate(service.described(batch)).request_counts.expired == 2
        lines = map(MessageBatchIndividualResponse.model_validate, service.outcomes(batch))
        assert [line.result.type for line in lines] == ["succeeded", "errored", *["expired"] * 2]


@pytest.mark.parametrize("flag", ["--record", "--cassette"])
def test_a_cassette_gets_each_reply_once_and_at_half_price(service, flag):
    relay(*BATCHED, flag, "batched.jsonl")
    relay(*PLAIN, flag, "plain.jsonl")
    assert len(json_lines(Path("batched.jsonl"))) == 4
    batched, plain = (
        json.loads(relay("cassette", "stats", name, "--json").stdout)["models"][service.target]
        for name in ("batched.jsonl", "plain.jsonl")
    )
    assert batched["costUsd"] == pytest.approx(plain["costUsd"] / 2)
    service.stop()
    assert answers(relay(*BATCHED, "--replay", "batched.jsonl").stdout) == ANSWERS


def test_a_repair_goes_in_a_further_round(service):
    service.script(Reply(value={"n": 1}), Reply(value={"n": "two"}), Reply(value={"n": 3}))
    done = relay(*BATCHED, "--schema", SCHEMA, "--record", "c.jsonl")
    lines = json_lines(done.stdout)
    assert [(line["output"]["n"], line["steps"]) for line in lines[:3]] == [(1, 1), (3, 2), (3, 1)]
    assert service.sizes == [4, 1]
    assert len(json_lines(Path("c.jsonl"))) == 5
    assert "500 → 35 tokens" in done.stderr


def test_detaching_from_the_repair_round_pays_nothing_again(service):
    service.script(Reply(value={"n": "one"}), Reply(value={"n": 2}))
    service.after["results"] = lambda: setattr(service, "polls_to_end", math.inf)
    with start_relay(*BATCHED, "--schema", SCHEMA) as run:
        wait_until(lambda: service.operations.count("status") > 1)
        run.kill()
    service.after, service.polls_to_end = {}, 1
    assert answers(relay(*BATCHED, "--schema", SCHEMA).stdout) == ['{"n":2}'] * 4
    assert service.sizes == [4, 1]
    assert journal() == []


def test_a_refused_option_is_left_out_in_a_further_round(service):
    def strict(request):
        if "temperature" in request.body:
            return Failure(400, "Unsupported parameter: 'temperature'.", error=INVALID)
        return Reply("ok")

    service.script(strict)
    assert answers(relay(*BATCHED, "--temperature", 0).stdout) == ["ok"] * 4
    assert service.sizes == [4, 4]


@only_openai
def test_a_model_that_needs_the_responses_api_gets_it(service):
    assert answers(relay(*BATCHED, "-m", "openai:gpt-5-pro").stdout) == ANSWERS
    assert [batch.route for batch in service.batches.values()] == ["/v1/responses"]
    assert_valid(service.requests[0], streams=False)


@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_what_an_ended_batch_finished_is_kept(service, ending):
    service.next_ending = (ending, 3)
    *finished, left = answers(relay(*BATCHED, exits=1).stdout)
    assert finished == ANSWERS[:3]
    assert ending in left
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert service.sizes == [4, 1]


def test_failed_and_cut_rows_fail_alone_and_are_not_sent_again_unasked(service):
    failure = Failure(400, f"{KEY} is too long", error=INVALID)
    service.script(failure, Reply("so", stop="length"), Reply("ok"))
    done = relay(*BATCHED, exits=1)
    refused, cut, *rest = answers(done.stdout)
    assert "is too long" in refused
    assert "cut short" in cut
    assert rest == ["ok"] * 2
    assert service.sizes == [4]
    assert KEY not in done.stdout


@only_openai
def test_a_rejected_file_says_why(service):
    done = relay(*BATCHED, "-m", "openai:unknown", exits=1)
    assert all("No such model." in answer for answer in answers(done.stdout))
    assert service.sizes == [4]
    assert journal() == []


@only_openai
def test_a_job_past_the_limit_on_queued_tokens_goes_in_parts(service):
    Path("rows.json").write_text(json.dumps([f"row {n}" for n in range(60)]))
    service.queue_limit = 1000
    assert answers(relay(*BATCHED).stdout) == [f"ROW {n}" for n in range(60)]
    assert [batch.ending for batch in service.batches.values()].count("failed") == 1
    assert len(service.requests) == 60


@only_openai
def test_a_row_past_the_whole_queue_fails_alone(service):
    Path("rows.json").write_text(json.dumps(["x " * 5000, *WORDS]))
    service.queue_limit = 1000
    large, *rest = answers(relay(*BATCHED, exits=1).stdout)
    assert "too large" in large
    assert rest == ANSWERS


@only_openai
def test_a_failure_that_would_stop_a_plain_run_hides_no_paid_answer(service):
    Path("rows.json").write_text(json.dumps([f"row {n}" for n in range(60)]))
    service.script(Failure(429, error={"type": "insufficient_quota"}), Reply("ok"))
    assert answers(relay(*BATCHED, exits=1).stdout)[1:] == ["ok"] * 59


@only_openai
def test_a_template_is_rendered_once(service):
    Path("r.yaml").write_text(f"prompt: '{{{{ input }}}} {{{{ {list(range(99))} | random }}}}'")
    relay("run", "r.yaml", *BATCHED[2:])
    assert service.sizes == [4]
    assert journal() == []


@only_openai
def test_the_cache_may_be_deleted_during_the_wait(service):
    relay(*PLAIN, "--limit", 2)
    service.before["status"] = lambda: shutil.rmtree(Path.home() / ".cache/relay")
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert service.sizes == [2]


@only_openai
def test_a_queue_that_stays_full_ends_the_run(service):
    service.queue_limit = service.queued_by_others = 10_000
    assert "Enqueued token limit" in relay(*BATCHED, "--wait", "1s", exits=4).stderr


@pytest.mark.anyio
@pytest.mark.parametrize("limit", [{"MAX_REQUESTS": 3}, {"MAX_BYTES": 600}])
async def test_a_job_is_split_by_the_services_limits(service, monkeypatch, limit):
    for client in (openai.OpenAIBatches, anthropic.AnthropicBatches):
        monkeypatch.setattr(client, *next(iter(limit.items())))
    async with Project() as project, project.batch("ask", WORDS, provider_batch=True) as outcomes:
        assert [outcome.result.text async for outcome in outcomes] == ANSWERS
    assert service.sizes == [3, 1]
    assert service.operations.index("status") > service.operations.index("create") + 1


def test_ctrl_c_detaches_and_the_same_command_collects(service, snapshot):
    stderr = detach(service, *BATCHED, "-o", "out.csv")
    assert steady(stderr).replace(next(iter(service.batches)), "ID") == snapshot
    assert KEY not in journal()[0].read_text()
    Path("rows.json").rename("renamed.json")
    shutil.rmtree(Path.home() / ".cache/relay")
    command = ["run", "ask", "--each", "renamed.json", "--provider-batch"]
    assert answers(relay(*command, "--limit", 1).stdout) == ANSWERS[:1]
    assert answers(relay(*command).stdout) == ANSWERS
    assert service.sizes == [4]
    assert "cancel" not in service.operations
    assert journal() == []


@only_openai
def test_a_batch_is_collected_into_another_cassette(service):
    detach(service, *BATCHED, "--cassette", "first.jsonl")
    assert answers(relay(*BATCHED, "--cassette", "moved.jsonl").stdout) == ANSWERS
    assert service.sizes == [4]
    assert journal() == []


@only_openai
def test_older_records_do_not_displace_a_batch(service):
    service.script(*[Reply("old")] * 4, Reply("new"))
    relay(*PLAIN, "--record", "c.jsonl")
    assert "run it again.\n" in detach(service, *BATCHED, "--record", "c.jsonl")
    relay(*BATCHED, "--cassette", "c.jsonl")
    assert answers(relay(*BATCHED, "--record", "c.jsonl").stdout) == ["new"] * 4
    assert service.sizes == [4]
    assert journal() == []


@only_openai
def test_rows_of_a_detached_batch_are_not_sent_again_with_other_settings(service, configure):
    profile = {"provider": "openai", "model": "gpt-4o-mini"}
    configure(profiles={"mini": profile})
    assert "other settings" not in detach(service, *BATCHED, "-m", "mini")
    configure(profiles={"mini": profile | {"api": "responses"}})
    stopped = relay(*BATCHED, "-m", "mini", exits=2)
    assert "with other settings" in stopped.stderr
    assert service.sizes == [4]
    Path(re.search(r"delete (.*)\.$", stopped.stderr)[1]).unlink()
    relay(*BATCHED, "-m", "mini")
    assert service.sizes == [4, 4]


@pytest.mark.parametrize("flags", [[], ["--fresh"], ["--record", "calls.jsonl"]])
def test_a_plain_run_does_not_pay_again_for_rows_that_are_in_a_batch(service, flags):
    detach(service, *BATCHED)
    stopped = relay(*PLAIN, "--limit", 2, *flags, exits=2)
    assert "batch has 2 rows of these" in stopped.stderr
    assert "--provider-batch collects it" in stopped.stderr
    assert stopped.stdout == ""
    relay(*BATCHED)
    assert "4 from the cache" in relay(*PLAIN).stderr
    assert service.sizes == [4]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("operation", ["prepare", "create", "status", "results"])
def test_a_kill_at_any_point_creates_one_batch(service, when, operation):
    if operation == "prepare":
        operation = "upload" if isinstance(service, OpenAIBatches) else "list"
    service.add_foreign(4)

    def kill():
        run.kill()
        run.wait()
        return Drop()

    getattr(service, when)[operation] = kill
    with start_relay(*BATCHED) as run:
        assert run.wait() == -signal.SIGKILL
    service.before, service.after = {}, {}
    for count in (4, 1, 4):  # They push ours off the first page, and two look like it.
        service.add_foreign(count)
    for path in journal():  # An old doubt is settled at once.
        os.utime(path, (time.time() - 7200,) * 2)
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert len(service.batches) == 5
    assert len(service.requests) == 4
    assert journal() == []


def test_a_creation_that_outlasts_its_sender_is_waited_for(service):
    def finish_after_two_searches():
        service.before = {}
        run.kill()
        searches = service.operations.count("list")
        wait_until(lambda: service.operations.count("list") > searches + 2)

    service.before["create"] = finish_after_two_searches
    with start_relay(*BATCHED) as run:
        run.wait()
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert service.sizes == [4]


@pytest.mark.parametrize(
    ("when", "step"),
    [
        ("after", Drop()),
        ("after", Failure(504)),
        ("before", Failure(500)),
        ("before", Failure(429, headers={"retry-after": 0})),
    ],
)
def test_a_failed_creation_is_looked_into_before_another(service, when, step):
    getattr(service, when)["create"] = in_turn(step)
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert service.sizes == [4]


def test_two_copies_share_one_batch(service):
    service.polls_to_end = 4
    with start_relay(*BATCHED) as first, start_relay(*BATCHED) as second:
        assert answers(first.communicate()[0]) == answers(second.communicate()[0]) == ANSWERS
    assert service.sizes == [4]


def test_an_outage_or_a_short_download_loses_nothing(service):
    service.before["status"] = in_turn(Drop(), Failure(503))
    service.before["results"] = in_turn(Failure(500), Raw('{"custom_id": "cut sh'))
    assert answers(relay(*BATCHED).stdout) == ANSWERS


@pytest.mark.parametrize("operation", ["status", "results"])
def test_one_404_gives_no_batch_up(service, operation):
    detach(service, *BATCHED)
    service.before[operation] = in_turn(Failure(404))
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert service.sizes == [4]


@pytest.mark.parametrize("creation", [None, Drop()])
def test_results_that_stay_short_are_left_for_the_next_run(service, creation):
    service.after["create"] = in_turn(creation)
    service.before["results"] = lambda: Raw("")
    assert "only 0 of its 4 results" in relay(*BATCHED, "--wait", "1s", exits=4).stderr
    service.before = {}
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert service.sizes == [4]


def test_a_long_outage_ends_the_run_and_not_the_batch(service):
    service.before["status"] = lambda: Failure(503)
    assert "still has 4 requests" in relay(*BATCHED, "--wait", "1s", exits=4).stderr
    service.before = {}
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert service.sizes == [4]


def test_a_batch_is_not_given_up_for_a_wrong_or_missing_key(service):
    detach(service, *BATCHED)
    variable = next(name for name in service.env if name.endswith("KEY"))
    service.keys.add("sk-of-another-project")
    service.before["status"] = lambda: Failure(404)
    assert "another key" in relay(*BATCHED, env={variable: "sk-of-another-project"}, exits=3).stderr
    assert (
        "sk-mistyped-key" not in relay(*BATCHED, env={variable: "sk-mistyped-key"}, exits=3).stderr
    )
    relay(*BATCHED, env={variable: ""}, exits=3)
    service.before = {}
    assert answers(relay(*BATCHED).stdout) == ANSWERS
    assert service.sizes == [4]


def test_only_the_user_gives_up_a_batch_that_is_gone(service):
    detach(service, *BATCHED)
    service.batches.clear()
    (path,) = journal()
    assert f"delete {path}" in relay(*BATCHED, exits=4).stderr
    assert service.sizes == []
    path.unlink()
    assert answers(relay(*BATCHED).stdout) == ANSWERS


def test_a_budget_holds_rows_back(service, configure):
    provider, _, model = service.target.partition(":")
    costs = {"input_per_1m": 0, "output_per_1m": 2_000_000}
    priced = {"provider": provider, "model": model, "costs": costs, "max_output_tokens": 7}
    configure(profiles={"priced": priced})
    assert "$28.00" in relay(*BATCHED, "-m", "priced", "--dry-run").stderr
    done = relay(*BATCHED, "-m", "priced", "--max-cost", 10, exits=1)
    assert answers(done.stdout) == ANSWERS[:2]
    assert service.sizes == [2]
    assert "2 not started" in done.stderr
    assert "$14.00" in done.stderr


def long_answers(service, configure, tokens):
    """500 rows, whose answers cost $0.20 each in a batch if they have 4,000 tokens."""
    Path("rows.json").write_text(json.dumps([f"row {number}" for number in range(500)]))
    costs = {"input_per_1m": 0, "output_per_1m": 100}
    configure(profiles={"priced": {"provider": "openai", "model": "gpt-4o-mini", "costs": costs}})
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "ok"},
        "finish_reason": "stop",
    }
    usage = {"prompt_tokens": 1, "completion_tokens": tokens}
    service.script(Raw({"model": "gpt-4o-mini", "choices": [choice], "usage": usage}))
    return [*BATCHED, "-m", "priced", "--max-cost", 4.9]


@only_openai
@pytest.mark.parametrize(("cap", "sizes"), [(["--max-output-tokens", 4000], [25]), ([], [1, 24])])
def test_a_budget_holds_with_long_answers(service, configure, cap, sizes):
    done = relay(*long_answers(service, configure, 4000), *cap, exits=1)
    assert service.sizes == sizes
    assert "475 not started" in done.stderr
    assert "$5.00" in done.stderr
    assert journal() == []


@only_openai
def test_short_answers_leave_room_for_the_rest(service, configure):
    relay(*long_answers(service, configure, 10))
    assert service.sizes == [1, 499]


@only_openai
def test_a_detached_batch_counts_toward_the_budget_that_collects_it(service, configure):
    command = [*long_answers(service, configure, 4000), "--max-output-tokens", 4000]
    detach(service, *command)
    relay(*command, "--max-cost", 2, exits=1)
    assert service.sizes == [25]


@only_openai
def test_hooks_hear_of_each_step_once(service):
    service.script(lambda r: Reply(value={"n": "one" if r.prompt in WORDS else 1}))
    steps, notices = [], []

    async def run():
        hooks = {"on_step_finish": steps.append, "on_notice": notices.append}
        async with Project() as project:
            batch = project.batch("ask", "rows.json", schema=SCHEMA, provider_batch=True, **hooks)
            async with batch:
                return [outcome.result.output async for outcome in batch]

    assert anyio.run(run) == [{"n": 1}] * 4
    assert service.sizes == [4, 4]
    assert len(steps) == 8
    assert len(notices) == 4


@only_openai
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-m", "ollama:m"], "is a model of ollama"),
        (["-m", "either"], "is a composite"),
        (["--tool", "add", "--yes"], "takes no tools"),
    ],
)
def test_what_cannot_go_in_a_batch_is_refused(service, configure, flags, cause):
    configure(profiles={"either": {"candidates": ["main"]}})
    assert cause in relay(*BATCHED, *flags, exits=2).stderr
    assert service.operations == service.requests == []


def runtime_for(service):
    return relaycli.create_model_runtime_profile(
        *service.target.split(":"), api_key=KEY, base_url=service.url
    )


def asking(text):
    return ModelInvocationRequest(messages=[ModelMessage(role="user", content=text)])


@pytest.mark.anyio
async def test_invoke_batch_keeps_the_contract(service):
    runtime, requests = runtime_for(service), list(map(asking, WORDS))
    assert [
        outcome.value.output_text for outcome in await runtime.invoke_batch(requests)
    ] == ANSWERS
    service.script(Failure(400, error=INVALID), Reply("ok"))
    batch = await relaycli.check_physical_batch_conformance(
        runtime, requests, require_mixed_outcomes=True
    )
    assert batch.passed is True
    assert service.sizes == [4, 4]
    assert (await relaycli.check_runtime_conformance(runtime)).passed
    await runtime.aclose()


@pytest.mark.anyio
async def test_a_cancelled_invoke_batch_cancels_its_batch(service):
    service.polls_to_end = math.inf
    with anyio.CancelScope() as scope:
        options = relaycli.ModelInvocationOptions(on_status=lambda _: scope.cancel())
        await runtime_for(service).invoke_batch([asking("hi")], options)
    assert [batch.ending for batch in service.batches.values()] == ["cancelled"]


@only_openai
def test_a_stored_submission_is_collected(service):
    detach(service, *BATCHED)
    (path,) = journal()
    (batch,) = service.batches.values()
    sample = json.loads((DATA / "stored/provider-batch-v1.json").read_text())
    path.rename(path.with_stem(sample["nonce"])).write_text(json.dumps(sample))
    ids = [f"{sample['nonce']}-{key}" for key in sample["requests"]]
    batch.id, batch.requests = (
        sample["batchId"],
        dict(zip(ids, batch.requests.values(), strict=True)),
    )
    service.batches = {batch.id: batch}
    words = ["red", "grün\u2028", "red", "blue"]  # Those of the stored batch.
    Path("rows.json").write_text(json.dumps(words))
    assert answers(relay(*BATCHED).stdout) == [word.upper() for word in words]
    assert service.sizes == [4]


def test_each_step_and_each_group_is_one_round(service):
    steps = [
        {"name": "loud", "prompt": "{{ input }}"},
        {"name": "again", "prompt": "again {{ loud }}"},
        {"name": "all", "prompt": "all {{ input }}", "group_by": "again"},
    ]
    Path("job.yaml").write_text(json.dumps({"steps": steps}))
    Path("rows.json").write_text(json.dumps(["red", "grün", "red", "blue"]))
    done = relay("run", "job.yaml", *BATCHED[2:])
    assert json_lines(done.stdout)[0]["output"] == {"all": "ALL RED\n\nRED"}
    assert service.sizes == [3, 3, 3]
    assert "again: 4 answered" in done.stderr


def test_the_parts_of_all_rows_go_in_one_round(service):
    texts = [" ".join(f"Sentence {row}-{n} is here." for n in range(90)) for row in "ab"]
    Path("rows.json").write_text(json.dumps(texts))
    Path("job.yaml").write_text("{prompt: '{{ input }}', split: 150, combine: join}")
    said = answers(relay("run", "job.yaml", *BATCHED[2:]).stdout)
    assert said == [text.upper() for text in texts]
    [size] = service.sizes
    assert size > 4
