"""Running child processes with a limit on their output, and leaving none behind."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.plumbing.tasks import background_tasks, ignore
from relaycli.core.system.processes import (
    IN_NEW_GROUP,
    ProcessGroup,
    output_text,
    with_utf8_streams,
)
from relaycli.core.system.programs import startable

_GRACE_SECONDS = 1.0
_POLL_SECONDS = 0.05


class OutputLimitError(Exception):
    """A child wrote more than it may."""


@dataclass(frozen=True, slots=True)
class FinishedProcess:
    """What a child wrote, and its exit code."""

    stdout: str
    stderr: str
    exit_code: int


async def run_process(
    argv: Sequence[str],
    *,
    stdin: bytes = b"",
    cwd: str | Path | None = None,
    env: Mapping[str, str] | None = None,
    max_output_bytes: int = MAX_PROCESS_OUTPUT_BYTES,
    on_stdout: Callable[[bytes], object] = ignore,
    on_stderr: Callable[[bytes], object] = ignore,
) -> FinishedProcess:
    """Run `argv`, with no shell, in a process group that ends when this call does.

    A callback gets each chunk as it comes, and may raise to stop the child early.
    Raises `OSError` if the program cannot start.
    """
    stdout, stderr = bytearray(), bytearray()
    drained = anyio.Event()

    async def collect(
        stream: ByteReceiveStream, into: bytearray, on_chunk: Callable[[bytes], object]
    ) -> None:
        async for chunk in stream:
            into += chunk
            if len(stdout) + len(stderr) > max_output_bytes:
                raise OutputLimitError
            on_chunk(chunk)

    async def collect_both(out: ByteReceiveStream, err: ByteReceiveStream) -> None:
        async with anyio.create_task_group() as readers:
            readers.start_soon(collect, out, stdout, on_stdout)
            readers.start_soon(collect, err, stderr, on_stderr)
        drained.set()

    # Cancelled half way, a spawn would leave a child that nobody holds.
    with anyio.CancelScope(shield=True):
        process = await anyio.open_process(
            startable(argv, cwd, env), cwd=cwd, env=with_utf8_streams(env), **IN_NEW_GROUP
        )
        group = ProcessGroup(process.pid)
    assert process.stdin and process.stdout and process.stderr  # noqa: PT018
    try:
        async with background_tasks() as pipes:
            pipes.start_soon(_feed, process.stdin, stdin)
            pipes.start_soon(collect_both, process.stdout, process.stderr)
            exit_code = await _exit_code(process)
            # What the child left behind may hold the pipes open.
            group.kill()
            await _wait_briefly(drained)
    finally:
        with anyio.CancelScope(shield=True):
            await _stop(process, group)
    return FinishedProcess(output_text(bytes(stdout)), output_text(bytes(stderr)), exit_code)


async def _feed(stream: ByteSendStream, data: bytes) -> None:
    # A child may exit without reading its input.
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError):
        await stream.send(data)
        await stream.aclose()


async def _exit_code(process: Process) -> int:
    # On asyncio, wait() also waits for the pipes, which a grandchild may hold.
    while process.returncode is None:
        with anyio.move_on_after(_POLL_SECONDS):
            await process.wait()
    return process.returncode


async def _wait_briefly(event: anyio.Event) -> None:
    # Counted in turns of the loop: by the clock, one blocked moment would cut the output short.
    for _ in range(round(_GRACE_SECONDS / _POLL_SECONDS)):
        with anyio.move_on_after(_POLL_SECONDS):
            await event.wait()
            return


async def _stop(process: Process, group: ProcessGroup) -> None:
    if process.returncode is None:
        group.terminate()
    try:
        with anyio.move_on_after(_GRACE_SECONDS):
            await _exit_code(process)
    finally:
        # A second Ctrl-C gets past any shield.
        group.kill()
    with anyio.move_on_after(_GRACE_SECONDS):
        await process.aclose()
