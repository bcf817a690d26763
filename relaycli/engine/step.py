"""One model step: send a request, and judge the reply. The turn and the server both use it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from relaycli.core.codes import PROMPT_TOO_LONG
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.runtime import ModelInvocationOptions, ModelRuntime
from relaycli.core.schemas.answer import Answer, AnswerFormat
from relaycli.core.stop_reasons import NO_ENDING, stop_kind
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.requests import is_packed
from relaycli.engine.results import Shortfall
from relaycli.engine.stop_sequences import StopFilter, up_to_stop
from relaycli.models.backends.cut_prompts import PromptCut, find_prompt_cut

_LOST_CALL = "The model meant to call a tool, but its server passed on no call that can be read"
_LOST_FILE = "The reply contains an image, a sound or a file, which relay cannot give"
_NO_ENDING = "The answer may be cut short: its stream ended with neither a stop reason nor usage"
OFF_SCHEMA = "schema_enforcement_failed"


class JudgedReply(NamedTuple):
    """A reply, with its reasoning set apart, and what it amounts to."""

    reply: ModelInvocationResult
    answer: Answer | None
    """`None` if the reply calls tools instead."""
    shortfall: Shortfall | None
    needs_repair: bool = False
    """Whether the caller should send `answer.repair_messages()` and run another step."""


class ModelStep:
    """Runs the model steps of one turn, in which one invalid answer may be repaired.

    `can_use_calls` says whether the caller can work with a recorded reply's tool calls.
    """

    def __init__(
        self,
        runtime: ModelRuntime,
        options: ModelInvocationOptions,
        answer_format: AnswerFormat | None = None,
        *,
        allow_partial: bool = False,
        can_use_calls: Callable[[ModelInvocationResult], bool] = lambda _: True,
    ) -> None:
        self.discarded: list[ModelInvocationResult] = []
        """Replies that were paid for, but answer only a part of their prompt."""
        self._runtime = runtime
        self._options = options
        self._format = answer_format
        self._allow_partial = allow_partial
        self._can_use_calls = can_use_calls
        self._may_repair = True

    async def run(
        self,
        request: ModelInvocationRequest,
        on_text: Callable[[str], object] | None = None,
        on_reasoning: Callable[[str], object] = ignore,
    ) -> JudgedReply:
        """Send `request` and judge the reply. `on_text` gets the text of one that streams."""
        stops = self._stops_of(request)
        stop_filter = StopFilter(on_text, stops) if on_text and stops else None
        request = self._format.add_to(request) if self._format else request
        options = self._options._replace(
            on_text=stop_filter.feed if stop_filter else on_text,
            on_reasoning=on_reasoning,
            splits_reasoning=True,
            accepts=partial(self._accepts, request),
        )
        reply = await self._runtime.invoke(request, options)
        if stop_filter:
            stop_filter.close()
        if cut := _prompt_cut(request, reply):
            self.discarded.append(reply)
            error = ModelInvocationError("INVALID_REQUEST", cut.message)
            error.provider_code = PROMPT_TOO_LONG
            raise error
        judged = self._judge(request, reply)
        if judged.needs_repair:
            self._may_repair = False
        return judged

    def _stops_of(self, request: ModelInvocationRequest) -> list[str]:
        """The stop sequences to apply here. They would only break a value."""
        if self._format or not request.sampling:
            return []
        return [stop for stop in request.sampling.stop_sequences or () if stop]

    def _judge(self, request: ModelInvocationRequest, reply: ModelInvocationResult) -> JudgedReply:
        reply = reply.with_reasoning_apart()
        if stops := self._stops_of(request):
            reply = up_to_stop(reply, stops)
        is_repairable = self._format and reply.stop_reason == OFF_SCHEMA
        shortfall = None if is_repairable else _incompleteness(reply)
        is_allowed = self._allow_partial and shortfall and shortfall.kind in ("cut", "lost-file")

        answer_tool = self._format.tool.name if self._format else None
        if any(call.name != answer_tool for call in reply.tool_calls):
            is_known_to_be_cut = reply.cut and reply.stop_reason != NO_ENDING
            if is_allowed and not is_known_to_be_cut:
                shortfall = None
            return JudgedReply(reply, None, shortfall)

        answer = self._format.read(reply) if self._format else Answer(reply.output_text)
        if stop_kind(reply.stop_reason) == "calls" and not (self._format or reply.tool_calls):
            return JudgedReply(reply, answer, Shortfall("lost-call", _LOST_CALL))
        is_let_off = answer.fits_schema and self._allow_partial and not self._may_repair
        has_content = answer.text.strip() or reply.has_dropped_media
        if has_content and (is_let_off or not answer.faults):
            return JudgedReply(reply, answer, None if is_allowed else shortfall)
        if shortfall:
            return JudgedReply(reply, answer, shortfall)
        if answer.faults:
            faults = "; ".join(answer.faults)
            if reply.reasoning and not answer.text.strip():
                faults = "the model wrote only reasoning"
            source = "input" if answer.fits_schema else "schema"
            message = f"The answer does not match the {source}: {faults}"
            return JudgedReply(reply, answer, Shortfall("off-schema", message), self._may_repair)
        return JudgedReply(reply, answer, Shortfall("empty", "The model's answer is empty"))

    def _accepts(self, request: ModelInvocationRequest, recorded: ModelInvocationResult) -> bool:
        """Whether a recorded reply is good enough to replay, or is worth paying for again."""
        if is_packed(request):  # If it has no answer, its row is asked alone and not packed again.
            return True
        if find_prompt_cut(request, recorded):  # The window may be larger by now.
            return False
        judged = self._judge(request, recorded)
        if judged.shortfall:
            return judged.needs_repair
        return judged.answer is not None or self._can_use_calls(recorded)


def _prompt_cut(request: ModelInvocationRequest, reply: ModelInvocationResult) -> PromptCut | None:
    # A packed row has only its share of the usage. The whole call has been judged already.
    return None if is_packed(request) else find_prompt_cut(request, reply)


def _incompleteness(reply: ModelInvocationResult) -> Shortfall | None:
    if reply.stop_reason == NO_ENDING:
        return Shortfall("cut", _NO_ENDING)
    if reply.cut:
        return Shortfall("cut", f"The answer was cut short (stop reason: {reply.stop_reason})")
    if reply.refused:
        return Shortfall("refused", f"The model declined to answer ({reply.stop_reason})")
    if reply.has_dropped_media:
        return Shortfall("lost-file", _LOST_FILE)
    return None


class PieceSink:
    """Wraps a streaming callback, so that it also gets the text of a reply that did not stream."""

    def __init__(self, on_piece: Callable[[str], object]) -> None:
        self.length = 0
        self._on_piece = on_piece

    def __call__(self, piece: str) -> None:
        if piece:
            self.length += len(piece)
            self._on_piece(piece)

    def catch_up(self, whole: str) -> None:
        """Pass on the whole text, unless it came in pieces."""
        if not self.length:
            self(whole)
