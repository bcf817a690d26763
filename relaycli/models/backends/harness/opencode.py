"""OpenCode as a plain model."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from relaycli.core.answers import parse_json_answer
from relaycli.core.errors import ModelInvocationError, UnstructuredReplyError, UsageError
from relaycli.core.media import FileKind
from relaycli.core.plumbing.jsontext import json_text, parse_json
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.runtime import DEFAULT_OPTIONS, KnowsItsModel, ModelInvocationOptions
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
    ModelUsage,
)
from relaycli.models.backends.harness.base import (
    MAX_TURNS,
    TOOL_LOOP_MESSAGE,
    HarnessCodec,
    HarnessRuntime,
    harness_arguments,
    with_call,
)
from relaycli.models.backends.harness.events import CliEvent, read_events, total
from relaycli.models.backends.harness.failures import classify_error, rate_limited
from relaycli.models.backends.harness.program import (
    STOP,
    ProcessInvocation,
    ProcessOutput,
    Program,
    Watcher,
)
from relaycli.models.backends.harness.prompt import (
    SYSTEM_PROMPT,
    attached_files,
    selected_tool,
    write_prompt,
)
from relaycli.models.backends.harness.transport import parsing
from relaycli.models.backends.settings import ProviderSettings

StructuredOutput = Literal["reject", "prompted"]

# Only its log shows a failure that it means to retry, perhaps in an hour.
_LOGGING = {"OPENCODE_PRINT_LOGS": "1", "OPENCODE_LOG_LEVEL": "ERROR"}
_DENY_ALL = {"*": "deny"}
_ISOLATION = {
    "OPENCODE_DB": ":memory:",
    "OPENCODE_PERMISSION": json_text(_DENY_ALL),
    "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
    "OPENCODE_DISABLE_CLAUDE_CODE": "1",
    "OPENCODE_DISABLE_EXTERNAL_SKILLS": "1",
    "OPENCODE_DISABLE_AUTOCOMPACT": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
}
_CONFIG = {
    "agent": {"relay": {"mode": "primary", "prompt": SYSTEM_PROMPT, "permission": _DENY_ALL}},
    "permission": _DENY_ALL,
    "snapshot": False,
    "share": "disabled",
}
_WRONG_AGENT = "Falling back to default agent"
_LOGGED_ERROR = re.compile(r'level=ERROR .*? error(?:\.error)?="(?:AI_\w+: )?((?:[^"\\]|\\.)*)"')
# Its first retry comes after two seconds, unless the provider has asked for a longer wait.
_GRACE_SECONDS = 5.0
_LISTING_MS = 120_000
_PROMPTED = "Structured output was prompt-enforced, not schema-enforced by OpenCode."


@dataclass(frozen=True)
class OpenCodeCodec(HarnessCodec):
    """Builds the `opencode run` command line, and reads its JSON Lines output."""

    provider = "opencode"
    name = "OpenCode"
    login = "opencode auth login"

    structured_output: StructuredOutput = "reject"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.structured_output not in ("reject", "prompted"):
            raise UsageError("structured_output must be 'reject' or 'prompted'")

    def capabilities(self) -> ModelRuntimeCapabilities:
        prompted = self.structured_output == "prompted"
        fidelity = "prompted" if prompted else "unavailable"
        declared = super().capabilities()
        return declared.replace(structured_tools=prompted, structured_tools_fidelity=fidelity)

    def prepare(self, request: ModelInvocationRequest) -> ProcessInvocation:
        if request.tools and self.structured_output == "reject":
            raise ModelInvocationError(
                "INVALID_REQUEST", "OpenCode structured output requires explicit prompted opt-in"
            )
        tool = selected_tool(self.name, request)
        stdin = write_prompt(request, tool, shows_schema=True)
        files = attached_files(request, self.scratch)
        args = ["--pure", "run", *(f"--file={path}" for path in files)]
        args += ["--format", "json", "--model", self.model]
        if self.isolate:
            # Without a title, it sends the prompt a second time to have one written.
            args += ["--agent", "relay", "--title", "relay"]
        return ProcessInvocation(args, stdin, self._variables(), files)

    def prepare_listing(self) -> ProcessInvocation:
        """Ask what the models of this model's provider can do."""
        args = ["--pure", "models", self.model.partition("/")[0], "--verbose"]
        return ProcessInvocation(args, environment=self._variables())

    def _variables(self) -> dict[str, str]:
        if not self.isolate:
            return _LOGGING
        return {**_LOGGING, **_ISOLATION, "OPENCODE_CONFIG_CONTENT": self._config()}

    def _config(self) -> str:
        """Merge relay's settings over the user's own in `OPENCODE_CONFIG_CONTENT`."""
        try:
            given = parse_json(self.variables.get("OPENCODE_CONFIG_CONTENT") or "{}")
            return json_text({**given, **_CONFIG})
        except (ValueError, TypeError):
            raise ModelInvocationError(
                "INVALID_REQUEST", "OPENCODE_CONFIG_CONTENT must be a JSON object, with no comments"
            ) from None

    def watch(self, request: ModelInvocationRequest, options: ModelInvocationOptions) -> Watcher:
        return _StepWatcher(options, MAX_TURNS if self.isolate else math.inf)

    def parse(
        self, output: ProcessOutput, request: ModelInvocationRequest
    ) -> ModelInvocationResult:
        events = read_events(output.stdout)
        steps = [event["part"] for event in events if _ends_step(event)]
        self._raise_if_failed(output, events, steps)
        text = "".join(event["part"]["text"].text for event in events if event.type == "text")
        usage = ModelUsage.total(map(_usage, steps))
        result = self._result(output, request, text, usage, steps[-1]["reason"].text or None)
        tool = request.forced_tool
        if tool is None or result.cut or result.refused:
            return result
        result = result.with_warnings(_PROMPTED)
        try:
            value = parse_json_answer(result.with_reasoning_apart().output_text)
        except ValueError:
            message = "OpenCode returned no structured output: the reply is not JSON"
            raise UnstructuredReplyError(message, result, retryable=True) from None
        return with_call(result, "opencode-prompted-output", tool, value)

    def _raise_if_failed(
        self, output: ProcessOutput, events: list[CliEvent], steps: list[CliEvent]
    ) -> None:
        if _WRONG_AGENT in output.stderr:
            raise self._failure(output, "it did not load the agent that takes its tools away")
        if steps and steps[-1]["reason"].text == "content-filter":
            return  # It reports an error too, but the refusal is the model's reply.
        errors = [event["error"] for event in events if event.type == "error"]
        if errors:
            raise self._reported_failure(output, errors[0])
        # Its next try shows the model the broken text, so it may be a new answer or only the rest.
        if any(step["reason"].text == "unknown" for step in steps):
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE", "OpenCode failed: the stream ended before the reply did"
            )
        if steps and steps[-1]["reason"].text == "tool-calls":
            raise self._failure(output, TOOL_LOOP_MESSAGE)
        if output.exit_code != 0 or not steps:
            raise self._logged_failure(output)

    def _reported_failure(self, output: ProcessOutput, error: CliEvent) -> ModelInvocationError:
        name, data = error["name"].text, error["data"]
        error_text = data["message"].text or name
        if name == "UnknownError" and (logged := _LOGGED_ERROR.findall(output.stderr)):
            error_text = logged[-1]
        wait = data["responseHeaders"]["retry-after"].text
        return self._failure(
            output,
            error_text,
            kind=f"{name} {data['responseBody'].text}",
            status=data["statusCode"].count,
            wait=float(wait) if wait.isdecimal() else None,
        )

    def _logged_failure(self, output: ProcessOutput) -> ModelInvocationError:
        logged = _LOGGED_ERROR.findall(output.stderr)
        error = self._failure(output, logged[-1] if logged else "")
        tries = sum(map(_is_failed_try, output.stderr.split("\n")))
        if error.code != "RUNTIME_FAILURE" or not tries:
            return error
        # The log has no status. Silence after one try means that it was told to wait.
        if tries == 1:
            return rate_limited(self.name, "", None, None)
        return ModelInvocationError("PROVIDER_UNAVAILABLE", error.message)


