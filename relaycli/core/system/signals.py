"""The signals that stop a program. Windows has Ctrl-C, and Ctrl-Break, which counts as SIGTERM."""

import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import anyio

if sys.platform == "win32":
    _TERMINATE = [signal.SIGTERM, signal.SIGBREAK]
else:
    _TERMINATE = [signal.SIGTERM]


@contextmanager
def receiving_stop_signals() -> Iterator[AsyncIterator[int]]:
    """Take the signals that stop a command. Under nohup, SIGHUP stays ignored."""
    if sys.platform == "win32":
        with _receiving_by_handlers() as signals:
            yield signals
    else:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        with anyio.open_signal_receiver(*numbers) as signals:
            yield signals


def exit_when_terminated(code: int) -> None:
    """Have a request to end raise `SystemExit`, so that the program cleans up."""
    for number in _TERMINATE:
        signal.signal(number, lambda *_: sys.exit(code))


def die_of_interrupt() -> None:
    """End this process by SIGINT, where a shell leaves its loop or script only then."""
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)


@contextmanager
def alarm(seconds: int, ring: Callable[[], object]) -> Iterator[None]:
    """Interrupt the block, on the main thread, with a call of `ring` if it takes too long."""
    if sys.platform == "win32":
        # Of all signals, only this one wakes a thread that sleeps.
        before = signal.signal(signal.SIGINT, lambda *_: ring())
        timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGINT])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            signal.signal(signal.SIGINT, before)
    else:
        signal.signal(signal.SIGALRM, lambda *_: ring())
        signal.alarm(seconds)
        try:
            yield
        finally:
            signal.alarm(0)


@contextmanager
def _receiving_by_handlers() -> Iterator[AsyncIterator[int]]:
    """Like anyio's receiver, which asyncio has no means for on Windows."""
    import asyncio
    import math

    loop = asyncio.get_running_loop()
    sender, receiver = anyio.create_memory_object_stream[int](math.inf)

    def pass_on(number: int) -> None:
        with suppress(anyio.ClosedResourceError):
            sender.send_nowait(signal.SIGTERM if number in _TERMINATE else number)

    def handle(number: int, _frame: object) -> None:
        loop.call_soon_threadsafe(pass_on, number)

    with sender, receiver, ExitStack() as restorations:
        for number in (signal.SIGINT, *_TERMINATE):
            restorations.callback(signal.signal, number, signal.signal(number, handle))
        yield receiver
