import json
import re
from dataclasses import replace

import anyio
import pytest

from relaycli import (
    CancelToken,
    Cassette,
    IncompleteAnswerError,
    ModelInvocationError,
    ModelInvocationOptions,
    ModelInvocationRequest,
    ProviderUnavailableError,
    RequestCancelledError,
    RequestTimeoutError,
    Runner,
    SessionOptions,
    UsageError,
    function_tool,
    recipe,
    send,
    step_count_is,
)
from tests.support.upstream import Failure, Hang, Reply

ADDITION = Reply(calls=[("add", {"a": 7, "b": 5})])


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def profile(upstream):
    return {"provider": "openai", "model": "m", "base_url": upstream.url}


@pytest.fixture
def turn(profile):
    async def take(messages=("hi",), settings=None, **options):
        async with Runner({"p": profile | (settings or {})}) as runner:
            return await send(runner, SessionOptions(profile="p", **options), messages)

    return take


async def test_a_recipe_with_costs_caps_and_provider_options(upstream):
    flash = {
        "provider": "openai",
        "model": "m",
        "maxOutputTokens": 99,
        "costs": {"inputPer1M": 1, "outputPer1M": 100},
        "providerOptions": {"openai": {"seed": 3}},
    }
    secrets = {"openAi": "the-key", "OPENAI_BASE_URL": upstream.url, "google": None}
    summarise = recipe(profile="flash", prompt=lambda text: f"Summarise: {text}")
    async with Runner({"flash": flash}, secrets) as runner:
        result = await runner.run(summarise, ["this"], scope="a")
        await runner.run(replace(summarise, max_output_tokens=5), "that")
    assert result.text == "Hello."
    assert result.usage.cost_usd == 0.0008
    first, second = upstream.requests
    assert first.prompt == "Summarise: this"
    assert first.body["seed"] == 3
    assert first.body["max_tokens"] == 99
    assert second.body["max_tokens"] == 5
    assert first.headers["authorization"] == "Bearer the-key"


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google"])
async def test_a_runner_never_looks_secrets_up(monkeypatch, provider):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "in the environment")
    with pytest.raises(ModelInvocationError, match="is not set"):
        await send(Runner(), SessionOptions(profile=f"{provider}:m"), ["hi"])


def test_bad_profiles_are_refused_at_once(profile):
    with pytest.raises(UsageError, match="cannot be a candidate"):
        Runner({"p": profile, "a": {"candidates": ["p"]}, "b": {"candidates": ["a"]}})
    with pytest.raises(UsageError, match="p.max_step"):
        Runner({"p": profile | {"max_step": 1}})


