"""A server's log: a line on stderr for each request."""

import os
import traceback

from relaycli.bridges.server.app import RequestLog
from relaycli.cli.render import figures, output
from relaycli.core.plumbing.text import one_line
from relaycli.engine.pricing import Bill
from relaycli.recorder.app import ExchangeLog
from relaycli.recorder.hosting.failures import api_error

_MAX_NAME_LENGTH = 80
_MAX_LINE_LENGTH = 2000


def print_request(log: RequestLog, *, is_pinned: bool) -> None:
    """Log a request that a profile answered."""
    parts = [_routing(log, is_pinned)]
    warnings = list(log.notices)
    if reply := log.reply:
        bill = Bill.of([reply])
        paid = "replayed" if reply.replayed else figures.cost(bill)
        parts += [figures.model_label(reply), figures.tokens(bill), paid]
        warnings += reply.warnings or ()
    if log.error:
        warnings.append(str(api_error(log.error)))
        if os.environ.get("RELAY_DEBUG") == "1":
            traceback.print_exception(log.error)
    _print(log, parts, warnings)


def print_exchange(log: ExchangeLog) -> None:
    """Log a request of the pass-through."""
    _print(log, [log.outcome], [log.warning] if log.warning else [])


def _print(log: RequestLog | ExchangeLog, parts: list[str], warnings: list[str]) -> None:
    status = log.status or "cancelled: the client left"
    head = f"{log.method} {one_line(log.path, _MAX_NAME_LENGTH)} {status}"
    line = figures.joined(head, *parts, figures.duration(log.milliseconds), *warnings)
    output.note(one_line(line, _MAX_LINE_LENGTH), "yellow" if warnings else "dim")


def _routing(log: RequestLog, is_pinned: bool) -> str:
    if log.model == log.target:
        return "" if log.reply and log.reply.profile == log.target else log.target
    name = one_line(log.model, _MAX_NAME_LENGTH)
    why = "is pinned to" if is_pinned else "is no profile, so it goes to the default,"
    return f"'{name}' {why} {log.target}"
