"""Answering one client request. The client runs its own tools, so none runs here."""

from collections.abc import Callable
from dataclasses import replace

from relaycli.bridges.server.states import StateMemory
from relaycli.bridges.server.strict_calls import repair_message, strict_faults
from relaycli.core.errors import IncompleteAnswerError, UnrecordedError
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.schemas.answer import AnswerFormat, unused_answer_tool
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelUsage
from relaycli.engine.step import ModelStep, PieceSink
from relaycli.models.layers.retry import RETRY_TRANSIENT
from relaycli.models.wire.replies import PieceKind, ending_of
from relaycli.models.wire.serving import ClientRequest

OnPiece = Callable[[PieceKind, str], object]


class Responder:
    """Runs a model step for a client, and fits the reply to what its format can carry.

    `on_piece` gets the reply's reasoning and text: live if possible, and otherwise each whole.
    """

    def __init__(
        self,
        runtime: ModelRuntime,
        asked: ClientRequest,
        states: StateMemory,
        options: ModelInvocationOptions = DEFAULT_OPTIONS,
        *,
        on_piece: OnPiece = ignore,
    ) -> None:
        self._asked = asked
        self._states = states
        self._options = options
        self._on_piece = on_piece
        self._text = PieceSink(lambda piece: on_piece("text", piece))
        self._reasoning = PieceSink(lambda piece: on_piece("reasoning", piece))
        self._format = _answer_format(asked)
        self._step = ModelStep(
            _KeepUnrecorded(runtime),
            replace(options, retry=RETRY_TRANSIENT, repeats_last=True, streams_refusal=False),
            self._format,
            can_use_calls=lambda reply: not self._broken_calls(reply),
        )

    async def run(self) -> ModelInvocationResult:
        """Return the reply for the client. A value that stays off its schema is an error."""
        request = self._states.restore(self._asked.request)
        if self._format:
            reply = await self._ask_for_value(request, self._format)
        else:
            reply = await self._ask_for_text(request)
        reply = await self._with_valid_strict_calls(request, self._with_allowed_calls(reply))
        reply = self._without_broken_calls(reply)
        self._states.keep(reply)
        warnings = [*self._asked.warnings, *(reply.warnings or ()), *self._warnings(reply)]
        reasoning = reply.reasoning if self._asked.wants_reasoning else ""
        self._options.on_model(reply.model)
        self._reasoning.catch_up(reasoning)
        if reply.text_is_refusal and not self._text.length:
            self._on_piece("refusal", reply.output_text)
        else:
            self._text.catch_up(reply.output_text)
        return reply.replace(reasoning=reasoning, warnings=warnings)

    async def _ask_for_text(self, request: ModelInvocationRequest) -> ModelInvocationResult:
        if self._asked.stream:
            on_reasoning = self._reasoning if self._asked.wants_reasoning else ignore
            judged = await self._step.run(request, self._text, on_reasoning)
        else:
            judged = await self._step.run(request)
        # No finish reason says this, and `stop` would pass the text off as the answer.
        if judged.shortfall and judged.shortfall.kind == "lost-call":
            raise IncompleteAnswerError(judged.shortfall.message)
        return judged.reply

    async def _ask_for_value(
        self, request: ModelInvocationRequest, answer_format: AnswerFormat
    ) -> ModelInvocationResult:
        """Ask for a structured answer, with one repair. Nothing streams before it is valid."""
        judged = await self._step.run(request)
        reply = judged.reply
        if judged.answer and judged.needs_repair:
            self._options.on_notice(judged.answer.repair_notice)
            messages = [*request.messages, *judged.answer.repair_messages()]
            judged = await self._step.run(request.replace(messages=messages))
            reply = judged.reply.replace(usage=ModelUsage.total([reply.usage, judged.reply.usage]))
        # A cut or refused reply goes out as it is: its finish reason tells the client.
        if judged.shortfall and judged.shortfall.kind == "off-schema":
            raise IncompleteAnswerError(judged.shortfall.message)
        if judged.answer:
            return reply.replace(output_text=judged.answer.text, tool_calls=[])
        # SDKs parse any text as the value, even beside calls.
        calls = [call for call in reply.tool_calls if call.name != answer_format.tool.name]
        return reply.replace(output_text="", tool_calls=calls)

    def _with_allowed_calls(self, reply: ModelInvocationResult) -> ModelInvocationResult:
        if self._asked.takes_parallel_calls:
            return reply
        # The model can ask for the others once it has the first one's result.
        return reply.replace(tool_calls=reply.tool_calls[:1])

    async def _with_valid_strict_calls(
        self, request: ModelInvocationRequest, reply: ModelInvocationResult
    ) -> ModelInvocationResult:
        """Hold the calls of strict tools to their schemas, with one repair."""
        faults = strict_faults(self._asked, reply)
        if not faults:
            return reply
        self._options.on_notice(f"A call is off its schema ({faults[0]}); asking again")
        messages = [*request.messages, reply.to_message(), repair_message(self._asked, reply)]
        judged = await self._step.run(request.replace(messages=messages))
        repaired = self._with_allowed_calls(judged.reply)
        if judged.shortfall or judged.answer or strict_faults(self._asked, repaired):
            message = f"The model called a tool with arguments off its schema: {faults[0]}"
            raise IncompleteAnswerError(message)
        # The first reply's text may have been streamed already.
        usage = ModelUsage.total([reply.usage, repaired.usage])
        return repaired.replace(output_text=reply.output_text, usage=usage)

    def _broken_calls(self, reply: ModelInvocationResult) -> list[str]:
        """The ids of the calls whose arguments the client's format cannot carry."""
        if self._asked.takes_broken_arguments:
            return []
        return [call.id for call in reply.tool_calls if not isinstance(call.input, dict)]

    def _without_broken_calls(self, reply: ModelInvocationResult) -> ModelInvocationResult:
        broken = self._broken_calls(reply)
        if broken and ending_of(reply) == "calls":
            raise IncompleteAnswerError("The model called a tool with arguments that are not JSON")
        return reply.replace(tool_calls=[c for c in reply.tool_calls if c.id not in broken])

    def _warnings(self, reply: ModelInvocationResult) -> list[str]:
        warnings = []
        choice = self._asked.request.tool_choice
        if ending_of(reply) == "whole":
            if not reply.output_text.strip():
                warnings.append("EMPTY_ANSWER: the model's answer is empty")
            if choice and choice.type != "auto":
                warnings.append("TOOL_CHOICE_IGNORED: the model called no tool")
        is_late = self._asked.stream and reply.output_text and not self._text.length
        if is_late and not (reply.replayed or reply.text_is_refusal or self._format):
            warnings.append("STREAM_BUFFERED: this back end does not stream")
        return warnings


def _answer_format(asked: ClientRequest) -> AnswerFormat | None:
    choice = asked.request.tool_choice
    # Where the client demands a call, the answer comes in a later request.
    if asked.schema is None or (choice and choice.type != "auto"):
        return None
    return AnswerFormat(asked.schema, unused_answer_tool(asked.request))


class _KeepUnrecorded(Layer):
    """Passes on a reply that could not be recorded. An error would make the client pay again."""

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        try:
            return await self.inner.invoke(request, options)
        except UnrecordedError as error:
            return error.result.with_warnings(f"NOT_RECORDED: {error}")