async def test_send_is_pure_and_returns_the_whole_chain(upstream, turn):
    upstream.script(ADDITION, Reply("12"))
    given = ["7 + 5?"]
    result = await turn(given, tools=[add], max_steps=5, system_prompt="Be exact.")
    assert given == ["7 + 5?"]
    assert [message.role for message in result.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert result.steps[0].tool_results[0].output == 12
    assert result.usage.input_tokens == 200
    assert result.shortfall is None
    assert result.usage.cost_usd is None
    assert upstream.requests[1].body["messages"][0] == {"role": "system", "content": "Be exact."}


@pytest.mark.parametrize(
    ("settings", "options", "steps"),
    [
        ({}, {}, 1),
        ({"max_steps": 2}, {}, 2),
        ({"max_steps": 2}, {"max_steps": 3}, 3),
        ({"max_steps": 2}, {"max_steps": 3, "stop_when": step_count_is(4)}, 4),
        ({}, {"stop_when": [step_count_is(9), step_count_is(2)]}, 2),
    ],
)
async def test_which_limit_stops_the_loop(upstream, turn, settings, options, steps):
    upstream.script(ADDITION)
    result = await turn(settings=settings, tools=[add], **options)
    assert len(result.steps) == steps
    assert result.shortfall.kind == "step-limit"
    assert result.messages[-1].role == "tool"


async def test_step_hooks(upstream, turn):
    upstream.script(ADDITION, Reply("12"))
    finished = []

    async def shorten(messages, steps):
        return messages[1:] if steps else None

    result = await turn(
        ["old", "new"],
        tools=[add],
        max_steps=2,
        prepare_step=shorten,
        on_step_finish=finished.append,
    )
    assert [request.body["messages"][0]["content"] for request in upstream.requests] == [
        "old",
        "new",
    ]
    assert finished == result.steps
    assert result.messages[0].text == "old"


async def test_retry_hooks(upstream, turn):
    upstream.script(Failure(429), Reply("ok"), Failure(500))
    told, waits = [], []
    hooks = {
        "is_retryable": lambda error: error.status == 429,
        "on_retry": lambda *facts: told.append(facts),
        "backoff_ms": lambda *facts: waits.append(facts) or 0,
    }
    assert (await turn(**hooks)).text == "ok"
    with pytest.raises(ModelInvocationError):
        await turn(**hooks)
    upstream.script(Hang())
    with pytest.raises(RequestTimeoutError):
        await turn(settings={"request_timeout_ms": 20, "max_retries": 1}, **hooks)
    assert told == [(1, 3, "ModelInvocationError"), (1, 1, "timeout")]
    assert waits == [(1, "ModelInvocationError"), (1, "timeout")]


async def test_a_failed_send_carries_what_was_done(upstream, turn):
    upstream.script(ADDITION, Failure(400))
    with pytest.raises(ModelInvocationError) as raised:
        await turn(tools=[add], max_steps=2)
    assert raised.value.messages[-1].tool_results[0].output == 12
    assert raised.value.usage.total_tokens == 107


async def test_a_token_cancels_a_tool_and_every_call_keeps_a_result(upstream, turn):
    token = CancelToken()

    async def quick() -> str:
        return "done"

    async def stuck() -> None:
        await anyio.wait_all_tasks_blocked()
        token.cancel()
        await anyio.sleep_forever()

    upstream.script(Reply(calls=[("stuck", {}), ("quick", {})]))
    with pytest.raises(RequestCancelledError) as raised:
        await turn(tools=[quick, stuck], cancel=token)
    interrupted, finished = raised.value.messages[-1].tool_results
    assert interrupted.is_error is True
    assert finished.output == "done"


async def test_a_cancel_scope_passes_through(upstream, turn):
    upstream.script(Hang())
    with anyio.move_on_after(0.05) as scope:
        await turn()
    assert scope.cancelled_caught


async def test_calls_run_side_by_side_and_keep_their_order(upstream, turn):
    second_ran = anyio.Event()

    async def first() -> str:
        await second_ran.wait()
        return "first"

    async def second() -> None:
        second_ran.set()
        raise KeyError("oops")

    async def slow() -> None:
        await anyio.sleep_forever()

    upstream.script(Reply(calls=[("first", {}), ("second", {}), ("slow", {})]))
    result = await turn(
        tools=[function_tool(first, timeout_ms=60_000), second, slow], tool_timeout_ms=300
    )
    outputs = [part.output for part in result.steps[0].tool_results]
    assert outputs == ["first", "KeyError: 'oops'", "The tool gave no result within 0.3 s."]


async def test_discovery_runs_before_each_step(upstream, turn):
    search = function_tool(add, name="search", keywords=lambda: ["look up"])
    upstream.script(Reply("I must LOOK UP that.", calls=ADDITION.calls), Reply("ok"))
    await turn(tools=[add, search], max_steps=2)
    off = {"progressive_tool_discovery": False}
    await turn(settings=off, tools=[search])
    await turn(settings=off, tools=[search], progressive_tool_discovery=True)
    assert [r.tool_names for r in upstream.requests] == [["add"], ["add", "search"], ["search"], []]


async def test_a_tool_set_is_asked_for_before_each_step(upstream, turn):
    upstream.script(ADDITION, Reply("ok"))
    await turn(tools=lambda: [] if upstream.requests else [add], max_steps=2)
    assert [request.tool_names for request in upstream.requests] == [["add"], []]


async def test_availability(upstream, profile, closed_url):
    async def no():
        return False

    profiles = {
        "off": profile | {"is_available": no},
        "no-url": profile | {"available": {"url": closed_url}},
        "no-command": profile | {"available": {"command": ["false"]}},
        "up": profile | {"available": {"url": f"{upstream.url}/models"}},
        "any": {"kind": "composite", "candidates": ["off", "no-url", "no-command", "up"]},
    }
    async with Runner(profiles) as runner:
        with pytest.raises(ProviderUnavailableError):
            await send(runner, SessionOptions(profile="off"), ["hi"])
        result = await send(runner, SessionOptions(profile="any"), ["hi"])
    assert result.steps[0].reply.profile == "up"
    assert len(upstream.requests) == 1


async def test_a_schema_with_references_and_no_object_at_its_root(upstream, turn):
    schema = {
        "type": "array",
        "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/n"}]},
        "$defs": {"n": {"type": "integer"}},
    }
    upstream.script(Reply(value={"value": [1, [2]]}), Reply(value={"value": ["x"]}))
    assert (await turn(schema=schema)).output == [1, [2]]
    sent = upstream.requests[0].body["response_format"]["json_schema"]["schema"]
    references = set(re.findall(r'"#/\$defs/(\w+)"', json.dumps(sent)))
    assert sent["type"] == "object"
    assert references == sent["$defs"].keys()
    with pytest.raises(IncompleteAnswerError, match="does not match"):
        await turn(schema=schema)


async def test_one_call_asked_twice_at_once_is_paid_for_once(upstream, profile):
    request = ModelInvocationRequest(messages=[{"role": "user", "content": "hi"}])
    with Cassette("c.jsonl") as cassette:
        async with (
            Runner({"p": profile}, cassette=cassette) as runner,
            anyio.create_task_group() as group,
        ):
            for _ in range(5):
                group.start_soon(
                    runner.runtime("p").invoke, request, ModelInvocationOptions(occurrence=0)
                )
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        Reply('{"value": 3}'),
        Reply(calls=[("answer", {"value": "Ann"}), ("answer", {"value": "Bo"})]),
    ],
    ids=["a field named like the box", "two answers"],
)
async def test_what_only_looks_like_a_valid_answer(upstream, turn, reply):
    upstream.script(reply)
    with pytest.raises(IncompleteAnswerError):
        await turn(schema={"properties": {"value": {"type": "string"}}})
