"""Helpers for callbacks and concurrent tasks."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import anyio
from anyio.lowlevel import checkpoint

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

MaybeAwaitable: TypeAlias = _Result | Awaitable[_Result]

# How far work may run ahead of a slow item. This bounds the memory that waiting results take.
_LOOK_AHEAD = 1000


def ignore(*_: object) -> None:
    """Do nothing. This is the default for callbacks."""


@contextmanager
def ungrouped() -> Iterator[None]:
    """Raise a task group's first error as itself, so that callers can catch it by type."""
    try:
        yield
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__


@asynccontextmanager
async def background_tasks() -> AsyncIterator["TaskGroup"]:
    """Give a task group whose tasks are cancelled when the block ends. Errors come `ungrouped`."""
    with ungrouped():
        async with anyio.create_task_group() as group:
            yield group
            group.cancel_scope.cancel()


async def until_cancelled(function: Callable[..., Awaitable[object]], *arguments: object) -> None:
    """Be the whole of a background task that is started for each request.

    A task that ends cancelled leaves a reference cycle in anyio, so this one returns instead.
    """
    with suppress(anyio.get_cancelled_exc_class()):
        await function(*arguments)


async def map_in_order(
    work: Callable[[_Item], Awaitable[_Result]],
    items: Iterable[_Item],
    emit: Callable[[_Result], Awaitable[object]],
    concurrency: int,
    on_start: Callable[[Callable[[], bool]], object] = ignore,
) -> None:
    """Run `work` on several items at once, and emit the results in the items' order.

    An item is drawn only when a worker is free, so `items` can stop the run by ending early.
    `on_start` gets a function that starts one item beyond `concurrency`, if there is one.
    """
    numbered = enumerate(items)
    window = anyio.Semaphore(concurrency + _LOOK_AHEAD, fast_acquire=True)
    finished: dict[int, _Result] = {}
    emitted = 0

    async def handle(number: int, item: _Item) -> None:
        nonlocal emitted
        finished[number] = await work(item)
        # While one result is being emitted, no other worker finds its own to be the next.
        while emitted in finished:
            await emit(finished.pop(emitted))
            emitted += 1
            window.release()

    async def worker() -> None:
        while True:
            await checkpoint()  # Replayed work never waits, and Ctrl-C must get its turn.
            await window.acquire()
            drawn = next(numbered, None)
            if drawn is None:
                return
            await handle(*drawn)

    def start_another() -> bool:
        if not window.value or (drawn := next(numbered, None)) is None:
            return False
        window.acquire_nowait()
        workers.start_soon(handle, *drawn)
        return True

    with ungrouped():
        async with anyio.create_task_group() as workers:
            on_start(start_another)
            for _ in range(concurrency):
                workers.start_soon(worker)


async def maybe_await(value: MaybeAwaitable[_Result]) -> _Result:
    """Await the result of a hook that may or may not be async."""
    return await value if inspect.isawaitable(value) else value


def is_async(function: object) -> bool:
    """Whether this is an async function, or an object whose `__call__` is one."""
    if function is ignore or not callable(function):
        return False
    if inspect.iscoroutinefunction(function):
        return True
    call = type(function).__call__
    return inspect.isfunction(call) and inspect.iscoroutinefunction(call)


def refuse_async(**functions: object) -> None:
    """Raise `TypeError` for an async function among those that nothing could await."""
    for name, function in functions.items():
        if is_async(function):
            raise TypeError(f"{name} cannot be async; pass a plain function")


def is_interruption(error: BaseException | None) -> bool:
    """Whether `error` asks to stop at once, as Ctrl-C and a task's cancellation do."""
    return isinstance(error, KeyboardInterrupt | anyio.get_cancelled_exc_class())
