"""What Python callers hand the library: runtimes, histories, classes; and what they get back."""

import ast
import copy
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import anyio
import pydantic
import pytest
from anthropic.types import TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletionMessage
from pydantic import BaseModel, RootModel, field_validator

import relaycli
from relaycli import (
    MODEL_RUNTIME_PROFILES,
    AllCandidatesFailedError,
    CancelToken,
    Cassette,
    FakeModelRuntime,
    IncompleteAnswerError,
    ModelInvocationError,
    ModelInvocationOptions,
    ModelInvocationRequest,
    ModelMessage,
    ProviderQueue,
    ReplayMissError,
    RequestCancelledError,
    RequestTimeoutError,
    Runner,
    SessionOptions,
    UsageError,
    create_model_runtime_profile,
    recipe,
    send,
)
from relaycli.cli.dispatch import load_command
from relaycli.cli.error_messages import WORDING
from relaycli.core.advice import Advice
from relaycli.core.errors import MissingVariablesError, UnrecordedError, UnstructuredReplyError
from relaycli.models.wire.serving import ApiError
from tests.support.command import ROOT
from tests.support.upstream import Failure, Hang, Reply

REQUEST = ModelInvocationRequest(messages=[{"role": "user", "content": "hi"}])
DOWN = {"code": "PROVIDER_UNAVAILABLE", "message": "down", "retryable": True}


def fake(*replies, id="fake"):
    said = (
        {"provider": "p", "model": "m", "output_text": r} if isinstance(r, str) else r
        for r in replies
    )
    return FakeModelRuntime(said, id)


async def ask(runtime, messages=("hi",), **options):
    return await send(Runner({"p": runtime}), SessionOptions(profile="p", **options), messages)


async def test_runtimes_as_profiles_get_fallback_and_a_cassette():
    profiles = {
        "a": fake(DOWN, id="a"),
        "b": fake("from b", id="b"),
        "p": {"candidates": ["a", "b"]},
    }
    for mode in ("record", "replay"):
        with Cassette("c.jsonl", mode) as cassette:
            async with Runner(profiles, cassette=cassette) as runner:
                result = await send(runner, SessionOptions(profile="p"), ["hi"])
                assert result.text == "from b"
                assert result.steps[0].reply.profile == "b"
    with Cassette("c.jsonl", "replay") as cassette, pytest.raises(ReplayMissError):
        await send(Runner(profiles, cassette=cassette), SessionOptions(profile="a"), ["hi"])


async def test_a_runner_leaves_open_what_it_was_given():
    runtime, closed = fake("ok"), []
    runtime.aclose = lambda: closed.append(True)
    async with Runner({"p": runtime}) as runner:
        await send(runner, SessionOptions(profile="p"), ["hi"])
    assert len(runtime.requests) == 1
    assert closed == []


async def test_a_runtimes_text_counts_as_activity_and_the_callers_errors_stay_its_own():
    class Slow(FakeModelRuntime):
        def start(self):
            raise AssertionError("relay has no business with this")

        async def invoke(self, request, options):
            for _ in range(12):
                options.on_text("a")
                await anyio.sleep(0.1)
            return {"provider": "p", "model": "m", "output_text": "a" * 12}

    def leave(_):
        raise BrokenPipeError

    profile = {"runtime": Slow([]), "request_timeout_ms": 1000, "max_retries": 0}
    assert (await ask(profile, on_text=len)).text == "a" * 12
    with pytest.raises(BrokenPipeError):
        await ask(profile, on_text=leave)


async def test_one_message_is_no_history():
    with pytest.raises(TypeError, match="is a list"):
        await ask(fake("ok"), {"role": "user", "content": "hi"})


async def test_a_runtime_with_a_profiles_settings():
    runtime = fake(DOWN, "ok")
    settings = {"runtime": runtime, "max_output_tokens": 9, "max_retries": 1}
    assert (await ask(settings, is_retryable=bool, backoff_ms=lambda *_: 0)).text == "ok"
    assert [request.max_output_tokens for request in runtime.requests] == [9, 9]


@pytest.mark.parametrize(
    ("profile", "target", "named"),
    [
        (object(), "p", "of type object"),
        ({"runtime": "gpt"}, "p", "p.runtime"),
        ({"runtime": fake(), "base_url": "http://127.0.0.1"}, "p", "no use for this"),
        (fake(), "p:other", "cannot be asked for 'other'"),
    ],
)
def test_what_is_no_runtime_profile(profile, target, named):
    with pytest.raises(UsageError, match=named):
        Runner({"p": profile}).runtime(target)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama", "litellm"])
async def test_a_bare_runtimes_timeout_and_retries(upstream, provider):
    def build(**limits):
        model = "openai/m" if provider == "litellm" else "m"
        return create_model_runtime_profile(
            provider, model, api_key="k", base_url=upstream.url, **limits
        )

    upstream.script(Failure(503), Reply("ok"), Hang())
    patient, hasty = build(max_retries=2), build(timeout_ms=300)
    assert (await patient.invoke(REQUEST)).output_text == "ok"
    with pytest.raises(RequestTimeoutError):
        await hasty.invoke(REQUEST)
    for runtime in (patient, hasty):
        await runtime.aclose()


