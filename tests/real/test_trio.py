"""The library under trio."""

import os

from tests.real.conftest import output_of
from tests.support.command import ROOT
from tests.support.upstream import Reply

PROGRAM = """
import sys, trio
from relaycli import Runner, SessionOptions, send

async def main():
    profile = {"provider": "openai-compatible", "model": "m", "base_url": sys.argv[1]}
    async with Runner({"p": profile | {"request_timeout_ms": 1500}}) as runner:
        for _ in range(2):
            print((await send(runner, SessionOptions(profile="p"), ["hi"])).text)

trio.run(main)
"""


def test_a_silent_call_is_tried_again_and_a_slow_one_is_not(upstream):
    upstream.script(Reply("late", delay=60), Reply("slow", pace=0.5), Reply("quick"))
    python, own = ROOT / ".real/notebook/bin/python", {"PYTHONPATH": str(ROOT)}
    printed = output_of(python, "-c", PROGRAM, upstream.url, env=os.environ | own)
    assert printed.split() == ["slow", "quick"]
    assert len(upstream.requests) == 3
