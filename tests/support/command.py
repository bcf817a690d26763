"""Running `relay` as a real process."""

import atexit
import functools
import itertools
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from relaycli.core.advice import Advice
from tests.support.system import IS_WINDOWS

RELAY = [sys.executable, "-m", "relaycli"]
ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent
DATA = ROOT / "tests" / "data"


@functools.cache
def fork_servers():
    """Addresses to take in turn. There are two, so that runs differ in how they hash strings."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    addresses = [str(folder / name) for name in "12"]
    for address in addresses:
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            server = subprocess.Popen(
                [sys.executable, "-P", SUPPORT / "fork_server.py", str(listener.fileno())],
                env={"LANG": "C.UTF-8"},
                stdin=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        atexit.register(server.kill)
    return itertools.cycle(addresses)


def forked_relay(variables):
    """`RELAY`, but quicker to start, unless `variables` would change how Python itself starts."""
    is_usual = not IS_WINDOWS and variables.get("LANG", "C.UTF-8") == "C.UTF-8"
    if not is_usual or any(name.startswith(("PYTHON", "LC_", "LD_", "TZ")) for name in variables):
        return RELAY
    return [sys.executable, "-IS", SUPPORT / "fork_client.py", next(fork_servers())]


def relay(*args, stdin="", env=None, exits=0, timeout=120):
    """Run the command in the test's folder, and hold it to its exit code and to no traceback."""
    variables = {**os.environ, **(env or {})}
    done = subprocess.run(
        [*forked_relay(variables), *map(str, args)],
        input=stdin if isinstance(stdin, bytes) else stdin.encode(),
        env=variables,
        capture_output=True,
        timeout=timeout,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    if IS_WINDOWS and args[:1] == ("exec",):  # These are the line ends of the command itself.
        done.stdout, done.stderr = (t.replace("\r\n", "\n") for t in (done.stdout, done.stderr))
    assert "Traceback" not in done.stderr, done.stderr
    assert_worded_for_the_command(done.stderr)
    assert exits is None or done.returncode == exits, done.stderr
    return done


def assert_worded_for_the_command(text):
    """An f-string around a message loses its advice, which then shows in Python's spelling."""
    assert [advice for advice in Advice if advice in text] == [], text


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_running(pid):
    if IS_WINDOWS:
        import psutil

        return int(pid) in psutil.pids()
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


def start_relay(*args, **settings):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*RELAY, *map(str, args)], text=True, **pipes | settings)


def shell(script):
    """Run a bash script in which `relay` is the command."""
    prelude = f'relay() {{ {shlex.join(RELAY)} "$@"; }}; export -f relay\n'
    done = subprocess.run(
        ["bash", "-c", prelude + script], capture_output=True, text=True, input=""
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def json_lines(source):
    text = source.read_text() if isinstance(source, Path) else source
    return [json.loads(line) for line in text.split("\n") if line]


def tool_runs():
    log = Path("runs.log")
    return len(log.read_text().splitlines()) if log.exists() else 0


def steady(text):
    """Output without what changes from run to run."""
    text = re.sub(r"\b[\d.,]+ m?s\b", "TIME", text.replace(str(Path.cwd()), "DIR"))
    return re.sub(r"127\.0\.0\.1:\d+", "SERVER", text)
