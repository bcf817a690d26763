"""One model step for a client. Its tools are its own to run, so none runs here."""

from collections.abc import Callable
from dataclasses import replace

from relaycli.cassette.layer import UnrecordedError
from relaycli.core.answers import ReasoningSplitter
from relaycli.core.errors import IncompleteAnswerError
from relaycli.core.runtime import ModelInvocationOptions, ModelRuntime
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelToolChoice,
    ModelUsage,
)
from relaycli.layers.retry import RETRY_TRANSIENT
from relaycli.plumbing.tasks import ignore
from relaycli.schemas.answer import ANSWER_TOOL, AnswerFormat, Attempt
from relaycli.server.states import StateMemory
from relaycli.wire.serving import ClientRequest, PieceKind, ending_of

OnPiece = Callable[[PieceKind, str], object]


class Step:
    """`on_piece` gets the reply's reasoning and text: live if possible, else each whole."""

    def __init__(
        self,
        runtime: ModelRuntime,
        asked: ClientRequest,
        states: StateMemory,
        *,
        on_piece: OnPiece = ignore,
        on_notice: Callable[[str], object] = ignore,
    ) -> None:
        self._runtime = runtime
        self._asked = asked
        self._states = states
        self._on_piece = on_piece
        self._options = ModelInvocationOptions(
            occurrence=0, retry=RETRY_TRANSIENT, accepts=self._accepts, on_notice=on_notice
        )
        self._passed_on: set[PieceKind] = set()
        self._request = states.restore(asked.request)
        self._format: AnswerFormat | None = None
        self._answer_tool = ""
        self._may_repair = True
        choice = self._request.tool_choice
        # Where the client demands a call, the answer comes in a later step.
        if asked.schema is not None and (choice is None or choice.type == "auto"):
            self._offer(AnswerFormat(asked.schema))

    async def run(self) -> ModelInvocationResult:
        reply = await (self._ask_for_value() if self._format else self._ask_for_text())
        reply = self._with_usable_calls(reply)
        self._states.keep(reply)
        warnings = [*self._asked.warnings, *(reply.warnings or ()), *self._remarks(reply)]
        reasoning = reply.reasoning if self._asked.wants_reasoning else ""
        if "reasoning" not in self._passed_on:
            self._pass_reasoning(reasoning)
        if "text" not in self._passed_on:
            self._pass_text(reply.output_text)
        return reply.replace(reasoning=reasoning, warnings=warnings)

    def _offer(self, answer_format: AnswerFormat) -> None:
        tools, name = self._request.tools or [], ANSWER_TOOL
        taken = {tool.name for tool in tools}
        while name in taken:
            name += "_"
        forced = ModelToolChoice(type="tool", name=name)
        self._format, self._answer_tool = answer_format, name
        self._request = self._request.replace(
            tools=[*tools, answer_format.tool.replace(name=name)],
            tool_choice=ModelToolChoice(type="required") if tools else forced,
        )

    async def _ask_for_text(self) -> ModelInvocationResult:
        if not self._asked.stream:
            return await self._invoke(self._request, self._options)
        splitter = ReasoningSplitter(self._pass_text, self._pass_reasoning)
        live = replace(self._options, on_text=splitter.feed, on_reasoning=self._pass_reasoning)
        reply = await self._invoke(self._request, live)
        splitter.close()
        return reply

    async def _ask_for_value(self) -> ModelInvocationResult:
        """Nothing streams, since no part of a value may go out before all of it is valid."""
        reply = await self._invoke(self._request, self._options)
        if attempt := self._misfit(reply):
            self._may_repair = False
            self._options.on_notice(f"off its schema ({attempt.faults[0]}); asking again")
            messages = [*self._request.messages, *attempt.repair_messages()]
            again = await self._invoke(self._request.replace(messages=messages), self._options)
            reply = again.replace(usage=ModelUsage.total([reply.usage, again.usage]))
        if attempt := self._misfit(reply):
            faults = "; ".join(attempt.faults)
            raise IncompleteAnswerError(f"The answer does not fit the schema: {faults}")
        if attempt := self._attempt(reply):
            return reply.replace(output_text=attempt.text, tool_calls=[])
        # SDKs parse any text as the value, even beside calls.
        calls = [call for call in reply.tool_calls if call.name != self._answer_tool]
        return reply.replace(output_text="", tool_calls=calls)

    async def _invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        try:
            reply = await self._runtime.invoke(request, options)
        except UnrecordedError as error:
            # It is paid for, and an error would make the client pay again.
            reply = error.result.with_warnings(f"NOT_RECORDED: {error}")
        return reply.with_reasoning_apart()

    def _attempt(self, reply: ModelInvocationResult) -> Attempt | None:
        """The value that a reply offers, unless it calls the client's tools."""
        if self._format and all(call.name == self._answer_tool for call in reply.tool_calls):
            return self._format.read(reply)
        return None

    def _misfit(self, reply: ModelInvocationResult) -> Attempt | None:
        """A reply that is cut or refused is none: its finish reason tells the client."""
        attempt = None if reply.cut or reply.refused else self._attempt(reply)
        return attempt if attempt and attempt.faults else None

    def _broken_calls(self, reply: ModelInvocationResult) -> list[str]:
        """The ids of the calls that the client's format has no way to write."""
        if self._asked.takes_broken_arguments:
            return []
        return [call.id for call in reply.tool_calls if not isinstance(call.input, dict)]

    def _with_usable_calls(self, reply: ModelInvocationResult) -> ModelInvocationResult:
        broken = self._broken_calls(reply)
        if broken and ending_of(reply) == "calls":
            raise IncompleteAnswerError("The model called a tool with arguments that are not JSON")
        return reply.replace(tool_calls=[c for c in reply.tool_calls if c.id not in broken])

    def _accepts(self, recorded: ModelInvocationResult) -> bool:
        if recorded.cut or recorded.refused:
            return False
        if attempt := self._attempt(recorded):
            return self._may_repair or not attempt.faults
        if recorded.tool_calls:
            return not self._broken_calls(recorded)
        return bool(recorded.with_reasoning_apart().output_text.strip())

    def _remarks(self, reply: ModelInvocationResult) -> list[str]:
        remarks = []
        choice = self._asked.request.tool_choice
        if ending_of(reply) == "whole":
            if not reply.output_text.strip():
                remarks.append("EMPTY_ANSWER: the model's answer is empty")
            if choice and choice.type != "auto":
                remarks.append("TOOL_CHOICE_IGNORED: the model called no tool")
        is_late = self._asked.stream and reply.output_text and "text" not in self._passed_on
        if is_late and not (reply.replayed or self._format):
            remarks.append("STREAM_BUFFERED: this back end does not stream")
        return remarks

    def _pass_text(self, piece: str) -> None:
        if piece:
            self._passed_on.add("text")
            self._on_piece("text", piece)

    def _pass_reasoning(self, piece: str) -> None:
        if piece and self._asked.wants_reasoning:
            self._passed_on.add("reasoning")
            self._on_piece("reasoning", piece)