@pytest.mark.parametrize("provider", ["claude-code", "codex", "opencode"])
async def test_a_clis_timeout_and_retries(provider):
    Path("cli").write_text("#!/bin/sh\nexec sleep 60\n")
    Path("cli").chmod(0o755)
    settings = {"executable": "./cli", "allow_prompted_structured_output": True}
    runtime = create_model_runtime_profile(
        provider, "a/m", timeout_ms=50, max_retries=1, **settings
    )
    with pytest.raises(RequestTimeoutError, match="after 1 retry"):
        await runtime.invoke(REQUEST)


@pytest.mark.parametrize("provider", MODEL_RUNTIME_PROFILES)
def test_limits_leave_a_runtime_as_it_declares_itself(provider):
    given = {
        "api_key": "k",
        "base_url": "http://127.0.0.1:1",
        "allow_prompted_structured_output": True,
    }
    bare = create_model_runtime_profile(provider, "a/m", **given)
    limited = create_model_runtime_profile(provider, "a/m", timeout_ms=1, max_retries=1, **given)
    assert limited.id == bare.id
    assert limited.capabilities() == bare.capabilities()


async def test_a_token_cancels_the_wait_for_a_retry(upstream):
    upstream.script(Failure(429, headers={"retry-after": "50"}))
    token = CancelToken()
    runtime = create_model_runtime_profile("ollama", "m", base_url=upstream.url, max_retries=1)
    options = ModelInvocationOptions(cancel=token, on_notice=lambda _: token.cancel())
    with anyio.fail_after(30), pytest.raises(RequestCancelledError):
        await runtime.invoke(REQUEST, options)
    await runtime.aclose()


CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
OPENAI_CALL = {"role": "assistant", "content": "Adding.", "tool_calls": [CALL]}
OPENAI_RESULT = {"role": "tool", "tool_call_id": "c1", "content": "2"}
BLOCKS = [
    TextBlock(type="text", text="Adding."),
    ToolUseBlock(type="tool_use", id="c1", name="add", input={"a": 1}),
]
ANTHROPIC_RESULT = {
    "role": "user",
    "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "2"}],
}
OWN_CALL = {
    "role": "assistant",
    "content": [
        {"type": "text", "text": "Adding."},
        {"type": "tool-call", "id": "c1", "name": "add", "input": {"a": 1}},
    ],
}
OWN_RESULT = {
    "role": "tool",
    "content": [{"type": "tool-result", "id": "c1", "name": "add", "output": "2"}],
}


@pytest.mark.parametrize(
    "exchange",
    [
        [OPENAI_CALL, OPENAI_RESULT],
        [ChatCompletionMessage(**OPENAI_CALL), OPENAI_RESULT],
        [ModelMessage(**OPENAI_CALL), ModelMessage(**OPENAI_RESULT)],
        [{"role": "assistant", "content": BLOCKS}, ANTHROPIC_RESULT],
        [OWN_CALL, OPENAI_RESULT],
        [OPENAI_CALL, OWN_RESULT],
    ],
    ids=["openai", "openai sdk", "as extras", "anthropic sdk", "own call", "own result"],
)
async def test_a_history_in_another_shape_is_converted(exchange):
    runtime, history = (
        fake("ok"),
        [{"role": "developer", "content": "Be exact."}, "1 + 1?", *exchange],
    )
    before = copy.deepcopy(history)
    await ask(runtime, history)
    start = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "1 + 1?"}]
    assert runtime.requests[0].to_json()["messages"] == [*start, OWN_CALL, OWN_RESULT]
    assert history == before


