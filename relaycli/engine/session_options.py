"""The options of a turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relaycli.config.generation import Generation
from relaycli.core.errors import ModelInvocationError
from relaycli.core.events import Status
from relaycli.core.plumbing.tasks import MaybeAwaitable, ignore, refuse_async
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.answer import AnswerSchema
from relaycli.core.types import (
    ModelInvocationResult,
    ModelMessage,
    ModelToolCall,
    ToolResultPart,
)
from relaycli.engine.history import MessageLike
from relaycli.engine.results import StepResult
from relaycli.engine.tools.base import DiscoverableTool

ToolLike = DiscoverableTool | Callable[..., Any]
StopCondition = Callable[[Sequence[StepResult]], MaybeAwaitable[bool]]
"""Gets the steps so far, after each one that called tools. True ends the turn."""

PreparedMessages = Sequence[MessageLike] | Mapping[str, Sequence[MessageLike]] | None
PrepareStep = Callable[[list[ModelMessage], Sequence[StepResult]], MaybeAwaitable[PreparedMessages]]


def step_count_is(count: int) -> StopCondition:
    """Return a stop condition that ends a turn after `count` steps."""
    return lambda steps: len(steps) >= count


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionOptions(Generation):
    """How `send` takes a turn. Only `profile` is required, which names the target.

    `approve`, `stop_when`, `prepare_step` and the `on_` hooks may be async.
    """

    profile: str
    system_prompt: str | None = None
    schema: AnswerSchema | None = None
    """A JSON Schema or a pydantic class. An invalid value is sent back once for repair."""
    allow_partial: bool = False
    """Takes text that was cut, at the token limit or for an unknown reason, as an answer."""
    extract: bool = False
    """Takes the reply's first code block as the answer. A reply with none is incomplete."""
    is_packed: bool = False
    """Set by a batch, for a row that shares its call. The answer is then stored apart."""
    scope: str | None = None
    cancel: CancelToken | None = None

    tools: Sequence[ToolLike] | Callable[[], Sequence[ToolLike]] = ()
    """Tools or plain functions, or a function that gives them before each step."""
    progressive_tool_discovery: bool | None = None
    tool_timeout_ms: float | None = None
    approve: Callable[[ModelToolCall], MaybeAwaitable[bool]] | None = None
    """Asked about each call of a tool that `needs_approval`. Without it, those are denied.

    It may raise `ToolError`, whose message the model then gets as the reason.
    """

    max_steps: int | None = None
    stop_when: StopCondition | Sequence[StopCondition] | None = None
    """Asked after each step that called tools. It takes precedence over any `max_steps`."""
    prepare_step: PrepareStep | None = None
    """May return the messages to send next, or `{"messages": …}`. The history is unchanged."""
    on_step_finish: Callable[[StepResult], MaybeAwaitable[object]] = ignore

    is_retryable: Callable[[ModelInvocationError], bool] | None = None
    on_retry: Callable[[int, int, str], object] | None = None
    backoff_ms: Callable[[int, str], float] | None = None

    on_text: Callable[[str], object] | None = None
    """Gets the text as it streams, or whole from a back end that cannot stream."""
    on_reasoning: Callable[[str], object] = ignore
    on_tool_call: Callable[[ModelToolCall], object] = ignore
    on_tool_result: Callable[[ToolResultPart], object] = ignore
    on_status: Callable[[Status], object] = ignore
    on_notice: Callable[[str], object] = ignore
    on_abandoned: Callable[[ModelInvocationResult], object] = ignore
    """Gets each attempt that timed out or broke off, with its estimated usage."""

    def __post_init__(self) -> None:
        refuse_async(tools=self.tools, is_retryable=self.is_retryable, backoff_ms=self.backoff_ms)
