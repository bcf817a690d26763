"""Two models' answers side by side, on a terminal or as a web page."""

from collections.abc import Iterable, Iterator
from typing import get_args

from relaycli.cli.render import figures, output
from relaycli.cli.render.progress import ProgressDisplay
from relaycli.cli.render.web_page import html, html_rows, page_start, save_page
from relaycli.core.plumbing.jsontext import json_line
from relaycli.core.plumbing.spool import SpooledList
from relaycli.core.plumbing.text import counted, one_line, printable
from relaycli.files.destination import Destination
from relaycli.review.agreement import Agreement
from relaycli.review.comparison import Comparison, VerdictCounts
from relaycli.store.diff import Segment

_VERDICT_STYLES = {"same": "green", "text-differs": "yellow", "changed": "red", "failed": "red"}
_CHANGE_STYLES = {"same": "", "removed": "red", "added": "green"}
_CHANGE_TAGS = {"same": "{}", "removed": "<del>{}</del>", "added": "<ins>{}</ins>"}
DIFF_STYLE = """
pre { max-height: 12rem; overflow: auto; background: #8881; padding: .5rem }
del, ins { text-decoration: none } del { background: #f444 } ins { background: #3c54 }
b { padding: .1rem .5rem; border-radius: .3rem; background: #f445 }
b.same { background: #3c55 } b.text-differs { background: #fb05 }
"""


def _agreement_line(tally: VerdictCounts) -> str:
    """Count the verdicts in one line."""
    total = tally.verdicts.total()
    counts = ", ".join(f"{tally.verdicts[verdict]:,} {verdict}" for verdict in get_args(Agreement))
    share = f" ({tally.verdicts['same'] / total:.0%} identical)" if total else ""
    return f"{counted(total, 'call')}: {counts}{share}"


def totals_table(tally: VerdictCounts) -> list[list[str]]:
    """Return a heading, and each side's tokens, cost and latency."""
    rows = [
        [
            name,
            figures.tokens(bill) or "unknown",
            figures.cost(bill) or "unknown",
            figures.duration(bill.latency_ms / max(bill.calls, 1)),
        ]
        for name, bill in zip(tally.names, tally.bills, strict=True)
    ]
    return [["", "TOKENS", "COST", "MEAN LATENCY"], *rows]


def print_tally(tally: VerdictCounts) -> None:
    """Print the verdicts, and each side's tokens, cost and latency."""
    output.line(_agreement_line(tally), "bold")
    output.table(totals_table(tally))


def comparison_text(comparison: Comparison, names: tuple[str, str]) -> str:
    """Format a comparison: one line if the answers agree, and otherwise both side by side."""
    verdict = comparison.verdict
    prompt = output.styled(one_line(comparison.call.prompt, 50), None)
    label = output.styled(verdict.ljust(12), _VERDICT_STYLES[verdict])
    heading = f"{label}  {printable(comparison.call.place)}  {prompt}\n"
    if verdict == "same":
        return heading
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from relaycli.cli.render.screen import console_for

    old, new = (
        Text.assemble(*((printable(text), _CHANGE_STYLES[change]) for change, text in side))
        for side in comparison.sides
    )
    columns = (Column(Text(printable(name)), ratio=1, overflow="fold") for name in names)
    table = Table(*columns, box=box.ROUNDED, expand=True)
    table.add_row(old, new)
    console = console_for(output.STDOUT)
    with console.capture() as drawn:
        console.print(table)
    return heading + drawn.get()


def marked_html(side: list[Segment]) -> str:
    """Write a diff with its changes marked."""
    return "".join(_CHANGE_TAGS[change].format(html(text)) for change, text in side)


def _html_section(comparison: Comparison, names: tuple[str, str]) -> str:
    verdict, (old, new) = comparison.verdict, map(marked_html, comparison.sides)
    return (
        f"<details{'' if verdict == 'same' else ' open'}>"
        f'<summary><b class="{verdict}">{verdict}</b> {html(comparison.call.place)} · '
        f"{html(one_line(comparison.call.prompt, 80))}</summary>"
        f"<pre>{html(comparison.call.prompt)}</pre>"
        f"<table><tr><th>{html(names[0])}<th>{html(names[1])}"
        f"<tr><td>{old}<td>{new}</table></details>"
    )


def _html_page(tally: VerdictCounts, sections: Iterable[str]) -> Iterator[str]:
    heading, *rows = totals_table(tally)
    yield page_start(" against ".join(tally.names), DIFF_STYLE)
    yield f"<p>{_agreement_line(tally)}</p>\n<table>{html_rows(heading, rows)}</table>\n"
    yield from (f"{section}\n" for section in sections)
    yield "</html>\n"


class ComparisonView:
    """Prints comparisons as they come, then their totals, and writes the web page if any."""

    def __init__(
        self, names: tuple[str, str], total: int, *, as_json: bool, page: Destination | None
    ) -> None:
        self.tally = VerdictCounts(*names)
        self.progress = ProgressDisplay(total, "calls")
        self._as_json = as_json
        self._page = page
        self._sections: SpooledList[str] = SpooledList()

    def close(self) -> None:
        self._sections.close()

    async def add(self, comparison: Comparison) -> None:
        self.tally.add(comparison)
        if self._page:
            self._sections.append(_html_section(comparison, self.tally.names))
        await self.progress.write(
            json_line(comparison.to_json())
            if self._as_json
            else comparison_text(comparison, self.tally.names).encode()
        )
        self.progress.update(self.tally.verdicts.total())

    def finish(self) -> None:
        if self._page:
            save_page(self._page, _html_page(self.tally, self._sections))
        if self._as_json:
            output.note(_agreement_line(self.tally))
        else:
            output.line()
            print_tally(self.tally)
