"""Both batch services as the real ogx server has them, in front of a scripted model."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml

import relaycli
from tests.support.command import ROOT, free_port, json_lines, relay, start_relay, wait_until
from tests.support.upstream import Failure, Reply, Upstream

MODEL = "up/scripted"
SCHEMA = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'

both = pytest.mark.parametrize("provider", ["openai", "anthropic"])


def ogx_config(model_url, port):
    def provider(kind, **config):
        return [{"provider_id": "up", "provider_type": kind, "config": config}]

    def table(name):
        return {"table_name": name, "backend": "sql"}

    providers = {
        "inference": provider("remote::openai", base_url=model_url, api_key="unused"),
        "files": provider("inline::localfs", storage_dir="files", metadata_store=table("files")),
        "messages": provider("inline::builtin", kvstore={"namespace": "messages", "backend": "kv"}),
        "batches": provider("inline::reference", sqlstore=table("batches")),
    }
    stores = {name: table(name) for name in ("inference", "conversations", "prompts", "connectors")}
    return {
        "version": 2,
        "distro_name": "relay",
        "apis": list(providers),
        "providers": providers,
        "storage": {
            "backends": {
                "kv": {"type": "kv_sqlite", "db_path": "./kv.db"},
                "sql": {"type": "sql_sqlite", "db_path": "./sql.db"},
            },
            "stores": stores | {"metadata": {"namespace": "registry", "backend": "kv"}},
        },
        "server": {"host": "127.0.0.1", "port": port},
    }


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    program, home, port = ROOT / ".real/ogx/bin/ogx", tmp_path_factory.mktemp("ogx"), free_port()
    assert program.exists(), "ogx is not installed; `make test-real` installs it"
    url = f"http://127.0.0.1:{port}/v1"

    def is_up():
        assert server.poll() is None, (home / "log").read_text()
        with suppress(httpx.TransportError):
            return MODEL in httpx.get(f"{url}/models", trust_env=False).text

    with Upstream() as model, (home / "log").open("w") as log:
        (home / "ogx.yaml").write_text(yaml.safe_dump(ogx_config(model.url, port)))
        server = subprocess.Popen(
            [program, "run", "ogx.yaml", "--insecure"],
            cwd=home,
            env={"PATH": os.environ["PATH"], "HOME": str(home)},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            wait_until(is_up, 180)
            yield url, model
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.fixture
def model(running, monkeypatch):
    """The model behind ogx, to which both providers' variables lead."""
    url, model = running
    for vendor in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", url)
        monkeypatch.setenv(f"{vendor}_API_KEY", "unused-by-ogx")
    model.requests.clear()
    model.script(lambda r: Failure(400) if r.prompt == "bad" else Reply(r.prompt.upper()))
    return model


def command(provider, *words):
    Path("rows.json").write_text(json.dumps(words))
    return ["run", "ask", "--each", "rows.json", "-m", f"{provider}:{MODEL}"]


def answers(text):
    return [line.get("outputText") for line in json_lines(text)]


@pytest.mark.parametrize("provider", [pytest.param("openai", marks=pytest.mark.quick), "anthropic"])
def test_a_batch_with_a_bad_row(model, provider):
    done = relay(*command(provider, "red", "bad", "red"), "--provider-batch", exits=1)
    assert answers(done.stdout) == ["RED", None, "RED"]
    assert "scripted failure" in done.stdout
    assert answers(relay(*command(provider, "red", "red")).stdout) == ["RED"] * 2
    assert len(model.requests) == 2


@both
def test_a_repair(model, provider):
    model.script(Reply(value={"n": "one"}), Reply(value={"n": 1}))
    done = relay(*command(provider, "one"), "--provider-batch", "--schema", SCHEMA)
    assert json.loads(done.stdout)["output"] == {"n": 1}
    assert done.stderr.count("Sent 1 request") == 2


@both
def test_a_batch_whose_id_was_lost_is_found_again(model, provider):
    model.script(lambda request: Reply(request.prompt.upper(), delay=2))
    batched = [*command(provider, "red", "green"), "--provider-batch"]
    with start_relay(*batched) as run:
        assert run.stderr.readline().startswith("Sent 2 requests")
        run.kill()
    (path,) = Path.home().glob(".local/share/relay/provider-batches/*/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"batchId": ""}))
    done = relay(*batched)
    assert answers(done.stdout) == ["RED", "GREEN"]
    assert "Sent" not in done.stderr
    assert len(model.requests) == 2


@both
@pytest.mark.anyio
async def test_the_contract(running, model, provider):
    runtime = relaycli.create_model_runtime_profile(
        provider, MODEL, api_key="", base_url=running[0]
    )
    requests = [
        relaycli.ModelInvocationRequest(messages=[{"role": "user", "content": text}])
        for text in ("red", "bad")
    ]
    report = await relaycli.check_physical_batch_conformance(
        runtime, requests, require_mixed_outcomes=True
    )
    assert report.passed, report
