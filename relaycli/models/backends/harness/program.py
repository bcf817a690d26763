"""Running a CLI once, and turning each way that it can fail into a typed error."""

import math
import os
import re
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from relaycli.core.errors import ModelInvocationError, RequestTimeoutError
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.plumbing.process import FinishedProcess, OutputLimitError, run_process
from relaycli.core.redaction import Redactor, inherited_secrets
from relaycli.core.runtime import Clock, elapsed_ms
from relaycli.core.system.programs import find_program

STOP = 0.0
STOPPED_EXIT_CODE = -signal.SIGTERM

_MAX_MESSAGE_LENGTH = 1000
# A CLI's own login is in files that we never read, so its keys are known only by their shape.
_SECRET_SHAPE = re.compile(r"\bsk-[\w-]{16,}|\beyJ[\w.-]{32,}")


@dataclass(frozen=True, slots=True)
class ProcessInvocation:
    """How to run a program for one request.

    `environment` overrides the runtime's own. `files` are written before the program starts.
    """

    args: Sequence[str]
    stdin: str = ""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    files: Mapping[Path, str | bytes] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ProcessOutput:
    """What a finished program wrote, its exit code and how long it took."""

    stdout: str
    stderr: str = ""
    exit_code: int = 0
    latency_ms: float = 0


class Watcher:
    """Reads a running program's output line by line, and can stop it.

    Each method returns the seconds that the program may still run: `STOP` ends it now, `math.inf`
    lifts an earlier limit, and `None` changes nothing.
    """

    def stdout(self, line: str) -> float | None:
        return None

    def stderr(self, line: str) -> float | None:
        return None


class _LineSplitter:
    """Splits one pipe into lines for a `Watcher`."""

    def __init__(self, read: Callable[[str], float | None], scope: anyio.CancelScope) -> None:
        self.lines: list[str] = []
        self._read = read
        self._scope = scope
        self._partial_line = bytearray()

    def feed(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            if self._scope.cancel_called:
                return
            self.lines.append((self._partial_line + end).decode(errors="replace"))
            self._partial_line.clear()
            seconds = self._read(self.lines[-1])
            if seconds is not None:
                self._scope.deadline = anyio.current_time() + seconds
        self._partial_line += rest


@dataclass(frozen=True, slots=True)
class Program:
    """An executable, with the folder, environment and limits to run it under."""

    executable: str | Path
    cwd: str | Path | None = None
    environment: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    max_output_bytes: int = MAX_PROCESS_OUTPUT_BYTES
    timeout_ms: float | None = None
    now: Clock = time.perf_counter

    def variables(self) -> dict[str, str]:
        merged = {**os.environ, **self.environment}
        return {name: value for name, value in merged.items() if value is not None}

    @contextmanager
    def redacting(self) -> Iterator[None]:
        """Mask secrets in the errors raised inside the block, and shorten their messages."""
        try:
            yield
        except ModelInvocationError as error:
            keys = [*inherited_secrets(), *self.environment.values()]
            message = Redactor(keys).text(error.message)
            error.message = _SECRET_SHAPE.sub("[redacted]", message)[:_MAX_MESSAGE_LENGTH]
            raise

    async def run(
        self, invocation: ProcessInvocation, watcher: Watcher | None = None
    ) -> ProcessOutput:
        """Run the program. If `watcher` stops it, return what it had written until then."""
        if self.cwd is not None and not Path(self.cwd).is_dir():
            raise ModelInvocationError(
                "RUNTIME_FAILURE", f"Harness working directory does not exist: {self.cwd}"
            )
        watcher = watcher or Watcher()
        scope = anyio.CancelScope()
        stdout, stderr = _LineSplitter(watcher.stdout, scope), _LineSplitter(watcher.stderr, scope)
        started = self.now()
        seconds = math.inf if self.timeout_ms is None else self.timeout_ms / 1000
        with anyio.move_on_after(seconds) as deadline, scope:
            done = await self._run_to_end(invocation, stdout, stderr)
        if deadline.cancelled_caught:
            raise RequestTimeoutError(f"Harness timed out after {seconds:g} s")
        if scope.cancel_called:
            done = FinishedProcess(
                "\n".join(stdout.lines), "\n".join(stderr.lines), STOPPED_EXIT_CODE
            )
        return ProcessOutput(
            done.stdout, done.stderr, done.exit_code, elapsed_ms(started, self.now)
        )

    async def _run_to_end(
        self, invocation: ProcessInvocation, stdout: _LineSplitter, stderr: _LineSplitter
    ) -> FinishedProcess:
        variables = {**self.variables(), **invocation.environment}
        # Found from here, since a relative path would mean something else in `cwd`.
        found = find_program(self.executable, variables.get("PATH"))
        try:
            for path, content in invocation.files.items():
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            return await run_process(
                [str(Path(found).absolute() if found else self.executable), *invocation.args],
                stdin=invocation.stdin.encode(errors="backslashreplace"),
                cwd=self.cwd,
                env=variables,
                max_output_bytes=self.max_output_bytes,
                on_stdout=stdout.feed,
                on_stderr=stderr.feed,
            )
        except OutputLimitError:
            raise ModelInvocationError(
                "RUNTIME_FAILURE",
                "Harness output exceeded the configured limit"
                f" of {self.max_output_bytes:,} bytes. Raise max_output_bytes.",
            ) from None
        except (OSError, ValueError) as error:
            if stdout.lines or stderr.lines:
                raise  # It did start, so this comes from one of the caller's callbacks.
            raise self._start_failure(error) from None

    def _start_failure(self, error: Exception) -> ModelInvocationError:
        if not isinstance(error, FileNotFoundError):
            return ModelInvocationError("RUNTIME_FAILURE", f"Harness could not start: {error}")
        return ModelInvocationError(
            "PROVIDER_UNAVAILABLE",
            f"Harness executable is unavailable: '{self.executable}' was not found."
            " Install it, or set `executable` to its path.",
            retry_after=math.inf,
        )
