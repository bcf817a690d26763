"""The seeded storm, through the pass-through."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.command import relay
from tests.support.provider import CHAT, KEY, passing_through, question
from tests.support.storm import CALLS, stormy

ROUTES = (CHAT, "/openai/v1/responses", "/anthropic/v1/messages")
FILE = Path("calls.jsonl")


def send_all(served):
    def send(number):
        body = question(f"question {number}", stream=number % 2 == 0)
        got = served.send(ROUTES[number % 3], body)
        return got.status, got.data, got.is_cut

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(send, range(CALLS)))


def test_whatever_a_provider_does_is_passed_on_once_and_replayed(provider):
    provider.script(stormy(3, hangs=0))
    with passing_through(provider, "--record", FILE) as served:
        live = send_all(served)
    assert len(provider.requests) == CALLS
    provider.stop()
    with passing_through(None, "--replay", FILE) as served:
        replayed = send_all(served)
    for first, again in zip(live, replayed, strict=True):
        # A connection that was dropped before any response leaves nothing to record.
        assert again[0] == 400 if first[0] == 502 else again == first
    kinds = Counter((status, is_cut) for status, _, is_cut in live)
    print(dict(kinds))
    assert {(200, False), (200, True), (429, False), (502, False)} <= set(kinds)
    assert KEY not in FILE.read_text()
    assert re.search(r"verified\n$", relay("replay", FILE).stdout)
