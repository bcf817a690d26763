"""A cassette's conversations, each as a list of steps that hold only their new messages."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from relaycli.core.plumbing.jsontext import as_text, parse_json
from relaycli.core.types import ModelInvocationResult, ModelMessage, ModelTool, ToolResultPart
from relaycli.engine.pricing import Bill
from relaycli.recorder.exchange_reading import read_exchange
from relaycli.review.conversations import Conversations, first_new
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.records import Invocation, Record, recorded_result
from relaycli.store.upkeep import current_records

_ERROR_TEXT = re.compile(
    r"\s*(?:[\w.]*(?:Error|Exception)[:(]|(?i:error(?::| (?:executing|invoking|calling) ))"
    r"|An error occurred|Traceback \(most recent call last\))"
)


class ThreadCall(NamedTuple):
    """One call, with only the messages that are new in it."""

    line: int
    messages: list[ModelMessage]
    reply: ModelInvocationResult
    failure: str
    bill: Bill
    start: float | None
    """In Unix time, if the record has it."""
    tools: list[ModelTool]
    """Those that it was offered, unless the step before was offered the same."""
    was_retried: bool = False
    """Whether it failed, and was then sent again."""

    @property
    def has_tool_error(self) -> bool:
        results = (result for message in self.messages for result in message.tool_results)
        return any(map(is_tool_error, results))

    @property
    def is_troubled(self) -> bool:
        """Whether it failed for good or is incomplete, or a tool failed."""
        has_failed = bool(self.failure) and not self.was_retried
        return has_failed or self.reply.cut or self.reply.refused or self.has_tool_error


def is_tool_error(result: ToolResultPart) -> bool:
    """Whether a tool failed. Most formats have no mark for that, so frameworks say it in words."""
    if result.is_error:
        return True
    text = as_text(result.output)
    with suppress(ValueError):
        value = parse_json(text)
        if isinstance(value, dict):
            has_status = value.get("status") in ("error", "failed")
            return has_status or any(map(value.get, ("error", "isError", "is_error")))
    return _ERROR_TEXT.match(text) is not None


def threads_of(path: Path) -> list[list[ThreadCall]]:
    """Group a cassette's current calls into conversations, failed exchanges included."""
    conversations, threads = Conversations(), list[list[ThreadCall]]()
    systems: dict[int, list[ModelMessage]] = {}
    offered: dict[int, list[ModelTool]] = {}
    for record in current_records([path], only_latest=True):
        if isinstance(record, RecordedExchange):
            read = read_exchange(record)
            request, reply, failure = read.asked.request, read.reply, read.failure
            bill = read.bill
        elif isinstance(record, Invocation):
            request, reply, failure = record.request(), recorded_result(record), ""
            bill = Bill.of([reply])
        else:
            continue
        at, step = conversations.place(request, None if failure else reply)
        messages = request.messages
        system = [message for message in messages if message.role == "system"]
        if not step:
            threads.append([])
        elif threads[at][-1].failure:
            threads[at][-1] = threads[at][-1]._replace(was_retried=True)
            messages = []
        else:
            rest = [each for each in messages[first_new(messages) :] if each.role != "system"]
            messages = [each for each in system if each not in systems[at]] + rest
        systems[at] = system
        tools = request.tools or []
        new_tools = [] if tools == offered.get(at) else tools
        offered[at] = tools
        threads[at].append(
            ThreadCall(record.number, messages, reply, failure, bill, _start_of(record), new_tools)
        )
    return threads


def timeline(thread: list[ThreadCall]) -> list[tuple[float, float]]:
    """Return each step's start and end, in seconds from the thread's start.

    Steps with no time of their own follow each other at once.
    """
    spans, end, origin = [], 0.0, thread[0].start
    for step in thread:
        start = max(step.start - origin, 0) if step.start and origin else end
        end = start + step.reply.latency_ms / 1000
        spans.append((start, end))
    return spans


def _start_of(record: Record) -> float | None:
    with suppress(KeyError, TypeError, ValueError):
        return datetime.fromisoformat(record.data["relay"]["at"]).timestamp()
    return None