class OpenCodeRuntime(HarnessRuntime, KnowsItsModel):
    """Checks files against what OpenCode lists for the model, since it would drop any others."""

    _kinds: Sequence[FileKind] | None = None

    async def accepted_files(self, options: ModelInvocationOptions) -> Sequence[FileKind]:
        if self._kinds is None:
            with options.cancellable(), self._one_call() as (codec, program):
                assert isinstance(codec, OpenCodeCodec)
                listing = await replace(program, timeout_ms=_LISTING_MS).run(
                    codec.prepare_listing()
                )
                heading = rf"^{re.escape(codec.model)}\n(\{{.*?^\}})"
                entry = re.search(heading, listing.stdout, re.MULTILINE | re.DOTALL)
                if not entry:
                    message = f"`opencode models` does not list {codec.model}"
                    raise ModelInvocationError("INVALID_REQUEST", message)
                with parsing():
                    inputs = CliEvent(parse_json(entry[1]))["capabilities"]["input"]
            self._kinds = [kind for kind in get_args(FileKind) if inputs[kind].value is True]
        return self._kinds

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if request.files:
            remedy = "If it can, list that among its `modalities` in OpenCode's config."
            request.require_files_among(await self.accepted_files(options), self.id, remedy)
        return await super().invoke(request, options)


