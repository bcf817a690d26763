"""Errors, limits and settings, as hosted providers word and send them."""

import anyio
import pytest

from relaycli import (
    FakeModelRuntime,
    FilePart,
    ModelInvocationOptions,
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    create_anthropic_runtime,
)
from relaycli.core.allowance import Allowance
from relaycli.core.schemas.answer import ANSWER_TOOL
from relaycli.models.layers.failures import is_fatal
from relaycli.models.layers.rate_limiter import RateLimited, RateLimiter
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.rate_limits import allowances
from tests.support.clock import run_on_virtual_clock
from tests.support.command import relay
from tests.support.documents import sent_files, write_pdf
from tests.support.upstream import Events, Failure, Raw, Reply

NAMED = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@pytest.mark.parametrize(
    "label", [{"code": "server_is_overloaded"}, {"type": "service_unavailable_error"}]
)
async def test_an_outage_inside_a_stream_is_retried(ask, upstream, label):
    upstream.script(
        Events([{"type": "error", "error": {"message": "Busy", **label}}]), Reply("Hi.")
    )
    assert (await ask(profile={"api": "responses"})).text == "Hi."


async def test_a_schema_that_the_provider_could_not_enforce_is_repaired(ask, upstream):
    failed = {
        "content": [{"type": "text", "text": "{}"}],
        "stop_reason": "schema_enforcement_failed",
    }
    upstream.script(Raw(failed), Reply(value={"name": "Ada"}))
    assert (await ask("anthropic:m", schema=NAMED)).output == {"name": "Ada"}


@pytest.mark.parametrize(
    "error",
    [
        {"message": "You have reached your specified workspace API usage limits."},
        {"message": "No such model", "code": "model_not_found"},
    ],
)
def test_a_400_that_every_row_would_get_stops_a_batch(error):
    assert is_fatal(provider_error({"error": error}, 400), any_answered=True)


@pytest.mark.parametrize(
    ("said", "left"),
    [
        ("`temperature` and `top_p` cannot both be specified for this model.", {"temperature"}),
        ("`temperature` may only be set to 1 when thinking is enabled.", {"top_p"}),
        ("invalid temperature: only 1 is allowed for this model", {"top_p"}),
    ],
)
async def test_refused_sampling_is_left_out(ask, upstream, said, left):
    upstream.script(Failure(400, said), Reply("Hi."))
    result = await ask("anthropic:m", temperature=0.2, top_p=0.9)
    assert upstream.requests[1].body.keys() & {"temperature", "top_p"} == left
    assert len(result.warnings) == 1


@pytest.mark.parametrize(
    "said",
    [
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
        "System role not supported",
        "Developer instruction is not enabled for models/gemma-3-27b-it",
    ],
)
async def test_a_refused_system_prompt_goes_as_the_users(ask, upstream, said):
    upstream.script(Failure(400, said), Reply("Hi."))
    result = await ask(system_prompt="Be brief.")
    assert upstream.requests[1].body["messages"] == [{"role": "user", "content": "Be brief.\n\nhi"}]
    assert "no system prompt" in result.warnings[0]


async def test_the_cap_makes_room_for_a_thinking_budget(ask, upstream):
    thinking = {"type": "enabled", "budget_tokens": 40_000}
    result = await ask("anthropic:m", profile={"provider_options": {"thinking": thinking}})
    assert upstream.requests[0].body["max_tokens"] > 40_000
    assert "thinking budget" in result.warnings[0]


@pytest.mark.parametrize(
    "said",
    [
        "prompt is too long: 250000 tokens > 200000 maximum",
        "This model's maximum context length is 131072 tokens. However, you requested 140000.",
        "Your input exceeds the context window of this model.",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "The input token count is 9 but model only supports up to 8",
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "Please reduce the length of the messages or completion.",
        "the request exceeds the available context size, try increasing it",
        "Input is too long for requested model.",
        "The total length of all messages is too long.",
        "Messages have 9000 tokens, which exceeds the max limit of 8192 tokens.",
    ],
)
def test_a_prompt_that_is_too_long_has_one_code(said):
    error = provider_error({"error": {"message": said, "code": "invalid_request_error"}}, 400)
    assert error.provider_code == "context_length_exceeded"


