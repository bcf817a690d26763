"""One turn of a conversation: model steps and tool runs alternate until there is an answer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from relaycli.config.schema import ModelProfile
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.plumbing.tasks import ignore, maybe_await
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import (
    CallContext,
    CancelToken,
    ModelInvocationOptions,
    ModelRuntime,
    PromptReuse,
    RetryPolicy,
)
from relaycli.core.schemas.answer import Answer, AnswerFormat
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelUsage,
)
from relaycli.engine.async_hooks import AsyncHooks, has_async_hooks
from relaycli.engine.history import MessageLike, as_messages
from relaycli.engine.requests import Tools, build_request, offered_tools
from relaycli.engine.results import SendResult, Shortfall, StepResult
from relaycli.engine.session_options import SessionOptions, StopCondition, step_count_is
from relaycli.engine.step import JudgedReply, ModelStep, PieceSink

if TYPE_CHECKING:
    from relaycli.store.protocol import Store

_REASONING_SHOWN = "The streamed text began with reasoning, which showed as such only at its end"


class TurnContext(NamedTuple):
    """What a turn needs from its `Runner`."""

    runtime: ModelRuntime
    profile: ModelProfile
    """The first candidate. Its step limit, timeout and tool discovery apply to the whole turn."""
    cassette: "Store | None"
    redactor: Redactor
    reuse: PromptReuse | None = None


class Turn:
    """The tool loop. However it ends, `messages` and `steps` hold what has happened so far.

    `occurrence` tells equal turns apart in a cassette. By default the cassette counts them. Once
    `wind_down` is cancelled, the call or the tools in progress finish, and nothing more starts.
    """

    def __init__(
        self,
        context: TurnContext,
        options: SessionOptions,
        messages: Iterable[MessageLike],
        occurrence: int | None = None,
        wind_down: CancelToken | None = None,
    ) -> None:
        self.messages = as_messages(messages)
        self.steps: list[StepResult] = []
        abandoned: list[ModelInvocationResult] = []
        self.abandoned = abandoned
        self._context = context
        self._async_hooks = None
        if has_async_hooks(options):
            self._async_hooks = AsyncHooks(options)
            options = self._async_hooks.options
        self._options = options
        self._format = None if options.schema is None else AnswerFormat(options.schema)

        # A method would make a reference cycle of each turn, for the collector to find.
        def note_abandoned(attempt: ModelInvocationResult) -> None:
            abandoned.append(attempt)
            options.on_abandoned(attempt)

        self._call_options = ModelInvocationOptions(
            cancel=options.cancel,
            wind_down=wind_down,
            scope=options.scope,
            retry=RetryPolicy(
                is_retryable=options.is_retryable,
                on_retry=options.on_retry,
                backoff_ms=options.backoff_ms,
            ),
            on_abandoned=note_abandoned,
            on_status=options.on_status,
            on_notice=options.on_notice,
            occurrence=occurrence,
            _context=CallContext(reuse=context.reuse),
        )
        self._model_step = ModelStep(
            context.runtime, self._call_options, self._format, allow_partial=options.allow_partial
        )

    async def run(self) -> SendResult:
        """Run the turn. An answer that falls short is returned, with its `shortfall`."""
        if self._async_hooks is None:
            return await self._run()
        async with self._async_hooks.running():
            return await self._run()

    async def _run(self) -> SendResult:
        try:
            with self._call_options.cancellable():
                while (result := await self._step()) is None:
                    pass
                return result
        except ModelInvocationError as error:
            error.messages = self.messages
            error.replies = [*(step.reply for step in self.steps), *self._model_step.discarded]
            error.usage = ModelUsage.total(reply.usage for reply in error.replies)
            raise

    async def _step(self) -> SendResult | None:
        """Run one step. Return the result if that ends the turn."""
        messages = await self._messages_to_send()
        tools = offered_tools(self._options, self._context.profile, self.messages)
        judged = await self._ask(build_request(self._options, messages, tools))
        if judged.answer is not None:
            return await self._take_answer(judged, judged.answer)
        await self._run_tools(judged, tools)
        shortfall = judged.shortfall or await self._step_limit()
        return self._result(judged.reply.output_text, shortfall) if shortfall else None

    async def _messages_to_send(self) -> Sequence[ModelMessage]:
        prepare = self._options.prepare_step
        if not prepare:
            return self.messages
        prepared = await maybe_await(prepare(list(self.messages), tuple(self.steps)))
        if isinstance(prepared, Mapping):
            if unknown := prepared.keys() - {"messages"}:
                raise UsageError(f"prepare_step can change only 'messages', not '{min(unknown)}'")
            prepared = prepared.get("messages")
        return self.messages if prepared is None else as_messages(prepared)

    async def _ask(self, request: ModelInvocationRequest) -> JudgedReply:
        # A value or a code block is shown only once it is known to be the answer.
        on_text = None if self._format or self._options.extract else self._options.on_text
        text, reasoning = PieceSink(on_text or ignore), PieceSink(self._options.on_reasoning)
        judged = await self._model_step.run(request, text if on_text else None, reasoning)
        if text.length > len(judged.reply.output_text) and judged.reply.reasoning:
            self._options.on_notice(_REASONING_SHOWN)
        else:
            reasoning.catch_up(judged.reply.reasoning)
        text.catch_up(judged.reply.output_text)
        return judged

    async def _run_tools(self, judged: JudgedReply, tools: Tools) -> None:
        from relaycli.engine.tool_calls import ToolExecutor, failure

        reply, context = judged.reply, self._context
        unfinished = "The call was interrupted, and may or may not have taken effect."
        if judged.shortfall:
            unfinished = "The call was not run, since the reply that made it was cut short."
        results = [failure(call, unfinished) for call in reply.tool_calls]
        executor = ToolExecutor(
            self._options,
            context.cassette,
            context.redactor,
            context.profile.timeout_ms,
            self._call_options.wind_down,
        )
        try:
            if not judged.shortfall:
                await executor.run(reply, tools, results)
        finally:
            self.messages += [reply.to_message(), ModelMessage(role="tool", content=[*results])]
            self.steps.append(StepResult(reply, tuple(results)))
        await maybe_await(self._options.on_step_finish(self.steps[-1]))

    async def _take_answer(self, judged: JudgedReply, answer: Answer) -> SendResult | None:
        # A value goes into the history as text, since its tool call would have no result.
        as_text = ModelMessage(role="assistant", content=answer.text)
        self.messages.append(as_text if self._format else judged.reply.to_message())
        self.steps.append(StepResult(judged.reply))
        await maybe_await(self._options.on_step_finish(self.steps[-1]))
        if not judged.needs_repair:
            return self._result(answer.text, judged.shortfall, answer.value)
        self.messages[-1:] = answer.repair_messages()
        self._options.on_notice(answer.repair_notice)
        return None

    async def _step_limit(self) -> Shortfall | None:
        for should_stop in self._stop_conditions():
            if await maybe_await(should_stop(tuple(self.steps))):
                message = f"Stopped at the step limit ({len(self.steps)}) while tools were in use"
                return Shortfall("step-limit", message)
        return None

    def _stop_conditions(self) -> Sequence[StopCondition]:
        if given := self._options.stop_when:
            return [given] if callable(given) else given
        return [step_count_is(self._options.max_steps or self._context.profile.max_steps or 1)]

    def _result(self, text: str, shortfall: Shortfall | None, value: Any = None) -> SendResult:
        if self._options.extract and not shortfall:
            from relaycli.core.code_blocks import first_code_block

            code = first_code_block(text)
            if code is None:
                shortfall = Shortfall("no-code", "The answer has no code block")
            elif not code.strip():
                shortfall = Shortfall("no-code", "The answer's first code block is empty")
            else:
                text = code
        return SendResult(
            messages=self.messages,
            steps=self.steps,
            text=text,
            output=None if shortfall else value,
            shortfall=shortfall,
            abandoned=self.abandoned,
        )
