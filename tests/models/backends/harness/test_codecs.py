"""The codecs, on output captured from the real CLIs as they ran against a scripted model."""

import json
import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest
from relaycli.models.backends.harness.claude_code import create_claude_code_codec
from relaycli.models.backends.harness.codex import create_codex_codec
from relaycli.models.backends.harness.opencode import create_opencode_codec
from relaycli.models.backends.harness.program import STOP
from relaycli.models.backends.harness.transport import ProcessOutput
from tests.support.command import DATA
from tests.support.strategies import json_values


def read_cases(path):
    return {case["name"]: case for case in map(json.loads, path.read_bytes().splitlines())}


CODECS = {
    "claude-code": create_claude_code_codec("m"),
    "codex": create_codex_codec("m", "out.json"),
    "opencode": create_opencode_codec("m", "prompted"),
}
CAPTURES = {cli: read_cases(DATA / "harness" / f"{cli}.jsonl") for cli in CODECS}
SCHEMA_CASES = read_cases(DATA / "codex-schema-cases.jsonl")
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Where it is"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"name": "place", "description": "Name a place.", "inputSchema": SCHEMA}
HELLO = "Hello from the mock."
ODD = "héllo 日本語 🙂 \u2028 \x85 end"

every_cli = pytest.mark.parametrize("cli", CODECS)


def request(**fields):
    return ModelInvocationRequest(messages=[{"role": "user", "content": "/hi"}], **fields)


FORCED = request(tools=[TOOL], tool_choice={"type": "required"})


def captured(cli, name):
    case = CAPTURES[cli][name]
    return ProcessOutput(case["stdout"], case["stderr"], case["exit_code"], 12.5)


def parse(cli, name, asked=None):
    return CODECS[cli].parse(captured(cli, name), asked or request())


def failure(cli, name, asked=None):
    return CODECS[cli].classify_failure(captured(cli, name), asked or request())


@pytest.mark.parametrize(
    ("cli", "name", "text"),
    [
        ("claude-code", "text", HELLO),
        ("claude-code", "verbose_config", HELLO),
        ("claude-code", "stream", HELLO),
        ("claude-code", "non_ascii", ODD),
        ("claude-code", "empty_reply", ""),
        ("codex", "text", HELLO),
        ("codex", "non_ascii", ODD),
        ("codex", "stream_cut", "second try"),
        ("codex", "empty_reply", ""),
        ("opencode", "text", HELLO),
        ("opencode", "denied_tool", "Let me run it. Done."),
    ],
)
def test_text(cli, name, text):
    result = parse(cli, name)
    assert result.provider == cli
    assert result.output_text == text
    assert result.latency_ms == 12.5
    assert result.cut is False
    assert result.tool_calls == []
    assert result.warnings is None


@pytest.mark.parametrize(
    ("cli", "model", "source", "stop", "tokens_in", "tokens_total", "cost"),
    [
        ("claude-code", "claude-sonnet-5-6", "provider-reported", "end_turn", 70, 77, 0.000213),
        ("codex", "m", "configured", "completed", 100, 107, None),
        ("opencode", "m", "configured", "stop", 70, 107, 0.0000984),
    ],
)
def test_identity_and_usage(cli, model, source, stop, tokens_in, tokens_total, cost):
    result = parse(cli, "text")
    usage = result.usage
    assert result.model == model
    assert result.model_source == source
    assert result.stop_reason == stop
    assert usage.input_tokens == tokens_in
    assert usage.output_tokens == 7
    assert usage.cache_read_tokens == 30
    assert usage.cache_write_tokens == 0
    assert usage.total_tokens == tokens_total
    assert usage.cost_usd == pytest.approx(cost)


@every_cli
def test_options_that_are_not_passed_on_give_warnings(cli):
    assert parse(cli, "text", request(max_output_tokens=3, sampling={"seed": 1})).warnings == [
        "UNSUPPORTED_OPTION: this back end takes no seed",
        "OUTPUT_TOKEN_LIMIT_NOT_ENFORCED: requested 3, observed 7",
    ]


