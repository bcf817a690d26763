"""What a turn returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

from pydantic import BaseModel

from relaycli.core.errors import IncompleteAnswerError, ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.types import (
    Citation,
    ModelInvocationResult,
    ModelMessage,
    ModelToolCall,
    ModelUsage,
    ToolResultPart,
)

# For a program that has called no model, or steps that were all skipped.
_NO_REPLY = SimpleNamespace(
    provider=None, model=None, model_source=None, stop_reason=None, profile=None
)


@dataclass(frozen=True, slots=True)
class StepResult:
    """One reply of the model, and the results of the tools that it called."""

    reply: ModelInvocationResult
    tool_results: tuple[ToolResultPart, ...] = ()
    is_of_program: bool = False
    """Whether a program made the call, and so ran the tools itself."""

    @property
    def text(self) -> str:
        """The reply's text."""
        return self.reply.output_text

    @property
    def tool_calls(self) -> list[ModelToolCall]:
        """The calls that the reply made."""
        return self.reply.tool_calls

    @property
    def usage(self) -> ModelUsage:
        """The tokens and cost of this step."""
        return self.reply.usage


@dataclass(frozen=True, slots=True)
class Shortfall:
    """Why a turn's last reply is not a complete, valid answer."""

    kind: Literal[
        "cut", "refused", "empty", "off-schema", "step-limit", "lost-call", "lost-file", "no-code"
    ]
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SendResult:
    """A finished turn: its answer, its steps, and the history to send in the next one."""

    messages: list[ModelMessage]
    """Those that were sent, then all that the turn added."""
    steps: list[StepResult]
    text: str
    """The last reply. With a schema, it is the value as JSON."""
    output: Any = None
    """With a schema, the validated value. With a pydantic class, an instance of it."""
    shortfall: Shortfall | None = None
    abandoned: Sequence[ModelInvocationResult] = ()
    """Attempts that timed out or broke off. They may be billed, so each has an estimated usage."""

    program_seconds: float = 0
    """The time that programs took, apart from waiting for a model."""

    @property
    def seconds(self) -> float:
        """The time that the calls took when they were made, with that of any program."""
        return self.program_seconds + sum(step.reply.latency_ms for step in self.steps) / 1000

    @property
    def tool_calls(self) -> list[ModelToolCall]:
        """The calls of tools in all steps. Giving a structured answer is not one."""
        using = (step for step in self.steps if step.tool_results or step.is_of_program)
        return [call for step in using for call in step.tool_calls]

    @property
    def usage(self) -> ModelUsage:
        """The tokens and cost of all steps."""
        return ModelUsage.total(step.usage for step in self.steps)

    @property
    def replies(self) -> list[ModelInvocationResult]:
        """The model's reply in each step."""
        return [step.reply for step in self.steps]

    @property
    def output_json(self) -> Any:
        """`output` as plain JSON. With a pydantic class, it is the value as the model gave it."""
        return parse_json(self.text) if isinstance(self.output, BaseModel) else self.output

    @property
    def warnings(self) -> list[str]:
        """The warnings of all steps, without repeats."""
        return list(dict.fromkeys(w for step in self.steps for w in step.reply.warnings or ()))

    @property
    def citations(self) -> list[Citation]:
        """The sources that the replies name, without repeats."""
        return list({c.url: c for reply in self.replies for c in reply.citations or ()}.values())

    @property
    def replayed(self) -> bool:
        """Whether every step came from a cassette."""
        return bool(self.steps) and all(step.reply.replayed for step in self.steps)

    def raise_for_shortfall(self) -> None:
        """Raise `IncompleteAnswerError` unless the answer is complete and valid."""
        if self.shortfall:
            error = IncompleteAnswerError(self.shortfall.message)
            error.messages, error.usage = self.messages, self.usage
            error.replies = self.replies
            raise error

    def to_json(self, *, structured: bool) -> JsonObject:
        """Return the object that the command prints as JSON. `structured` adds `output`."""
        last = self.steps[-1].reply if self.steps else _NO_REPLY
        abandoned = ModelUsage.total(attempt.usage for attempt in self.abandoned)
        citations = [citation.to_json() for citation in self.citations]
        return {
            "outputText": self.text,
            **({"output": self.output_json} if structured and not self.shortfall else {}),
            **({"citations": citations} if citations else {}),
            "provider": last.provider,
            "model": last.model,
            "modelSource": last.model_source,
            "stopReason": last.stop_reason,
            "warnings": self.warnings,
            "usage": self.usage.to_json(),
            **({"abandonedUsage": abandoned.to_json()} if self.abandoned else {}),
            "latencyMs": round(sum(step.reply.latency_ms for step in self.steps), 1),
            "profile": last.profile,
            "steps": len(self.steps),
            "replayed": self.replayed,
        }


def joined_result(results: Sequence[SendResult], text: str, output: Any = None) -> SendResult:
    """Make one result of several turns, with the steps of them all."""
    return SendResult(
        messages=[ModelMessage(role="assistant", content=text)],
        steps=[step for result in results for step in result.steps],
        text=text,
        output=output,
        abandoned=[attempt for result in results for attempt in result.abandoned],
        program_seconds=sum(result.program_seconds for result in results),
    )


def add_replies(error: ModelInvocationError, turns: Sequence[SendResult]) -> None:
    """Put the replies of a row's earlier turns ahead of an error's own, each once."""
    replies = [*(reply for turn in turns for reply in turn.replies), *error.replies]
    error.replies = list({id(reply): reply for reply in replies}.values())
