"""The programs that the peers run, and those that show what relay's libraries cost alone."""

LITELLM_LOOP = """
import asyncio, os, sys, time
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_OFFLINE_MODE="True")
import litellm

async def main(url, calls):
    numbers = iter(range(calls))
    async def worker():
        for number in numbers:
            messages = [{"role": "user", "content": f"row {number}"}]
            server = {"api_base": url, "api_key": "none", "stream": "pieces" in url}
            reply = await litellm.acompletion("openai/m", messages, **server)
            if server["stream"]:
                assert "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
    await asyncio.gather(*(worker() for _ in range(64)))

asyncio.run(main(sys.argv[1], int(sys.argv[2])))
"""

BARE_ASK = """
import gc; gc.set_threshold(100_000)
import anyio, httpx2, pydantic, typer

class Reply(pydantic.BaseModel):
    choices: list[dict]

async def ask(text, url):
    async with httpx2.AsyncClient(verify=False) as client:
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        print(Reply.model_validate_json((await client.post(url, json=body)).content))

def main(text: str, url: str):
    anyio.run(ask, text, url)
    gc.freeze()

typer.run(main)
"""

NODE_REPLAY = """
import { readFileSync } from "node:fs";
import { ReplayModelRuntime } from "@kontourai/relay";
const records = readFileSync(process.argv[1], "utf8").split("\\n").filter(Boolean).map(JSON.parse);
const runtime = new ReplayModelRuntime(records);
for (const record of records) await runtime.invoke(record.request);
"""

# An ordinary suite: 200 tests of five calls, each test with a cassette of its own.
RELAY_TESTS = """
import pytest

@pytest.mark.parametrize("case", range(200))
def test_calls(relay, case):
    for number in range(5):
        assert relay.send([f"case {case}, call {number}"]).text == "Hello."
"""

VCRPY_TESTS = """
import os, pytest, requests, vcr

@pytest.mark.parametrize("case", range(200))
def test_calls(case):
    settings = {"match_on": ["method", "uri", "body"], "record_mode": os.environ["MODE"]}
    with vcr.use_cassette(f"vcr/{case}.yaml", **settings):
        for number in range(5):
            messages = [{"role": "user", "content": f"case {case}, call {number}"}]
            reply = requests.post(os.environ["URL"], json={"model": "m", "messages": messages})
            assert reply.json()["choices"][0]["message"]["content"] == "Hello."
"""

INSPECT_EVAL = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
task = Task(dataset=[Sample(input=line.strip()) for line in open("rows.txt")])
server = {"model": "openai-api/local/m", "model_base_url": sys.argv[1]}
[log] = eval(task, max_connections=64, display="none", **server)
assert log.status == "success"
"""

# The same suite for both. The application calls the official SDK, and knows of neither.
SDK_TESTS = """
import contextlib, os, openai, pytest

client = openai.OpenAI(api_key="none")

def recorded(case):
    if not (mode := os.environ.get("VCR_MODE")):
        return contextlib.nullcontext()
    if mode.startswith("cassetter "):
        import cassetter
        settings = {"match_on": ["method", "uri", "json_body"], "record_mode": mode.split()[1]}
        return cassetter.use_cassette(f"cassetter/sdk-{case}.yaml", **settings)
    import vcr
    return vcr.use_cassette(f"vcr/sdk-{case}.yaml", match_on=["method", "uri", "body"], record_mode=mode)

@pytest.mark.parametrize("case", range(200))
def test_calls(case):
    with recorded(case):
        for number in range(5):
            messages = [{"role": "user", "content": f"case {case}, call {number}"}]
            reply = client.chat.completions.create(model="m", messages=messages)
            assert reply.choices[0].message.content == "Hello."
"""  # noqa: E501

# It writes the median time of a request through the proxy that its environment names.
THROUGH_A_PROXY = """
import base64, http.client, json, os, statistics, sys, time
from urllib.parse import urlsplit

proxy, times = urlsplit(os.environ.get("HTTPS_PROXY", f"//localhost:{sys.argv[1]}")), []
client = http.client.HTTPSConnection(proxy.hostname, proxy.port)
if proxy.scheme:
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    client.set_tunnel("localhost", int(sys.argv[1]), {"Proxy-Authorization": f"Basic {login}"})
for number in range(1000):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": f"call {number}"}]})
    started = time.perf_counter()
    client.request("POST", "/v1/chat/completions", body.encode(), {"content-type": "application/json"})
    assert b"Hello." in client.getresponse().read()
    times.append(time.perf_counter() - started)
open("median", "w").write(str(statistics.median(times) * 1000))
"""  # noqa: E501