class _StepWatcher(Watcher):
    """Stops OpenCode where it would retry, wait or loop."""

    def __init__(self, options: ModelInvocationOptions, max_steps: float) -> None:
        self._options = options
        self._steps_left = max_steps
        self._has_failed = False

    def stdout(self, line: str) -> float | None:
        for event in read_events(line):
            if event.type == "error":
                # The cause of an "UnknownError" is in the log, which may lag.
                return _GRACE_SECONDS if event["error"]["name"].text == "UnknownError" else STOP
            if event.type in ("step_start", "text"):
                self._options.on_activity()
                return math.inf
            if _ends_step(event):
                self._steps_left -= 1
                reason = event["part"]["reason"].text
                if reason == "unknown" or (reason == "tool-calls" and not self._steps_left):
                    return STOP
        return None

    def stderr(self, line: str) -> float | None:
        if _WRONG_AGENT in line:
            return STOP
        if not _is_failed_try(line):
            return None
        known = classify_error("", "", "".join(_LOGGED_ERROR.findall(line)))
        if self._has_failed or (known and known.retryable):
            return STOP
        self._has_failed = True
        return _GRACE_SECONDS


def _is_failed_try(line: str) -> bool:
    # A failure of the small model costs only the session's title.
    return 'message="stream error"' in line and "small=true" not in line


def _ends_step(event: CliEvent) -> bool:
    return event.type == "step_finish" or event["part"].type == "step-finish"


def _usage(step: CliEvent) -> ModelUsage:
    tokens = step["tokens"]
    # Reasoning is billed as output, and the other back ends count it there.
    output = total(tokens["output"].count, tokens["reasoning"].count)
    return ModelUsage(
        input_tokens=tokens["input"].count,
        output_tokens=output,
        total_tokens=tokens["total"].count or total(tokens["input"].count, output),
        cache_read_tokens=tokens["cache"]["read"].count,
        cache_write_tokens=tokens["cache"]["write"].count,
        cost_usd=step["cost"].amount or None,  # It reports a price that it does not know as 0.
    )


def create_opencode_codec(
    model: str, structured_output: StructuredOutput = "reject"
) -> OpenCodeCodec:
    """Build the bare codec, for tests. Applications should use the runtime, which is isolated."""
    return OpenCodeCodec(model, structured_output)


def create_opencode_runtime(
    *,
    model: str,
    structured_output: StructuredOutput = "reject",
    executable: str | Path = "opencode",
    cwd: str | Path | None = None,
    environment: Mapping[str, str | None] | None = None,
    max_output_bytes: int = MAX_PROCESS_OUTPUT_BYTES,
    isolate: bool = True,
) -> HarnessRuntime:
    """A runtime that answers through the installed `opencode`. `model` is `provider/model`."""
    return OpenCodeRuntime(
        OpenCodeCodec(model, structured_output, isolate=isolate),
        Program(executable, cwd, dict(environment or {}), max_output_bytes),
    )


def create(settings: ProviderSettings) -> HarnessRuntime:
    """Build the runtime for the registry."""
    if not settings.allow_prompted_structured_output:
        raise UsageError("opencode structured tools require explicit prompted-output opt-in")
    return create_opencode_runtime(**harness_arguments(settings), structured_output="prompted")
