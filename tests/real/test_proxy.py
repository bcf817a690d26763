"""Real clients that name their own server: directly, through the proxy, and with no server."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from relaycli.models.wire import aws_events
from tests.support.command import RELAY, ROOT, relay
from tests.support.internet import Internet
from tests.support.provider import KEY, Body
from tests.support.upstream import Raw, Reply

WORD = "Five."
HERE = Path(__file__).parent
NODE = ROOT / ".real/node/bin/node"
CLIENTS = [
    *("openai_base_url", "address_from_dotenv", "azure", "mistral", "cohere", "ollama", "vertex"),
    *("groq", pytest.param("litellm", marks=pytest.mark.quick), "bedrock", "node"),
]
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
USAGE = {"inputTokens": 100, "outputTokens": 7, "totalTokens": 107}


def model(request):
    path = request.path
    if path.endswith("/converse"):
        message = {"role": "assistant", "content": [{"text": WORD}]}
        return Raw({"output": {"message": message}, "stopReason": "end_turn", "usage": USAGE})
    if path.endswith("/converse-stream"):
        events = [
            ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": t}}) for t in WORD
        ]
        events += [("messageStop", {"stopReason": "end_turn"}), ("metadata", {"usage": USAGE})]
        frames = (aws_events.as_frame(f"event: {n}\ndata: {json.dumps(e)}\n\n") for n, e in events)
        return Body(b"".join(frames), {"content-type": aws_events.CONTENT_TYPE})
    if path == "/api/chat":
        lines = ({"message": {"role": "assistant", "content": t}, "done": t == "."} for t in WORD)
        return Raw("".join(json.dumps(line) + "\n" for line in lines), "application/x-ndjson")
    if path == "/v2/chat":
        message = {"role": "assistant", "content": [{"type": "text", "text": WORD}]}
        return Raw({"id": "1", "finish_reason": "COMPLETE", "message": message})
    return Raw({"text": "Tides"}) if path.startswith("/find") else Reply(WORD)


@pytest.fixture
def internet():
    with Internet() as internet:
        internet.script(model)
        yield internet


def run(command, env, *flags, **options):
    under = (
        [*RELAY, "exec", flags[0], Path("calls.jsonl").absolute(), *flags[1:], "--"]
        if flags
        else []
    )
    variables = os.environ | QUIET | env
    return subprocess.run(
        [*under, *command],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )


def client(name):
    python = sys.executable if name == "litellm" else ROOT / ".real/clients/bin/python"
    return (
        [NODE, HERE / "fetching_client.mjs"]
        if name == "node"
        else [python, HERE / "addressed_clients.py", name]
    )


def received(server):
    requests, server.requests = server.requests, []
    return [
        (r.headers["host"], r.path, r.data, r.headers.keys() - {"connection"}) for r in requests
    ]


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_gets_the_same_directly_while_recorded_and_on_replay(name, internet):
    address = {"TEST_SERVER": internet.origin}
    live = internet.environment | address | {"TEST_KEY": KEY}
    done = run(client(name), live)
    assert done.stdout == f'"{WORD}"\n', done.stderr
    directly = received(internet)
    done = run(client(name), live, "--record")
    assert (done.returncode, done.stdout) == (0, f'"{WORD}"\n'), done.stderr
    assert received(internet) == directly
    internet.stop()
    done = run(client(name), address, "--replay", "--offline", "--strict")
    assert (done.returncode, done.stdout) == (0, f'"{WORD}"\n'), done.stderr
    assert KEY not in Path("calls.jsonl").read_text()
    assert name == "cohere" or f"assistant  {WORD}" in relay("replay", "calls.jsonl").stdout


def test_an_agent_with_two_providers_and_a_search_tool_replays_offline(internet):
    live = internet.environment | {"TEST_KEY": KEY}
    assert (
        "3 recorded"
        in run(client("agent"), live, "--record", "--record-host", "search.example").stderr
    )
    internet.stop()
    done = run(client("agent"), {}, "--replay", "--offline")
    assert (done.returncode, done.stdout, done.stderr.endswith("3 replayed\n")) == (
        0,
        f'"{WORD}"\n',
        True,
    )
    done = run(client("agent"), {"ALSO_FETCH": "1"}, "--replay", "--offline")
    assert done.returncode
    assert "relay: A connection to news.example was refused" in done.stderr


def test_gemini_cli_replays_in_another_folder(internet, tmp_path):
    def reading(request):
        if "marmalade" in json.dumps(request.body):
            return Reply("It says marmalade.")
        return Reply(calls=[("read_file", {"file_path": "note.txt"})])

    def gemini(name, env, *flags):
        (folder := tmp_path / name).mkdir()
        (folder / "note.txt").write_text("marmalade")
        (settings := tmp_path / f"{name}-home/.gemini").mkdir(parents=True)
        own = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        (settings / "settings.json").write_text(json.dumps(own))
        env = env | {
            "HOME": str(settings.parent),
            "PWD": str(folder),
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        command = [
            NODE,
            ROOT / ".real/node_modules/.bin/gemini",
            "-m",
            "gemini-2.5-flash",
            "-p",
            "What is in note.txt?",
        ]
        done = run(command, env, *flags, cwd=folder)
        assert (done.returncode, done.stdout.strip()) == (0, "It says marmalade."), done.stderr

    internet.script(reading)
    live = internet.environment | {"GEMINI_API_KEY": KEY}
    gemini("direct", live)
    gemini("first", live, "--record", "--mask", "date,uuid,cwd,tmp")
    internet.stop()
    gemini("other", {}, "--replay", "--strict")


MADE_UP = """
import boto3, ollama
from google import genai