@pytest.mark.parametrize(
    ("cli", "call_id"),
    [
        ("claude-code", "claude-code-structured-output"),
        ("codex", "codex-structured-output"),
        ("opencode", "opencode-prompted-output"),
    ],
)
def test_structured_output(cli, call_id):
    result = parse(cli, "structured", FORCED)
    call = {"id": call_id, "name": "place", "input": {"city": "Oslo", "n": 1}}
    assert result.output_text == ""
    assert [c.to_json() for c in result.tool_calls] == [call]
    assert ("prompt-enforced" in str(result.warnings)) == (cli == "opencode")


@every_cli
def test_prose_for_a_tool_fails_and_keeps_the_reply(cli):
    error = failure(cli, "structured_missing", FORCED)
    assert error.code == "RUNTIME_FAILURE"
    assert error.retryable == (cli == "opencode")
    assert error.reply.output_text == "I will not."


def test_claude_code_says_why_it_rejected_a_value():
    assert "/city: must be string" in str(failure("claude-code", "structured_invalid", FORCED))


@pytest.mark.parametrize("asked", [request(), FORCED], ids=["text", "tool"])
@pytest.mark.parametrize(
    ("cli", "name", "text"),
    [
        ("claude-code", "max_tokens", "part" * 4),
        ("codex", "length_stop", "part one "),
        ("opencode", "length_stop", ODD),
    ],
)
def test_a_cut_reply_is_a_result(cli, name, text, asked):
    result = parse(cli, name, asked)
    assert result.cut is True
    assert result.output_text == text
    assert result.tool_calls == []


def test_the_last_part_of_a_reply_does_not_pass_for_the_whole():
    assert parse("claude-code", "length_stop").cut


@pytest.mark.parametrize("cli", ["claude-code", "codex"])
def test_a_refusal_is_a_result(cli):
    assert parse(cli, "refusal").refused


AUTH, LIMITED, DOWN = "AUTHENTICATION_FAILED", "RATE_LIMITED", "PROVIDER_UNAVAILABLE"
INVALID, FAILED = "INVALID_REQUEST", "RUNTIME_FAILURE"


@pytest.mark.parametrize(
    ("cli", "name", "code", "says", "facts"),
    [
        ("claude-code", "http_401", AUTH, "Claude Code authentication failed", {"status": 401}),
        ("claude-code", "not_logged_in", AUTH, "claude auth login", {}),
        (
            "claude-code",
            "http_429",
            LIMITED,
            "Claude Code rate limited: ",
            {"retry_after": math.inf},
        ),
        (
            "claude-code",
            "usage_limit_oauth",
            LIMITED,
            "resets 3pm (UTC)",
            {"retry_after": math.inf},
        ),
        ("claude-code", "credit_low", LIMITED, "credit exhausted", {"retry_after": math.inf}),
        ("claude-code", "http_529", DOWN, "Overloaded", {"status": 529, "unreachable": False}),
        ("claude-code", "refused", DOWN, "Connection refused", {"unreachable": True}),
        ("claude-code", "context_too_long", INVALID, "too long", {}),
        ("claude-code", "stdin_6mb", INVALID, "too long", {}),
        ("claude-code", "stdin_11mb", INVALID, "exceeds 10MB", {}),
        ("claude-code", "unknown_model", INVALID, "no-such-model", {"status": 404}),
        ("claude-code", "schema_unknown_keyword", INVALID, "x-foo", {}),
        ("claude-code", "slash_prompt", FAILED, "asked no model", {}),
        ("claude-code", "sigkill", FAILED, "code -9", {}),
        ("codex", "http_401", AUTH, "Codex authentication failed", {"status": 401}),
        ("codex", "http_429_retry_after_3600", LIMITED, "Codex rate limited: ", {"status": 429}),
        ("codex", "usage_limit", LIMITED, "try again at 3:00 PM", {"retry_after": math.inf}),
        ("codex", "insufficient_quota", LIMITED, "quota", {"retry_after": math.inf}),
        ("codex", "http_500", DOWN, "high demand", {}),
        ("codex", "http_529", DOWN, "Overloaded", {"status": 529}),
        ("codex", "connection_refused", DOWN, "Connection failed", {"unreachable": True}),
        ("codex", "context_too_long", INVALID, "context window", {}),
        ("codex", "stdin_1_5mb", INVALID, "1048576", {}),
        ("codex", "unknown_model", INVALID, "no-such-model", {}),
        ("codex", "unknown_setting", FAILED, "Install a version", {}),
        ("codex", "sigkill", FAILED, "code -9", {}),
        ("opencode", "http_401", AUTH, "OpenCode authentication failed", {"status": 401}),
        ("opencode", "http_404", INVALID, "no-such-model", {"status": 404}),
        ("opencode", "http_429", LIMITED, "OpenCode rate limited: ", {"retry_after": 2}),
        ("opencode", "http_429_print_logs", LIMITED, "try again in 2s", {}),
        ("opencode", "http_500", DOWN, "had an error", {"status": 500}),
        ("opencode", "connection_refused", DOWN, "Cannot connect", {"unreachable": True}),
        ("opencode", "stream_cut", DOWN, "the stream ended", {}),
        ("opencode", "context_overflow_then_ok", INVALID, "context window", {}),
        ("opencode", "not_logged_in_unconfigured", INVALID, "Model not found: zai/glm-5", {}),
        ("opencode", "agent_missing", FAILED, "takes its tools away", {}),
        ("opencode", "sigterm", FAILED, "code -15", {}),
    ],
)
def test_failures(cli, name, code, says, facts):
    error = failure(cli, name)
    assert error.code == code
    assert error.retryable == (code in (LIMITED, DOWN))
    assert says in error.message
    assert {fact: getattr(error, fact) for fact in facts} == facts


