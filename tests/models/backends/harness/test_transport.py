"""The process transport and the runtimes over it, with small scripts for programs."""

import json
import math
import sys
from pathlib import Path

import anyio
import pytest

from relaycli import Runner
from relaycli.core.errors import ModelInvocationError, RequestTimeoutError
from relaycli.core.runtime import CancelToken, ModelInvocationOptions
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.models.backends.harness.claude_code import create_claude_code_runtime
from relaycli.models.backends.harness.codex import create_codex_runtime
from relaycli.models.backends.harness.opencode import create_opencode_runtime
from relaycli.models.backends.harness.transport import ProcessInvocation, create_process_runtime
from tests.support.command import DATA, is_running, wait_until

pytestmark = pytest.mark.anyio

REQUEST = ModelInvocationRequest(messages=[{"role": "user", "content": "hé"}])
CAPABILITIES = ModelRuntimeCapabilities(
    structured_tools=False, streaming=False, abort=True, usage=False
)
CREATE = {
    "claude-code": create_claude_code_runtime,
    "codex": create_codex_runtime,
    "opencode": create_opencode_runtime,
}


class Shell:
    def __init__(self, script):
        self.script = script

    def prepare(self, request):
        return ProcessInvocation(["-c", self.script], request.messages[0].text)

    def parse(self, output, request):
        return ModelInvocationResult(
            provider="sh", model="sh", output_text=output.stdout, latency_ms=output.latency_ms
        )


def shell(script, codec=Shell, executable="sh", **settings):
    return create_process_runtime(
        id="sh", executable=executable, capabilities=CAPABILITIES, codec=codec(script), **settings
    )


async def failure(runtime, **options):
    with pytest.raises(ModelInvocationError) as caught:
        await runtime.invoke(REQUEST, ModelInvocationOptions(**options))
    return caught.value


async def test_a_call(tmp_path, monkeypatch):
    monkeypatch.setenv("KEPT", "kept")
    monkeypatch.setenv("GONE", "here")
    (tmp_path / "sub").mkdir()
    runtime = shell(
        'cat; echo " $KEPT ${GONE-gone} $NEW $(basename "$(pwd)")"',
        cwd="sub",
        environment={"GONE": None, "NEW": "new"},
        now=iter([1.0, 1.25]).__next__,
    )
    result = await runtime.invoke(REQUEST)
    assert result.output_text == "hé kept gone new sub\n"
    assert result.latency_ms == 250
    assert runtime.id == "sh"
    assert runtime.capabilities() == CAPABILITIES


async def test_a_missing_executable_is_retryable_but_not_worth_a_wait():
    error = await failure(shell("", executable="no-such-harness"))
    assert error.code == "PROVIDER_UNAVAILABLE"
    assert error.retryable is True
    assert error.retry_after == math.inf
    assert error.message.startswith("Harness executable is unavailable")
    assert "Install it" in error.message


@pytest.mark.parametrize(
    ("script", "settings", "message"),
    [
        ("", {"cwd": "missing"}, "working directory does not exist"),
        ("", {"executable": __file__}, "could not start"),
        ("\0", {}, "could not start"),
        ("exit 7", {}, "exited with code 7"),
        ("yes", {}, "Harness output exceeded the configured limit"),
        ("echo 12345; echo 12345 >&2", {"max_output_bytes": 10}, "exceeded the configured limit"),
    ],
)
async def test_runtime_failures(script, settings, message):
    error = await failure(shell(script, **settings))
    assert error.code == "RUNTIME_FAILURE"
    assert error.retryable is False
    assert message in error.message


@pytest.mark.parametrize(
    ("method", "raised", "code"),
    [
        ("prepare", KeyError("x"), "INVALID_REQUEST"),
        ("parse", KeyError("x"), "RUNTIME_FAILURE"),
        ("prepare", ModelInvocationError("RATE_LIMITED", "x"), "RATE_LIMITED"),
        ("parse", ModelInvocationError("RATE_LIMITED", "x"), "RATE_LIMITED"),
    ],
)
async def test_what_a_codec_raises(method, raised, code):
    def fail(*_):
        raise raised

    assert (await failure(shell("", type("Broken", (Shell,), {method: fail})))).code == code


async def test_a_codec_classifies_an_exit_and_keys_stay_out(monkeypatch):
    class Telling(Shell):
        def classify_failure(self, output, request):
            return ModelInvocationError("AUTHENTICATION_FAILED", output.stderr.strip())

    monkeypatch.setenv("SOME_API_KEY", "inherited-secret")
    script = f"echo $SOME_API_KEY $GIVEN sk-{'a' * 20} >&2; exit 1"
    error = await failure(shell(script, Telling, environment={"GIVEN": "given-secret"}))
    assert error.code == "AUTHENTICATION_FAILED"
    assert error.args == (str(error),) == ("[redacted] [redacted] [redacted]",)


async def test_the_deadline():
    assert isinstance(await failure(shell("sleep 600", timeout_ms=50)), RequestTimeoutError)


async def test_a_cancelled_token_starts_nothing():
    token = CancelToken()
    token.cancel()
    assert (await failure(shell("touch ran"), cancel=token)).code == "ABORTED"
    assert not Path("ran").exists()


def stand_in(cli, capture, then=""):
    """A program that notes how it was run, prints a capture, and then runs `then`."""
    cases = map(json.loads, (DATA / "harness" / f"{cli}.jsonl").read_bytes().splitlines())
    case = next(case for case in cases if case["name"] == capture)
    path = Path("cli")
    path.write_text(f"""#!{sys.executable} -S
import json, os, sys, time
open(os.environ["TMPDIR"] + "/litter", "w")
run = dict(args=sys.argv[1:], cwd=os.getcwd(), env=dict(os.environ), pid=os.getpid())
with open({str(Path("run.tmp").absolute())!r}, "w") as note:
    json.dump(run, note)
os.rename(note.name, note.name[:-3] + "json")
print({case["stdout"]!r}, flush=True)
print({case["stderr"]!r}, file=sys.stderr, flush=True)
{then}
""")
    path.chmod(0o755)
    return "./cli"


