"""Summarising a chat's older turns, however long they are."""

from collections.abc import Awaitable, Callable

from relaycli.core.errors import ModelInvocationError
from relaycli.core.types import ModelMessage
from relaycli.engine.windows import is_too_long

_INSTRUCTION = (
    "Summarise the conversation above, so that it can go on from your summary alone. Keep the"
    " user's aims and instructions, what was decided, open questions, and all names, numbers and"
    " code that may still be needed. Reply with the summary and nothing else."
)
_SHORTEST_PART = 500


def summary_turn(summary: str) -> list[ModelMessage]:
    """Return the turn that is sent in place of those that were summarised."""
    return [
        ModelMessage(role="user", content=f"This sums up our conversation so far.\n\n{summary}"),
        ModelMessage(role="assistant", content="I will go on from there."),
    ]


async def summarise(
    transcript: str, ask: Callable[[str], Awaitable[str]], part_length: int | None
) -> str:
    """Ask for a summary. A long transcript goes in parts, each after the summary so far."""
    length = max(part_length or len(transcript), _SHORTEST_PART)
    summary = ""
    while transcript:
        so_far = f"## Summary of the start\n\n{summary}\n\n" if summary else ""
        part = transcript[:length]
        try:
            summary = await ask(f"{so_far}{part}\n\n---\n{_INSTRUCTION}")
        except ModelInvocationError as error:
            if not is_too_long(error) or len(part) <= _SHORTEST_PART:
                raise
            length = len(part) // 2
        else:
            transcript = transcript[len(part) :]
    return summary
