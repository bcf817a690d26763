"""Conformance outcomes as a table, as Markdown and as JUnit XML."""

import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from relaycli.cli import figures, output
from relaycli.cli.conformance.target import Outcome
from relaycli.conformance.contract import Check
from relaycli.conformance.probes import PROBES, ProbeResult
from relaycli.conformance.trial import Finding

STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "unsupported": "dim"}

_ABSENT = "-"
_GAP = "  "
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&~$#@!]|:(?=//|\w+:)|(?<=www)\.")
_NOT_IN_XML = re.compile("[\ufffe\uffff]")
_JUNIT_TAGS = {"fail": "failure", "unsupported": "skipped", "inconclusive": "skipped"}


def _of_check(check: Check) -> Finding:
    return Finding("pass" if check.passed else "fail", check.detail)


def _findings(outcome: Outcome) -> Iterator[tuple[str, Finding]]:
    yield from ((check.name, _of_check(check)) for check in outcome.checks)
    yield from ((probe.name, probe.finding) for probe in outcome.probes)


def _cell(probe: ProbeResult) -> str:
    rate = f" {probe.passes}/{len(probe.findings)}" if len(probe.findings) > 1 else ""
    return probe.finding.verdict + rate


def _column(outcome: Outcome, *, each_check: bool) -> dict[str, str]:
    if each_check:
        cells = {check.name: _of_check(check).verdict for check in outcome.checks}
    else:
        cells = {"contract": "pass" if all(check.passed for check in outcome.checks) else "fail"}
    return cells | {probe.name: _cell(probe) for probe in outcome.probes}


def _rows(outcomes: Sequence[Outcome]) -> list[list[str]]:
    """The body of the table. Beside probes, the checks share one row."""
    each_check = not any(outcome.probes for outcome in outcomes)
    columns = [_column(outcome, each_check=each_check) for outcome in outcomes]
    order = {probe.name: place for place, probe in enumerate(PROBES)}
    fullest_first = sorted(columns, key=len, reverse=True)
    names = dict.fromkeys(name for column in fullest_first for name in column)
    latencies = [outcome.mean_latency_ms for outcome in outcomes]
    return [
        *(
            [name, *(column.get(name, _ABSENT) for column in columns)]
            for name in sorted(names, key=lambda name: order.get(name, -1))
        ),
        ["calls", *(str(outcome.calls) for outcome in outcomes)],
        ["mean latency", *(_ABSENT if ms is None else figures.duration(ms) for ms in latencies)],
        ["cost", *(figures.cost(outcome.bill) or _ABSENT for outcome in outcomes)],
    ]


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def screen_width(descriptor: int) -> int:
    """What lines must fit in. A pipe takes any."""
    return (output.is_terminal(descriptor) and os.get_terminal_size(descriptor).columns) or 10_000


def print_table(outcomes: Sequence[Outcome]) -> None:
    """The table, and under it the evidence for whatever failed or stayed open."""
    room, body = screen_width(output.STDOUT), _rows(outcomes)
    heads = [output.printable(outcome.name) for outcome in outcomes]
    if sum(_widths([["", *heads], *body])) + len(_GAP) * len(heads) > room:
        for number, head in enumerate(heads, 1):
            output.line(f"[{number}] {head}")
        heads = [f"[{number}]" for number in range(1, len(heads) + 1)]
    widths = _widths([["", *heads], *body])
    output.line(_GAP.join(map(str.ljust, ["", *heads], widths)).rstrip(), "bold")
    for row in body:
        cells = (
            output.styled(cell, STYLES.get(cell.partition(" ")[0])) + " " * (width - len(cell))
            for cell, width in zip(row, widths, strict=True)
        )
        output.write(_GAP.join(cells).rstrip() + "\n")
    for outcome in outcomes:
        _print_evidence(outcome, room)


def _print_evidence(outcome: Outcome, room: int) -> None:
    lines = [
        output.printable(" ".join(f"{name} ({finding.verdict}): {finding.evidence}".split()))
        for verdict in ("fail", "inconclusive")
        for name, finding in _findings(outcome)
        if finding.verdict == verdict
    ]
    if lines:
        output.line()
        output.line(outcome.name, "bold")
    for line in lines:
        output.line(textwrap.fill(_GAP + line, room, subsequent_indent=_GAP * 2))


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", " ".join(output.printable(text).split()))


def _markdown_table(head: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_markdown_text, row))} |" for row in (head, *body)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def markdown(outcomes: Sequence[Outcome]) -> str:
    blocks = [_markdown_table(["", *(outcome.name for outcome in outcomes)], _rows(outcomes))]
    for outcome in outcomes:
        rows = [[name, found.verdict, found.evidence] for name, found in _findings(outcome)]
        blocks.append(f"### {_markdown_text(outcome.name)}")
        blocks.append(_markdown_table(["Name", "Verdict", "Evidence"], rows))
    return "\n\n".join(blocks) + "\n"


def _xml_text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", output.printable(text))


def junit(outcomes: Sequence[Outcome]) -> bytes:
    root = ElementTree.Element("testsuites", name="relay conformance")
    for outcome in outcomes:
        target = _xml_text(outcome.name)
        suite = ElementTree.SubElement(root, "testsuite", name=target)
        for name, finding in _findings(outcome):
            case = ElementTree.SubElement(suite, "testcase", classname=target, name=name)
            evidence = _xml_text(finding.evidence)
            if tag := _JUNIT_TAGS.get(finding.verdict):
                ElementTree.SubElement(case, tag, message=f"{finding.verdict}: {evidence}")
            else:
                ElementTree.SubElement(case, "system-out").text = evidence
        suite.set("time", f"{outcome.bill.latency_ms / 1000:.3f}")
    for element in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(total, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"