def last_run():
    return json.loads(Path("run.json").read_text())


@pytest.mark.parametrize(
    ("cli", "flag"),
    [("claude-code", "--safe-mode"), ("codex", "--ignore-user-config"), ("opencode", "--agent")],
)
@pytest.mark.parametrize("isolate", [True, False])
async def test_where_and_how_a_cli_runs(cli, flag, isolate, tmp_path):
    runtime = CREATE[cli](model="m", executable=stand_in(cli, "text"), isolate=isolate)
    assert runtime.id == f"{cli}:m"
    assert (await runtime.invoke(REQUEST)).output_text == "Hello from the mock."
    run = last_run()
    assert (flag in run["args"]) == isolate
    assert Path(run["env"]["PWD"]).resolve() == Path(run["cwd"])
    assert Path(run["cwd"]).exists() == (cli == "claude-code" and not isolate)
    assert not Path(run["env"]["TMPDIR"]).exists()


@pytest.mark.parametrize(
    ("cli", "capture"),
    [("codex", "http_429_retry_after_3600"), ("opencode", "http_429_print_logs")],
)
async def test_a_cli_that_would_wait_an_hour_is_stopped(cli, capture):
    runtime = CREATE[cli](model="m", executable=stand_in(cli, capture, "time.sleep(3600)"))
    with anyio.fail_after(60):
        assert (await failure(runtime)).code == "RATE_LIMITED"
    assert not is_running(last_run()["pid"])


async def test_cancelling_a_running_cli():
    token = CancelToken()
    runtime = create_codex_runtime(
        model="m", executable=stand_in("codex", "sigkill", "time.sleep(600)")
    )

    async def cancel_once_started():
        await anyio.to_thread.run_sync(wait_until, Path("run.json").exists)
        token.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel_once_started)
        assert (await failure(runtime, cancel=token)).code == "ABORTED"
    assert not is_running(last_run()["pid"])
    assert not Path(last_run()["cwd"]).parent.exists()


async def test_claude_code_streams():
    runtime = create_claude_code_runtime(model="m", executable=stand_in("claude-code", "stream"))
    pieces, beats = [], []
    options = ModelInvocationOptions(on_text=pieces.append, on_activity=lambda: beats.append(1))
    await runtime.invoke(REQUEST, options)
    assert runtime.capabilities().streaming
    assert pieces == ["Hello", " from", " the ", "mock."]
    assert len(beats) == 4


async def test_an_error_in_the_callers_callback_stays_its_own():
    def closed_pipe(_):
        raise BrokenPipeError

    runtime = create_claude_code_runtime(model="m", executable=stand_in("claude-code", "stream"))
    with pytest.raises(BrokenPipeError):
        await runtime.invoke(REQUEST, ModelInvocationOptions(on_text=closed_pipe))


def claude_with_login(has_login):
    """A program that notes each run's key, and answers if it has a key or a login."""
    lines = (DATA / "harness" / "claude-code.jsonl").read_bytes().splitlines()
    captures = {case["name"]: case["stdout"] for case in map(json.loads, lines)}
    path = Path("claude").absolute()
    path.write_text(f"""#!{sys.executable} -S
import os, sys
key = os.environ.get("ANTHROPIC_API_KEY")
print(key, file=open({str(Path("keys").absolute())!r}, "a"))
print({captures["text"]!r} if key or {has_login} else {captures["not_logged_in"]!r})
sys.exit(0 if key or {has_login} else 1)
""")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("has_login", "settings", "keys"),
    [
        (True, {}, ["None", "None"]),
        (False, {}, ["None", "inherited", "inherited"]),
        (True, {"api_key_env": "ANTHROPIC_API_KEY"}, ["inherited", "inherited"]),
        (True, {"api_key_env": "TEAM_KEY"}, ["the-teams", "the-teams"]),
        (True, {"environment": {"ANTHROPIC_API_KEY": "written"}}, ["written", "written"]),
    ],
)
async def test_the_login_goes_before_an_inherited_key(monkeypatch, has_login, settings, keys):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "inherited")
    profile = {"provider": "claude-code", "model": "m", "executable": claude_with_login(has_login)}
    secrets = {"ANTHROPIC_API_KEY": "inherited", "TEAM_KEY": "the-teams"}
    async with Runner({"p": profile | settings}, secrets) as runner:
        for _ in range(2):
            await runner.runtime("p").invoke(REQUEST)
    assert Path("keys").read_text().split() == keys


async def test_a_key_that_the_profile_removes_is_never_used(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "inherited")
    runtime = create_claude_code_runtime(
        model="m", executable=claude_with_login(False), environment={"ANTHROPIC_API_KEY": None}
    )
    assert (await failure(runtime)).code == "AUTHENTICATION_FAILED"
    assert Path("keys").read_text().split() == ["None"]


async def test_opencode_keeps_a_given_provider_but_no_given_permission():
    given = {"provider": {"mine": {}}, "permission": "allow"}
    await create_opencode_runtime(
        model="m",
        executable=stand_in("opencode", "text"),
        environment={"OPENCODE_CONFIG_CONTENT": json.dumps(given)},
    ).invoke(REQUEST)
    config = json.loads(last_run()["env"]["OPENCODE_CONFIG_CONTENT"])
    assert config["provider"] == {"mine": {}}
    assert config["permission"] == {"*": "deny"}
