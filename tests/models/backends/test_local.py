"""The local runtime as far as it goes with no model. tests/real has the rest."""

import hashlib
import os
import signal
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from relaycli.core.errors import ModelInvocationError, RequestCancelledError, UsageError
from relaycli.core.runtime import CancelToken, ModelInvocationOptions, SlowToStart
from relaycli.core.types import ModelInvocationRequest
from relaycli.models.backends.local.model import create_local_runtime
from relaycli.models.backends.local.prompt import encode_prompt
from tests.support.command import wait_until
from tests.support.upstream import Exchange

MODEL = "someone/model"
HELLO = [{"role": "user", "content": "Hello"}]
PERSON = {"type": "object", "properties": {"name": {"type": "string"}}}
NEEDED = {
    "config.json": b"{}",
    "tokenizer.json": b"{ }",
    "tokenizer_config.json": b"{  }",
    "model.safetensors": b"no real weights" * 100_000,
}


class HubExchange(Exchange):
    def do_GET(self):  # noqa: N802
        hub = self.server
        if hub.refusal:
            status, code = hub.refusal
            self.send_json({}, status, {"x-error-code": code})
        elif "/tree/" in self.path:
            files = ({"path": name, "size": len(data)} for name, data in hub.files.items())
            self.send_json([{"type": "file", "oid": "0", **file} for file in files])
        elif self.path.startswith("/api/models/"):
            self.send_json({"id": MODEL})
        elif "/resolve/" in self.path:
            self.send_file(self.path.rpartition("/")[2])
        else:
            self.send_json({}, 404)

    do_HEAD = do_GET  # noqa: N815

    def send_file(self, name):
        data = self.server.files[name]
        headers = {"x-repo-commit": "1" * 40, "etag": hashlib.sha1(data).hexdigest()}
        if self.command == "GET":
            self.server.fetched.append(name)
            if name == self.server.stalls_on:
                self.send_body(data[:1000], headers={**headers, "content-length": len(data)})
                self.pause(3600)
        self.send_body(data, headers=headers)


