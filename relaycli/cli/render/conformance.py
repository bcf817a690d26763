"""Conformance reports as a table, as Markdown and as JUnit XML."""

import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from relaycli.cli.error_messages import explain
from relaycli.cli.render import figures, output
from relaycli.cli.render.junit import Suite, Test, document
from relaycli.conformance.contract import Check
from relaycli.conformance.examination import ModelReport
from relaycli.conformance.probes import PROBES, ProbeResult
from relaycli.conformance.trial import Finding
from relaycli.core.events import Status
from relaycli.core.plumbing.text import one_line, printable

if TYPE_CHECKING:
    from relaycli.cli.render.screen import StatusSpinner

_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "unsupported": "dim"}

_ABSENT = "-"
_GAP = "  "
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$#@!]|:(?=//|\w+:)|(?<=www)\.")
_JUNIT_TAGS = {"fail": "failure", "unsupported": "skipped", "inconclusive": "skipped"}


def _check_finding(check: Check) -> Finding:
    return Finding("pass" if check.passed else "fail", check.detail)


def _findings(report: ModelReport) -> Iterator[tuple[str, Finding]]:
    yield from ((check.name, _check_finding(check)) for check in report.checks)
    yield from ((probe.name, probe.finding) for probe in report.probes)


def _cell(probe: ProbeResult) -> str:
    rate = f" {probe.passes}/{len(probe.findings)}" if len(probe.findings) > 1 else ""
    return probe.finding.verdict + rate


def _column(report: ModelReport, *, each_check: bool) -> dict[str, str]:
    if each_check:
        cells = {check.name: _check_finding(check).verdict for check in report.checks}
    else:
        cells = {"contract": "pass" if all(check.passed for check in report.checks) else "fail"}
    return cells | {probe.name: _cell(probe) for probe in report.probes}


def _rows(reports: Sequence[ModelReport]) -> list[list[str]]:
    """Return the table's body. If any probe was run, the checks share one row."""
    each_check = not any(report.probes for report in reports)
    columns = [_column(report, each_check=each_check) for report in reports]
    order = {probe.name: place for place, probe in enumerate(PROBES)}
    fullest_first = sorted(columns, key=len, reverse=True)
    names = dict.fromkeys(name for column in fullest_first for name in column)
    latencies = [report.mean_latency_ms for report in reports]
    return [
        *(
            [name, *(column.get(name, _ABSENT) for column in columns)]
            for name in sorted(names, key=lambda name: order.get(name, -1))
        ),
        ["calls", *(str(report.calls) for report in reports)],
        ["mean latency", *(_ABSENT if ms is None else figures.duration(ms) for ms in latencies)],
        ["cost", *(figures.cost(report.bill) or _ABSENT for report in reports)],
    ]


def _screen_width(descriptor: int) -> int:
    """Return the width that lines must fit in, which for a pipe is practically unlimited."""
    return (output.is_terminal(descriptor) and os.get_terminal_size(descriptor).columns) or 10_000


def print_table(reports: Sequence[ModelReport]) -> None:
    """Print the table, and then the evidence for each failed or inconclusive result."""
    room, body = _screen_width(output.STDOUT), _rows(reports)
    heads = [printable(report.name) for report in reports]
    if sum(output.column_widths([["", *heads], *body])) + len(_GAP) * len(heads) > room:
        for number, head in enumerate(heads, 1):
            output.line(f"[{number}] {head}")
        heads = [f"[{number}]" for number in range(1, len(heads) + 1)]
    widths = output.column_widths([["", *heads], *body])
    output.line(_GAP.join(map(str.ljust, ["", *heads], widths)).rstrip(), "bold")
    for row in body:
        cells = (
            output.styled(cell, _STYLES.get(cell.partition(" ")[0])) + " " * (width - len(cell))
            for cell, width in zip(row, widths, strict=True)
        )
        output.write(_GAP.join(cells).rstrip() + "\n")
    for report in reports:
        _print_evidence(report, room)


def _print_evidence(report: ModelReport, room: int) -> None:
    lines = [
        printable(" ".join(f"{name} ({finding.verdict}): {finding.evidence}".split()))
        for verdict in ("fail", "inconclusive")
        for name, finding in _findings(report)
        if finding.verdict == verdict
    ]
    if lines:
        output.line()
        output.line(report.name, "bold")
    for line in lines:
        output.line(textwrap.fill(_GAP + line, room, subsequent_indent=_GAP * 2))


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", " ".join(printable(text).split()))


def _markdown_table(head: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_markdown_text, row))} |" for row in (head, *body)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def markdown(reports: Sequence[ModelReport]) -> str:
    """Format the reports as Markdown: the summary table, then each model's evidence."""
    blocks = [_markdown_table(["", *(report.name for report in reports)], _rows(reports))]
    for report in reports:
        rows = [[name, found.verdict, found.evidence] for name, found in _findings(report)]
        blocks.append(f"### {_markdown_text(report.name)}")
        blocks.append(_markdown_table(["Name", "Verdict", "Evidence"], rows))
    return "\n\n".join(blocks) + "\n"


def junit(reports: Sequence[ModelReport]) -> bytes:
    """Format the reports as JUnit XML, with a suite for each model."""
    suites = []
    for report in reports:
        tests = []
        for name, found in _findings(report):
            tag = _JUNIT_TAGS.get(found.verdict, "")
            message = f"{found.verdict}: {found.evidence}" if tag else found.evidence
            tests.append(Test(name, tag, message))
        outcomes = [test.outcome for test in tests]
        counts = len(tests), outcomes.count("failure"), outcomes.count("skipped")
        suites.append(Suite(report.name, report.bill.latency_ms / 1000, counts, tests))
    return b"".join(document("relay conformance", suites))


class ExaminationView:
    """Prints a line on stderr for each finding, with a spinner in between on a terminal."""

    def __init__(self) -> None:
        self._spinner: StatusSpinner | None = None

    def explain(self, error: Exception) -> str:
        return explain(error)

    def status(self, status: Status) -> None:
        if output.is_terminal(output.STDERR):
            from relaycli.cli.render.screen import StatusSpinner

            self._spinner = self._spinner or StatusSpinner()
            self._spinner.show(status)

    def notice(self, text: str) -> None:
        self.stop_spinner()
        output.warn(text)

    def finished(self, name: str, finding: Finding) -> None:
        self.stop_spinner()
        lead = f"  {finding.verdict:<13}"
        room = max(_screen_width(output.STDERR) - len(lead) - 1, 20)
        output.write_stderr(lead, _STYLES[finding.verdict])
        output.note(one_line(printable(f"{name}: {finding.evidence}"), room))

    def stop_spinner(self) -> None:
        if self._spinner:
            self._spinner.close()
            self._spinner = None
