"""What a turn gives back."""

from dataclasses import dataclass
from typing import Any, Literal

from relaycli.core.errors import IncompleteAnswerError
from relaycli.core.types import (
    ModelInvocationResult,
    ModelMessage,
    ModelToolCall,
    ModelUsage,
    ToolResultPart,
)
from relaycli.plumbing.jsontext import JsonObject


@dataclass(frozen=True, slots=True)
class StepResult:
    """One reply of the model, and the results of the tools that it called."""

    reply: ModelInvocationResult
    tool_results: tuple[ToolResultPart, ...] = ()

    @property
    def text(self) -> str:
        return self.reply.output_text

    @property
    def tool_calls(self) -> list[ModelToolCall]:
        return self.reply.tool_calls

    @property
    def usage(self) -> ModelUsage:
        return self.reply.usage


@dataclass(frozen=True, slots=True)
class Shortfall:
    """Why a turn's last reply is no complete, valid answer."""

    kind: Literal["cut", "refused", "empty", "off-schema", "step-limit"]
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SendResult:
    messages: list[ModelMessage]
    """Those that were sent, then all that the turn added."""
    steps: list[StepResult]
    text: str
    """The last reply. With a schema, it is the value as JSON."""
    output: Any = None
    """The validated value, with a schema."""
    shortfall: Shortfall | None = None

    @property
    def usage(self) -> ModelUsage:
        return ModelUsage.total(step.usage for step in self.steps)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(w for step in self.steps for w in step.reply.warnings or ()))

    @property
    def replayed(self) -> bool:
        return all(step.reply.replayed for step in self.steps)

    def raise_for_shortfall(self) -> None:
        if self.shortfall:
            error = IncompleteAnswerError(self.shortfall.message)
            error.messages, error.usage = self.messages, self.usage
            raise error

    def to_json(self, *, structured: bool) -> JsonObject:
        last = self.steps[-1].reply
        return {
            "outputText": self.text,
            **({"output": self.output} if structured and not self.shortfall else {}),
            "provider": last.provider,
            "model": last.model,
            "modelSource": last.model_source,
            "stopReason": last.stop_reason,
            "warnings": self.warnings,
            "usage": self.usage.to_json(),
            "latencyMs": round(sum(step.reply.latency_ms for step in self.steps), 1),
            "profile": last.profile,
            "steps": len(self.steps),
            "replayed": self.replayed,
        }
