"""Messages as a readable transcript."""

from collections.abc import Iterable
from pathlib import Path

from relaycli.cassette.records import Invocation, recorded_result
from relaycli.cli.render import figures, output
from relaycli.cli.render.output import styled
from relaycli.core.types import ModelMessage
from relaycli.engine.pricing import Bill
from relaycli.plumbing.jsontext import JsonObject, as_text, json_text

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


class CallPrinter:
    """Prints each call without the history that it shares with the call before."""

    def __init__(self) -> None:
        self.bill = Bill()
        self._shown: list[JsonObject] = []

    def print(self, record: Invocation, path: Path) -> None:
        reply, messages = recorded_result(record), record.request_json["messages"]
        continues = len(messages) > len(self._shown) and messages[: len(self._shown)] == self._shown
        new = messages[len(self._shown) :] if continues else messages
        said = [*map(ModelMessage.model_validate, new), reply.to_message()]
        if continues and self._shown and said[0].role == "assistant":
            del said[0]
        self._shown = messages
        self.bill.add(reply)
        ending = f"stopped: {reply.stop_reason}" if reply.cut or reply.refused else ""
        facts = figures.speaker(reply), figures.totals(Bill.of([reply])), ending
        output.line(figures.joined(f"{path}:{record.number}", *facts), "dim")
        output.write(transcript(said))
        for warning in reply.warnings or ():
            output.line(warning, "yellow")
        output.line()