@pytest.mark.parametrize(
    "reply", [Reply('{"name": "A\nda"}'), Reply(calls=[(ANSWER_TOOL, '{"name": "A\nda"}')])]
)
@pytest.mark.parametrize("target", ["openai:m", "deepseek:m"])
async def test_a_raw_line_break_in_a_string_needs_no_repair(ask, upstream, target, reply):
    upstream.script(reply)
    assert (await ask(target, schema=NAMED)).output == {"name": "A\nda"}
    assert len(upstream.requests) == 1


def limits(family, **values):
    return {family.format(name): str(value) for name, value in values.items()}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (
            limits("x-ratelimit-{}-requests", limit=120, remaining=119, reset=500),
            ("requests", 120, 119, 0.5),
        ),
        (
            limits("x-ratelimit-{}-tokens", limit=900, remaining=0, reset=10, renewalperiod=60),
            ("tokens", 900, 0, 10),
        ),
        (limits("x-ratelimit-{}-tokens", limit=600, remaining=300), ("tokens", 600, 300, 30)),
        (limits("x-ratelimit-{}-req-10-second", limit=60, remaining=30), ("requests", 60, 30, 5)),
        (
            limits("x-ratelimit-{}-tokens-minute", limit=60, remaining=0, reset="5m"),
            ("tokens", 60, 0, 60),
        ),
        (
            limits("x-ratelimit-{}-requests", limit=9, remaining=0, reset="2m59s"),
            ("requests", 9, 0, 179),
        ),
        (
            limits(
                "anthropic-ratelimit-output-tokens-{}",
                limit=80,
                remaining=8,
                reset="2020-01-01T00:00:00Z",
            ),
            ("output_tokens", 80, 8, 0),
        ),
    ],
)
def test_rate_limit_headers(headers, expected):
    assert allowances(headers) == [Allowance(*expected)]


async def test_openais_organisation_and_project_are_sent(ask, upstream):
    await ask(secrets={"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj_1"})
    headers = upstream.requests[0].headers
    assert (headers["openai-organization"], headers["openai-project"]) == ("org-1", "proj_1")


async def test_anthropics_sdk_as_a_client_takes_a_temperature(upstream):
    from anthropic import AsyncAnthropic

    request = ModelInvocationRequest(
        messages=[{"role": "user", "content": "hi"}], sampling={"temperature": 0.5}
    )
    async with AsyncAnthropic(base_url=upstream.origin, api_key="k") as sdk:
        await create_anthropic_runtime(model="m", client=sdk.messages).invoke(request)
    assert upstream.requests[0].body["temperature"] == 0.5


@pytest.mark.parametrize(
    ("model", "sizes", "whole"),
    [
        ("claude-sonnet-4-6", [150], 1),
        ("claude-haiku-4-5", [150], 0),
        ("claude-haiku-4-5", [60, 61], 1),
    ],
)
async def test_a_limit_on_pages_is_the_models_and_for_the_whole_request(
    ask, upstream, model, sizes, whole
):
    files = [FilePart.from_bytes(write_pdf("a.pdf", *["A page"] * size)) for size in sizes]
    result = await ask(f"anthropic:{model}", [ModelMessage.from_user("Sum up.", files)])
    assert len(sent_files(upstream.requests[0])) == whole
    assert bool(result.warnings) == (whole < len(sizes))


@pytest.mark.parametrize(
    ("counting", "seconds"), [("input_and_cap", 50), ("input_or_cap", 40), ("as_used", 12)]
)
def test_a_token_limit_is_drawn_on_as_its_provider_counts(counting, seconds):
    class Server(FakeModelRuntime):
        async def invoke(self, request, options):
            options.on_allowances([Allowance("tokens", 6000, 0, 60)])
            return ModelInvocationResult(provider="p", model="m", output_text="ok")

    async def second_call_at():
        runtime = RateLimited(Server([]), RateLimiter(), counting, input_excludes_cache=False)
        request = ModelInvocationRequest(
            messages=[ModelMessage.from_user("four" * 1000)], max_output_tokens=4000
        )
        for _ in range(2):
            await runtime.invoke(request, ModelInvocationOptions(paced=True))
        return anyio.current_time()

    assert run_on_virtual_clock(second_call_at) == pytest.approx(seconds, abs=0.3)


def test_an_option_for_the_run_wins_or_is_refused(upstream):
    command = ("run", "ask", "hi", "-m", "openai:m", "--base-url", upstream.url)
    relay(*command, "--temperature", "0", "--option", "temperature=1")
    assert upstream.requests[0].body["temperature"] == 1
    assert "its own 'model'" in relay(*command, "--option", "model=other", exits=2).stderr
    assert len(upstream.requests) == 1
