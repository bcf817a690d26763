"""Conformance reports for a terminal, as Markdown and as JUnit XML."""

import os
import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import yaml

from relaycli.cli.error_messages import explain
from relaycli.cli.render import figures, output
from relaycli.cli.render.junit import Suite, Test, document
from relaycli.conformance.contract import Check
from relaycli.conformance.findings import Finding
from relaycli.conformance.probes.catalog import PROBES
from relaycli.conformance.probes.probe import ProbeResult
from relaycli.conformance.report import FoundDefect, ModelReport, summary
from relaycli.core.events import Status
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import one_line, printable

if TYPE_CHECKING:
    from relaycli.cli.render.screen import StatusSpinner

_STYLES = {
    "pass": "green",
    "fail": "red",
    "worked-around": "yellow",
    "note": "cyan",
    "inconclusive": "cyan",
    "unsupported": "dim",
}

_ABSENT = "-"
_GAP = "  "
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$#@!]|:(?=//|\w+:)|(?<=www)\.")
_SKIPPED = ("unsupported", "inconclusive")
_MAX_TEXT_WIDTH = 100


def _check_finding(check: Check) -> Finding:
    return Finding("pass" if check.passed else "fail", check.detail)


def _findings(report: ModelReport) -> Iterator[tuple[str, Finding]]:
    yield from ((check.name, _check_finding(check)) for check in report.checks)
    for probe in report.probes:
        yield probe.name, Finding(probe.finding.verdict, summary(probe))


def _cell(probe: ProbeResult) -> str:
    rate = f" {probe.passes}/{len(probe.runs)}" if len(probe.runs) > 1 else ""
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


def print_report(
    reports: Sequence[ModelReport], command_for: Callable[[ModelReport, str], str]
) -> None:
    """Print the table, each model's findings, and the profiles that suit them."""
    room = _screen_width(output.STDOUT)
    _print_table(reports, room)
    if output.is_terminal(output.STDOUT):
        room = min(room, _MAX_TEXT_WIDTH)
    for report in reports:
        _print_findings(report, room, partial(command_for, report))
    profiles = _profiles_yaml(reports)
    if profiles:
        output.line()
        output.line("# To paste into relay.yaml:", "dim")
        output.line(profiles.rstrip())


def _print_table(reports: Sequence[ModelReport], room: int) -> None:
    body = _rows(reports)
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


def _print_findings(report: ModelReport, room: int, command_for: Callable[[str], str]) -> None:
    failed = [check for check in report.checks if not check.passed]
    defects = report.defects
    if failed or defects:
        output.line()
        output.line(report.name, "bold")
    for check in failed:
        _print_wrapped(f"{_GAP}{check.name} (fail): ", check.detail, room, indent=2 * len(_GAP))
    for defect in defects:
        label = _label(defect)
        output.write(f"\n{_GAP}{output.styled(label, _STYLES[label])}: {defect.title}\n")
        for name, text in _details(defect).items():
            lead = f"{_GAP * 2}{name:<8}"
            _print_wrapped(lead, text, room, indent=len(lead))
        if defect.verdict != "pass":  # Not wrapped, so that it can be copied.
            output.line(f"{_GAP * 2}{'Repeat':<8}{command_for(defect.probes[0])}")


def _print_wrapped(lead: str, text: str, room: int, indent: int) -> None:
    lines = textwrap.wrap(
        printable(" ".join(text.split())),
        room,
        initial_indent=lead,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )
    output.line("\n".join(lines))


def _label(defect: FoundDefect) -> str:
    return "note" if defect.verdict == "pass" else defect.verdict


def _details(defect: FoundDefect) -> dict[str, str]:
    seen = f"{defect.evidence} ({', '.join(defect.probes)})"
    return {"Breaks": defect.breaks, "Seen": seen, "Fix": defect.fix}


def _profiles_yaml(reports: Sequence[ModelReport]) -> str:
    """Return a profiles file with the profile that suits each model, or nothing."""
    profiles: JsonObject = {}
    for report in reports:
        profile = report.suggested_profile
        if profile:
            profiles[_profile_name(report, taken=profiles)] = profile
    if not profiles:
        return ""
    return yaml.safe_dump({"profiles": profiles}, sort_keys=False, allow_unicode=True)


def _profile_name(report: ModelReport, taken: Collection[str]) -> str:
    """Return a model's own name, or make one from `PROVIDER:MODEL` that a profile may have."""
    name = report.name
    if ":" in name:
        name = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII).strip("-")
    while name in taken:
        name += "-2"
    return name


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", " ".join(printable(text).split()))


def _markdown_table(head: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_markdown_text, row))} |" for row in (head, *body)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _fenced(code: str, language: str) -> str:
    longest = max(map(len, re.findall("`+", code)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{printable(code)}\n{fence}"


def _markdown_defect(defect: FoundDefect) -> list[str]:
    lines = [f"- {label}: {_markdown_text(text)}" for label, text in _details(defect).items()]
    blocks = [f"#### {_label(defect)}: {_markdown_text(defect.title)}", "\n".join(lines)]
    if defect.reproduce:
        blocks.append(_fenced(defect.reproduce, "sh"))
    return blocks


def markdown(reports: Sequence[ModelReport]) -> str:
    """Format the reports as Markdown: the table, each model's findings, and the profiles."""
    blocks = [_markdown_table(["", *(report.name for report in reports)], _rows(reports))]
    for report in reports:
        rows = [[name, found.verdict, found.evidence] for name, found in _findings(report)]
        blocks.append(f"### {_markdown_text(report.name)}")
        for defect in report.defects:
            blocks += _markdown_defect(defect)
        if report.defects:
            blocks.append("#### Every check and probe")
        blocks.append(_markdown_table(["Name", "Verdict", "Evidence"], rows))
    profiles = _profiles_yaml(reports)
    if profiles:
        blocks += ["### To paste into relay.yaml", _fenced(profiles.rstrip(), "yaml")]
    return "\n\n".join(blocks) + "\n"


def junit(reports: Sequence[ModelReport]) -> bytes:
    """Format the reports as JUnit XML, with a suite for each model."""
    suites = []
    for report in reports:
        tests = []
        for name, found in _findings(report):
            tag = "skipped" if found.verdict in _SKIPPED else ""
            if report.counts_as_failure(found.verdict):
                tag = "failure"
            message = found.evidence
            if found.verdict != "pass":
                message = f"{found.verdict}: {message}"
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
        lead = f"  {finding.verdict:<14}"
        room = max(_screen_width(output.STDERR) - len(lead) - 1, 20)
        output.write_stderr(lead, _STYLES[finding.verdict])
        output.note(one_line(printable(f"{name}: {finding.evidence}"), room))

    def stop_spinner(self) -> None:
        if self._spinner:
            self._spinner.close()
            self._spinner = None
