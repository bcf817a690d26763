"""Showing a turn as it happens: the answer on stdout, and everything else on stderr."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from relaycli.cli.render import figures, output
from relaycli.cli.render.output import STDERR, STDOUT
from relaycli.core.errors import ModelInvocationError
from relaycli.core.events import Event, Events, Notice, Progress, Status, Waiting
from relaycli.core.plumbing.jsontext import as_text, json_text
from relaycli.core.plumbing.text import counted, one_line, printable
from relaycli.core.types import ModelToolCall, ToolResultPart
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult, StepResult

if TYPE_CHECKING:
    from relaycli.cli.render import screen
    from relaycli.cli.render.live_markdown import LiveMarkdown

_TOOL_LINE_LENGTH = 100


class _PlainText:
    """Writes raw text and a final newline. It ignores a closed pipe, so the call is recorded."""

    def __init__(self) -> None:
        self._first_half = ""
        """Of a surrogate pair, or of CRLF."""
        self._at_line_start = False

    def feed(self, piece: str) -> None:
        text, self._first_half = self._first_half + piece, ""
        if "\ud800" <= text[-1:] <= "\udbff" or text.endswith("\r"):
            text, self._first_half = text[:-1], text[-1]
        self._at_line_start = piece.endswith("\n")
        self._write(text)

    def close(self) -> None:
        self._write(self._first_half + ("" if self._at_line_start else "\n"))

    def _write(self, text: str) -> None:
        with suppress(BrokenPipeError):
            output.write(printable(text) if output.is_terminal(STDOUT) else text)


def _text_sink(*, raw: bool) -> "_PlainText | LiveMarkdown":
    if raw or not output.is_terminal(STDOUT):
        return _PlainText()
    from relaycli.cli.render.live_markdown import LiveMarkdown

    return LiveMarkdown()


def _call_line(call: ModelToolCall) -> str:
    return f"→ {call.name} {one_line(json_text(call.input), _TOOL_LINE_LENGTH)}"


def _result_line(result: ToolResultPart) -> str:
    mark = "✗" if result.is_error else "←"
    return f"{mark} {result.name} {one_line(as_text(result.output), _TOOL_LINE_LENGTH)}"


def footer(result: SendResult) -> str:
    """Summarise a turn in one line: who answered, tokens, cost and time."""
    bill = Bill.of(result.replies)
    for attempt in result.abandoned:
        bill.add_abandoned(attempt)
    steps = counted(len(result.steps), "step") if len(result.steps) > 1 else ""
    who = figures.model_label(result.steps[-1].reply) if result.steps else "no model was called"
    return figures.joined(
        who,
        figures.totals(bill),
        figures.caching(bill),
        steps,
        "replayed" if result.replayed else "",
    )


class TurnView:
    """Shows a turn as it happens. Only one of spinner, reasoning and answer is live at a time."""

    def __init__(self, events: Events, *, stream: bool, raw: bool = False) -> None:
        self.has_shown_text = False
        self._stream = stream
        self._raw = raw
        self._text: _PlainText | LiveMarkdown | None = None
        self._spinner: screen.StatusSpinner | None = None
        self._is_reasoning = False
        self._bill = Bill()
        self._events = events

    def __enter__(self) -> Self:
        self._events.add(self._show)
        self._show_spinner()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._events.remove(self._show)
        self._end_live_output()
        if isinstance(error, ModelInvocationError) and self._bill.usd:
            output.note(f"No answer, at a cost of {figures.cost(self._bill)}")

    @property
    def callbacks(self) -> dict[str, Any]:
        """The `SessionOptions` fields that feed this view."""
        return {
            "on_text": self.text if self._stream else None,
            "on_reasoning": self._reasoning,
            "on_tool_call": self._tool_call,
            "on_tool_result": self._tool_result,
            "on_step_finish": self._step_finished,
        }

    def text(self, piece: str) -> None:
        if self._text is None:
            self._end_live_output()
            self._text = _text_sink(raw=self._raw)
        self.has_shown_text = True
        self._text.feed(piece)

    def notice(self, text: str) -> None:
        self._end_live_output()
        output.warn(text)
        self._show_spinner()

    def _show(self, event: Event) -> None:
        self._bill.note(event)
        if isinstance(event, Notice):
            self.notice(event.text)
        elif isinstance(event, Status):
            self._show_spinner(event)
        elif isinstance(event, Progress):
            self._show_spinner(Status(event.text))
        elif isinstance(event, Waiting) and event.reason:
            self.notice(event.reason)

    def _reasoning(self, piece: str) -> None:
        if not self._is_reasoning:
            self._end_live_output()
            self._is_reasoning = True
        output.write_stderr(piece)

    def _tool_call(self, call: ModelToolCall) -> None:
        self._end_live_output()
        output.note(_call_line(call), "cyan")

    def _tool_result(self, result: ToolResultPart) -> None:
        self._end_live_output()
        output.note(_result_line(result), "red" if result.is_error else "dim")

    def _step_finished(self, step: StepResult) -> None:
        self._end_live_output()
        if step.tool_results:
            self._show_spinner()

    def _show_spinner(self, status: Status | None = None) -> None:
        if self._text or self._is_reasoning or not output.is_terminal(STDERR):
            return
        from relaycli.cli.render import screen

        self._spinner = self._spinner or screen.StatusSpinner()
        if status:
            self._spinner.show(status)

    def _end_live_output(self) -> None:
        live = self._text or self._spinner
        self._text = self._spinner = None
        if live:
            live.close()
        if self._is_reasoning:
            output.write_stderr("\n")
            self._is_reasoning = False


def show_sources(result: SendResult) -> None:
    """List an answer's citations on stderr, if that is a terminal."""
    if output.is_terminal(output.STDERR):
        for number, source in enumerate(result.citations, 1):
            output.note(" ".join(f"[{number}] {source.title or ''} {source.url}".split()))
