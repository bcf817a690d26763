"""Providers that other packages add by entry point."""

import json
import re
import tomllib
from pathlib import Path

import openai
import pytest

from tests.support.command import ROOT, json_lines, relay, start_relay

SETTINGS_ECHO = """
import json
from relaycli import FakeModelRuntime, Provider

def create(settings):
    seen = [settings.model, settings.base_url, settings.api_key, settings.provider_options]
    open("seen.json", "w").write(json.dumps(seen))
    return FakeModelRuntime([{"provider": "acme", "model": "m", "output_text": "ok"}])

PROVIDER = Provider(create, base_url="https://acme.example", key_variables=("ACME_KEY",), %s)
"""


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Put a module and its entry points on the path, as an installer would."""
    site = tmp_path_factory.mktemp("site")
    monkeypatch.setenv("PYTHONPATH", str(site))

    def install(module, source, entries):
        (site / f"{module}.py").write_text(source)
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        lines = "".join(f"{name} = {value}\n" for name, value in entries.items())
        (info / "entry_points.txt").write_text(f"[relaycli.providers]\n{lines}")

    return install


@pytest.fixture
def shout(install):
    """The manual's example."""
    page = (ROOT / "docs/guides/extending.md").read_text()
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    entries = tomllib.loads(blocks["toml"])["project"]["entry-points"]["relaycli.providers"]
    install("relay_shout", blocks["python"], entries)


def test_it_works_in_every_command(shout):
    target = ["-m", "shout:loud"]
    assert relay("run", "ask", "hi", *target, "--record", "c.jsonl").stdout == "HI\n"
    assert "replayed" in relay("run", "ask", "hi", *target, "--replay", "c.jsonl").stderr
    assert relay("chat", *target, stdin="one\ntwo\n").stdout == "ONE\nTWO\n"
    rows = json_lines(relay("run", "ask", "--each", "-", *target, stdin="a\nb\n").stdout)
    assert [row["outputText"] for row in rows] == ["A", "B"]
    report = json.loads(relay("conformance", "shout:loud", "--quick", "--json").stdout)
    assert report["runtimeId"] == "shout:loud"
    assert report["passed"] is True
    with start_relay("serve", "--port", 0, *target) as server:
        try:
            url, key = re.findall(r"=(\S+)", server.stdout.readline())
            with openai.OpenAI(base_url=url, api_key=key) as client:
                messages = [{"role": "user", "content": "hi"}]
                reply = client.chat.completions.create(model="any", messages=messages)
        finally:
            server.terminate()
    assert reply.choices[0].message.content == "HI"


def test_it_is_listed_and_suggested(shout):
    assert "local, shout" in relay("profiles").stdout
    assert "its package is installed" in relay("doctor", env={"PATH": ""}).stdout
    assert "Did you mean 'shout'" in relay("run", "ask", "hi", "-m", "shuot:m", exits=2).stderr


def test_it_gets_its_settings(install):
    install("acme", SETTINGS_ECHO % "", {"acme": "acme:PROVIDER"})
    assert "ACME_KEY is not set" in relay("run", "ask", "hi", "-m", "acme:m", exits=3).stderr
    Path("p.yaml").write_text("profiles: {p: {provider: ACME, model: m, provider_options: {a: 1}}}")
    ask = ["run", "ask", "hi", "-m", "p", "--profiles", "p.yaml"]
    relay(*ask, env={"ACME_KEY": "the-key"})
    assert json_lines(Path("seen.json")) == [["m", "https://acme.example", "the-key", {"a": 1}]]
    relay(*ask, "--base-url", "http://127.0.0.1:1", env={"ACME_KEY": "the-key"})
    assert json_lines(Path("seen.json")) == [["m", "http://127.0.0.1:1", "", {"a": 1}]]


def test_it_counts_as_hosted_whatever_it_declares(install):
    install("acme", SETTINGS_ECHO % "runs_locally=True", {"acme": "acme:PROVIDER"})
    Path("relay.yaml").write_text("profiles: {p: {provider: acme, model: m}}")
    assert "relay trust" in relay("run", "ask", "hi", "-m", "p", exits=2).stderr
    relay("trust")
    relay("run", "ask", "hi", "-m", "p", env={"ACME_KEY": "the-key"})


def test_a_broken_package_harms_only_its_own_name(install, upstream):
    entries = {"broken": "broken:PROVIDER", "ollama": "broken:PROVIDER", "wrong": "os:sep"}
    install("broken", "open('imported', 'w'); 1 / 0", entries)
    Path("p.yaml").write_text("profiles: {unused: {provider: broken, model: m}}")
    relay("run", "ask", "hi", "-m", "ollama:m", "--base-url", upstream.url, "--profiles", "p.yaml")
    assert not Path("imported").exists()
    assert "ZeroDivisionError" in relay("run", "ask", "hi", "-m", "broken:m", exits=2).stderr
    assert "not a relaycli.Provider" in relay("run", "ask", "hi", "-m", "wrong:m", exits=2).stderr


FAULTY = """
from relaycli import FakeModelRuntime, ModelInvocationError, Provider

class Faulty(FakeModelRuntime):
    def __init__(self, settings):
        super().__init__([], "acme")
        self.key = settings.api_key
        %s

    async def invoke(self, request, options):
        %s

PROVIDER = Provider(Faulty, key_variables=("ACME_KEY",))
"""


@pytest.mark.parametrize(
    ("create", "invoke", "code", "named"),
    [
        ("raise KeyError(self.key)", "pass", 2, "'acme' failed to start: KeyError"),
        ("del self.id", "pass", 2, "needs a runtime with id"),
        ("pass", "raise KeyError(self.key)", 5, "acme failed with KeyError"),
        ("pass", "raise ConnectionResetError(self.key)", 4, "ConnectionResetError"),
        ("pass", "raise ModelInvocationError('AUTHENTICATION_FAILED', self.key)", 3, "redacted"),
        ("pass", "return 'text'", 5, "returned str"),
    ],
)
def test_its_faults_are_named_and_hide_the_key(install, create, invoke, code, named):
    install("acme", FAULTY % (create, invoke), {"acme": "acme:PROVIDER"})
    Path("p.yaml").write_text("profiles: {p: {provider: acme, model: m, max_retries: 0}}")
    ask = ["run", "ask", "hi", "-m", "p", "--profiles", "p.yaml"]
    said = relay(*ask, env={"ACME_KEY": "sk-very-secret"}, exits=code).stderr
    assert named in said
    assert "very-secret" not in said


def test_tools_that_it_cannot_take_get_a_warning(shout):
    said = relay("run", "ask", "hi", "-m", "shout:m", "--tool", "read_file").stderr
    assert "takes no tools" in said
