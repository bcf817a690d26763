"""The demo model through the real mistralrs. It knows little, so these hold it to shape."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import jsonschema
import pytest

from relaycli.core.errors import ModelInvocationError, RequestCancelledError
from relaycli.core.runtime import CancelToken, ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest
from relaycli.models.backends.local.model import create_local_runtime
from relaycli.models.backends.registry import DEMO_TARGET
from relaycli.store.memory import RecordingModelRuntime, ReplayModelRuntime
from tests.support.command import RELAY, is_running, relay, wait_until

FRANCE = "What is the capital of France?"
ENDLESS = "Count from 1 to 1000."
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
}


@pytest.fixture
async def runtime(demo_model):
    runtime = create_local_runtime(model=demo_model.name, folder=demo_model.parent)
    yield runtime
    await runtime.aclose()


@pytest.fixture
def cached(demo_model):
    """The environment of a user who has run the demo model before, and is offline now."""
    return {"HF_HUB_CACHE": str(demo_model.parents[2])}


def asking(prompt, **fields):
    return ModelInvocationRequest(messages=[{"role": "user", "content": prompt}], **fields)


def forcing(schema):
    return {
        "tools": [{"name": "answer", "inputSchema": schema}],
        "tool_choice": {"type": "required"},
    }


def workers_of(parent):
    found = subprocess.run(["pgrep", "-P", str(parent), "-f", "local.worker"], capture_output=True)
    return [int(pid) for pid in found.stdout.split()]


async def test_text_is_quiet_repeatable_and_streams(runtime, demo_model, capfd):
    pieces, beats = [], []
    await runtime.start()
    whole = await runtime.invoke(
        asking(FRANCE), ModelInvocationOptions(on_activity=lambda: beats.append(1))
    )
    streamed = await runtime.invoke(asking(FRANCE), ModelInvocationOptions(on_text=pieces.append))
    assert "Paris" in whole.output_text
    assert whole.provider == "local"
    assert whole.model == demo_model.name
    assert whole.stop_reason == "stop"
    assert whole.usage.total_tokens == whole.usage.input_tokens + whole.usage.output_tokens
    assert "".join(pieces) == streamed.output_text == whole.output_text
    assert 1 < len(pieces) <= len(beats)
    assert capfd.readouterr() == ("", "")


async def test_a_forced_tool_is_enforced(runtime):
    pieces = []
    result = await runtime.invoke(
        asking("Ada is 36 years old.", **forcing(PERSON)),
        ModelInvocationOptions(on_text=pieces.append),
    )
    assert [(c.name, c.input) for c in result.tool_calls] == [
        ("answer", {"name": "Ada", "age": 36})
    ]
    assert result.output_text == ""
    assert pieces == []

    unlikely = {"properties": {"a": {"enum": ["xq"]}}, "required": ["a"], "type": "object"}
    result = await runtime.invoke(asking(FRANCE, **forcing(unlikely)))
    assert result.tool_calls[0].input == {"a": "xq"}
    assert (await runtime.invoke(asking(FRANCE, max_output_tokens=2, **forcing(PERSON)))).cut


@pytest.mark.parametrize(
    "properties",
    [
        {"a": {"enum": ["credit card", "credit note", "creditor", "credit"]}},
        {"a": {"enum": ["开心", "难过", 'a "b"\t\\']}, "b": {"type": "boolean"}},
        {"a": {"enum": [1, 10, None]}, "b": {"type": "array", "items": PERSON, "maxItems": 1}},
        {'odd "name"': {"$ref": "#/$defs/person"}, "b": {"const": "x"}},
    ],
)
async def test_an_answer_that_is_not_read_to_its_end_is_the_same(runtime, properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    schema["$defs"] = {"person": PERSON}
    request = asking("Ada is 36, and has a credit card.", **forcing(schema))
    first, second = await runtime.invoke(request), await runtime.invoke(request)
    jsonschema.validate(first.tool_calls[0].input, schema)
    assert (second.tool_calls[0].input, second.usage) == (first.tool_calls[0].input, first.usage)


def memory_of(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


async def test_memory_does_not_grow_with_the_rows(runtime):
    label = {"type": "object", "properties": {"a": {"enum": ["odd", "even"]}}, "required": ["a"]}
    sizes = []
    for number in range(25):
        await runtime.invoke(asking(f"The number is {number}.", **forcing(label)))
        sizes.append(memory_of(*workers_of(os.getpid())))
    assert sizes[-1] - sizes[4] < 120, "each row that the engine keeps takes 12 MB"


async def test_quantised_weights_are_prepared_once(demo_model):
    labels = []
    options = ModelInvocationOptions(on_status=lambda status: labels.append(status.label))
    for _ in range(2):
        quantised = {"quantization": "Q8_0"}
        runtime = create_local_runtime(model=str(demo_model), provider_options=quantised)
        assert "Paris" in (await runtime.invoke(asking(FRANCE), options)).output_text
        if sys.platform == "linux":
            mappings = Path(f"/proc/{workers_of(os.getpid())[0]}/smaps").read_text()
            assert set(re.findall(r"(?s)\.uqff\n.*?Rss: +(\d+)", mappings)) == {"0"}
        await runtime.aclose()
    assert [label.split()[0] for label in labels] == ["Quantising", "Loading", "Loading"]


async def test_a_template_with_no_system_role_takes_a_schema(demo_model, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in demo_model.iterdir():
        (folder / file.name).symlink_to(file)
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    refusal = (
        "{{ raise_exception('System role not supported') if messages[0].role == 'system' else '' }}"
    )
    (folder / "chat_template.jinja").write_text(refusal + template)
    runtime = create_local_runtime(model=str(folder))
    result = await runtime.invoke(asking("Ada is 36 years old.", **forcing(PERSON)))
    await runtime.aclose()
    assert set(result.tool_calls[0].input) == {"name", "age"}


def test_the_command_runs_a_gguf_file(ollama, demo_model):
    Path("demo.gguf").symlink_to(ollama.weights)
    command = ["Ada is 36 years old.", "--schema", json.dumps(PERSON), "-m", "local:demo.gguf"]
    assert "tokenizer.json beside it" in relay(*command, exits=5).stderr
    Path("tokenizer.json").symlink_to(demo_model / "tokenizer.json")
    assert json.loads(relay(*command).stdout) == {"name": "Ada", "age": 36}


async def test_a_recording_replays_from_its_json(runtime):
    recording = RecordingModelRuntime(runtime)
    live = await recording.invoke(asking(FRANCE))
    records = json.loads(json.dumps([record.to_json() for record in recording.records]))
    assert (await ReplayModelRuntime(records).invoke(asking(FRANCE))).to_json() == live.to_json()


async def test_limits_and_sampling(runtime):
    result = await runtime.invoke(asking(ENDLESS, max_output_tokens=3))
    assert result.cut is True
    assert result.usage.output_tokens == 3
    sampling = {"stopSequences": ["France"], "seed": 1}
    result = await runtime.invoke(asking(FRANCE, sampling=sampling))
    assert result.output_text == "The capital of "
    assert result.cut is False
    assert result.warnings == ["UNSUPPORTED_OPTION: this back end takes no seed"]


async def test_a_refused_request_leaves_the_model_loaded(runtime):
    await runtime.start()
    before = workers_of(os.getpid())
    with pytest.raises(ModelInvocationError, match="context of 8,192 tokens") as caught:
        await runtime.invoke(asking("word " * 9000))
    assert caught.value.code == "INVALID_REQUEST"
    assert (await runtime.invoke(asking("half \ud83d \x00", max_output_tokens=2))).output_text
    assert workers_of(os.getpid()) == before


async def test_calls_at_once_each_get_their_own_answer(runtime):
    answers = {}

    async def ask(country):
        result = await runtime.invoke(asking(f"What is the capital of {country}?"))
        answers[country] = result.output_text

    async with anyio.create_task_group() as calls:
        calls.start_soon(ask, "France")
        calls.start_soon(ask, "Italy")
    assert "Paris" in answers["France"]
    assert "Rome" in answers["Italy"]


async def test_cancelling_stops_the_work_and_the_next_call_answers(runtime):
    loading, talking = CancelToken(), CancelToken()
    for options in (
        ModelInvocationOptions(cancel=loading, on_status=lambda _: loading.cancel()),
        ModelInvocationOptions(cancel=talking, on_text=lambda _: talking.cancel()),
    ):
        with pytest.raises(RequestCancelledError):
            await runtime.invoke(asking(ENDLESS), options)
        assert workers_of(os.getpid()) == []
    assert "Paris" in (await runtime.invoke(asking(FRANCE))).output_text


async def test_a_crash_is_a_typed_error(runtime):
    await runtime.start()
    (worker,) = workers_of(os.getpid())
    options = ModelInvocationOptions(on_text=lambda _: os.kill(worker, signal.SIGKILL))
    with pytest.raises(ModelInvocationError, match="signal 9"):
        await runtime.invoke(asking(ENDLESS), options)


@pytest.mark.quick
def test_the_command_answers_unconfigured_and_replays_with_no_model(cached):
    live = relay("run", "ask", FRANCE, "--record", "tape.jsonl", env=cached)
    assert "Paris" in live.stdout
    assert "demo-sized" in live.stderr
    assert "mistralrs" not in live.stderr
    assert relay("run", "ask", FRANCE, "--replay", "tape.jsonl").stdout == live.stdout
    assert "Paris" in relay("replay", "tape.jsonl").stdout
    assert "not on this machine" in relay("run", "ask", FRANCE, exits=4).stderr


def test_the_command_streams_from_a_folder(demo_model):
    assert "Paris" in relay("run", "ask", FRANCE, "-m", f"local:{demo_model}", "--stream").stdout


def test_the_command_fills_a_schema(cached):
    done = relay(
        "Ada is 36 years old.", "--schema", json.dumps(PERSON), "-m", DEMO_TARGET, env=cached
    )
    assert json.loads(done.stdout) == {"name": "Ada", "age": 36}


def test_the_command_fails_on_a_cut_answer(cached):
    done = relay("run", "ask", ENDLESS, "--max-output-tokens", 3, "--json", env=cached, exits=5)
    assert json.loads(done.stdout)["usage"]["outputTokens"] == 3


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_model_does_not_outlive_the_command(cached, stop, code):
    with subprocess.Popen(
        [*RELAY, "run", "ask", ENDLESS, "-m", DEMO_TARGET, "--stream"],
        env={**os.environ, **cached},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as command:
        assert command.stdout.read(1)
        (worker,) = workers_of(command.pid)
        command.send_signal(stop)
        assert command.wait(60) == code
    wait_until(lambda: not is_running(worker))
