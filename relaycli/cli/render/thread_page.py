"""Cassettes as one web page, for finding out what an agent did."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from relaycli.cli.render import figures
from relaycli.cli.render.web_page import html, page_start
from relaycli.core.plumbing.jsontext import as_text, json_text
from relaycli.core.plumbing.text import counted, one_line
from relaycli.core.types import ModelMessage, ModelTool
from relaycli.engine.pricing import Bill
from relaycli.review.threads import ThreadCall, is_tool_error, threads_of, timeline
from relaycli.store.diff import without_base64

_FOLDED_PAST = 600
_OPEN_THREADS = 3
_STYLE = """
h2 { font-size: 1rem; margin: 1.5rem 0 .3rem; overflow-wrap: anywhere }
small { opacity: .75; font-weight: normal }
.thread { border-top: 1px solid #8884 }
.thread { content-visibility: auto; contain-intrinsic-size: auto 2.2rem }
.thread > summary small { float: right; margin-left: 1rem }
.step { margin: .4rem 0 1rem 1rem; padding-left: .8rem; border-left: 3px solid #8885 }
.step.bad { border-color: #e44 } .bad > summary, .failed { color: light-dark(#b11, #f88) }
body:has(#bad:checked) .thread:not(.bad) { display: none }
.bars { display: grid; grid-template-columns: auto 3fr auto 1fr; gap: .5rem; align-items: center }
.bars span { height: .5rem; background: #8882 }
.bars i { display: block; height: 100%; min-width: 2px; background: #48e }
.bars span:last-child i { background: #d92; min-width: 0 }
dl { display: grid; grid-template-columns: 6rem minmax(0, 1fr); gap: .3rem .5rem; margin: .4rem 0 }
dt { opacity: .75 } dd { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere }
dd summary { padding: 0 } dd details[open] > summary span { display: none }
.call, .result { font: 13px/1.7 ui-monospace, monospace; padding: 0 .4rem; border-radius: .3rem }
.call { background: #48e3 } .result { background: #8882 }
"""


class ThreadPage:
    """Yields the page in pieces. A repeat of a long text becomes a link to the first."""

    def __init__(self, title: str, paths: Sequence[Path]) -> None:
        self._title = title
        self._paths = paths
        self._anchors: dict[int, int] = {}

    def __iter__(self) -> Iterator[str]:
        yield page_start(self._title, _STYLE)
        yield "<label><input type=checkbox id=bad> Only where something failed</label>"
        total, shown = Bill(), 0
        for path in self._paths:
            threads = threads_of(path)
            bill = _bill(step for thread in threads for step in thread)
            total.add_bill(bill)
            facts = figures.joined(counted(len(threads), "conversation"), _totals(bill))
            yield f"<h2>{html(str(path))} <small>{html(facts)}</small></h2>\n"
            for thread in threads:
                yield from self._thread(thread, is_open=shown < _OPEN_THREADS)
                shown += 1
        yield f"<h2>In all <small>{html(_totals(total))}</small></h2></html>\n"

    def _thread(self, thread: list[ThreadCall], *, is_open: bool) -> Iterator[str]:
        asked = [each.shown for each in thread[0].messages if each.role == "user"] or ["(no text)"]
        tools = dict.fromkeys(call.name for step in thread for call in step.reply.tool_calls)
        facts = figures.joined(
            _trouble(thread), one_line(", ".join(tools), 40), _totals(_bill(thread))
        )
        bad = " bad" if any(step.is_troubled for step in thread) else ""
        yield (
            f'<details class="thread{bad}"{" open" if is_open else ""}><summary>'
            f"{html(one_line(asked[-1], 70))}<small>{html(facts)}</small></summary>\n"
        )
        spans = timeline(thread)
        seconds = max(end for _, end in spans) or 1
        max_cost = max(step.bill.usd for step in thread) or 1
        for number, (step, (start, end)) in enumerate(zip(thread, spans, strict=True), 1):
            yield f'<div class="step{" bad" if step.is_troubled else ""}">{_heading(number, step)}'
            if len(thread) > 1:
                when = f"margin-left:{start / seconds:.1%};width:{(end - start) / seconds:.1%}"
                yield (
                    f'<div class=bars><small>time</small><span><i style="{when}"></i></span>'
                    f'<small>cost</small><span><i style="width:{step.bill.usd / max_cost:.0%}"></i>'
                    "</span></div>"
                )
            yield f"<dl>{''.join(self._entries(step))}</dl></div>\n"
        yield "</details>\n"

    def _entries(self, step: ThreadCall) -> Iterator[str]:
        reply = step.reply
        if step.tools:
            yield self._tools(step.tools)
        for message in step.messages:
            yield from self._message(message)
        if step.was_retried:
            yield self._entry("retried", step.failure)
            return
        if step.failure:
            yield self._entry("failed", step.failure, "failed")
            return
        if reply.reasoning:
            yield self._entry("reasoning", reply.reasoning)
        yield from self._message(reply.to_message())
        if reply.cut or reply.refused:
            yield self._entry("stopped", str(reply.stop_reason), "failed")
        yield from (self._entry("warning", warning) for warning in reply.warnings or ())

    def _tools(self, tools: list[ModelTool]) -> str:
        names = html(one_line(", ".join(tool.name for tool in tools), 160))
        text = "\n\n".join(
            f"{tool.name}: {tool.description or '(no description)'}\n{json_text(tool.input_schema)}"
            for tool in tools
        )
        return "<dt>tools<dd>" + self._folded(names, counted(len(tools), "tool"), text)

    def _message(self, message: ModelMessage) -> Iterator[str]:
        for result in message.tool_results:
            style = "result failed" if is_tool_error(result) else "result"
            yield self._entry("result", f"{result.name} {as_text(result.output)}".lstrip(), style)
        if message.shown or not (message.tool_results or message.tool_calls):
            yield self._entry(message.role, message.shown.strip() or "(empty)")
        for call in message.tool_calls:
            yield self._entry("call", f"{call.name} {json_text(call.input)}", "call")

    def _entry(self, label: str, text: str, style: str = "") -> str:
        start = f'<dt>{label}<dd class="{style}">' if style else f"<dt>{label}<dd>"
        if len(text) <= _FOLDED_PAST:
            return start + html(text)
        lead, size = html(one_line(text, 160)), f"{len(text):,} characters"
        return start + self._folded(lead, size, text)

    def _folded(self, lead: str, size: str, text: str) -> str:
        if hash(text) in self._anchors:
            return f'{lead} <a href="#t{self._anchors[hash(text)]}">as above</a>'
        anchor = self._anchors[hash(text)] = len(self._anchors) + 1
        return (
            f"<details><summary><span>{lead}</span> <small>{size}</small></summary>"
            f'<div id="t{anchor}">{html(without_base64(text))}</div></details>'
        )


def _trouble(thread: list[ThreadCall]) -> str:
    """Name the worst that happened in a conversation."""
    if any(step.has_tool_error for step in thread):
        return "a tool failed"
    if any(step.is_troubled for step in thread):
        return "a call failed"
    return "retried" if any(step.was_retried for step in thread) else ""


def _bill(steps: Iterable[ThreadCall]) -> Bill:
    bill = Bill()
    for step in steps:
        bill.add_bill(step.bill)
    return bill


def _totals(bill: Bill) -> str:
    return figures.joined(counted(bill.calls, "call"), figures.totals(bill))


def _heading(number: int, step: ThreadCall) -> str:
    reply = step.reply
    facts = figures.joined(
        figures.model_label(reply) if reply.model else reply.provider,
        figures.usage(step.bill),
        figures.duration(reply.latency_ms),
        f"line {step.line}",
    )
    return f"<b>Step {number}</b> <small>{html(facts)}</small>"