@pytest.mark.parametrize(
    ("message", "named"),
    [
        (OPENAI_RESULT, "no earlier tool call has the id 'c1'"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": {}}]}, "fetches no URL"),
        ({"role": "assistant", "content": "", "function_call": {"name": "f"}}, "function_call"),
        ({"role": "assistant", "content": "", "toolCalls": [CALL]}, "toolCalls"),
        ({"role": "user", "content": "What is this?", "images": ["aGk="]}, "images"),
        ({"role": "robot", "content": "hi"}, "'role' must be"),
        ({"role": "user", "contents": "hi"}, "'content' is missing"),
        (7, "not int"),
    ],
)
async def test_a_message_that_cannot_be_sent_whole_is_refused(message, named):
    with pytest.raises(UsageError, match=named):
        await ask(fake("ok"), ["hi", message])


@pytest.mark.parametrize(
    ("returned", "sent"),
    [({"messages": ["new"]}, "new"), (["new"], "new"), ({}, "old"), ({"messages": None}, "old")],
)
async def test_what_prepare_step_may_return(returned, sent):
    runtime = fake("ok")
    result = await ask(runtime, ["old"], prepare_step=lambda *_: returned)
    assert runtime.requests[0].messages[0].text == sent
    assert result.messages[0].text == "old"
    with pytest.raises(UsageError, match="not 'system'"):
        await ask(runtime, prepare_step=lambda *_: {"system": "x"})


class Person(BaseModel):
    name: str
    friends: list["Person"] = []

    @field_validator("name")
    @classmethod
    def capitalised(cls, name):
        if not name.istitle():
            raise ValueError("start it with a capital")
        return name


async def test_a_pydantic_class_has_its_validators_run_and_repaired():
    runtime = fake('{"name": "ada"}', '{"name": "Ada", "friends": [{"name": "Bo"}]}')
    find = recipe(profile="p", prompt=str, schema=Person)
    result = await Runner({"p": runtime}).run(find, ["Who?"])
    assert result.output == Person(name="Ada", friends=[Person(name="Bo")])
    assert "$.name: Value error, start it with a capital" in runtime.requests[1].messages[-1].text
    with pytest.raises(IncompleteAnswerError, match="capital"):
        await ask(fake('{"name": "a"}', '{"name": "b"}'), schema=Person)
    assert (await ask(fake("[1, 2]"), schema=RootModel[list[int]])).output.root == [1, 2]
    with pytest.raises(TypeError, match="pydantic class, not dict"):
        await ask(fake(), schema=dict)


RESULT = relaycli.ModelInvocationResult(provider="p", model="m", output_text="paid for")
ERRORS = [
    ModelInvocationError("RATE_LIMITED", "slow down", False, status=429, retry_after=3),
    AllCandidatesFailedError({"a": RequestTimeoutError(), "b": ReplayMissError("why")}),
    RequestCancelledError(),
    relaycli.ProviderUnavailableError("off"),
    ReplayMissError("why"),
    IncompleteAnswerError("cut"),
    UnstructuredReplyError("prose", RESULT),
    UnrecordedError("disk full", RESULT),
    MissingVariablesError("greet", ["name"]),
    UsageError("wrong"),
    ApiError(400, "code", "bad"),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_errors_survive_pickling(error):
    loaded = pickle.loads(pickle.dumps(error))
    assert type(loaded) is type(error)
    assert str(loaded) == str(error)
    assert loaded.args == error.args
    assert repr(vars(loaded)) == repr(vars(error))


async def test_a_failed_turn_reaches_another_process():
    with pytest.raises(ModelInvocationError) as raised:
        await ask(fake(DOWN))
    load = "import pickle, sys; e = pickle.load(sys.stdin.buffer)\n"
    load += "print(e.code, e.messages[0].to_json())"
    said = subprocess.check_output([sys.executable, "-c", load], input=pickle.dumps(raised.value))
    assert said == b"PROVIDER_UNAVAILABLE {'role': 'user', 'content': 'hi'}\n"


def test_a_queue_that_would_admit_nothing_is_refused():
    with pytest.raises(UsageError):
        ProviderQueue(0)


def own_members(kind):
    """What the classes of this package define, and not what `BaseModel` or `Exception` does."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("relaycli")]
    names = {name for base in bases for name in vars(base)} - set(dir(pydantic.BaseModel))
    return {name: getattr(kind, name) for name in names if not name.startswith("_")}


def test_every_public_name_and_member_has_a_docstring():
    def undocumented():
        for name in relaycli.__all__:
            value = getattr(relaycli, name)
            members = own_members(value) if inspect.isclass(value) else {}
            for label, each in {name: value, **members}.items():
                is_code = (
                    inspect.isclass(each) or inspect.isfunction(each) or isinstance(each, property)
                )
                if is_code and not label.startswith("_") and not each.__doc__:
                    yield f"{name}.{label}"

    assert list(undocumented()) == []


def nodes_outside_flags(node):
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Flag":
        return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from nodes_outside_flags(child)


def test_no_library_message_names_a_flag():
    # The harnesses pass flags to other programs, and pytest has its own.
    exempt = ("cli/", "__main__", "models/backends/harness/", "bridges/pytest_", "bridges/capture/")
    exempt += ("files/git_ignore.py", "recorder/hooks/", "core/system/clipboard.py")
    # A finding's cure names the flags of a model server.
    exempt += ("conformance/",)
    # These hold the text of built-in recipes and of a new relay.yaml, and no messages.
    exempt += ("config/builtin.py", "project/starter.py")
    found = [
        f"{path.name}: {node.value}"
        for path in (ROOT / "relaycli").rglob("*.py")
        if not str(path.relative_to(ROOT / "relaycli")).startswith(exempt)
        for node in nodes_outside_flags(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant)
        and re.search(
            r"(?<!-)--(?!version|end-of-options|each ROWS|default TARGET)[a-z]|\s-[mfjo]\s",
            str(node.value),
        )
    ]
    assert found == []


def test_advice_names_only_flags_that_exist():
    commands = [load_command(name) for name in ("run", "serve")]
    flags = {flag for command in commands for each in command.params for flag in each.opts}
    named = re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(WORDING.values()))
    assert set(named) - flags == set()
    assert Advice.SPLIT.startswith('With split="auto",')
    assert WORDING[Advice.SPLIT].startswith("With --split auto,")
