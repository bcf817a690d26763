"""Codex as a plain model."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from relaycli.core.answers import parse_json_answer
from relaycli.core.errors import ModelInvocationError, UnstructuredReplyError
from relaycli.core.plumbing.jsontext import json_text, well_formed_json
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelUsage
from relaycli.models.backends.harness.base import (
    MAX_TURNS,
    TOOL_LOOP_MESSAGE,
    HarnessCodec,
    HarnessRuntime,
    harness_arguments,
    with_call,
)
from relaycli.models.backends.harness.codex_schema import check_output_schema
from relaycli.models.backends.harness.events import CliEvent, read_events, read_usage
from relaycli.models.backends.harness.program import (
    STOP,
    STOPPED_EXIT_CODE,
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
from relaycli.models.backends.settings import ProviderSettings

_COMMAND = (
    *("--ask-for-approval", "never", "exec", "--json", "--ephemeral", "--color", "never"),
    *("--sandbox", "read-only", "--skip-git-repo-check", "--ignore-rules"),
)
_SETTINGS = (
    'approval_policy="never"',
    'web_search="disabled"',
    "project_doc_max_bytes=0",
    "include_permissions_instructions=false",
    "include_environment_context=false",
    "include_apps_instructions=false",
    "skills.include_instructions=false",
    "agents.enabled=false",
)
_DISABLED_FEATURES = (
    *("shell_tool", "view_image", "apps", "plugins", "hooks", "goals", "sleep_tool"),
    *("image_generation", "tool_suggest", "shell_snapshot", "unbounded_connection_retries"),
    *("model_catalog_lookup", "code_mode_host"),
)
_RETRY = re.compile(r"Reconnecting(?:\.\.\.|…)[^(]*\((.*)\)", re.DOTALL)
_INCOMPLETE = re.compile(
    r"Incomplete response returned, reason: (max_output_tokens|content_filter)"
)
_FAILED_TOOL_CALL = "ERROR codex_core::tools::router"
_WEBSOCKET = re.compile("websocket|wss?://", re.IGNORECASE)
_NOT_WORTH_RETRYING = re.compile(r"status:? (?:401|429)\b|Connection refused")


class _RetryWatcher(Watcher):
    """Stops Codex's own retries, which no setting turns off and which may never end."""

    def __init__(self, options: ModelInvocationOptions, max_turns: float) -> None:
        self._options = options
        self._turns_left = max_turns
        self._may_recover = True

    def stdout(self, line: str) -> float | None:
        for event in read_events(line):
            retry = _RETRY.fullmatch(event["message"].text)
            if retry and not self._tolerates(retry[1]):
                return STOP
            if event["item"].type in ("agent_message", "reasoning"):
                self._options.on_activity()
        return None

    def stderr(self, line: str) -> float | None:
        if _FAILED_TOOL_CALL in line:
            self._turns_left -= 1
        return None if self._turns_left else STOP

    def _tolerates(self, cause: str) -> bool:
        if _NOT_WORTH_RETRYING.search(cause) or _INCOMPLETE.search(cause):
            return False
        if _WEBSOCKET.search(cause):
            return True  # After a few tries it falls back to HTTPS, which a proxy may allow.
        is_first_drop = self._may_recover and cause.startswith("stream disconnected")
        self._may_recover = False
        return is_first_drop


