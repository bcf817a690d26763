"""A runtime made of a program and a codec, with one process for each call."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from relaycli.core.codes import ModelInvocationErrorCode
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.runtime import DEFAULT_OPTIONS, Clock, ModelInvocationOptions
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.models.backends.harness.program import ProcessInvocation, ProcessOutput, Program

__all__ = ["ProcessInvocation", "ProcessOutput", "ProcessRuntimeCodec", "create_process_runtime"]


class ProcessRuntimeCodec(Protocol):
    """Translates for one program.

    It may also have `classify_failure(output, request)`, which returns the `ModelInvocationError`
    for a nonzero exit, or `None` for the default one.
    """

    def prepare(self, request: ModelInvocationRequest, /) -> ProcessInvocation:
        """Return the arguments and stdin for a request."""

    def parse(
        self, output: ProcessOutput, request: ModelInvocationRequest, /
    ) -> ModelInvocationResult:
        """Read the result from the output of a run that exited 0."""


@contextmanager
def _faults_as(code: ModelInvocationErrorCode, message: str) -> Iterator[None]:
    try:
        yield
    except ModelInvocationError:
        raise
    except Exception as error:
        # No chained cause: its text would reach a traceback with the keys still in it.
        raise ModelInvocationError(code, f"{message}: {type(error).__name__}: {error}") from None


def preparing() -> AbstractContextManager[None]:
    return _faults_as("INVALID_REQUEST", "Harness request could not be prepared")


def parsing() -> AbstractContextManager[None]:
    return _faults_as("RUNTIME_FAILURE", "Harness output could not be parsed")


class ProcessRuntime:
    """Runs a program once for each call, as its codec directs."""

    def __init__(
        self,
        id: str,
        capabilities: ModelRuntimeCapabilities,
        codec: ProcessRuntimeCodec,
        program: Program,
    ) -> None:
        self.id = id
        self._capabilities = capabilities
        self._codec = codec
        self._program = program

    def capabilities(self) -> ModelRuntimeCapabilities:
        return self._capabilities

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        with options.cancellable(), self._program.redacting():
            with preparing():
                invocation = self._codec.prepare(request)
            output = await self._program.run(invocation)
            with parsing():
                if output.exit_code != 0:
                    raise self._failure(output, request)
                return self._codec.parse(output, request)

    def _failure(
        self, output: ProcessOutput, request: ModelInvocationRequest
    ) -> ModelInvocationError:
        classify = getattr(self._codec, "classify_failure", None)
        return (classify and classify(output, request)) or ModelInvocationError(
            "RUNTIME_FAILURE", f"Harness exited with code {output.exit_code}"
        )


def create_process_runtime(
    *,
    id: str,
    executable: str | Path,
    capabilities: ModelRuntimeCapabilities,
    codec: ProcessRuntimeCodec,
    cwd: str | Path | None = None,
    environment: Mapping[str, str | None] | None = None,
    max_output_bytes: int = MAX_PROCESS_OUTPUT_BYTES,
    timeout_ms: float | None = None,
    now: Clock = time.perf_counter,
) -> ProcessRuntime:
    """A runtime that runs `executable` as `codec` says, with no shell.

    `environment` is laid over the inherited variables, and `None` in it removes one.
    """
    program = Program(executable, cwd, dict(environment or {}), max_output_bytes, timeout_ms, now)
    return ProcessRuntime(id, capabilities, codec, program)
