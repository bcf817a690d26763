"""A command's event loop, and how signals end it."""

import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import anyio

from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.plumbing.tasks import background_tasks
from relaycli.core.runtime import CancelToken
from relaycli.core.system.signals import receiving_stop_signals

_interrupt_tokens: ContextVar[list[CancelToken]] = ContextVar("interrupt_tokens")
_stop_callbacks: ContextVar[list[Callable[[], object]]] = ContextVar("stop_callbacks")


def run_async(command: Callable[[], Awaitable[int]]) -> int:
    """Run a command on an event loop. A signal cancels it, so that it can clean up."""
    code = 0
    tokens: list[CancelToken] = []
    stop_callbacks: list[Callable[[], object]] = []

    async def main() -> None:
        nonlocal code
        _interrupt_tokens.set(tokens)
        _stop_callbacks.set(stop_callbacks)
        with receiving_stop_signals() as signals:

            async def watch() -> None:
                nonlocal code
                async for number in signals:
                    if number == signal.SIGINT and tokens:
                        tokens[-1].cancel()
                    elif stop_callbacks and not code:
                        code = 128 + number
                        group.cancel_scope.deadline = anyio.current_time() + GRACE_SECONDS
                        stop_callbacks[-1]()
                    else:
                        code = 128 + number
                        group.cancel_scope.cancel()

            async with background_tasks() as group:
                group.start_soon(watch)
                outcome = await command()
                code = code or outcome

    anyio.run(main)
    return code


@contextmanager
def interruptible() -> Iterator[CancelToken]:
    """Within the block, Ctrl-C cancels this token and not the command."""
    tokens = _interrupt_tokens.get()
    tokens.append(CancelToken())
    try:
        yield tokens[-1]
    finally:
        tokens.pop()


@contextmanager
def graceful_stop(stop: Callable[[], object]) -> Iterator[None]:
    """Within the block, a signal calls `stop`. A second one, or a timeout, cancels the command."""
    _stop_callbacks.get().append(stop)
    try:
        yield
    finally:
        _stop_callbacks.get().pop()
