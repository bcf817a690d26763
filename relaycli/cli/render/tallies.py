"""Usage lines for a task's steps or parts, real or estimated."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from relaycli.cli.error_messages import WORDING
from relaycli.cli.render import figures, output
from relaycli.core.advice import worded
from relaycli.core.plumbing.text import counted
from relaycli.runs.trace import Tally

if TYPE_CHECKING:
    from relaycli.runs.batch.forecast import Forecast


def show_tallies(tallies: Iterable[Tally]) -> None:
    """Print each tally as an indented line, or as a warning."""
    for text, bill, is_warning in tallies:
        if is_warning:
            output.warn(text)
        else:
            output.note("  " + figures.joined(text, figures.usage(bill) if bill else ""))


def show_forecast(forecast: "Forecast", unit: str) -> None:
    """Print what a dry run has found, and what there is still to pay."""
    for warning in forecast.warnings:
        output.warn(worded(warning, WORDING))
    rows = counted(forecast.rows, unit)
    if forecast.is_complete or forecast.cached:
        rows += f", {forecast.cached:,} cached"
    output.note(f"{rows}; {_to_pay(forecast)}")
    show_tallies(forecast.tallies)


def _to_pay(forecast: "Forecast") -> str:
    bill = forecast.bill
    if not bill.calls:
        return "nothing to pay" if forecast.is_complete else "the cost is not known ahead"
    size = figures.joined(
        figures.tokens(bill), figures.cost(bill) or "price unknown", figures.caching(bill)
    )
    subject = "the rest" if forecast.is_complete else "the calls that are known ahead"
    return f"{subject} will take about {size}"
