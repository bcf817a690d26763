"""Children, with Python in place of the shell scripts of other tests. This runs on all systems."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

from relaycli.core.plumbing.process import OutputLimitError, run_process
from relaycli.core.plumbing.worker import OutOfMemoryError, Worker, WorkerError
from relaycli.core.system.signals import alarm
from tests.support.command import is_running, relay, start_relay, wait_until
from tests.support.system import IS_WINE, only_on_windows

pytestmark = pytest.mark.anyio

FAMILY = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print(os.getpid(), child.pid, flush=True)
"""
WAIT = "time.sleep(600)"


def python(code):
    return [sys.executable, "-c", code]


def wait_for_the_end_of(pids):
    assert len(pids) == 2
    wait_until(lambda: not any(is_running(int(pid)) for pid in pids))


async def test_a_childs_text_is_the_same_everywhere():
    echo = "print(input().upper()); raise SystemExit(3)"
    done = await run_process(python(echo), stdin="é ✓ 日本\n".encode())
    assert (done.stdout, done.exit_code) == ("É ✓ 日本\n", 3)


async def test_a_child_need_not_read_its_input():
    assert (await run_process(python("print(1)"), stdin=b"x" * 5_000_000)).stdout == "1\n"


async def test_endless_output_is_refused():
    with pytest.raises(OutputLimitError):
        await run_process(python("while True: print('y' * 999)"), max_output_bytes=100_000)


async def test_what_a_finished_child_leaves_running_is_ended():
    wait_for_the_end_of((await run_process(python(FAMILY))).stdout.split())


async def test_cancelling_ends_a_family():
    said = bytearray()

    def cancel(chunk):
        said.extend(chunk)
        if said.endswith(b"\n"):
            scope.cancel()

    with anyio.CancelScope() as scope:
        await run_process(python(FAMILY + WAIT), on_stdout=cancel)
    wait_for_the_end_of(said.split())


def test_a_worker_that_computes_for_too_long_is_stopped_and_replaced():
    worker = Worker(cpu_seconds=1)
    with pytest.raises(WorkerError, match="ran past the limit of 1 s"):
        worker.call(pow, 9, 9**9)
    assert worker.call(pow, 2, 3) == 8


@only_on_windows
@pytest.mark.skipif(IS_WINE, reason="Wine does not enforce a job's limit on memory")
def test_a_worker_gets_no_more_than_its_memory():
    with pytest.raises(OutOfMemoryError):
        Worker(cpu_seconds=60, memory_bytes=2**28).call(os.urandom, 2**29)


def test_an_alarm_wakes_a_sleeper():
    def ring():
        raise TimeoutError

    with pytest.raises(TimeoutError), alarm(1, ring):
        time.sleep(600)


@only_on_windows
def test_killing_relay_ends_the_command_of_exec():
    with start_relay("exec", "--record", "calls.jsonl", "--", *python(FAMILY + WAIT)) as process:
        pids = process.stdout.readline().split()
        process.kill()
    wait_for_the_end_of(pids)


@only_on_windows
def test_killing_relay_ends_a_tool(server, configure):
    from tests.support.upstream import Reply

    note = "open('pids', 'w').write(f'{os.getpid()} {child.pid}')\n"
    configure(add={"command": python(FAMILY + note + WAIT)})
    server.script(Reply(calls=[("add", {"a": 1, "b": 2})]))
    with start_relay("run", "ask", "Add.", "--tool", "add", "--yes") as process:
        pids = wait_until(lambda: Path("pids").exists() and Path("pids").read_text().split())
        process.kill()
    wait_for_the_end_of(pids)


@only_on_windows
def test_exec_leaves_ctrl_c_to_its_command_and_exits_as_that_does():
    script = "print(flush=True); input(); raise SystemExit(7)"
    command = ["exec", "--record", "calls.jsonl", "--", *python(script)]
    with start_relay(*command, stdin=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate("\n")[1]
    assert process.returncode == 7
    relay("exec", "--record", "calls.jsonl", "--", "no-such-program", exits=127)