@pytest.fixture
def hub(monkeypatch):
    """Hugging Face on loopback, with one model whose files download but do not load."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubExchange) as server:
        server.files = {**NEEDED, "pytorch_model.bin": b"spare", "README.md": b"spare too"}
        server.fetched, server.refusal, server.stalls_on = [], None, None
        server.stopping = threading.Event()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.stopping.set()
        server.shutdown()


async def start_failure(model=MODEL, folder=None, **options):
    with pytest.raises(ModelInvocationError) as caught:
        await create_local_runtime(model=model, folder=folder).start(
            ModelInvocationOptions(**options)
        )
    return caught.value


def partial_files():
    return list(Path.home().rglob("*.incomplete"))


def forcing(schema):
    return ModelInvocationRequest(
        messages=HELLO,
        tools=[{"name": "answer", "inputSchema": schema}],
        tool_choice={"type": "required"},
    )


async def test_only_the_needed_files_download_once_and_quietly(hub, capfd):
    notices, statuses = [], []
    error = await start_failure(on_notice=notices.append, on_status=statuses.append)
    assert error.code == "RUNTIME_FAILURE"
    assert hub.fetched == list(NEEDED)
    assert notices == [f"Downloading {MODEL} (2 MB) from Hugging Face, once."]
    *downloading, loading = statuses
    done = [status.done for status in downloading]
    assert done == sorted(done)
    assert done[-1] == downloading[0].total == sum(map(len, NEEDED.values()))
    assert loading.label == f"Loading {MODEL}"

    hub.refusal = (500, "")
    statuses.clear()
    await start_failure(on_notice=notices.append, on_status=statuses.append)
    assert statuses == [loading]
    assert len(notices) == 1
    assert capfd.readouterr() == ("", "")


async def test_ctrl_c_ends_a_download_and_the_next_start_finishes_it(hub):
    hub.stalls_on = "model.safetensors"
    script = (
        "import anyio; from relaycli.models.backends.local.model import create_local_runtime;"
        f"anyio.run(create_local_runtime(model='{MODEL}').start)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: hub.stalls_on in hub.fetched)
        assert partial_files()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert not partial_files()

    hub.stalls_on = None
    await start_failure()
    assert hub.fetched == [*NEEDED, "model.safetensors"]


async def test_a_cancel_token_ends_a_download(hub):
    hub.stalls_on = "model.safetensors"
    token = CancelToken()
    error = await start_failure(cancel=token, on_notice=lambda _: token.cancel())
    assert isinstance(error, RequestCancelledError)


@pytest.mark.parametrize(
    ("refusal", "code", "phrase"),
    [
        ((401, "RepoNotFound"), "INVALID_REQUEST", "neither a folder nor a model"),
        ((403, "GatedRepo"), "AUTHENTICATION_FAILED", "hf auth login"),
    ],
)
async def test_a_refusal_by_the_hub_says_what_to_do(hub, refusal, code, phrase):
    hub.refusal = refusal
    error = await start_failure()
    assert (error.code, phrase in error.message) == (code, True), error


async def test_a_model_in_another_format_downloads_nothing(hub):
    del hub.files["model.safetensors"]
    error = await start_failure()
    assert error.code == "INVALID_REQUEST"
    assert hub.fetched == []
    assert "safetensors" in error.message


async def test_with_no_network_a_new_model_is_unavailable(closed_url, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", closed_url)
    assert "HF_HUB_OFFLINE" in (await start_failure()).message
    monkeypatch.delenv("HF_HUB_OFFLINE")
    error = await start_failure()
    assert error.code == "PROVIDER_UNAVAILABLE"
    assert error.unreachable is True


async def test_a_folder_is_relative_and_must_be_whole(tmp_path):
    model = tmp_path / "project" / "model"
    assert "is no folder" in (await start_failure("./model", model.parent)).message
    model.mkdir(parents=True)
    for name in NEEDED:
        (model / name).touch()
    (model / "model.safetensors.index.json").write_text('{"weight_map": {"a": "two.safetensors"}}')
    error = await start_failure("model", model.parent)
    assert error.code == "INVALID_REQUEST"
    assert f"{model} has no two.safetensors" in error.message


async def test_a_platform_without_mistralrs_is_told_so(tmp_path, monkeypatch):
    (tmp_path / "mistralrs.py").write_text("raise ImportError('no wheel')")
    assert "mistralrs" not in (await start_failure("./x")).message, "the working directory ran"
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path))
    error = await start_failure()
    assert error.code == "PROVIDER_UNAVAILABLE"
    assert error.retryable is False
    assert "needs mistralrs" in error.message


async def test_a_choice_among_tools_is_refused_before_any_load():
    runtime = create_local_runtime(model=MODEL)
    assert isinstance(runtime, SlowToStart)
    with pytest.raises(ModelInvocationError, match="forced") as caught:
        await runtime.invoke(forcing(PERSON).replace(tool_choice=None))
    assert caught.value.code == "INVALID_REQUEST"


@pytest.mark.parametrize("option", ["temprature", "enable_shell", "quantization"])
def test_only_sampling_options_reach_the_engine(option):
    with pytest.raises(UsageError, match=option):
        create_local_runtime(model=MODEL, provider_options={option: 1})


def test_a_history_with_tools_becomes_alternating_text():
    call = {"id": "1", "name": "add"}
    request = ModelInvocationRequest(
        messages=[
            {"role": "user", "content": "Add \ud83d"},
            {"role": "assistant", "content": [{"type": "tool-call", **call, "input": {"a": 1}}]},
            {"role": "tool", "content": [{"type": "tool-result", **call, "output": 2}]},
            {"role": "user", "content": "So?"},
        ]
    )
    assert encode_prompt(request)["messages"] == [
        {"role": "user", "content": "Add \ufffd"},
        {"role": "assistant", "content": 'Called add with {"a":1}'},
        {"role": "user", "content": "Result of add: 2\n\nSo?"},
    ]


def test_the_schema_comes_before_what_differs_between_rows():
    system, user = encode_prompt(forcing(PERSON))["messages"]
    assert '"name"' in system["content"]
    assert user == HELLO[0]
    (merged,) = encode_prompt(forcing(PERSON), has_system_role=False)["messages"]
    assert merged["content"] == f"{system['content']}\n\nHello"


async def test_one_gguf_file_of_a_repository_downloads_alone(hub):
    hub.files = {"m-q4.gguf": b"GGUF four", "m-Q8_0.gguf": b"GGUF eight"}
    assert f"local:{MODEL}/m-Q8_0.gguf" in (await start_failure()).message
    assert "Did you mean 'm-q4.gguf'" in (await start_failure(f"{MODEL}/m-q5.gguf")).message
    assert "not a GGUF file" in (await start_failure(f"{MODEL}/m-q4.gguf")).message
    hub.refusal = (500, "")
    assert "not a GGUF file" in (await start_failure(f"{MODEL}/m-q4.gguf")).message
    assert hub.fetched == ["m-q4.gguf"]
