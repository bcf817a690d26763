"""Showing a run's misses by their cause, each once with its count."""

from __future__ import annotations

import re
from collections.abc import Generator
from typing import Any

import pytest

from . import counted

_MISS = "relay_miss"
_EDIT = re.compile(r"\[-.*?-\]|\{\+.*?\+\}")
_MAX_SHOWN_WHOLE = 3
_MAX_TESTS_NAMED = 3


def mark_as_missed(report: pytest.TestReport | pytest.CollectReport, message: str) -> None:
    """Attach a miss to a report, as an attribute so that it reaches xdist's controller."""
    setattr(report, _MISS, message)


def _cause_of(message: str) -> str:
    """Reduce a miss to what it shares with others: its edits, or its words with no file's name."""
    differences = [line for line in message.splitlines() if line.startswith("  ")]
    if edits := dict.fromkeys(edit for line in differences for edit in _EDIT.findall(line)):
        return "".join(edits)
    first_line = re.sub(r" \(pid \d+\)", "", message.partition("\n")[0])
    return re.sub(r"(/|\b[A-Za-z]:\\|\\\\).*\.jsonl", "Its cassette", first_line)


class Misses:
    """Takes the missed tests out of pytest's list of failures, unless there are only a few."""

    def __init__(self) -> None:
        self._all: dict[str, list[Any]] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.failed and call.excinfo and call.excinfo.typename == "ReplayMissError":
            mark_as_missed(report, str(call.excinfo.value))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_start(self, terminalreporter: Any) -> Generator[None, Any, None]:
        stats = terminalreporter.stats
        failures = {kind: stats[kind] for kind in ("failed", "error") if kind in stats}
        missed = sum(hasattr(report, _MISS) for each in failures.values() for report in each)
        if missed > _MAX_SHOWN_WHOLE and not terminalreporter.config.getoption("fulltrace"):
            self._all = failures
            for kind, reports in failures.items():
                stats[kind] = [report for report in reports if not hasattr(report, _MISS)]
        yield

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """This runs after the failures' tracebacks are printed, and before their short summary."""
        terminalreporter.stats.update(self._all)
        groups: dict[str, list[Any]] = {}
        for report in (report for each in self._all.values() for report in each):
            if hasattr(report, _MISS):
                groups.setdefault(_cause_of(getattr(report, _MISS)), []).append(report)
        for cause, reports in sorted(groups.items(), key=lambda group: -len(group[1])):
            tests = list(dict.fromkeys(report.nodeid for report in reports))
            title = f"relay: {counted(len(tests), 'test')} missed"
            terminalreporter.write_sep("=", title, red=True)
            terminalreporter.line(getattr(reports[0], _MISS))
            more = ", …" if len(tests) > _MAX_TESTS_NAMED else ""
            terminalreporter.line(f"In {', '.join(tests[:_MAX_TESTS_NAMED])}{more}")
            for report in reports:
                report.longrepr = f"relay missed: {cause[:80]}"