@dataclass(frozen=True)
class CodexCodec(HarnessCodec):
    """Builds the `codex exec` command line, and reads its JSON Lines output."""

    provider = "codex"
    name = "Codex"
    login = "codex login"

    schema_path: Path | None = None

    def prepare(self, request: ModelInvocationRequest) -> ProcessInvocation:
        tool = selected_tool(self.name, request)
        request.require_files_among(["image"], self.name)
        files = attached_files(request, self.scratch)
        if files and "," in str(self.scratch):
            message = "Codex splits an image's path at commas. Set TMPDIR to a folder with none."
            raise ModelInvocationError("INVALID_REQUEST", message)
        args = [*_COMMAND, *(f"--image={path}" for path in files), "--model", self.model]
        if tool:
            check_output_schema(tool.input_schema)
            schema = self.schema_path or self.scratch / "schema.json"
            files[schema] = well_formed_json(tool.input_schema).decode()
            args += ["--output-schema", str(schema)]
        if self.isolate:
            system = self.scratch / "system.txt"
            files[system] = SYSTEM_PROMPT
            args.append("--ignore-user-config")
            for setting in (*_SETTINGS, f"model_instructions_file={json_text(str(system))}"):
                args += ["-c", setting]
            for feature in _DISABLED_FEATURES:
                args += ["--disable", feature]
        return ProcessInvocation([*args, "-"], write_prompt(request, tool), files=files)

    def watch(self, request: ModelInvocationRequest, options: ModelInvocationOptions) -> Watcher:
        return _RetryWatcher(options, MAX_TURNS if self.isolate else math.inf)

    def parse(
        self, output: ProcessOutput, request: ModelInvocationRequest
    ) -> ModelInvocationResult:
        text, error_text, completed = "", "", CliEvent()
        for event in read_events(output.stdout):
            if event.type == "item.completed" and event["item"].type == "agent_message":
                text = event["item"]["text"].text
            elif event.type == "turn.completed":
                completed = event
            elif event.type == "turn.failed":
                error_text, completed = event["error"]["message"].text, CliEvent()
            elif event.type == "error" and not completed:
                error_text = event["message"].text
                if _RETRY.fullmatch(error_text) and not _INCOMPLETE.search(error_text):
                    text = ""  # It belongs to a try that was given up.
        if not completed and (incomplete := _INCOMPLETE.search(error_text)):
            return self._result(output, request, text, ModelUsage(), incomplete[1])
        if not completed or output.exit_code != 0:
            raise self._failure_of_run(output, error_text)
        usage = read_usage(completed["usage"], "cached_input_tokens", "cache_write_input_tokens")
        result = self._result(output, request, text, usage, "completed")
        tool = request.forced_tool
        if tool is None:
            return result
        try:
            value = parse_json_answer(result.with_reasoning_apart().output_text)
        except ValueError:
            raise UnstructuredReplyError("Codex returned no structured output", result) from None
        return with_call(result, "codex-structured-output", tool, value)

    def _failure_of_run(self, output: ProcessOutput, error_text: str) -> ModelInvocationError:
        if self.isolate and output.stderr.count(_FAILED_TOOL_CALL) >= MAX_TURNS:
            return self._failure(output, TOOL_LOOP_MESSAGE)
        retry = _RETRY.fullmatch(error_text)
        error = self._failure(output, retry[1] if retry else error_text)
        if output.exit_code == STOPPED_EXIT_CODE and retry and error.code == "RUNTIME_FAILURE":
            # Codex itself thought that another try might work.
            return ModelInvocationError("PROVIDER_UNAVAILABLE", error.message, status=error.status)
        return error


def create_codex_codec(model: str, schema_path: str | Path | None = None) -> CodexCodec:
    """Build the bare codec, for tests. Applications should use the runtime, which is isolated."""
    return CodexCodec(model, None if schema_path is None else Path(schema_path))


def create_codex_runtime(
    *,
    model: str,
    executable: str | Path = "codex",
    cwd: str | Path | None = None,
    environment: Mapping[str, str | None] | None = None,
    max_output_bytes: int = MAX_PROCESS_OUTPUT_BYTES,
    isolate: bool = True,
) -> HarnessRuntime:
    """A runtime that answers through the installed `codex` and its login."""
    return HarnessRuntime(
        CodexCodec(model, isolate=isolate),
        Program(executable, cwd, dict(environment or {}), max_output_bytes),
    )


def create(settings: ProviderSettings) -> HarnessRuntime:
    """Build the runtime for the registry."""
    return create_codex_runtime(**harness_arguments(settings))
