"""A command's event loop, and how signals end it."""

import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import anyio

from relaycli.core.runtime import CancelToken
from relaycli.plumbing.tasks import ungrouped

_interruptible: ContextVar[list[CancelToken]] = ContextVar("interruptible")


def stop_signals() -> list[signal.Signals]:
    """List the signals that stop a command. Under nohup, SIGHUP stays ignored."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


def run_async(command: Callable[[], Awaitable[int]]) -> int:
    """Run a command on an event loop. A signal cancels it, so that it can clean up."""
    code = 0
    tokens: list[CancelToken] = []

    async def main() -> None:
        nonlocal code
        _interruptible.set(tokens)
        with anyio.open_signal_receiver(*stop_signals()) as signals:

            async def watch() -> None:
                nonlocal code
                async for number in signals:
                    if number == signal.SIGINT and tokens:
                        tokens[-1].cancel()
                    else:
                        code = 128 + number
                        group.cancel_scope.cancel()

            with ungrouped():
                async with anyio.create_task_group() as group:
                    group.start_soon(watch)
                    code = await command()
                    group.cancel_scope.cancel()

    anyio.run(main)
    return code


@contextmanager
def interruptible() -> Iterator[CancelToken]:
    """Within the block, Ctrl-C cancels this token and not the command."""
    tokens = _interruptible.get()
    tokens.append(CancelToken())
    try:
        yield tokens[-1]
    finally:
        tokens.pop()
