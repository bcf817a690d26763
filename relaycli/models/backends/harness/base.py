"""What the runtimes of the three CLIs share."""

import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.runtime import DEFAULT_OPTIONS, ModelInvocationOptions
from relaycli.core.system.folders import TEMPORARY_FOLDER_VARIABLES
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
    ModelTool,
    ModelToolCall,
    ModelUsage,
)
from relaycli.models.backends.harness.failures import classify_error
from relaycli.models.backends.harness.program import (
    ProcessInvocation,
    ProcessOutput,
    Program,
    Watcher,
)
from relaycli.models.backends.harness.transport import parsing, preparing
from relaycli.models.backends.registry import PROVIDERS
from relaycli.models.backends.settings import ProviderSettings

# A model may ask for absent tools without end, and each time costs a request.
MAX_TURNS = 3
TOOL_LOOP_MESSAGE = "the model kept asking for tools that it does not have"

_STDERR_LINES = 5
_NUMBERED_FOLDERS = 64


@dataclass(frozen=True)
class HarnessCodec(ABC):
    """A `ProcessRuntimeCodec` that also monitors its CLI, and isolates it from the user's setup."""

    provider: ClassVar[str]
    name: ClassVar[str]
    login: ClassVar[str]

    model: str
    isolate: bool = field(default=False, kw_only=True)
    scratch: Path = field(default=Path(), kw_only=True)
    """A folder for the files of one call."""
    variables: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    """The environment that the CLI would get."""

    def __post_init__(self) -> None:
        if not self.model or self.model.startswith("-"):
            raise UsageError(f"{self.name} needs the name of a model, not '{self.model}'")

    def capabilities(self) -> ModelRuntimeCapabilities:
        return ModelRuntimeCapabilities(
            structured_tools=True,
            structured_tools_fidelity="native",
            output_token_limit_fidelity="unavailable",
            streaming=False,
            abort=True,
            usage=True,
        )

    @abstractmethod
    def prepare(self, request: ModelInvocationRequest) -> ProcessInvocation: ...

    @abstractmethod
    def watch(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> Watcher: ...

    @abstractmethod
    def parse(
        self, output: ProcessOutput, request: ModelInvocationRequest
    ) -> ModelInvocationResult:
        """Read a finished run, whatever its exit code.

        These CLIs exit 0 on some failures, and 1 on a truncated reply.
        """

    def classify_failure(
        self, output: ProcessOutput, request: ModelInvocationRequest
    ) -> ModelInvocationError | None:
        try:
            self.parse(output, request)
        except ModelInvocationError as error:
            return error
        return None

    def _result(
        self,
        output: ProcessOutput,
        request: ModelInvocationRequest,
        text: str,
        usage: ModelUsage,
        stop_reason: str | None,
    ) -> ModelInvocationResult:
        _, warnings = request.sampling_as({})
        limit, used = request.max_output_tokens, usage.output_tokens
        if limit is not None and used is not None and used > limit:
            warnings.append(f"OUTPUT_TOKEN_LIMIT_NOT_ENFORCED: requested {limit}, observed {used}")
        return ModelInvocationResult(
            provider=self.provider,
            model=self.model,
            model_source="configured",
            output_text=text,
            usage=usage,
            latency_ms=output.latency_ms,
            stop_reason=stop_reason,
            warnings=warnings or None,
        )

    def _failure(
        self,
        output: ProcessOutput,
        error_text: str = "",
        *,
        kind: str = "",
        status: int | None = None,
        wait: float | None = None,
    ) -> ModelInvocationError:
        """Build an error from the CLI's own report, or from stderr if it made none."""
        text = error_text or "\n".join(output.stderr.strip().split("\n")[-_STDERR_LINES:])
        if error := classify_error(
            self.name, self.login, text, kind=kind, status=status, wait=wait
        ):
            return error
        ending = "failed" if error_text else f"exited with code {output.exit_code} and no answer"
        message = f"{self.name} {ending}: {text}" if text else f"{self.name} {ending}"
        return ModelInvocationError("RUNTIME_FAILURE", message)


class HarnessRuntime:
    """Runs a CLI once for each call, in a temporary folder that is deleted afterwards."""

    def __init__(
        self,
        codec: HarnessCodec,
        program: Program,
        *,
        in_callers_folder: bool = False,
    ) -> None:
        self.id = f"{codec.provider}:{codec.model}"
        self._codec = codec
        self._program = program
        self._in_callers_folder = in_callers_folder

    def capabilities(self) -> ModelRuntimeCapabilities:
        return self._codec.capabilities()

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        with options.cancellable(), self._one_call() as (codec, program):
            with preparing():
                invocation = codec.prepare(request)
            output = await program.run(invocation, codec.watch(request, options))
            with parsing():
                return codec.parse(output, request)

    @contextmanager
    def _one_call(self) -> Iterator[tuple[HarnessCodec, Program]]:
        with self._program.redacting(), _scratch_folder() as scratch:
            codec = replace(self._codec, scratch=scratch, variables=self._program.variables())
            yield codec, self._program_in(scratch)

    def _program_in(self, scratch: Path) -> Program:
        work, temporary = scratch / "work", scratch / "tmp"
        work.mkdir()
        temporary.mkdir()
        cwd = Path(self._program.cwd or (Path() if self._in_callers_folder else work)).absolute()
        # OpenCode trusts $PWD over the directory that it really runs in.
        places = {"PWD": str(cwd), **dict.fromkeys(TEMPORARY_FOLDER_VARIABLES, str(temporary))}
        return replace(self._program, cwd=cwd, environment={**self._program.environment, **places})


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    folder = _new_folder()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _new_folder() -> Path:
    """Make a private folder under the first free name, so that a chat's turns get the same one.

    OpenCode names its folder ahead of the prompt, where a new name would miss the prompt cache.
    """
    for number in range(1, _NUMBERED_FOLDERS):
        folder = Path(tempfile.gettempdir(), f"relay-call-{number}").absolute()
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            return folder
    return Path(tempfile.mkdtemp(prefix="relay-")).absolute()


def with_call(
    result: ModelInvocationResult, call_id: str, tool: ModelTool, value: object
) -> ModelInvocationResult:
    """Return a reply as the call of its forced tool, with `value` in place of its text."""
    call = ModelToolCall(id=call_id, name=tool.name, input=value)
    return result.replace(output_text="", tool_calls=[call])


def harness_arguments(settings: ProviderSettings) -> dict[str, Any]:
    """The keyword arguments that the three `create_…_runtime` functions share."""
    return {
        "model": settings.model,
        "executable": settings.executable or PROVIDERS[settings.provider].program,
        "cwd": settings.cwd,
        "environment": settings.environment,
        "max_output_bytes": settings.max_output_bytes,
        "isolate": settings.isolate,
    }
