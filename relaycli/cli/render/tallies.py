"""Usage lines for a task's steps or parts, real or estimated."""

from collections.abc import Iterable
from typing import Any

from relaycli.cli.error_messages import WORDING
from relaycli.cli.render import figures, output
from relaycli.core.advice import worded
from relaycli.runs.tasks.task import Preview, Tally


def show_tallies(tallies: Iterable[Tally]) -> None:
    """Print each tally as an indented line, or as a warning."""
    for text, bill, is_warning in tallies:
        if is_warning:
            output.warn(text)
        else:
            output.note("  " + figures.joined(text, figures.usage(bill) if bill else ""))


def summarise_preview(preview: Preview[Any]) -> str:
    """Print a finished dry run's warnings. Return a clause on what there is still to pay."""
    for warning in preview.warnings():
        output.warn(worded(warning, WORDING))
    bill = preview.bill()
    size = figures.joined(
        figures.tokens(bill), figures.cost(bill) or "price unknown", figures.caching(bill)
    )
    if not bill.calls:
        return "nothing to pay" if preview.is_complete else "the cost is not known ahead"
    subject = "the rest" if preview.is_complete else "the calls that are known ahead"
    return f"{subject} will take about {size}"