@every_cli
@pytest.mark.parametrize("stderr", ["author: bob", "line 429 of quotation.py", "separate limiter"])
def test_only_whole_phrases_classify(cli, stderr):
    assert CODECS[cli].classify_failure(ProcessOutput("", stderr, 1), request()).code == FAILED


@every_cli
def test_a_rate_limit_reason_holds_none_of_the_clis_prose(cli):
    output = ProcessOutput("", "ada@example.com hit a rate limit, resets 9am for Acme", 1)
    error = CODECS[cli].classify_failure(output, request())
    assert error.message.endswith(" rate limited: rate limit reached; resets 9am")


@pytest.mark.parametrize(
    ("cli", "name", "stops"),
    [
        ("codex", "http_401", True),
        ("codex", "http_429_retry_after_3600", True),
        ("codex", "http_500", True),
        ("codex", "connection_refused", True),
        ("codex", "refusal", True),
        ("codex", "stream_cut", False),
        ("opencode", "http_429_print_logs", True),
        ("opencode", "agent_missing", True),
        ("opencode", "stream_cut", True),
        ("opencode", "denied_tool", False),
    ],
)
def test_a_cli_is_stopped_where_it_would_retry_or_wait(cli, name, stops):
    watcher, output = CODECS[cli].watch(request(), ModelInvocationOptions()), captured(cli, name)
    verdicts = [
        *map(watcher.stdout, output.stdout.split("\n")),
        *map(watcher.stderr, output.stderr.split("\n")),
    ]
    assert (STOP in verdicts) == stops


@pytest.mark.parametrize(
    ("cli", "command"),
    [
        (
            "claude-code",
            "--print --output-format json --model m --no-session-persistence --tools "
            " --permission-mode dontAsk",
        ),
        (
            "codex",
            "--ask-for-approval never exec --json --ephemeral --color never --sandbox read-only"
            " --skip-git-repo-check --ignore-rules --model m -",
        ),
        ("opencode", "--pure run --format json --model m"),
    ],
)
def test_the_plain_command_line(cli, command):
    invocation = CODECS[cli].prepare(request())
    assert invocation.args == command.split(" ")
    instruction, *_, conversation = invocation.stdin.split("\n")
    assert not instruction.startswith("/")
    assert json.loads(conversation) == {"messages": [{"role": "user", "content": "/hi"}]}


