"""Forks `relay` processes from one that has done the imports, which take most of a run's time.

`fork_client.py` is the other end. `start_relay`, `shell` and the terminal tests start from cold.
"""

import gc
import marshal
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

MODULES = """
    anyio._backends._asyncio anyio.abc anyio.from_thread httpcore2 httpx2 jinja2.sandbox jsonschema
    orjson platformdirs pydantic.fields pydantic.json_schema pydantic.main pydantic.type_adapter
    regex rich.console rich.markdown rich.table starlette.requests starlette.responses typer
    uvicorn yaml
    relaycli.cli.commands.run relaycli.cli.dispatch relaycli.engine.stack
    relaycli.models.backends.adaptive relaycli.models.wire.chat.client relaycli.project.project
    relaycli.runs.batch.batch relaycli.store.cassette
"""


def serve(listener):
    """Return only in a process that is to run a command."""
    while True:
        client, _ = listener.accept()
        if not os.fork():
            listener.close()
            return supervise(client)
        client.close()


def supervise(client):
    """Pass the client's signals to the command, and the command's exit code to the client."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    with client.makefile("rb") as message:
        job = marshal.load(message)
    if not (command := os.fork()):
        client.close()
        return become(streams, *job)

    def pass_signals():
        while number := client.recv(1):
            os.kill(command, number[0])
        with suppress(ProcessLookupError):
            os.kill(command, signal.SIGKILL)

    client.send(b"!")
    threading.Thread(target=pass_signals, daemon=True).start()
    code = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
    client.send(b"%d" % code)
    os._exit(0)


def become(streams, arguments, folder, variables):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # Python chose how to buffer and whether to seek by the server's own streams.
    sys.stdin = sys.__stdin__ = open(0, closefd=False, errors="surrogateescape")  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False, errors="surrogateescape")  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, closefd=False, errors="backslashreplace")  # noqa: SIM115
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[1:] = arguments


for module in MODULES.split():
    import_module(module)
gc.freeze()
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
serve(socket.socket(fileno=int(sys.argv[1])))
runpy.run_module("relaycli", run_name="__main__", alter_sys=True)
