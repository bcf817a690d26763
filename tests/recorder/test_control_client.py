"""The plugin's connections to the recorder."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from relaycli.bridges.capture.recorder import RecorderProcess
from tests.support.command import RELAY


@pytest.fixture
def recorder():
    with closing(RecorderProcess(RELAY, None)) as started:
        yield started


def open_cassette(recorder):
    return recorder.ask("POST", "cassettes", path="calls.jsonl")["id"]


def test_one_connection_serves_until_it_is_closed(recorder):
    assert [open_cassette(recorder) for _ in range(2)] == ["1", "2"]
    [connection] = recorder._idle[os.getpid()]
    connection.shutdown(socket.SHUT_RDWR)
    assert open_cassette(recorder) == "3"


def test_each_thread_gets_its_own_answer(recorder):
    with ThreadPoolExecutor(8) as threads:
        ids = list(threads.map(open_cassette, [recorder] * 200))
    assert len(set(ids)) == 200
