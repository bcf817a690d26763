"""The guard of one recorder: it starts a command under the filter, and answers its attempts."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.from_thread import BlockingPortal

from relaycli.core.plumbing.tasks import background_tasks
from relaycli.recorder.direct import DirectConnections, address_of
from relaycli.recorder.guard.keeper import start_keeper
from relaycli.recorder.guard.seccomp import (
    Attempt,
    Listener,
    UnsupportedError,
    destination_of,
    install,
)

_T = TypeVar("_T")

ReadDestination = Callable[[Attempt], tuple[str, int] | None]

OFF = {"RELAY_GUARD": "off"}
"""A user turns the guard off with this. It also has Python's hook watch sockets in its place."""

# A thread that has been joined takes a moment to leave the kernel.
_MILLISECONDS_TO_END = 20
_SCRIPT = re.compile(r"[\w./@-]+\.(py|[cm]?[jt]s|jar|java|rb|pl|php|sh)")


class Guard:
    """Use it on the event loop that runs `serving`, apart from `call`."""

    def __init__(self, direct: DirectConnections, environment: Mapping[str, str]) -> None:
        self.is_wanted = not OFF.items() <= environment.items()
        self.obstacle = "" if self.is_wanted else "RELAY_GUARD is off"
        """Why it is not enforced, if it is not."""
        self._direct = direct
        self._listener: Listener | None = None
        self._read: ReadDestination = destination_of
        self._thread: ThreadPoolExecutor | None = None
        self._tasks: TaskGroup | None = None

    @property
    def warning(self) -> str | None:
        """Says so if it is not enforced."""
        if not self.obstacle:
            return None
        return f"The guard against live calls was not enforced: {self.obstacle}."

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        try:
            async with background_tasks() as self._tasks:
                yield
        finally:
            self._release()

    def start(self) -> dict[str, str]:
        """Filter a thread of its own, so that relay stays free. Return a command's variables."""
        if self.is_wanted:
            self._thread = ThreadPoolExecutor(1, "relay-guarded")
            try:
                self.watch(self._thread.submit(install).result())
            except UnsupportedError as error:
                self.obstacle = str(error)
        return OFF if self.obstacle else {}

    def watch(self, listener: int, read: ReadDestination = destination_of) -> None:
        """Answer a filter's attempts from now on."""
        self._listener, self._read = Listener(listener), read
        asyncio.get_running_loop().add_reader(listener, self._take_attempt, self._listener)

    def call(self, function: Callable[[], _T]) -> _T:
        """Call a function so that the processes which it starts are guarded."""
        if not self._thread:
            return function()
        return self._thread.submit(function).result()

    async def run(self, function: Callable[[], Awaitable[_T]]) -> _T:
        """Like `call`, for an async function. It gets an event loop of its own."""
        if not self._thread:
            return await function()
        async with _portal_on(self._thread) as portal:
            return await asyncio.wrap_future(portal.start_task_soon(function))

    def _take_attempt(self, listener: Listener) -> None:
        """A callback, not a task: the command waits for this on each of its connections."""
        try:
            attempt = listener.receive()
        except EOFError:
            asyncio.get_running_loop().remove_reader(listener.descriptor)
            return
        if not attempt:
            return
        process = partial(_process_name, attempt.thread)
        try:
            destination = self._read(attempt)
        except PermissionError:
            self._direct.note_unseen(process())
            destination = None
        if destination and not self._direct.is_free(address_of(*destination)):
            assert self._tasks
            self._tasks.start_soon(self._judge, listener, attempt, destination, process())
        else:
            listener.answer(attempt, is_refused=False)

    async def _judge(
        self, listener: Listener, attempt: Attempt, destination: tuple[str, int], process: str
    ) -> None:
        is_refused = True
        try:
            is_refused = bool(await self._direct.judge(address_of(*destination), process))
        finally:
            listener.answer(attempt, is_refused=is_refused)

    def _release(self) -> None:
        if self._thread:
            self._thread.shutdown()
        if not self._listener:
            return
        asyncio.get_running_loop().remove_reader(self._listener.descriptor)
        if not self._listener.is_abandoned(_MILLISECONDS_TO_END):
            with suppress(OSError):
                start_keeper(self._listener, self._direct.refused_ports())
        self._listener.close()


@asynccontextmanager
async def _portal_on(thread: ThreadPoolExecutor) -> AsyncIterator[BlockingPortal]:
    """Run an event loop on a thread. Leaving the block cancels its tasks, and waits for them."""
    opened: Future[BlockingPortal] = Future()

    async def serve() -> None:
        async with BlockingPortal() as portal:
            opened.set_result(portal)
            await portal.sleep_until_stopped()

    ended = thread.submit(anyio.run, serve)
    either: list[Future[Any]] = [opened, ended]
    wait(either, return_when=FIRST_COMPLETED)
    if ended.done():
        ended.result()
    portal = opened.result()
    try:
        yield portal
    finally:
        portal.start_task_soon(portal.stop, True)
        with anyio.CancelScope(shield=True):
            await asyncio.wrap_future(ended)


def _process_name(thread: int) -> str:
    """Name a thread's program and its script. Its other arguments may hold secrets."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{thread}/status").read_text(errors="replace")
        pid = re.findall(r"Tgid:\s*(\d+)", status)[0]
        program, *arguments = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
        scripts = [each for each in arguments if _SCRIPT.fullmatch(each)]
        words = [program.partition(" ")[0], *scripts[:1]]
        return f"{' '.join(Path(word).name for word in words)} (pid {pid})"
    return "a process"