def test_gemini(relay):
    client = genai.Client()
    relay.reply("Made up.")
    relay.reply(tool_calls=[("add", {"a": 2})])
    chunks = client.models.generate_content_stream(model="m", contents="Hi")
    assert "".join(chunk.text for chunk in chunks) == "Made up."
    assert client.models.generate_content(model="m", contents="Hi").function_calls[0].args == {"a": 2}

def test_ollama(relay):
    relay.reply("Made up.", tool_calls=[("add", {"a": 2})])
    relay.reply("Whole.")
    *pieces, last = ollama.chat("m", [{"role": "user", "content": "Hi"}], stream=True)
    assert "".join(piece.message.content for piece in pieces) == "Made up."
    assert last.message.tool_calls[0].function.name == "add"
    assert ollama.generate("m", "Hi").response == "Whole."

def test_bedrock(relay):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("bedrock-runtime", "us-east-1", **keys)
    asked = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    for _ in range(2):
        relay.reply("Made up.", tool_calls=[("add", {"a": 2})])
    assert client.converse(**asked)["output"]["message"]["content"][1]["toolUse"]["input"] == {"a": 2}
    events = list(client.converse_stream(**asked)["stream"])
    assert events[1]["contentBlockDelta"]["delta"] == {"text": "Made"}
    assert events[-2]["messageStop"] == {"stopReason": "tool_use"}
"""  # noqa: E501


def test_the_sdks_of_other_formats_take_a_made_up_reply():
    Path("test_made_up.py").write_text(MADE_UP)
    Path("pytest_relaycli").symlink_to(ROOT / "relaycli/bridges/capture")
    # The clients' Python borrows pytest from ours, after its own packages.
    start = f"import sys; sys.path.append({str(Path(pytest.__file__).parents[1])!r}); import pytest"
    command = [ROOT / ".real/clients/bin/python", "-c", f"{start}; sys.exit(pytest.main())"]
    flags = ["-p", "pytest_relaycli.standalone", "--relay-capture", "-o", "relay_offline=true"]
    variables = {"RELAY_COMMAND": shlex.join(RELAY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = run([*command, *flags], variables)
    assert "3 passed" in done.stdout, done.stdout + done.stderr
