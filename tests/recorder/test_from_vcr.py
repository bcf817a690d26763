"""`pytest --relay-from-vcr`, on suites that real vcrpy has recorded."""

import gzip
from pathlib import Path

import pytest
import yaml

from relaycli.core.errors import CassetteError
from relaycli.recorder.vcr_cassette import read_interactions
from tests.recorder.test_capture import APP, prompts, run_pytest, write_suite
from tests.support.provider import KEY, counting, echo

SDK_APP = """
import asyncio, os, aiohttp, openai, requests

def messages(text):
    return [{"role": "user", "content": text}]

def ask(text):
    reply = openai.OpenAI().chat.completions.create(model="m", messages=messages(text))
    return reply.choices[0].message.content

def stream(text):
    create = openai.OpenAI().chat.completions.create
    chunks = create(model="m", messages=messages(text), stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

def post(text):
    reply = requests.post(URL, json={"model": "m", "messages": messages(text)})
    return reply.json()["choices"][0]["message"]["content"]

async def post_async(text):
    async with aiohttp.ClientSession() as session:
        reply = await session.post(URL, json={"model": "m", "messages": messages(text)})
        return (await reply.json())["choices"][0]["message"]["content"]
"""
SDK_TESTS = """
pytestmark = pytest.mark.vcr

def test_the_same_twice(): assert [ask("Roll"), ask("Roll")] == ["1", "2"]

@pytest.mark.parametrize("text", ["a/b"])
def test_stream(text): assert stream(text) == "3"

class TestOthers:
    def test_requests(self): assert post("Be polite.") == "4"
    def test_aiohttp(self): assert asyncio.run(post_async("Hi")) == "5"
"""
WITH_VCR = ("relay", "recording")


def hide_vcrpy():
    Path("conftest.py").write_text("import sys; sys.modules['vcr'] = None")


def test_a_suite_moves_with_one_command_and_then_needs_no_vcrpy(provider):
    provider.script(counting())
    app = f"{SDK_APP}\nURL = '{provider.url}/chat/completions'"
    write_suite(SDK_TESTS, app)
    Path("pytest.ini").write_text("[pytest]\nfilterwarnings = ignore")
    quiet = "-W", "ignore"
    said = run_pytest("--record-mode=once", *quiet, env=provider.variables, plugins=WITH_VCR)
    assert "4 passed" in said, said
    theirs = {path: path.read_text() for path in Path().rglob("*.yaml")}
    assert "!!binary" in "".join(theirs.values())
    provider.stop()

    Path("app.py").write_text(app)
    Path("test_app.py").write_text(Path("test_app.py").read_text().replace("polite", "brief"))
    said = run_pytest("--relay-from-vcr", "--block-network", *quiet, plugins=WITH_VCR)
    assert "4 passed" in said, said
    assert "5 recorded" in said
    assert "1 test had drifted" in said
    assert "TestOthers::test_requests: messages[0].content: Be [-polite.-]{+brief.+}" in said
    assert "relay_capture = true" in said
    assert {path: path.read_text() for path in theirs} == theirs
    assert KEY not in "".join(path.read_text() for path in Path().rglob("*.jsonl"))

    for path in theirs:
        path.unlink()
    hide_vcrpy()
    Path("pytest.ini").write_text("[pytest]\nrelay_capture = true\nrelay_offline = true")
    assert "4 passed" in run_pytest("--strict-markers", *quiet)


def test_cassettes_that_tests_and_fixtures_open_themselves(provider):
    provider.script(echo)
    tests = """
import vcr
own = vcr.VCR(serializer="json", record_mode="once", drop_unused_requests=True)

@pytest.fixture(scope="module")
def topic():
    with own.use_cassette("tapes/topic.json"):
        return ask("Topic")

@own.use_cassette("tapes/one.json")
def test_one(topic):
    for text in os.environ.get("TEXTS", "a b c").split():
        assert ask(text) == f"You said: {text}"

def test_no_cassette(): ask_or_shrug("New")
"""
    write_suite(tests)
    assert "2 passed" in run_pytest("-o", "relay_capture=0", env=provider.variables)
    calls, theirs = len(provider.requests), Path("tapes/one.json").read_text()
    said = run_pytest("--relay-from-vcr", env=provider.variables | {"TEXTS": "c a"})
    assert "1 failed, 1 passed" in said, said
    assert "No vcrpy cassette was found" in said
    assert "drifted" not in said
    assert prompts() == {"fixture-topic": ["Topic"], "test_one": ["c", "a"]}
    assert Path("tapes/one.json").read_text() == theirs
    said = run_pytest("--relay-from-vcr", "-k", "one", env={"TEXTS": "a b c d"})
    assert "one.json has no answer left" in said
    assert len(provider.requests) == calls


def test_with_vcrpy_gone_its_cassettes_are_found_in_the_usual_place(provider):
    provider.script(counting())
    write_suite("@pytest.mark.vcr\ndef test_it(): assert ask('Hi') == '1'", APP)
    flags = "--record-mode=once", "-o", "relay_capture=0"
    assert "1 passed" in run_pytest(*flags, env=provider.variables, plugins=WITH_VCR)
    provider.stop()
    Path("vcr.py").write_text("raise ImportError")
    assert "1 recorded" in run_pytest("--relay-from-vcr", "-n", "1")
    Path("cassettes/test_app/test_it.yaml").unlink()
    assert "1 replayed" in run_pytest("--relay-from-vcr")
    assert prompts() == {"test_it": ["Hi"]}


@pytest.mark.parametrize(
    "response",
    [
        {"status": {"code": 200}, "body": {"string": gzip.compress("é".encode())}},
        {"status": {"code": 200}, "body": {"string": "é"}},
        {"status_code": 200, "content": "é"},
    ],
)
def test_a_body_is_read_whether_or_not_its_stub_decoded_it(response):
    request = {"method": "GET", "uri": "https://a.example/", "body": None, "headers": {}}
    headers = {"headers": {"Content-Encoding": ["gzip"], "Link": ["<a>", "<b>"]}}
    interactions = [{"request": request, "response": response | headers}]
    text = yaml.dump({"interactions": interactions}).replace("GET", "!!python/unicode GET")
    Path("a.yaml").write_text(text)
    [read] = read_interactions(Path("a.yaml"))
    assert read.response.body.decode() == "é"
    assert read.response.headers == [("link", "<a>"), ("link", "<b>")]


@pytest.mark.parametrize("text", ["", "a: [", "interactions: [{}]", "interactions: 7", "\0"])
def test_a_file_that_is_no_cassette_is_named(text):
    Path("a.yaml").write_text(text)
    with pytest.raises(CassetteError, match=r"Cannot read the vcrpy cassette a\.yaml"):
        read_interactions(Path("a.yaml"))
