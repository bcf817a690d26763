"""Showing the log."""

import time
from collections.abc import Iterable, Sequence

from relaycli.cli.render import figures, output
from relaycli.core.plumbing.jsontext import JsonObject, json_line
from relaycli.core.plumbing.text import counted, one_line, timestamp
from relaycli.engine.pricing import Bill
from relaycli.store.log import Entry, Grouping, Spending, Total

_EXCERPT_WIDTH, _CONTEXT_WIDTH = 40, 12


def print_entries(
    entries: Iterable[tuple[Entry, list[Spending]]], as_json: bool, search: str
) -> int:
    """Print a line for each entry. Return their number."""
    count, rows = 0, []
    for entry, spending in entries:
        count += 1
        if as_json:
            output.write(json_line(_entry_json(entry, spending)))
            continue
        bill = _bill(spending)
        rows.append([
            str(entry.id),
            _local_time(entry.started_at),
            one_line(_what_ran(entry), 24),
            one_line(", ".join(_models(spending)), 32),
            _short_cost(bill),
            "-" if entry.exit_code is None else str(entry.exit_code),
            _excerpt(entry, search) or counted(bill.calls, "call"),
        ])  # fmt: skip
    if rows:
        output.table([["ID", "STARTED", "RUN", "MODEL", "COST", "EXIT", ""], *rows])
    return count


def print_entry(entry: Entry, spending: Sequence[Spending]) -> None:
    """Print all that the log has of one run."""
    ending = "running, or killed" if entry.exit_code is None else f"exit {entry.exit_code}"
    heading = f"#{entry.id}", _local_time(entry.started_at), f"relay {_what_ran(entry)}", ending
    output.line(figures.joined(*heading), "bold")
    for recipe, model in dict.fromkeys((part.recipe, part.model) for part in spending):
        bill = _bill([part for part in spending if (part.recipe, part.model) == (recipe, model)])
        who = model if recipe in ("", entry.recipe) else f"{recipe} on {model}"
        output.line(figures.joined(who, counted(bill.calls, "call"), figures.usage(bill)))
    second = "Chat" if entry.command == "chat" else "Answer"
    for title, text in (("Input", entry.input), (second, entry.output)):
        if text is not None:
            output.line()
            output.line(title, "bold")
            output.line(text)


def print_totals(totals: Sequence[Total], by: Grouping, limit: int | None, as_json: bool) -> None:
    """Print a line for each group and, unless `as_json`, a grand total."""
    if as_json:
        output.write(b"".join(json_line(_total_json(total)) for total in totals[:limit]))
    elif not totals:
        output.note("No run matches.", None)
    else:
        rows = [[t.key, f"{t.runs:,}", f"{t.calls:,}", _long_cost([t])] for t in totals[:limit]]
        last = ["Total", "", f"{sum(total.calls for total in totals):,}", _long_cost(totals)]
        output.table([[by.upper(), "RUNS", "CALLS", "COST"], *rows, last])


def _bill(parts: Sequence[Spending | Total]) -> Bill:
    spending = [part for part in parts if isinstance(part, Spending)]
    return Bill(
        calls=sum(part.calls for part in parts),
        prompt_tokens=sum(part.input_tokens for part in spending),
        output_tokens=sum(part.output_tokens for part in spending),
        replies_usd=sum(part.usd for part in parts),
        unpriced_calls=sum(part.unpriced_calls for part in parts),
        is_estimate=any(part.is_estimate for part in parts),
    )


def _long_cost(totals: Sequence[Total]) -> str:
    bill = _bill(totals)
    return figures.cost(bill) or ("price unknown" if bill.calls else "$0")


def _short_cost(bill: Bill) -> str:
    if bill.unpriced_calls:
        return f"{figures.dollars(bill.usd)}+" if bill.usd else "?"
    return figures.dollars(bill.usd)


def _models(spending: Sequence[Spending]) -> list[str]:
    return list(dict.fromkeys(part.model for part in spending))


def _what_ran(entry: Entry) -> str:
    return f"{entry.command} {entry.recipe or ''}".rstrip()


def _local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _excerpt(entry: Entry, search: str) -> str:
    """The start of the input, or the place where the first word of a search occurs."""
    for word in search.lower().split():
        for text in filter(None, (entry.input, entry.output)):
            at = text.lower().find(word)
            if at >= 0:
                start = 0 if at + len(word) < _EXCERPT_WIDTH else max(at - _CONTEXT_WIDTH, 0)
                return one_line(("…" if start else "") + text[start:], _EXCERPT_WIDTH)
    return one_line(entry.input or "", _EXCERPT_WIDTH)


def _entry_json(entry: Entry, spending: Sequence[Spending]) -> JsonObject:
    bill = _bill(spending)
    is_priced = bill.unpriced_calls < bill.calls or not bill.calls
    texts = {"input": entry.input, "outputText": entry.output}
    return {
        "id": entry.id,
        "startedAt": timestamp(entry.started_at),
        "command": entry.command,
        "recipe": entry.recipe,
        "models": _models(spending),
        "exit": entry.exit_code,
        "calls": bill.calls,
        "usage": {
            "inputTokens": bill.prompt_tokens,
            "outputTokens": bill.output_tokens,
            "totalTokens": bill.prompt_tokens + bill.output_tokens,
            **({"costUsd": round(bill.usd, 9)} if is_priced else {}),
            "costIsEstimate": bill.is_estimate,
            "unpricedCalls": bill.unpriced_calls,
        },
        **{name: text for name, text in texts.items() if text is not None},
    }


def _total_json(total: Total) -> JsonObject:
    return {
        "key": total.key,
        "runs": total.runs,
        "calls": total.calls,
        "costUsd": round(total.usd, 9),
        "costIsEstimate": bool(total.is_estimate),
        "unpricedCalls": total.unpriced_calls,
    }
