"""Carrying out the tool calls of one reply. Whatever happens, each call gets one result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import anyio
from pydantic_core import to_jsonable_python

from relaycli.core.errors import RequestCancelledError, suggest
from relaycli.core.plumbing.jsontext import as_text, json_bytes, parse_json
from relaycli.core.plumbing.tasks import maybe_await, ungrouped
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.answer import ANSWER_TOOL
from relaycli.core.schemas.validation import violations
from relaycli.core.types import ModelInvocationResult, ModelToolCall, ToolResultPart
from relaycli.engine.session_options import SessionOptions
from relaycli.engine.tools.base import DiscoverableTool, ToolError, active_redactor
from relaycli.engine.tools.version import ToolVersion
from relaycli.store.protocol import Store
from relaycli.store.tool_records import ToolCallId
from relaycli.store.tool_runs import ToolRun

_MAX_QUOTE_LENGTH = 200
_NOT_ALLOWED = "The user did not allow this call."


def failure(call: ModelToolCall, reason: str) -> ToolResultPart:
    """Make the result that tells the model why its call failed."""
    return ToolResultPart(id=call.id, name=call.name, output=reason, is_error=True)


@dataclass(frozen=True, slots=True)
class ToolExecutor:
    """Validates, approves and runs tool calls, or replays them from the cassette."""

    options: SessionOptions
    cassette: Store | None
    redactor: Redactor
    default_timeout_ms: float
    wind_down: CancelToken | None = None

    async def run(
        self,
        reply: ModelInvocationResult,
        tools: Mapping[str, DiscoverableTool],
        results: list[ToolResultPart],
    ) -> None:
        """Run a reply's calls at once. What each has put in `results` survives a cancellation."""

        def finish(position: int, result: ToolResultPart) -> None:
            results[position] = result
            self.options.on_tool_result(result)

        approved: list[tuple[int, ModelToolCall, ToolRun | None]] = []
        # One at a time, since a person may be asked.
        for position, call in enumerate(reply.tool_calls):
            self.options.on_tool_call(call)
            run = self._recorded_run(reply, position)
            if run and reply.replayed:
                version = tools[call.name].version if call.name in tools else ToolVersion()
                outcome = run.recorded_outcome(version.digests)
                if outcome:
                    finish(position, outcome)
                    continue
            denial = await self._denial(call, tools)
            if denial:
                if run:
                    run.record_denial(failure(call, denial))
                finish(position, failure(call, denial))
            else:
                approved.append((position, call, run))

        # Once stopped, only tools that merely read files may still run.
        has_effects = any(tools[call.name].origin is not None for _, call, _ in approved)
        if has_effects and self.wind_down and self.wind_down.cancelled:
            raise RequestCancelledError

        async def run_call(position: int, call: ModelToolCall, run: ToolRun | None) -> None:
            tool = tools[call.name]
            if run is None:
                finish(position, await self._execute(tool, call))
                return
            before = tool.version.digests()
            run.record_start()
            with tool.version.watching_writes():
                result = await self._execute(tool, call)
            run.record_outcome(result, before - tool.version.written)
            finish(position, result)

        with ungrouped():
            async with anyio.create_task_group() as group:
                for entry in approved:
                    group.start_soon(run_call, *entry)

    def _recorded_run(self, reply: ModelInvocationResult, position: int) -> ToolRun | None:
        if self.cassette is None or reply.record_id is None:
            return None
        return ToolRun(
            self.cassette, ToolCallId(reply.record_id, position), reply.tool_calls[position]
        )

    async def _denial(
        self, call: ModelToolCall, tools: Mapping[str, DiscoverableTool]
    ) -> str | None:
        if call.name == ANSWER_TOOL and self.options.schema is not None:
            return "Give the answer on its own, once you have the other results."
        if call.name not in tools:
            return f"There is no tool '{call.name}'. {suggest(call.name, tools)}"
        if not isinstance(call.input, dict):
            return f"The arguments are not a JSON object: {as_text(call.input)[:_MAX_QUOTE_LENGTH]}"
        if faults := violations(call.input, tools[call.name].input_schema):
            return f"Invalid arguments: {'; '.join(faults)}"
        approve: Callable[[ModelToolCall], Any] = self.options.approve or (lambda _: False)
        try:
            if tools[call.name].needs_approval and not await maybe_await(approve(call)):
                return _NOT_ALLOWED
        except ToolError as reason:
            return f"{_NOT_ALLOWED} They said: {reason}"
        return None

    async def _execute(self, tool: DiscoverableTool, call: ModelToolCall) -> ToolResultPart:
        seconds = (
            tool.timeout_ms or self.options.tool_timeout_ms or self.default_timeout_ms
        ) / 1000
        active_redactor.set(self.redactor)  # Each call has a task, and so a context, of its own.
        try:
            with anyio.move_on_after(seconds):
                # A copy: the original is part of the history, which the next digest covers.
                output = _as_json(await tool.execute(_as_json(call.input)))
                return ToolResultPart(id=call.id, name=call.name, output=self.redactor.json(output))
            reason = f"The tool gave no result within {seconds:g} s."
        except ToolError as error:
            reason = str(error)
        except (Exception, SystemExit) as error:
            reason = f"{type(error).__name__}: {error}"
        return failure(call, self.redactor.text(reason))


def _as_json(value: object) -> Any:
    """The value as a cassette will give it back, so that replay makes the same next request."""
    try:
        return parse_json(json_bytes(value))
    except (TypeError, ValueError):
        return parse_json(
            json_bytes(to_jsonable_python(value, inf_nan_mode="strings", fallback=str))
        )
