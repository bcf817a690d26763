"""A chat as a Markdown document."""

from collections.abc import Iterable, Iterator

from relaycli.core.code_blocks import fenced, with_code_closed
from relaycli.core.plumbing.jsontext import as_text, json_text
from relaycli.core.types import ModelMessage


def as_markdown(messages: Iterable[ModelMessage]) -> str:
    """Write each message under a heading that says who it is from."""
    return "".join(f"{block}\n\n" for message in messages for block in _blocks(message))


def _blocks(message: ModelMessage) -> Iterator[str]:
    yield f"## {message.role.title()}"
    text = message.shown.strip("\n")
    if message.role == "assistant":
        if text:
            yield with_code_closed(text)
    elif "\n" in text or any(mark in text for mark in ("<", "```", "~~~", "*", "\\", "__", "#")):
        yield fenced(text)  # What a user pastes or attaches is seldom Markdown.
    elif text:
        yield text
    for call in message.tool_calls:
        yield fenced(f"→ {call.name} {json_text(call.input)}")
    for result in message.tool_results:
        yield fenced(f"{'✗' if result.is_error else '←'} {result.name} {as_text(result.output)}")
