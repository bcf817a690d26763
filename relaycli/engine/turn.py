"""One turn of a conversation: the model speaks, tools run, until there is an answer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from relaycli.core.answers import ReasoningSplitter
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.runtime import ModelInvocationOptions, RetryPolicy
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelToolChoice,
    ModelUsage,
)
from relaycli.engine.options import SessionOptions, StopCondition, settled, step_count_is
from relaycli.engine.results import SendResult, Shortfall, StepResult
from relaycli.engine.stack import request_timeout_ms
from relaycli.engine.tool_calls import ToolExecutor, failure
from relaycli.plumbing.tasks import ignore
from relaycli.schemas.answer import ANSWER_TOOL, AnswerFormat, Attempt
from relaycli.schemas.validation import schema_fault
from relaycli.tools.base import DiscoverableTool, discovered

if TYPE_CHECKING:
    from relaycli.engine.runner import Runner

MessageLike = str | ModelMessage | Mapping[str, Any]

_Tools = dict[str, DiscoverableTool]


async def send(
    runner: "Runner", options: SessionOptions, messages: Iterable[MessageLike]
) -> SendResult:
    """Advance a conversation by one turn. Strings are the user's messages; nothing is kept.

    Text that falls short is returned, and `shortfall` says how. With a schema there is no
    half answer, so that raises `IncompleteAnswerError`.
    """
    if isinstance(options.schema, type):
        raise TypeError("schema is a JSON Schema; for a pydantic model, pass model_json_schema()")
    if options.schema is not None and (fault := schema_fault(options.schema)):
        raise UsageError(f"The schema cannot be used: {fault}")
    result = await Turn(runner, options, messages).run()
    if options.schema is not None:
        result.raise_for_shortfall()
    return result


class Turn:
    """`messages` and `steps` hold what has happened so far, whenever the turn ends."""

    def __init__(
        self,
        runner: "Runner",
        options: SessionOptions,
        messages: Iterable[MessageLike],
        occurrence: int | None = None,
    ) -> None:
        if isinstance(messages, str):
            raise TypeError("messages is a list; put the text in one")
        self.messages = [_as_message(message) for message in messages]
        self.steps: list[StepResult] = []
        self.occurrence = occurrence
        self._runner = runner
        self._options = options
        self._profile = runner.lead_profile(options.profile)
        self._format = None if options.schema is None else AnswerFormat(options.schema)
        self._may_repair = self._format is not None
        self._call_options = ModelInvocationOptions(
            cancel=options.cancel,
            scope=options.scope,
            retry=RetryPolicy(
                is_retryable=options.is_retryable,
                on_retry=options.on_retry,
                backoff_ms=options.backoff_ms,
            ),
            on_status=options.on_status,
            on_notice=options.on_notice,
            occurrence=occurrence,
            accepts=self._accepts,
        )

    async def run(self) -> SendResult:
        try:
            with self._call_options.cancellable():
                while (result := await self._step()) is None:
                    pass
                return result
        except ModelInvocationError as error:
            error.messages = self.messages
            error.usage = ModelUsage.total(step.usage for step in self.steps)
            raise

    def first_request(self) -> ModelInvocationRequest:
        return self._request(self.messages, self.offered_tools())

    def all_tools(self) -> list[DiscoverableTool]:
        given = self._options.tools
        tools = [_as_tool(tool) for tool in (given() if callable(given) else given)]
        names = [tool.name for tool in tools] + [ANSWER_TOOL] * bool(self._format)
        if len(set(names)) < len(names):
            raise UsageError(f"Two tools are named '{max(names, key=names.count)}'; rename one")
        return tools

    def offered_tools(self) -> _Tools:
        tools = self.all_tools()
        progressive = self._options.progressive_tool_discovery
        if progressive is None:
            progressive = self._profile.progressive_tool_discovery is not False
        if tools and progressive:
            tools = discovered(tools, self.messages)
        return {tool.name: tool for tool in tools}

    def _request(self, messages: Sequence[ModelMessage], tools: _Tools) -> ModelInvocationRequest:
        system = self._options.system_prompt
        declared = [tool.declaration for tool in tools.values()]
        choice = ModelToolChoice(type="auto") if tools else None
        if self._format:
            declared.append(self._format.tool)
            forced = ModelToolChoice(type="tool", name=ANSWER_TOOL)
            choice = ModelToolChoice(type="required") if tools else forced
        return ModelInvocationRequest(
            messages=[
                *([ModelMessage(role="system", content=system)] if system else []),
                *messages,
            ],
            tools=declared or None,
            tool_choice=choice,
            max_output_tokens=self._options.max_output_tokens,
        )

    async def _step(self) -> SendResult | None:
        shown: Sequence[ModelMessage] | None = None
        if prepare := self._options.prepare_step:
            shown = await settled(prepare(list(self.messages), tuple(self.steps)))
        tools = self.offered_tools()
        reply = await self._ask(self._request(self.messages if shown is None else shown, tools))
        if not self._calls_tools(reply):
            return await self._answer(reply)
        await self._use_tools(reply, tools)
        if broken := _broken_off(reply):
            return self._result(reply.output_text, broken)
        for should_stop in self._stop_conditions():
            if await settled(should_stop(tuple(self.steps))):
                message = f"Stopped at the step limit ({len(self.steps)}) while tools were in use"
                return self._result(reply.output_text, Shortfall("step-limit", message))
        return None

    async def _ask(self, request: ModelInvocationRequest) -> ModelInvocationResult:
        on_text = None if self._format else self._options.on_text
        text, reasoning = _Listener(on_text or ignore), _Listener(self._options.on_reasoning)
        splitter = ReasoningSplitter(text, reasoning)
        listening = replace(
            self._call_options, on_text=splitter.feed if on_text else None, on_reasoning=reasoning
        )
        reply = await self._runner.runtime(self._options.profile).invoke(request, listening)
        splitter.close()
        reply = reply.with_reasoning_apart()
        reasoning.catch_up(reply.reasoning)
        text.catch_up(reply.output_text)
        return reply

    def _calls_tools(self, reply: ModelInvocationResult) -> bool:
        names = {call.name for call in reply.tool_calls}
        return bool(names - {ANSWER_TOOL} if self._format else names)

    async def _use_tools(self, reply: ModelInvocationResult, tools: _Tools) -> None:
        unfinished = "The call was interrupted, and may or may not have taken effect."
        if broken := _broken_off(reply):
            unfinished = "The call was not run, since the reply that made it was cut short."
        results = [failure(call, unfinished) for call in reply.tool_calls]
        runner = self._runner
        timeout_ms = request_timeout_ms(self._profile)
        executor = ToolExecutor(self._options, runner.cassette, runner.redactor, timeout_ms)
        try:
            if not broken:
                await executor.run(reply, tools, results)
        finally:
            self.messages += [reply.to_message(), ModelMessage(role="tool", content=[*results])]
            self.steps.append(StepResult(reply, tuple(results)))
        await settled(self._options.on_step_finish(self.steps[-1]))

    async def _answer(self, reply: ModelInvocationResult) -> SendResult | None:
        attempt, shortfall = self._judge(reply)
        # A structured answer goes down as text, or its call would stand without a result.
        said = ModelMessage(role="assistant", content=attempt.text)
        self.messages.append(said if self._format else reply.to_message())
        self.steps.append(StepResult(reply))
        await settled(self._options.on_step_finish(self.steps[-1]))
        if not self._is_repairable(shortfall):
            return self._result(attempt.text, shortfall, attempt.value)
        self._may_repair = False
        self.messages[-1:] = attempt.repair_messages()
        self._options.on_notice(f"The answer is off its schema ({attempt.faults[0]}); asking again")
        return None

    def _judge(self, reply: ModelInvocationResult) -> tuple[Attempt, Shortfall | None]:
        attempt = self._format.read(reply) if self._format else Attempt(reply.output_text)
        usable = bool(attempt.text.strip()) and not attempt.faults
        if not (reply.cut and self._options.allow_partial and usable) and (
            broken := _broken_off(reply)
        ):
            return attempt, broken
        if attempt.faults:
            message = f"The answer does not fit the schema: {'; '.join(attempt.faults)}"
            return attempt, Shortfall("off-schema", message)
        return attempt, None if usable else Shortfall("empty", "The model's answer is empty")

    def _is_repairable(self, shortfall: Shortfall | None) -> bool:
        return self._may_repair and shortfall is not None and shortfall.kind == "off-schema"

    def _accepts(self, recorded: ModelInvocationResult) -> bool:
        """Whether the turn can go on from a recorded reply, or would fail on it."""
        if self._calls_tools(recorded):
            return _broken_off(recorded) is None
        _, shortfall = self._judge(recorded.with_reasoning_apart())
        return shortfall is None or self._is_repairable(shortfall)

    def _stop_conditions(self) -> Sequence[StopCondition]:
        if given := self._options.stop_when:
            return [given] if callable(given) else given
        return [step_count_is(self._options.max_steps or self._profile.max_steps or 1)]

    def _result(self, text: str, shortfall: Shortfall | None, value: Any = None) -> SendResult:
        return SendResult(
            messages=self.messages,
            steps=self.steps,
            text=text,
            output=None if shortfall else value,
            shortfall=shortfall,
        )


class _Listener:
    """Passes pieces on, and the whole at the end if no piece came."""

    def __init__(self, on_piece: Callable[[str], object]) -> None:
        self._on_piece = on_piece
        self._has_heard = False

    def __call__(self, piece: str) -> None:
        self._has_heard = True
        self._on_piece(piece)

    def catch_up(self, whole: str) -> None:
        if whole and not self._has_heard:
            self(whole)


def _as_message(message: MessageLike) -> ModelMessage:
    if isinstance(message, str):
        return ModelMessage(role="user", content=message)
    return ModelMessage.model_validate(message)


def _as_tool(tool: DiscoverableTool | Callable[..., Any]) -> DiscoverableTool:
    if isinstance(tool, DiscoverableTool):
        return tool
    if not callable(tool):
        raise TypeError(f"a tool is a function or a DiscoverableTool, not {tool!r}")
    from relaycli.tools.function import function_tool

    return function_tool(tool)


def _broken_off(reply: ModelInvocationResult) -> Shortfall | None:
    if reply.cut:
        return Shortfall("cut", f"The answer was cut short (stop reason: {reply.stop_reason})")
    if reply.refused:
        return Shortfall("refused", f"The model declined to answer ({reply.stop_reason})")
    return None
