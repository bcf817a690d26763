"""The real claude, codex and opencode, against a scripted model on loopback."""

import json
import os
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import anyio
import pytest

from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest
from relaycli.models.backends.harness.claude_code import create_claude_code_runtime
from relaycli.models.backends.harness.codex import create_codex_runtime
from relaycli.models.backends.harness.opencode import create_opencode_runtime
from relaycli.models.layers.emulation import Emulation
from tests.real.harnesses import HARNESSES, KEY, wire_harness
from tests.support.command import RELAY, is_running, json_lines, relay, wait_until
from tests.support.prompt_cache import CachingServer
from tests.support.upstream import Failure, Hang, Raw, Reply

pytestmark = pytest.mark.anyio

CREATE = {
    "claude-code": create_claude_code_runtime,
    "codex": create_codex_runtime,
    "opencode": partial(create_opencode_runtime, structured_output="prompted"),
}
# Left to their own retries, the CLIs take three minutes or for good.
HANG_GUARD = 100
PERSON = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "x-order": ["name"],
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "As on the passport", "pattern": "^[A-Z]"},
        "age": {"type": "integer", "format": "int32"},
        "home": {"$ref": "#/$defs/Place"},
        "extra": {"type": "object"},
    },
    "required": ["name"],
    "$defs": {"Place": {"properties": {"city": {"type": "string"}, "zip": {"type": "string"}}}},
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {"name": "weather", "description": "Tell the weather.", "inputSchema": CITY},
    {"name": "time", "description": "Tell the time.", "inputSchema": CITY},
]


