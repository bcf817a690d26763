"""Messages as a readable transcript."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from relaycli.cli.render import figures, output
from relaycli.cli.render.output import styled
from relaycli.core.plumbing.jsontext import as_text, json_text
from relaycli.core.plumbing.text import counted
from relaycli.core.types import ModelInvocationResult, ModelMessage
from relaycli.engine.pricing import Bill
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.records import Invocation, recorded_result

if TYPE_CHECKING:
    from relaycli.recorder.exchange_reading import ReadExchange

_GUTTER = 11
_LABEL_STYLES = {"user": "green", "assistant": "cyan", "failed": "red"}


def transcript(messages: Iterable[ModelMessage]) -> str:
    """Format messages for stdout. Every line is indented, so that none can fake a role label."""
    lines = []
    for message in messages:
        parts = [
            f"{'✗' if result.is_error else '←'} {result.name} {as_text(result.output)}"
            for result in message.tool_results
        ]
        if message.shown:
            parts.append(message.shown.rstrip())
        parts += [f"→ {call.name} {json_text(call.input)}" for call in message.tool_calls]
        lines.append(_entry(message.role, "\n".join(parts) or "(empty)"))
    return "".join(lines)


def _entry(label: str, text: str) -> str:
    body = styled(text, None).replace("\n", "\n" + " " * _GUTTER)
    return f"{styled(label.ljust(_GUTTER), _LABEL_STYLES.get(label, 'dim'))}{body}\n"


class CallPrinter:
    """Prints each call without the history that it shares with the call before.

    `is_plain` leaves out what differs between two recordings of one answer: its place and its time.
    """

    def __init__(self, path: Path, *, is_plain: bool = False) -> None:
        self._path = path
        self._is_plain = is_plain
        self._bill = Bill()
        self._exchanges = self._failures = 0
        self._shown: list[ModelMessage] = []

    def print(self, record: Invocation) -> None:
        reply = recorded_result(record)
        self._bill.add(reply)
        self._print_heading(record, figures.model_label(reply), reply)
        self._print_body(record.request().messages, reply)

    def print_exchange(self, exchange: "ReadExchange") -> None:
        record, reply = exchange.record, exchange.reply
        self._exchanges += 1
        self._failures += bool(exchange.failure)
        self._bill.add_bill(exchange.bill)
        route = f"{record.request_json.get('method')} {record.request_json.get('path')}"
        model = figures.model_label(reply) if reply.model else reply.provider
        self._print_heading(record, figures.joined(model, route), reply, exchange.is_model_call)
        self._print_body(exchange.asked.request.messages, reply, exchange.failure)

    def totals(self) -> str:
        """Return the count, tokens, cost and time of the calls printed so far."""
        exchanges = figures.exchanges(self._exchanges, self._failures)
        counts = ", ".join(filter(None, [exchanges, counted(self._bill.calls, "call")]))
        return figures.joined(f"{self._path}: {counts}", figures.totals(self._bill))

    def _print_heading(
        self,
        record: Invocation | RecordedExchange,
        model: str,
        reply: ModelInvocationResult,
        is_model_call: bool = True,
    ) -> None:
        usage = figures.usage(Bill.of([reply])) if is_model_call else ""
        if self._is_plain:
            # A transcript shows no tools or options, so the digest shows that they have changed.
            facts = [model, usage, f"request {record.digest[-8:]}"]
        else:
            place = f"{self._path}:{record.number}"
            facts = [place, model, usage, figures.duration(reply.latency_ms)]
        ending = f"stopped: {reply.stop_reason}" if reply.cut or reply.refused else ""
        output.line(figures.joined(*facts, ending), "dim")

    def _print_body(
        self, messages: list[ModelMessage], reply: ModelInvocationResult, failure: str = ""
    ) -> None:
        continues = len(messages) > len(self._shown) and messages[: len(self._shown)] == self._shown
        new = messages[len(self._shown) :] if continues else messages
        said = [*new, *([] if failure else [reply.to_message()])]
        if continues and self._shown and said[0].role == "assistant":
            del said[0]
        self._shown = messages
        output.write(transcript(said) + (_entry("failed", failure) if failure else ""))
        for warning in reply.warnings or ():
            output.line(warning, "yellow")
        output.line()
