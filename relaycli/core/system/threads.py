"""Running blocking work that may never end."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

import anyio
from anyio import from_thread, lowlevel

_T = TypeVar("_T")


async def in_daemon_thread(function: Callable[[], _T]) -> _T:
    """Like anyio's `to_thread`, but once cancelled the thread cannot keep the process alive."""
    outcome: Future[_T] = Future()
    finished, loop = anyio.Event(), lowlevel.current_token()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)
        with suppress(RuntimeError):  # The loop has ended.
            from_thread.run_sync(finished.set, token=loop)

    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    await finished.wait()
    return outcome.result()