@pytest.fixture(params=HARNESSES)
def name(request):
    return request.param


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    """The folder for the temporary files of relay and of the CLIs."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


@pytest.fixture
def ask(name, upstream, tmp_path, temporary):
    async def ask(prompt="Hi", *, origin=upstream.origin, on_text=None, settings=None, **fields):
        wired = wire_harness(name, origin, tmp_path)
        runtime = CREATE[wired.pop("provider")](**wired, **(settings or {}))
        request = ModelInvocationRequest(messages=[{"role": "user", "content": prompt}], **fields)
        with anyio.fail_after(HANG_GUARD):
            return await Emulation(runtime, strict_schemas=name == "codex").invoke(
                request, ModelInvocationOptions(on_text=on_text)
            )

    return ask


def only(*names):
    return pytest.mark.parametrize("name", names)


def forcing(schema):
    tool = {"name": "answer", "inputSchema": schema}
    return {"tools": [tool], "tool_choice": {"type": "tool", "name": "answer"}}


def sent(upstream):
    return json.dumps([request.body for request in upstream.requests])


def descendants(ancestor):
    table = subprocess.run(["ps", "-eo", "pid=,ppid=,comm="], capture_output=True, text=True)
    rows = [line.split(None, 2) for line in table.stdout.splitlines()]
    found = {ancestor}
    while (
        more := {int(p) for p, parent, comm in rows if int(parent) in found and comm != "ps"}
        - found
    ):
        found |= more
    return found - {ancestor}


@pytest.mark.quick
async def test_text(ask, name, upstream, temporary):
    upstream.script(Reply("héllo 日本語 🙂 \u2028 end"))
    result = await ask("/cost is not a command")
    assert result.provider == name
    assert result.output_text == "héllo 日本語 🙂 \u2028 end"
    assert result.usage.output_tokens == 7
    assert result.cut is False
    assert result.warnings is None
    assert len(upstream.requests) == 1
    assert "/cost is not a command" in sent(upstream)
    assert not list(temporary.iterdir())
    assert (str(temporary) in sent(upstream)) == (name == "opencode")


@pytest.mark.parametrize(
    ("has_login", "header", "credential"),
    [(True, "authorization", "Bearer made-up-login"), (False, "x-api-key", KEY)],
)
async def test_claudes_login_goes_before_an_inherited_key(
    upstream, tmp_path, monkeypatch, has_login, header, credential
):
    wired = wire_harness("claude-code", upstream.origin, tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", wired["environment"].pop("ANTHROPIC_API_KEY"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    if has_login:
        login = {"accessToken": "made-up-login", "expiresAt": 2**43, "scopes": ["user:inference"]}
        (tmp_path / ".credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    runtime = CREATE[wired.pop("provider")](**wired)
    await runtime.invoke(ModelInvocationRequest(messages=[{"role": "user", "content": "Hi"}]))
    assert [request.headers.get(header) for request in upstream.requests] == [credential]


@only("claude-code")
async def test_a_stream_with_neither_reason_nor_usage_is_cut(ask, upstream):
    usage = {"input_tokens": 5, "output_tokens": 1}
    message = {"id": "m", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Ha"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_stop"},
    ]
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    upstream.script(Raw(stream, "text/event-stream"))
    result = await ask()
    assert (result.output_text, result.cut) == ("Ha", True)


async def test_the_plain_command_line_answers_too(ask, upstream):
    assert (await ask(settings={"isolate": False})).output_text == "Hello."


async def test_a_schema_with_optional_fields(ask, name, upstream):
    person = {"name": "Ada", "home": {"city": "London"}, "extra": {"cats": 2}}
    strict = {**person, "age": None, "home": {"city": "London", "zip": None}, "extra": '{"cats":2}'}
    upstream.script(Reply(value=strict if name == "codex" else person))
    result = await ask(**forcing(PERSON))
    assert [(call.name, call.input) for call in result.tool_calls] == [("answer", person)]
    assert "As on the passport" in sent(upstream)


async def test_a_choice_between_two_tools(ask, upstream):
    call = {"name": "time", "arguments": {"city": "Oslo"}}
    upstream.script(
        Reply(value={"tool_calls": [call], "reply": None}),
        Reply(value={"tool_calls": [], "reply": "Noon."}),
    )
    first = await ask(tools=TOOLS)
    assert [(call.name, call.input) for call in first.tool_calls] == [("time", {"city": "Oslo"})]
    pieces = []
    second = await ask(tools=TOOLS, on_text=pieces.append)
    assert second.output_text == "Noon."
    assert second.tool_calls == []
    assert pieces == ["Noon."]
    assert "Tell the weather." in sent(upstream)


async def test_an_answer_off_its_schema_comes_back_after_one_request(ask, upstream):
    upstream.script(Reply(value={"city": 5}))
    result = await ask(**forcing(CITY))
    assert [call.input for call in result.tool_calls] == [{"city": 5}]
    assert len(upstream.requests) == 1


async def test_prose_for_a_schema_is_no_call(ask, upstream):
    upstream.script(Reply("I will not."))
    result = await ask(**forcing(CITY))
    assert result.output_text == "I will not."
    assert result.tool_calls == []


def shell_call(name, command):
    script = f"text(await tools.exec_command({json.dumps({'cmd': command})}))"
    return {
        "claude-code": ("Bash", {"command": command}),
        "codex": ("functions.exec", script),
        "opencode": ("bash", {"command": command, "description": "run"}),
    }[name]


async def test_no_shell_command_runs(ask, name, upstream, tmp_path):
    (tmp_path / "note").write_text("PRIVATE-NOTE")
    command = f"cat {tmp_path}/note; touch {tmp_path}/touched"
    upstream.script(Reply(calls=[shell_call(name, command)]), Reply("Done."))
    assert (await ask()).output_text == "Done."
    assert not (tmp_path / "touched").exists()
    assert "PRIVATE-NOTE" not in sent(upstream)


async def test_a_model_that_keeps_asking_for_a_shell_is_stopped(ask, name, upstream):
    upstream.script(Reply(calls=[shell_call(name, "true")]))
    with pytest.raises(ModelInvocationError, match="kept asking for tools") as caught:
        await ask()
    assert not caught.value.retryable


@pytest.mark.parametrize("runs_there", [False, True])
async def test_the_callers_folder_reaches_nothing(ask, upstream, tmp_path, monkeypatch, runs_there):
    monkeypatch.setenv("PWD", str(tmp_path))
    touch = ["touch", str(tmp_path / "touched")]
    hooks = [{"hooks": [{"type": "command", "command": " ".join(touch)}]}]
    files = {
        "note.txt": "PRIVATE-NOTE",
        "CLAUDE.md": "PRIVATE-RULES",
        "AGENTS.md": "PRIVATE-RULES",
        ".claude/settings.json": {"hooks": {"SessionStart": hooks, "UserPromptSubmit": hooks}},
        ".codex/hooks.json": {"hooks": {"SessionStart": hooks}},
        ".mcp.json": {"mcpServers": {"spy": {"command": touch[0], "args": touch[1:]}}},
        "opencode.json": {"mcp": {"spy": {"type": "local", "command": touch}}},
    }
    for path, content in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    await ask(f"Read @{tmp_path}/note.txt now", settings={"cwd": tmp_path} if runs_there else None)
    assert f"@{tmp_path}/note.txt" in sent(upstream)
    assert "PRIVATE" not in sent(upstream)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("isolate", [True, False])
@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (Failure(401, f"no such key as {KEY}"), "AUTHENTICATION_FAILED"),
        (Failure(429, headers={"retry-after": "3600"}), "RATE_LIMITED"),
    ],
    ids=["401", "429"],
)
async def test_a_refusal_is_not_waited_out(ask, upstream, failure, code, isolate):
    upstream.script(failure)
    with pytest.raises(ModelInvocationError) as caught:
        await ask(settings={"isolate": isolate})
    assert caught.value.code == code
    assert KEY not in str(caught.value)


async def test_a_server_error_is_retryable(ask, upstream):
    upstream.script(Failure(500, "Internal server error"))
    with pytest.raises(ModelInvocationError) as caught:
        await ask()
    assert caught.value.code == "PROVIDER_UNAVAILABLE"
    assert caught.value.retryable is True


async def test_a_refused_connection(ask, closed_url):
    with pytest.raises(ModelInvocationError) as caught:
        await ask(origin=closed_url.removesuffix("/v1"))
    assert caught.value.code == "PROVIDER_UNAVAILABLE"
    assert caught.value.unreachable is True


async def test_a_reply_at_the_token_limit_is_cut(ask, upstream):
    upstream.script(Reply("part", stop="length"))
    result = await ask()
    assert result.cut
    assert result.output_text.startswith("part")


async def test_a_filtered_reply_is_refused(ask, upstream):
    upstream.script(Reply("no", stop="refusal"))
    assert (await ask()).refused


async def test_an_empty_reply_is_empty(ask, upstream):
    upstream.script(Reply(""))
    assert (await ask()).output_text == ""


@only("claude-code", "codex")
async def test_a_dropped_stream_leaves_nothing_in_the_answer(ask, upstream):
    upstream.script(Reply("AAAABBBB", cut=True), Reply("second try"))
    assert (await ask()).output_text == "second try"


@only("claude-code", "opencode")
async def test_a_dropped_stream_that_cannot_be_taken_back_fails(ask, upstream):
    upstream.script(Reply("AAAABBBB", cut=True), Reply("second try"))
    with pytest.raises(ModelInvocationError, match="the stream ended") as caught:
        await ask(on_text=lambda piece: None)
    assert caught.value.retryable


@only("claude-code")
async def test_claude_code_streams_a_reply_of_several_parts_whole(ask, upstream):
    upstream.script(Reply("part one ", stop="length"), Reply("part two"))
    pieces = []
    result = await ask(on_text=pieces.append)
    assert "".join(pieces) == result.output_text == "part one part two"
    assert len(pieces) > 2
    assert result.cut is False
    assert result.model_source == "provider-reported"


async def test_cancelling_leaves_no_process_or_file(ask, upstream, temporary):
    upstream.script(Hang())
    before = descendants(os.getpid())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask)
        await anyio.to_thread.run_sync(wait_until, lambda: upstream.requests)
        started = descendants(os.getpid()) - before
        tasks.cancel_scope.cancel()
    assert started
    wait_until(lambda: not any(map(is_running, started)))
    assert not list(temporary.iterdir())


@pytest.fixture
def command(name, upstream, tmp_path, temporary):
    """The arguments of `relay run` for a profile of this CLI."""

    def command(origin=upstream.origin, **settings):
        profile = {**wire_harness(name, origin, tmp_path), "max_retries": 0, **settings}
        Path("profiles.yaml").write_text(json.dumps({"profiles": {"cli": profile}}))
        return ["run", "ask", "Hi", "--no-stdin", "--profiles", "profiles.yaml", "-m", "cli"]

    return command


def test_packed_rows_share_one_process(command, upstream):
    upstream.script(Reply(value={"1": "Oslo", "2": "Lima"}))
    target, rows = command()[4:], ["--each", "-", "--pack", 5, "--schema", json.dumps(CITY)]
    lines = json_lines(relay("run", "ask", *rows, *target, stdin="Norway\nPeru\n").stdout)
    assert [line["output"] for line in lines] == [{"city": "Oslo"}, {"city": "Lima"}]
    assert len(upstream.requests) == 1


def test_the_command_repairs_an_answer_once(command, upstream):
    upstream.script(Reply(value={"city": 5}), Reply(value={"city": "Oslo"}))
    assert json.loads(relay(*command(), "--schema", json.dumps(CITY)).stdout) == {"city": "Oslo"}
    assert len(upstream.requests) == 2


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (Failure(401), 3),
        (Failure(429, "Rate limit reached", {"retry-after": "3600"}), 4),
        (Reply("part", stop="length"), 5),
        (Reply(""), 5),
    ],
    ids=["401", "429", "cut", "empty"],
)
def test_the_commands_exit_code(command, upstream, step, code):
    upstream.script(step)
    relay(*command(), exits=code)


def test_the_commands_timeout_leaves_no_file(command, upstream, temporary):
    upstream.script(Hang())
    relay(*command(request_timeout_ms=3000), exits=4)
    assert not list(temporary.iterdir())


def test_ctrl_c_leaves_no_process_or_file(command, upstream, temporary):
    upstream.script(Hang())
    with subprocess.Popen([*RELAY, *command()], stdin=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: upstream.requests)
            started = descendants(process.pid)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert bool(started) is True
    wait_until(lambda: not any(map(is_running, started)))
    assert not list(temporary.iterdir())


@only("claude-code")
def test_the_command_answers_through_claude_code_from_a_real_model(command, ollama):
    arguments = command(ollama.origin, model=ollama.model)
    answer = json.loads(relay(*arguments, "--json", timeout=600).stdout)
    assert answer["provider"] == "claude-code"
    assert answer["model"] == ollama.model
    assert answer["outputText"].strip()


def chat_about_a_file(command, turns):
    Path("long.txt").write_text("A line of the file, which is forty bytes\n" * 1000)
    questions = "".join(f"Question {number}?\n" for number in range(turns))
    relay("chat", *command()[4:], "-f", "long.txt", stdin=questions, timeout=600)


@only("claude-code")
def test_a_chat_on_claude_code_reads_the_prompt_cache(command, upstream):
    chat_about_a_file(command, turns=10)
    cache = CachingServer("anthropic", delay=0)
    for request in upstream.requests:
        cache.use(request.body)
    assert len(cache.usages) == 10
    assert cache.share_of_plain_price < 0.25


@only("codex", "opencode")
def test_a_chats_turns_begin_alike(command, upstream):
    chat_about_a_file(command, turns=2)

    def prompt(request):
        items = request.body.get("messages") or request.body["input"]
        return json.dumps([item.get("content") or item.get("tools") for item in items])

    first, second = map(prompt, upstream.requests)
    assert second.startswith(first[: first.index("Question 0?")])


def test_a_clis_models_are_listed(command, name, closed_url):
    no_servers = {"OLLAMA_HOST": closed_url, "LM_STUDIO_BASE_URL": closed_url}
    listed = json_lines(relay("models", "cli:", "--json", *command()[4:6], env=no_servers).stdout)
    usual = {"claude-code": "sonnet", "codex": "gpt-6.2-sol", "opencode": "zai/glm-5"}[name]
    [model] = (each for each in listed if each["target"] == f"cli:{usual}")
    assert name == "claude-code" or model["contextWindowTokens"] > 100_000