@every_cli
def test_descriptions_and_the_schema_reach_the_cli(cli):
    invocation = CODECS[cli].prepare(FORCED)
    assert "Name a place." in invocation.stdin
    assert "- city: Where it is" in invocation.stdin
    everything = " ".join([*invocation.args, invocation.stdin, *invocation.files.values()])
    assert json.dumps(SCHEMA, separators=(",", ":")) in everything


@every_cli
@pytest.mark.parametrize(
    ("tools", "choice", "message"),
    [
        ([TOOL], None, "profile requires an explicit tool choice"),
        ([TOOL], {"type": "auto"}, "profile requires an explicit tool choice"),
        ([TOOL, TOOL], {"type": "required"}, "^Required tool choice needs exactly one declared"),
        ([TOOL], {"type": "tool", "name": "other"}, "^Selected tool is not declared"),
        (None, {"type": "required"}, "^Tool choice requires a declared tool"),
    ],
)
def test_tool_choice_refusals(cli, tools, choice, message):
    with pytest.raises(ModelInvocationError, match=message) as caught:
        CODECS[cli].prepare(request(tools=tools, tool_choice=choice))
    assert caught.value.code == INVALID


def test_opencode_takes_tools_only_after_an_opt_in():
    codec = create_opencode_codec("m")
    assert codec.capabilities().structured_tools_fidelity == "unavailable"
    with pytest.raises(ModelInvocationError, match="requires explicit prompted opt-in"):
        codec.prepare(FORCED)


def test_claude_code_refuses_a_schema_too_long_for_a_command_line():
    tool = {**TOOL, "inputSchema": {"description": "x" * 140_000}}
    with pytest.raises(ModelInvocationError, match="128 KiB"):
        CODECS["claude-code"].prepare(request(tools=[tool], tool_choice={"type": "required"}))


def test_a_model_name_cannot_pass_for_an_option():
    with pytest.raises(UsageError, match="name of a model"):
        create_opencode_codec("--auto")


@pytest.mark.parametrize("case", SCHEMA_CASES.values(), ids=SCHEMA_CASES)
def test_codex_schema_rules(case):
    asked = request(
        tools=[{**TOOL, "inputSchema": case["schema"]}], tool_choice={"type": "required"}
    )
    if case["ok"]:
        assert CODECS["codex"].prepare(asked).args[-3:] == ["--output-schema", "out.json", "-"]
        return
    with pytest.raises(ModelInvocationError) as caught:
        CODECS["codex"].prepare(asked)
    start = f"Codex structured-output schema is incompatible at {case['pointer']}: "
    assert caught.value.code == INVALID
    assert caught.value.message[: len(start)] == start


def damaged(value, draw):
    if not isinstance(value, dict) or not value or draw(st.integers(0, 4)) == 0:
        return draw(json_values)
    key = draw(st.sampled_from(list(value)))
    return {**value, key: damaged(value[key], draw)}


@every_cli
@given(data=st.data())
def test_damaged_output_gives_a_result_or_a_typed_error(cli, data):
    output = captured(cli, data.draw(st.sampled_from(list(CAPTURES[cli]))))
    asked = data.draw(st.sampled_from([request(), FORCED]))
    lines = output.stdout.split("\n")
    for index in data.draw(st.sets(st.integers(0, len(lines) - 1), min_size=1, max_size=3)):
        line = json.dumps(damaged(json.loads(lines[index] or "0"), data.draw))
        lines[index] = line[: data.draw(st.none() | st.integers(0, len(line)))]
    output = ProcessOutput("\n".join(lines), output.stderr, data.draw(st.integers(0, 1)))
    pieces = []
    watcher = CODECS[cli].watch(asked, ModelInvocationOptions(on_text=pieces.append))
    with suppress(ModelInvocationError):
        for line in lines:
            watcher.stdout(line)
    assert all(isinstance(piece, str) for piece in pieces)
    with suppress(ModelInvocationError):
        result = CODECS[cli].parse(output, asked)
        assert json.dumps(result.to_json(), allow_nan=False)
        assert result.tool_calls or result.cut or result.refused or asked is not FORCED
