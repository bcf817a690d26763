"""The programs that the peers run."""

LITELLM_LOOP = """
import asyncio, os, sys, time
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_OFFLINE_MODE="True")
import litellm

async def main(url, calls):
    numbers = iter(range(calls))
    async def worker():
        for number in numbers:
            messages = [{"role": "user", "content": f"row {number}"}]
            await litellm.acompletion("openai/m", messages, api_base=url, api_key="none")
    await asyncio.gather(*(worker() for _ in range(64)))

asyncio.run(main(sys.argv[1], int(sys.argv[2])))
"""

NODE_REPLAY = """
import { readFileSync } from "node:fs";
import { ReplayModelRuntime } from "@kontourai/relay";
const records = readFileSync(process.argv[1], "utf8").split("\\n").filter(Boolean).map(JSON.parse);
const runtime = new ReplayModelRuntime(records);
for (const record of records) await runtime.invoke(record.request);
"""

# Both tests time themselves, from opening the cassette to the last answer.
RELAY_TEST = """
import os, pathlib, time

def test_calls(request):
    started = time.perf_counter()
    relay = request.getfixturevalue("relay")
    for number in range(1000):
        assert relay.send([f"row {number}"]).text == "Hello."
    pathlib.Path("seconds").write_text(str(time.perf_counter() - started))
"""

VCRPY_TEST = """
import os, pathlib, time, requests, vcr

def test_calls():
    started, done = time.perf_counter(), 0
    with vcr.use_cassette("vcr.yaml", match_on=["method", "uri", "body"], record_mode=os.environ["MODE"]):
        while done < 1000 and (os.environ["MODE"] == "all" or time.perf_counter() - started < 200):
            body = {"model": "m", "messages": [{"role": "user", "content": f"row {done}"}]}
            assert requests.post(os.environ["URL"], json=body).json()["choices"]
            done += 1
    pathlib.Path("seconds").write_text(f"{time.perf_counter() - started} {done}")
"""  # noqa: E501
