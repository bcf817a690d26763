"""Messages as a readable transcript."""

from collections.abc import Iterable

from relaycli.cli.output import styled
from relaycli.core.types import ModelMessage
from relaycli.plumbing.jsontext import as_text, json_text

_GUTTER = 11
_ROLE_STYLES = {"user": "green", "assistant": "cyan"}


def transcript(messages: Iterable[ModelMessage]) -> str:
    """Lines for stdout. All of a message is indented, so none can pass for another speaker."""
    lines = []
    for message in messages:
        parts = [
            *(
                f"{'✗' if r.is_error else '←'} {r.name} {as_text(r.output)}"
                for r in message.tool_results
            ),
            *([message.text.rstrip()] if message.text else []),
            *(f"→ {call.name} {json_text(call.input)}" for call in message.tool_calls),
        ]
        body = styled("\n".join(parts) or "(empty)", None).replace("\n", "\n" + " " * _GUTTER)
        role = styled(message.role.ljust(_GUTTER), _ROLE_STYLES.get(message.role, "dim"))
        lines.append(f"{role}{body}\n")
    return "".join(lines)
