"""A review of two recordings: in the terminal, as Markdown for a pull request, or as a page."""

import re
from collections.abc import Iterator
from itertools import islice

from relaycli.cli.render import figures, output
from relaycli.cli.render.comparisons import DIFF_STYLE, marked_html, totals_table
from relaycli.cli.render.web_page import html, html_rows, page_start
from relaycli.core.plumbing.text import counted, one_line, printable
from relaycli.review.prompt_edits import WordEdit
from relaycli.review.review import Change, Kind, Review
from relaycli.store.diff import Segment, centred_diff, word_diff

_TITLES: dict[Kind, str] = {
    "tools": "Tool calls that changed",
    "changed": "Other answers that changed",
    "removed": "Calls that are gone",
    "added": "New calls",
    "text-differs": "Answers whose wording differs",
}
_SHOWN_IN_TERMINAL = 10
_MARKDOWN_BYTES = 2900
_MARKDOWN_ITEMS = {"text-differs": 3}
_STYLE = "h2 { font-size: 1.1rem; margin-top: 2rem } small { opacity: .7 }"


def _summary(review: Review) -> str:
    """Count the calls and their verdicts in one sentence."""
    verdicts = review.tally.verdicts
    counts = [f"{verdicts[name]:,} {name}" for name in ("same", "text-differs", "changed")]
    for kind, changes in review.changes.items():
        if changes and kind in ("added", "removed"):
            counts.append(f"{len(changes):,} {kind}")
    where = (
        f"{counted(verdicts.total(), 'call')} compared in {counted(review.cassettes, 'cassette')}"
    )
    return f"{where}: {', '.join(counts)}."


def _cost(review: Review) -> str:
    old, new = review.tally.bills
    is_priced = old.usd and not (old.unpriced_calls or new.unpriced_calls)
    if not is_priced:
        before, now = (figures.tokens(bill) or "unknown" for bill in (old, new))
        return f"Usage: {before} before, {now} now."
    return (
        f"Cost: {figures.cost(old)} before, {figures.cost(new)} now ({new.usd / old.usd - 1:+.0%})."
    )


def _stale(review: Review) -> str:
    still = f"{counted(review.stale, 'replaced record')} still in the new files."
    return f"Not pruned: {still}" if review.stale else ""


def _edit(edit: WordEdit) -> str:
    def shown(text: str) -> str:
        return one_line(text, 120) or repr(text)  # White space alone would not show.

    removed = f"[-{shown(edit.old)}-]" if edit.old else ""
    added = f"{{+{shown(edit.new)}+}}" if edit.new else ""
    return removed + added


def _difference(change: Change) -> str:
    if change.old and change.new:
        return centred_diff(change.old, change.new)
    return one_line(f"{one_line(change.prompt, 60)} → {change.old or change.new}", 160)


def print_review(review: Review) -> None:
    """Print the edits, the first few changes of each kind, and the totals."""
    if review.edits:
        output.line("What changed in the prompts", "bold")
    for edit, calls in review.edits.most_common(_SHOWN_IN_TERMINAL):
        place = one_line(review.edit_places[edit], 80)
        output.line(f"  {place} {_edit(edit)}  ({counted(calls, 'call')})")
    _print_rest(len(review.edits))
    for kind, changes in review.changes.items():
        if changes:
            output.line(f"{_TITLES[kind]} ({len(changes):,})", "bold")
        for change in islice(changes, _SHOWN_IN_TERMINAL):
            output.line(f"  {change.place}", "yellow" if kind == "text-differs" else "red")
            output.line(f"    {_difference(change)}")
        _print_rest(len(changes))
    output.line(_summary(review), "bold")
    output.line(" ".join(filter(None, [_cost(review), _stale(review)])))


def _print_rest(count: int) -> None:
    if count > _SHOWN_IN_TERMINAL:
        output.line(f"  and {count - _SHOWN_IN_TERMINAL:,} more, which --html shows", "dim")


def markdown(review: Review) -> str:
    """Format the review as under 3 kB of Markdown, the most serious changes first."""
    edits = (
        f"- {_code(_edit(edit))} in {counted(n, 'call')} ({_code(review.edit_places[edit], 60)})"
        for edit, n in review.edits.most_common(5)
    )
    sections = [("What changed in the prompts", len(review.edits), edits)]
    for kind, changes in review.changes.items():
        shown = islice(changes, _MARKDOWN_ITEMS.get(kind, 10))
        items = (f"- {_code(each.place)}: {_code(_difference(each))}" for each in shown)
        sections.append((_TITLES[kind], len(changes), items))
    head = (
        f"### Recorded model calls\n\n{_summary(review)} {_cost(review)} {_stale(review)}".rstrip()
    )
    lines, sections = [head], [section for section in sections if section[1]]
    room = _MARKDOWN_BYTES - len(head.encode()) - 70 * len(sections)
    for title, count, items in sections:
        lines.append(f"\n**{title} ({count:,})**\n")
        for item in items:
            size = len(item.encode()) + 1
            if size <= room:
                lines.append(item)
                room, count = room - size, count - 1
        if count:
            lines.append(f"- {count:,} not shown")
    return "\n".join(lines) + "\n"


def _code(text: str, width: int = 200) -> str:
    """Format a text as a code span, so that its Markdown, HTML and @mentions have no effect."""
    line = printable(one_line(text, width))
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def review_page(review: Review) -> Iterator[str]:
    """Yield the pieces of a page that has every edit and every change."""
    old_name, new_name = review.tally.names
    heading, *rows = totals_table(review.tally)
    yield page_start(f"{new_name} against {old_name}", DIFF_STYLE + _STYLE)
    yield f"<p>{_summary(review)} {_cost(review)} {_stale(review)}</p>\n"
    yield f"<table>{html_rows(heading, rows)}</table>\n"
    yield "<h2>What changed in the prompts</h2>\n<ul>" if review.edits else "<ul>"
    for edit, calls in review.edits.most_common():
        words = marked_html([Segment("removed", edit.old), Segment("added", edit.new)])
        place = html(review.edit_places[edit])
        yield f"<li>{place} {words} <small>{counted(calls, 'call')}</small>\n"
    yield "</ul>"
    for kind, changes in review.changes.items():
        yield f"<h2>{_TITLES[kind]} ({len(changes):,})</h2>\n" if changes else ""
        for at, change in enumerate(changes):
            segments = word_diff(change.old, change.new)
            old, new = (
                marked_html([each for each in segments if each.change != other])
                for other in ("added", "removed")
            )
            yield (
                f"<details{' open' if at < _SHOWN_IN_TERMINAL else ''}>"
                f"<summary>{html(change.place)}</summary><pre>{html(change.prompt)}</pre>"
                f"<table><tr><th>Before<th>Now<tr><td>{old}<td>{new}</table></details>\n"
            )
    yield "</html>\n"
