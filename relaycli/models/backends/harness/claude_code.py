"""Claude Code as a plain model."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from relaycli.core.errors import ModelInvocationError, UnstructuredReplyError
from relaycli.core.plumbing.jsontext import well_formed_json
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.runtime import DEFAULT_OPTIONS, ModelInvocationOptions
from relaycli.core.stop_reasons import NO_ENDING
from relaycli.core.system.programs import MAX_ARGUMENT_BYTES
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
    ModelTool,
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
from relaycli.models.backends.harness.claude_stream import StreamWatcher, Transcript
from relaycli.models.backends.harness.events import CliEvent, read_events, read_usage
from relaycli.models.backends.harness.program import (
    ProcessInvocation,
    ProcessOutput,
    Program,
    Watcher,
)
from relaycli.models.backends.harness.prompt import (
    SYSTEM_PROMPT,
    prompt_blocks,
    selected_tool,
    write_prompt,
)
from relaycli.models.backends.settings import ProviderSettings

# Whether a call is worth paying for again is the caller's decision.
_NO_RETRIES = {"CLAUDE_CODE_MAX_RETRIES": "0", "MAX_STRUCTURED_OUTPUT_RETRIES": "1"}
_NO_CONTEXT = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO": "1",
    "CLAUDE_CODE_DISABLE_CURRENT_DATE": "1",
}
_ISOLATION = (
    *("--include-partial-messages", "--safe-mode", "--setting-sources", "user"),
    *("--strict-mcp-config", "--disable-slash-commands"),
    *("--max-turns", str(MAX_TURNS)),
)
_KEY_VARIABLE = "ANTHROPIC_API_KEY"
_NO_LOGIN = re.compile(r"(?i)not logged in|(invalid|missing) api key")
_CALL_ID = "claude-code-structured-output"
_JOINED_WARNING = "The reply met Claude Code's token limit, and was joined from several parts"
_LAST_PART_WARNING = (
    "Claude Code took several turns, and unless isolated it reports only the last one's text"
)


class ClaudeCodeCodec(HarnessCodec):
    """Builds the `claude` command line, and reads its JSON output."""

    provider = "claude-code"
    name = "Claude Code"
    login = "claude auth login"

    def capabilities(self) -> ModelRuntimeCapabilities:
        return super().capabilities().replace(streaming=self.isolate)

    def prepare(self, request: ModelInvocationRequest) -> ProcessInvocation:
        tool = selected_tool(self.name, request)
        has_history = any(message.role == "assistant" for message in request.messages)
        sends_blocks = self.isolate or has_history or bool(request.files)
        output_format = "stream-json" if sends_blocks else "json"
        args = ["--print", "--output-format", output_format]
        args += ["--model", self.model, "--no-session-persistence"]
        args += ["--tools", "", "--permission-mode", "dontAsk"]
        if tool:
            args += ["--json-schema", _schema_argument(tool)]
        if sends_blocks:
            args += ["--input-format", "stream-json", "--verbose"]
            message = {"role": "user", "content": prompt_blocks(request, tool)}
            stdin = well_formed_json({"type": "user", "message": message}).decode() + "\n"
        else:
            stdin = write_prompt(request, tool)
        if not self.isolate:
            return ProcessInvocation(args, stdin, _NO_RETRIES)
        system = self.scratch / "system.txt"
        return ProcessInvocation(
            [*args, *_ISOLATION, "--system-prompt-file", str(system)],
            stdin,
            _NO_RETRIES | _NO_CONTEXT,
            {system: SYSTEM_PROMPT},
        )

    def watch(self, request: ModelInvocationRequest, options: ModelInvocationOptions) -> Watcher:
        return StreamWatcher(options, is_text=request.forced_tool is None)

    def parse(
        self, output: ProcessOutput, request: ModelInvocationRequest
    ) -> ModelInvocationResult:
        transcript = Transcript()
        for event in read_events(output.stdout):
            transcript.add(event)
        report, tool = transcript.report, request.forced_tool
        result = self._reply(output, request, transcript)
        if result.cut or result.refused:
            return result
        # Claude Code holds the value to the schema, and reports a miss as an error.
        rejected = report["subtype"].text == "error_max_structured_output_retries"
        error_text = " ".join(error.text for error in report["errors"]) or report["result"].text
        if not (tool and rejected):
            self._raise_if_failed(output, report, error_text)
        if tool is None:
            return _with_turn_warnings(result, transcript)
        if report["structured_output"].value is not None:
            return with_call(result, _CALL_ID, tool, report["structured_output"].value)
        if rejected:
            last_try = with_call(result, _CALL_ID, tool, transcript.tool_input.value)
        else:
            last_try = result.replace(output_text=report["result"].text)
        raise UnstructuredReplyError(
            "Claude Code returned no structured output" + (f": {error_text}" if rejected else ""),
            last_try,
        )

    def _raise_if_failed(self, output: ProcessOutput, report: CliEvent, error_text: str) -> None:
        if report["subtype"].text == "error_max_turns":
            raise self._failure(output, TOOL_LOOP_MESSAGE)
        if report["is_error"]:
            labels = [
                report[key].text for key in ("api_error", "api_error_type", "terminal_reason")
            ]
            status = report["api_error_status"].count
            raise self._failure(output, error_text, kind=" ".join(labels), status=status)
        answered = isinstance(report["result"].value, str) or report["structured_output"].value
        if output.exit_code != 0 or answered is None:
            raise self._failure(output)
        if report["num_turns"].count == 0:
            raise self._failure(output, "it took the prompt for a command, and asked no model")

    def _reply(
        self, output: ProcessOutput, request: ModelInvocationRequest, transcript: Transcript
    ) -> ModelInvocationResult:
        report, messages = transcript.report, transcript.messages
        text = transcript.text or ("" if report["is_error"] else report["result"].text)
        stop_reason = report["stop_reason"].text or transcript.stop_reason or None
        if report["api_error"].text == "max_output_tokens":
            stop_reason = "max_tokens"
        if report["subtype"].text == "success" and not (stop_reason or report["is_error"]):
            stop_reason = NO_ENDING if messages and messages[-1].is_open else None
        if report:
            usage = _usage(report["usage"]).replace(cost_usd=report["total_cost_usd"].amount)
        else:
            usage = ModelUsage.total(_usage(CliEvent(message.usage)) for message in messages)
        result = self._result(output, request, text, usage, stop_reason)
        result = result.replace(reasoning="".join(message.thinking for message in messages))
        served = report["modelUsage"].value
        if isinstance(served, dict) and len(served) == 1:
            return result.replace(model=next(iter(served)), model_source="provider-reported")
        return result


def _schema_argument(tool: ModelTool) -> str:
    schema = well_formed_json(tool.input_schema)
    if len(schema) > MAX_ARGUMENT_BYTES:
        raise ModelInvocationError(
            "INVALID_REQUEST",
            f"Claude Code takes a schema of {round(MAX_ARGUMENT_BYTES / 1024)} KiB at most."
            " Shorten it, or offer fewer tools.",
        )
    return schema.decode()


def _usage(usage: CliEvent) -> ModelUsage:
    return read_usage(usage, "cache_read_input_tokens", "cache_creation_input_tokens")


def _with_turn_warnings(
    result: ModelInvocationResult, transcript: Transcript
) -> ModelInvocationResult:
    """Add a warning if the text took Claude Code more than one turn."""
    if any(message.stop_reason == "max_tokens" for message in transcript.messages):
        return result.with_warnings(_JOINED_WARNING)
    turns = transcript.report["num_turns"].count or 1
    if turns > 1 and result.output_text and not transcript.messages:
        return result.replace(stop_reason="max_tokens").with_warnings(_LAST_PART_WARNING)
    return result


class ClaudeCodeRuntime(HarnessRuntime):
    """Keeps an inherited API key from Claude Code, which would bill it in place of the login.

    The key is passed on once Claude Code has said that it has no login. That try costs nothing.
    """

    def __init__(self, codec: ClaudeCodeCodec, program: Program) -> None:
        self._as_given = program
        without_key = replace(program, environment={_KEY_VARIABLE: None, **program.environment})
        super().__init__(codec, without_key, in_callers_folder=not codec.isolate)

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        tried = self._program
        try:
            return await super().invoke(request, options)
        except ModelInvocationError as error:
            has_no_login = error.code == "AUTHENTICATION_FAILED" and _NO_LOGIN.search(error.message)
            has_key = self._as_given.variables().get(_KEY_VARIABLE)
            if not has_no_login or not has_key or _KEY_VARIABLE in tried.variables():
                raise
        self._program = self._as_given
        return await super().invoke(request, options)


def create_claude_code_codec(model: str) -> ClaudeCodeCodec:
    """Build the bare codec, for tests. Applications should use the runtime, which is isolated."""
    return ClaudeCodeCodec(model)


def create_claude_code_runtime(
    *,
    model: str,
    executable: str | Path = "claude",
    cwd: str | Path | None = None,
    environment: Mapping[str, str | None] | None = None,
    max_output_bytes: int = MAX_PROCESS_OUTPUT_BYTES,
    isolate: bool = True,
) -> HarnessRuntime:
    """A runtime that answers through the installed `claude` and its login."""
    return ClaudeCodeRuntime(
        ClaudeCodeCodec(model, isolate=isolate),
        Program(executable, cwd, dict(environment or {}), max_output_bytes),
    )


def create(settings: ProviderSettings) -> HarnessRuntime:
    """Build the runtime for the registry."""
    if settings.api_key:
        environment = {**settings.environment, _KEY_VARIABLE: settings.api_key}
        settings = replace(settings, environment=environment)
    return create_claude_code_runtime(**harness_arguments(settings))
