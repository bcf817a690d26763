"""Dropping the records that a run did not use: under `--relay-prune`, and after recording anew."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from . import CAPTURE, CaptureError, counted
from .inventory import Inventory
from .places import Place
from .recorder import RecorderProcess
from .selection import NARROWING_OPTIONS

_OUTPUT = "relay-prune"


@dataclass
class CassetteUse:
    """What a run did with one cassette."""

    keys: set[tuple[object, ...]] = field(default_factory=set)
    owners: set[str | None] = field(default_factory=set)
    """The tests that it belongs to. None stands for any that share it."""
    needs_file: bool = False
    """Whether the `relay` fixture has it, which takes a missing file for a miss."""
    was_handed_out: bool = False
    """Whether a test took its path, and so may have used it without our knowing."""
    was_there: bool = False
    """Whether the file is older than the run."""


class Pruning:
    """Gathers each cassette's use, from xdist's workers too, and prunes when the run ends.

    Unless it `is_asked_for`, it only completes a new recording, by dropping the old one.
    """

    def __init__(
        self,
        config: pytest.Config,
        inventory: Inventory,
        recorder: Callable[[], RecorderProcess],
        *,
        is_asked_for: bool,
    ) -> None:
        self.is_asked_for = is_asked_for
        self._config = config
        self._inventory = inventory
        self._recorder = recorder
        self._gone: set[str] = set()
        self._uses: defaultdict[str, CassetteUse] = defaultdict(CassetteUse)
        self._passed: set[str] = set()
        self._ended: set[str] = set()
        self._collected = 0
        self._skipped: set[str] = set()
        """What was skipped in whole or, as with a subtest, in part."""
        self._failed: set[str] = set()
        self._summary: list[str] = []

    def use_of(self, place: Place) -> CassetteUse:
        """Return a cassette's `CassetteUse`, for its test or fixture to add to."""
        name = os.path.normpath(place.path)
        if name not in self._uses:
            self._uses[name].was_there = place.path.exists()
        use = self._uses[name]
        use.owners.add(place.owner)
        return use

    def pytest_itemcollected(self) -> None:
        self._collected += 1

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._skipped.add(report.nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._ended.add(report.nodeid)
        if report.failed:
            self._failed.add(report.nodeid)
        elif report.skipped:
            self._skipped.add(report.nodeid)
        elif report.when == "call" and report.passed:
            self._passed.add(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        collected, gone, uses = getattr(node, "workeroutput", {}).get(_OUTPUT, (0, (), {}))
        self._gone.update(gone)
        self._collected = max(self._collected, collected)
        for path, fields in uses.items():
            own = vars(self._uses[path])
            own |= {name: own[name] | value for name, value in fields.items()}

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        inventory = self._inventory
        self._gone |= {str(p) for p in inventory.found if inventory.is_gone(self._config, p)}
        output = getattr(self._config, "workeroutput", None)
        if output is not None:
            uses = {path: vars(use) for path, use in self._uses.items()}
            output[_OUTPUT] = self._collected, self._gone, uses
        elif not self.is_asked_for:
            self._drop_old_recordings(is_green=exitstatus == pytest.ExitCode.OK)
        elif exitstatus != pytest.ExitCode.OK:
            self._summary.append("pruned nothing, since the run was not green")
        else:
            self._prune_all()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for line in self._summary:
            terminalreporter.line(f"relay: {line}")

    def _drop_old_recordings(self, *, is_green: bool) -> None:
        """A test that did not pass keeps its old records, since it may not have got to them."""
        have_all_passed = is_green and self._ended <= self._passed
        for name, use in self._uses.items():
            path = Path(name)
            is_whole = have_all_passed or not (None in use.owners or use.owners & self._failed)
            is_known = is_whole and not use.was_handed_out and self._is_use_known(path, use)
            if is_known and use.was_there and path.is_file():
                self._prune(path, use)

    def _prune_all(self) -> None:
        uses = {Path(path): use for path, use in self._uses.items() if Path(path).is_file()}
        known = {path: use for path, use in uses.items() if self._is_use_known(path, use)}
        dropped = list(filter(None, (self._prune(path, use) for path, use in known.items())))
        self._summary.append(
            f"pruned {counted(sum(dropped), 'record')} from {counted(len(dropped), 'cassette')}"
        )
        if left := len(uses) - len(known):
            self._summary.append(f"left {counted(left, 'cassette')} whose use is not known in full")
        for path in map(Path, sorted(self._gone - self._uses.keys())):
            self._remove(path)

    def _remove(self, path: Path) -> None:
        """Remove the cassette of a test that is gone, unless one that did not run may want it."""
        name = os.path.relpath(path, self._config.invocation_params.dir)
        is_in_doubt = any(
            Path(each.partition("::")[0]).stem == path.parent.name for each in self._skipped
        )
        if is_in_doubt or not self._covers(path):
            self._summary.append(f"left {name}, whose test seems to be gone")
            return
        path.unlink()
        with suppress(OSError):
            path.parent.rmdir()
        self._summary.append(f"removed {name}, whose test is gone")

    def _is_use_known(self, path: Path, use: CassetteUse) -> bool:
        if use.was_handed_out and not use.keys:
            return False
        if None in use.owners:
            return not self._skipped and self._covers(path)
        return use.owners <= self._passed and use.owners.isdisjoint(self._skipped)

    def _covers(self, path: Path) -> bool:
        """Whether no test beside a cassette was left out of the run."""
        config = self._config
        is_narrowed = any(config.getoption(name, None) for name in NARROWING_OPTIONS)
        if is_narrowed or len(self._ended) < self._collected:
            return False
        if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
            return True
        folders = (os.path.normpath(config.invocation_params.dir / each) for each in config.args)
        return any(map(path.is_relative_to, folders))

    def _prune(self, path: Path, use: CassetteUse) -> int:
        try:
            answer = self._recorder().ask(
                "POST",
                "prune",
                path=path,
                used=list(use.keys),
                keepExchanges=not self._config.pluginmanager.has_plugin(CAPTURE),
                keepFile=use.needs_file,
            )
        except CaptureError as error:
            self._summary.append(f"could not prune {path}: {error}")
            return 0
        return int(answer["dropped"])
