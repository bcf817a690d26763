"""`apply` and `run_sync`, for scripts and notebooks. Their work runs on a thread of its own."""

import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from pathlib import Path
from typing import Any, TypeVar, Unpack

from anyio.from_thread import start_blocking_portal

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.plumbing.text import printable
from relaycli.engine.front_end import PathLike
from relaycli.engine.results import SendResult
from relaycli.project.keywords import BatchKeywords, RunOptions
from relaycli.project.project import Project
from relaycli.project.sources import RecipeLike
from relaycli.runs.batch.batch import Batch
from relaycli.runs.output.formats import is_table
from relaycli.runs.output.frames import Frame

_Result = TypeVar("_Result")
_Frame = TypeVar("_Frame")

_TICK_SECONDS = 0.2


def run_sync(
    recipe: RecipeLike,
    text: str | None = None,
    *,
    profiles_file: PathLike | None = None,
    history: bool = False,
    **options: Unpack[RunOptions],
) -> SendResult:
    """Like `Project.run`, but it blocks. It works inside a running event loop too."""
    project = Project(profiles_file, history=history)

    async def run() -> SendResult:
        async with project:
            return await project.run(recipe, text, **options)

    return _block_on(run, project.aclose)


def apply(
    frame: _Frame,
    recipe: RecipeLike,
    *,
    profiles_file: PathLike | None = None,
    history: bool = False,
    progress: bool = True,
    **options: Unpack[BatchKeywords],
) -> _Frame:
    """Run a recipe on each row of a pandas, polars or pyarrow frame. Return one of the same kind.

    It has the frame's own columns and index, then the answer's, then `error`. The options and the
    cache are those of `Project.batch`, so after an interruption the same call goes on.
    """
    if options.get("only_failed"):
        raise UsageError(
            "A frame has no output file to update. The same call pays only for what failed"
        )
    source, project = Frame(frame), Project(profiles_file, history=history)
    explode, output = options.get("explode"), options.get("output")
    if not (output and is_table(Path(output))):
        options.pop("explode", None)  # Only the frame is exploded.
    if options.get("keep") and not output:
        raise UsageError("A frame keeps all its columns, so keep= goes with output=")
    batches: list[Batch] = []

    async def run() -> Any:
        async with project:
            batch = project.batch(recipe, source, **options)
            batches.append(batch)
            is_grouped = batch.unit == "group"
            inputs = list(batch.options.get("keep") or ()) if is_grouped else source.names
            batch.plan.table_layout(inputs, explode)  # A mistake shows before any call.
            async with batch:
                layout = batch.plan.table_layout(inputs, explode)
                added = layout.names if is_grouped else layout.names[len(inputs) :]
                places, cells = [], {name: list[Any]() for name in added}
                async for outcome in batch:
                    for line in layout.lines(outcome):
                        places.append(outcome.row - 1)
                        for name, column in cells.items():
                            column.append(line.get(name))
        types = layout.declared_types | {layout.error: "string"}
        return source.with_columns(None if is_grouped else places, cells, types)

    async def stop() -> None:
        for batch in batches:
            batch.run.stop.cancel()

    shown = batches if progress else []
    try:
        labelled: _Frame = _block_on(run, stop, lambda: _show_progress(shown))
    finally:
        _show_progress(shown, is_last=True)
    for batch in shown:
        sys.stderr.writelines(f"  {printable(tally.text)}\n" for tally in batch.summary())
    return labelled


def _show_progress(batches: list[Batch], *, is_last: bool = False) -> None:
    is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
    if is_live or is_last:
        start, end = "\r" if is_live else "", "\n" if is_last else ""
        for batch in batches:
            sys.stderr.write(start + _progress_of(batch) + end)
            sys.stderr.flush()


def _progress_of(batch: Batch) -> str:
    bill = batch.run.budget.bill
    parts = [
        f"{batch.answered + batch.failed + batch.skipped:,} of {batch.plan.count:,} {batch.unit}s",
        f"{batch.replayed:,} cached" if batch.replayed else "",
        f"{batch.failed:,} failed" if batch.failed else "",
        f"${bill.usd:,.4f}" if bill.usd else "",
    ]
    return " · ".join(filter(None, parts))


def _block_on(
    work: Callable[[], Awaitable[_Result]],
    stop: Callable[[], Awaitable[object]],
    tick: Callable[[], object] = ignore,
) -> _Result:
    """Run `work` on another thread's event loop, calling `tick` while it runs.

    Ctrl-C calls `stop` and waits for the calls in flight. A second one drops them.
    """
    with start_blocking_portal() as portal:
        future = portal.start_task_soon(work)
        try:
            while not wait([future], _TICK_SECONDS).done:
                tick()
        except KeyboardInterrupt:
            portal.start_task_soon(stop)
            wait([future], GRACE_SECONDS)
            raise
        return future.result()
