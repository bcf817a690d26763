"""Two models' answers side by side, on a terminal or as a web page."""

from collections import Counter
from html import escape
from typing import get_args

from relaycli.analysis.against import Comparison
from relaycli.analysis.agreement import Verdict
from relaycli.cassette.diff import Segment
from relaycli.cli import figures, output
from relaycli.core.errors import ModelInvocationError
from relaycli.engine.pricing import Bill
from relaycli.plumbing.jsontext import JsonObject

_VERDICT_STYLES = {"same": "green", "text-differs": "yellow", "changed": "red", "failed": "red"}
_CHANGE_STYLES = {"same": "", "removed": "red", "added": "green"}
_CHANGE_TAGS = {"same": "{}", "removed": "<del>{}</del>", "added": "<ins>{}</ins>"}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }}
body {{ max-width: 72rem; margin: 2rem auto; padding: 0 1rem }}
h1 {{ font-size: 1.3rem; overflow-wrap: anywhere }}
table {{ width: 100%; border-collapse: collapse; table-layout: fixed; margin: .5rem 0 1rem }}
th, td {{ border: 1px solid #8885; padding: .4rem .7rem; text-align: left; vertical-align: top }}
td, pre {{ white-space: pre-wrap; overflow-wrap: anywhere }}
pre {{ max-height: 12rem; overflow: auto; background: #8881; padding: .5rem }}
summary {{ cursor: pointer; padding: .3rem 0 }}
del, ins {{ text-decoration: none }} del {{ background: #f444 }} ins {{ background: #3c54 }}
b {{ padding: .1rem .5rem; border-radius: .3rem; background: #f445 }}
b.same {{ background: #3c55 }} b.text-differs {{ background: #fb05 }}
</style>
<h1>{title}</h1>
<p>{agreement}</p>
<table>{totals}</table>
{sections}
</html>
"""


class Tally:
    def __init__(self, old_name: str, new_name: str) -> None:
        self.names = old_name, new_name
        self.verdicts: Counter[Verdict] = Counter()
        self._bills = Bill(), Bill()

    def add(self, comparison: Comparison) -> None:
        self.verdicts[comparison.verdict] += 1
        self._bills[0].add(comparison.old)
        if not isinstance(comparison.new, ModelInvocationError):
            self._bills[1].add(comparison.new)

    def passes(self, *, ignore_text: bool) -> bool:
        return set(self.verdicts) <= ({"same", "text-differs"} if ignore_text else {"same"})

    def agreement(self) -> str:
        total = self.verdicts.total()
        counts = ", ".join(f"{self.verdicts[verdict]:,} {verdict}" for verdict in get_args(Verdict))
        share = f" ({self.verdicts['same'] / total:.0%} agreement)" if total else ""
        return f"{figures.counted(total, 'call')}: {counts}{share}"

    def totals(self) -> list[list[str]]:
        rows = [
            [
                name,
                figures.tokens(bill) or "unknown",
                figures.cost(bill) or "unknown",
                figures.duration(bill.latency_ms / max(bill.calls, 1)),
            ]
            for name, bill in zip(self.names, self._bills, strict=True)
        ]
        return [["", "TOKENS", "COST", "MEAN LATENCY"], *rows]

    def show(self) -> None:
        output.line(self.agreement(), "bold")
        output.table(self.totals())


def comparison_json(comparison: Comparison) -> JsonObject:
    data, new = comparison.line.data, comparison.new
    line = {"requestDigest": data["requestDigest"], "result": data["result"]}
    if isinstance(new, ModelInvocationError):
        error = {"code": new.code, "message": new.message}
        return line | {"verdict": "failed", "against": None, "error": error}
    return line | {"verdict": comparison.verdict, "against": new.to_json()}


def comparison_text(comparison: Comparison, names: tuple[str, str]) -> str:
    verdict = comparison.verdict
    prompt = output.styled(output.one_line(comparison.prompt, 50), None)
    label = output.styled(verdict.ljust(12), _VERDICT_STYLES[verdict])
    heading = f"{label}  {output.printable(comparison.place)}  {prompt}\n"
    if verdict == "same":
        return heading
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from relaycli.cli.screen import console_for

    old, new = (
        Text.assemble(*((output.printable(text), _CHANGE_STYLES[change]) for change, text in side))
        for side in comparison.sides
    )
    columns = (Column(Text(output.printable(name)), ratio=1, overflow="fold") for name in names)
    table = Table(*columns, box=box.ROUNDED, expand=True)
    table.add_row(old, new)
    console = console_for(output.STDOUT)
    with console.capture() as drawn:
        console.print(table)
    return heading + drawn.get()


def _html(text: str) -> str:
    return escape(output.printable(text))


def _marked(side: list[Segment]) -> str:
    return "".join(_CHANGE_TAGS[change].format(_html(text)) for change, text in side)


def html_section(comparison: Comparison, names: tuple[str, str]) -> str:
    verdict, (old, new) = comparison.verdict, map(_marked, comparison.sides)
    return (
        f"<details{'' if verdict == 'same' else ' open'}>"
        f'<summary><b class="{verdict}">{verdict}</b> {_html(comparison.place)} · '
        f"{_html(output.one_line(comparison.prompt, 80))}</summary>"
        f"<pre>{_html(comparison.prompt)}</pre>"
        f"<table><tr><th>{_html(names[0])}<th>{_html(names[1])}"
        f"<tr><td>{old}<td>{new}</table></details>"
    )


def html_page(tally: Tally, sections: list[str]) -> str:
    heading, *rows = tally.totals()
    totals = "<tr>" + "".join(f"<th>{cell.capitalize()}" for cell in heading)
    totals += "".join("<tr>" + "".join(f"<td>{_html(cell)}" for cell in row) for row in rows)
    return _PAGE.format(
        title=_html(" against ".join(tally.names)),
        agreement=tally.agreement(),
        totals=totals,
        sections="\n".join(sections),
    )
