"""How a turn is to go. Where a hook's type allows it, the hook may be async."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import CancelToken, Status
from relaycli.core.types import JsonSchema, ModelMessage, ModelToolCall, ToolResultPart
from relaycli.engine.results import StepResult
from relaycli.plumbing.tasks import ignore
from relaycli.tools.base import DiscoverableTool

_T = TypeVar("_T")

MaybeAwaitable: TypeAlias = _T | Awaitable[_T]
ToolLike = DiscoverableTool | Callable[..., Any]
StopCondition = Callable[[Sequence[StepResult]], MaybeAwaitable[bool]]
PrepareStep = Callable[
    [list[ModelMessage], Sequence[StepResult]], MaybeAwaitable[Sequence[ModelMessage] | None]
]


def step_count_is(count: int) -> StopCondition:
    return lambda steps: len(steps) >= count


async def settled(value: MaybeAwaitable[_T]) -> _T:
    return await value if inspect.isawaitable(value) else value


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionOptions:
    profile: str
    system_prompt: str | None = None
    max_output_tokens: int | None = None
    schema: JsonSchema | None = None
    """Asks for a value that fits. One that does not goes back once, with its faults."""
    allow_partial: bool = False
    """Takes text that was cut at the token limit as an answer."""
    scope: str | None = None
    cancel: CancelToken | None = None

    tools: Sequence[ToolLike] | Callable[[], Sequence[ToolLike]] = ()
    """Tools or plain functions, or a function that gives them before each step."""
    progressive_tool_discovery: bool | None = None
    tool_timeout_ms: float | None = None
    approve: Callable[[ModelToolCall], MaybeAwaitable[bool]] | None = None
    """Asked about each call of a tool that `needs_approval`. Without it, those are refused."""

    max_steps: int | None = None
    stop_when: StopCondition | Sequence[StopCondition] | None = None
    """Asked after each step that called tools. It takes precedence over any `max_steps`."""
    prepare_step: PrepareStep | None = None
    """May return other messages to send in the coming step. The history stays whole."""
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
