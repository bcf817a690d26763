"""A cassette's conversations, each as a list of steps that hold only their new messages."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from relaycli.core.types import ModelInvocationResult, ModelMessage
from relaycli.engine.pricing import Bill
from relaycli.recorder.exchange_reading import read_exchange
from relaycli.review.conversations import Conversations, first_new
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.records import Invocation, Record, recorded_result
from relaycli.store.upkeep import current_records


class ThreadCall(NamedTuple):
    """One call, with only the messages that are new in it."""

    line: int
    messages: list[ModelMessage]
    reply: ModelInvocationResult
    failure: str
    bill: Bill
    start: float | None
    """In Unix time, if the record has it."""

    @property
    def is_troubled(self) -> bool:
        """Whether it failed or fell short, or a tool did."""
        results = (result for message in self.messages for result in message.tool_results)
        is_short = self.failure or self.reply.cut or self.reply.refused
        return bool(is_short) or any(result.is_error for result in results)


def threads_of(path: Path) -> list[list[ThreadCall]]:
    """Group a cassette's current calls into conversations, failed exchanges included."""
    conversations, threads = Conversations(), list[list[ThreadCall]]()
    systems: dict[int, list[ModelMessage]] = {}
    for record in current_records([path], only_latest=True):
        if isinstance(record, RecordedExchange):
            read = read_exchange(record)
            request, reply, failure = read.asked.request, read.reply, read.failure
            bill = Bill.of([reply] if read.is_model_call else [])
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
            messages = []
        else:
            rest = [each for each in messages[first_new(messages) :] if each.role != "system"]
            messages = [each for each in system if each not in systems[at]] + rest
        systems[at] = system
        threads[at].append(
            ThreadCall(record.number, messages, reply, failure, bill, _start_of(record))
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
