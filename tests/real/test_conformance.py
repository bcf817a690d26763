"""`relay conformance` through the real harness CLIs, a real Ollama and the embedded model."""

import json
from pathlib import Path

import pytest

from tests.conformance import sdk
from tests.conformance.model import Model
from tests.real.harnesses import HARNESSES, KEY, wire_harness
from tests.support.command import relay
from tests.support.serving import TOKEN, serving
from tests.support.upstream import Failure

NO_HARNESS_HAS = {"token-limit", "stop-sequence", "auto-tool", "parallel-calls"}
UNSUPPORTED = {
    "claude-code": NO_HARNESS_HAS,
    "codex": NO_HARNESS_HAS | {"streaming", "pdf"},
    "opencode": NO_HARNESS_HAS | {"streaming", "image", "pdf"},
}


def examine(*args, exits=None):
    done = relay("conformance", *args, "--json", exits=exits, timeout=1800)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["passed"] else 1)
    return report, {probe["name"]: probe["verdict"] for probe in report["probes"]}


def target(**profile):
    patient = {**profile, "request_timeout_ms": 900_000}
    Path("p.yaml").write_text(json.dumps({"profiles": {"it": patient}}))
    return ["it", "--profiles", "p.yaml"]


def wired(name, upstream, tmp_path):
    return target(**wire_harness(name, upstream.origin, tmp_path))


@pytest.mark.parametrize("name", HARNESSES)
def test_a_harness_with_an_honest_model(name, upstream, tmp_path):
    upstream.script(Model())
    options = ["--strict", "--record", "kept.jsonl"]
    report, verdicts = examine(*wired(name, upstream, tmp_path), *options, exits=0)
    others = {probe: verdict for probe, verdict in verdicts.items() if verdict != "pass"}
    assert others == dict.fromkeys(UNSUPPORTED[name], "unsupported"), report
    assert {"emulated-auto-tool", "emulated-tool-result"} <= verdicts.keys()
    assert "What is the code word?" in relay("replay", "kept.jsonl").stdout
    assert KEY not in json.dumps(report) + Path("kept.jsonl").read_text()


@pytest.mark.parametrize("name", HARNESSES)
def test_a_refused_login_ends_the_run(name, upstream, tmp_path):
    upstream.script(Failure(401, "invalid api key"))
    report, verdicts = examine(*wired(name, upstream, tmp_path), exits=1)
    assert "Log in with" in report["checks"][-1]["detail"]
    assert report["calls"] == 1
    assert verdicts == {}


def test_ollama(ollama):
    only = "token-limit,other-token-limit,nested-schema,auto-tool,usage,unknown-model,long-prompt"
    served = target(
        provider="ollama", model=ollama.model, base_url=ollama.url, max_output_tokens=64
    )
    report, verdicts = examine(*served, "--only", only, exits=1)
    assert all(check["passed"] for check in report["checks"])
    # It refuses tools for a model whose template has none, and cuts a long prompt silently.
    failed = {name for name, verdict in verdicts.items() if verdict == "fail"}
    assert failed == {"auto-tool", "long-prompt"}, report
    assert verdicts["usage"] == verdicts["unknown-model"] == "pass"
    assert verdicts["other-token-limit"] == verdicts["nested-schema"] == "worked-around"
    findings = {finding["probes"][0]: finding for finding in report["findings"]}
    assert "does not support tools" in sdk.outcome(findings["auto-tool"])
    assert "OLLAMA_CONTEXT_LENGTH" in findings["long-prompt"]["fix"]
    assert "context_window_tokens" not in report["suggestedProfile"]


def test_relay_serve_before_ollama(ollama):
    only = "other-token-limit,stop-sequence,forced-tool,strict-tool,cut-call,unstreamed,wire-format"
    with serving("-m", f"ollama:{ollama.model}", "--base-url", ollama.url) as served:
        options = target(
            provider="openai-compatible",
            model="any",
            base_url=served.url,
            headers={"x-api-key": TOKEN},
            max_output_tokens=64,
        )
        _, verdicts = examine(*options, "--only", only, "--strict", exits=0)
    assert verdicts["other-token-limit"] == verdicts["wire-format"] == "pass"


def test_the_embedded_model(demo_model):
    only = "token-limit,nested-schema,auto-tool,streaming,usage,unknown-model,cancellation"
    embedded = target(provider="local", model=str(demo_model), max_output_tokens=64)
    _, verdicts = examine(*embedded, "--only", only, exits=0)
    assert verdicts["auto-tool"] == "unsupported"
    assert verdicts["usage"] == verdicts["unknown-model"] == "pass"
