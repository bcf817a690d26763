"""`--relay-capture`: each test's SDK calls go through the pass-through, to its own cassette."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.request import getproxies

import pytest

from . import CAPTURE, HOW_TO_RECORD, CaptureError
from .from_vcr import summary_of_move
from .guarding import Guarding
from .inventory import Inventory
from .misses import mark_as_missed
from .places import Marks, Place
from .pruning import Pruning
from .recorder import RecorderProcess
from .selection import Selection

_UNDO = pytest.StashKey[ExitStack]()
_PASSED = pytest.StashKey[bool]()
_CLAIMS_VARIABLE = "RELAY_PYTEST_CLAIMS"
_VCR_MARKERS = ("vcr", "default_cassette", "block_network")
_WORDING = {
    "recordMissing": HOW_TO_RECORD,
    "recordHost": "relay_record_hosts",
    "allowHost": "relay_allow_hosts",
}


class _Cassette(NamedTuple):
    """A cassette that the recorder has open."""

    route: str
    place: Place
    keys: dict[str, str]
    """The placeholder keys that its clients need."""


class Capture:
    """The capture plugin. One recorder serves the run, so a client made at import keeps working."""

    def __init__(
        self,
        config: pytest.Config,
        options: Namespace,
        inventory: Inventory,
        selection: Selection,
        recorder: Callable[[], RecorderProcess],
        pruning: Pruning | None,
    ) -> None:
        self.problems: list[str] = []
        """Misses and faults that no report has shown yet."""
        self.own_proxies = getproxies()
        self._config = config
        self._inventory = inventory
        self._pruning = pruning
        self._selection = selection
        self._mode = mode = options.relay_mode
        self._is_from_vcr = options.relay_from_vcr
        self._drift: dict[str, list[str]] = {}
        self._outcomes: Counter[str] = Counter()
        self._warnings: set[str] = set()
        self._bypass: str | None = None
        self._open: list[_Cassette] = []
        resources = ExitStack()
        config.add_cleanup(resources.close)
        self._claims = os.environ.get(_CLAIMS_VARIABLE) if mode != "replay" else None
        if mode != "replay" and not self._claims:
            self._claims = resources.enter_context(TemporaryDirectory(prefix="relay-"))
        try:
            self._recorder = recorder()
            imports = self._start(Place.of_imports(config))
        except CaptureError as error:
            raise pytest.UsageError(f"relay: {error}") from None
        self._variables = self._recorder.variables | _unset(imports.keys)
        self._before = {name: os.environ.get(name) for name in self._variables}
        self._patch = resources.enter_context(pytest.MonkeyPatch.context())
        os.environ.update(self._variables)
        resources.callback(self._restore_environment)
        self._guarding = Guarding(self._recorder)
        config.add_cleanup(self._pause_for_good)  # It runs before the recorder's own.
        # A process can have one guard, so xdist's controller leaves that to each of its workers.
        has_workers = getattr(options, "numprocesses", None) or getattr(options, "tx", None)
        if not has_workers or "PYTEST_XDIST_WORKER" in os.environ:
            self._start_guard()

    def ask(self, method: str, action: str, **fields: object) -> Any:
        """Send a control request about the current cassette."""
        return self._recorder.ask(method, f"{self._open[-1].route}/{action}", **fields)

    def own_environment(self) -> dict[str, str]:
        """The environment as it would be without the capture."""
        ours = self._variables.items()
        before = {name: self._before[name] for name, v in ours if os.environ.get(name) == v}
        return {name: v for name, v in {**os.environ, **before}.items() if v is not None}

    def pytest_configure(self, config: pytest.Config) -> None:
        for name in _VCR_MARKERS:
            config.addinivalue_line("markers", f"{name}: vcrpy's. relay needs none.")

    def pytest_sessionstart(self) -> None:
        if not self._config.pluginmanager.has_plugin("dsession"):
            self._start_guard()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """Restore the environment, since each worker starts a recorder of its own."""
        self._restore_environment()
        self._pause_for_good()
        if self._claims:
            self._patch.setenv(_CLAIMS_VARIABLE, self._claims)

    def pytest_collection_finish(self) -> None:
        ours = self._variables
        addresses = (name for name in ours if "_BASE" in name)
        if changed := [name for name in addresses if os.environ.get(name) != ours[name]]:
            message = (
                f"{', '.join(changed)} changed at import, so calls may go around relay. "
                "Set your server's address before pytest starts."
            )
            # A replay that may be paying for live calls must not pass.
            self._bypass = message if self._mode == "replay" else None
            self._warnings.add(message)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        undo = item.stash[_UNDO] = ExitStack()
        try:
            marks = Marks.of(item)
            if not marks.capture:
                undo.enter_context(self._paused())
                return
            if self._bypass:
                pytest.fail(f"relay: {self._bypass}", pytrace=False)
            cassette = self._start(Place.of_test(item), marks.masks)
        except CaptureError as error:
            raise pytest.fail.Exception(f"relay: {error}", pytrace=False) from None
        undo.callback(self._finish, cassette, item if cassette.place.owner else None)
        patch = undo.enter_context(pytest.MonkeyPatch.context())
        for name, key in _unset(cassette.keys).items():
            if name not in self._variables:
                patch.setenv(name, key)

    # Wrappers are of the old style, which pytest 7 has with any pluggy.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield
        item.stash.get(_UNDO, ExitStack()).close()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, Any, None]:
        cassette = None
        if fixturedef.scope != "function":
            with self._noting_faults():
                place = Place.of_fixture(fixturedef, request.node)
                cassette = self._start(place, Marks.of(request.node).masks)
                # Finalizers run last first, so these two enclose the fixture's own teardown.
                request.addfinalizer(partial(self._finish, cassette))
        yield
        if cassette:
            self._leave(cassette)
            self._take_problems(cassette)
            request.addfinalizer(partial(self._enter, cassette))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        self._fail_for_problems(report)
        item.stash[_PASSED] = report.when == "call" and report.passed

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        with self._noting_faults():
            self.ask("POST", "rewind")  # Any module may be collected alone.
        self._fail_for_problems((yield).get_result())

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._pause_for_good()
        for cassette in self._open[::-1]:
            self._finish(cassette)
        output = getattr(self._config, "workeroutput", None)
        if output is not None:
            output[CAPTURE] = dict(self._outcomes), self._warnings, self._drift

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        outcomes, warnings, drift = getattr(node, "workeroutput", {}).get(CAPTURE, ({}, (), {}))
        self._drift.update(drift)
        self._outcomes.update(outcomes)
        self._warnings.update(warnings)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for warning in sorted(self._warnings):
            terminalreporter.line(f"relay: {warning}", yellow=True)
        if counts := [f"{count:,} {outcome}" for outcome, count in sorted(self._outcomes.items())]:
            terminalreporter.line(f"relay: {', '.join(counts)}")
        elif self._mode != "replay" or self._is_from_vcr:
            terminalreporter.line("relay: no call came, so nothing was recorded")
        if self._is_from_vcr:
            for line in summary_of_move(self._config, self._drift):
                terminalreporter.line(line)

    def _start(self, place: Place, marked: Sequence[str] = ()) -> _Cassette:
        """Open a cassette, and send the calls to it from now on."""
        ini = self._config.getini
        former = self._inventory.former_cassettes(self._config, place.path)
        mode = self._selection.mode_for(place)
        if mode != self._mode:
            name = os.path.relpath(place.path, self._config.invocation_params.dir)
            self._warnings.add(f"Kept the answers in {name}, which tests that were left out share.")
        if self._pruning:
            self._pruning.use_of(place)
        opened = self._recorder.ask(
            "POST",
            "cassettes",
            path=place.path,
            mode=mode,
            fromVcr=self._is_from_vcr,
            folder=place.folder,
            mask=[*ini("relay_mask"), *marked],
            recordHosts=ini("relay_record_hosts"),
            allowHosts=ini("relay_allow_hosts"),
            ignore=ini("relay_ignore"),
            offline=ini("relay_offline"),
            strict=ini("relay_strict") and bool(place.owner),
            claims=None if place.owner else self._claims,
            formerly=former,
            adopt=mode == "auto" or bool(self._pruning),
            wording=_WORDING,
        )
        self._open.append(_Cassette(f"cassettes/{opened['id']}", place, opened["keys"]))
        return self._open[-1]

    def _start_guard(self) -> None:
        self._guarding.start()
        obstacle = self._guarding.obstacle
        if obstacle:
            # Python's hook then watches the sockets of the tests' children too.
            self._patch.setenv("RELAY_GUARD", "off")
        if obstacle and self._mode == "replay":
            self._warnings.add(f"The guard against live calls was not enforced: {obstacle}.")

    def _pause_for_good(self) -> None:
        """Other plugins may upload their reports once the tests have ended."""
        with suppress(CaptureError):
            self._guarding.pause(is_paused=True)

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """Have a `CaptureError` fail the next report. Raised in a wrapper, it would end the run."""
        try:
            yield
        except CaptureError as error:
            self.problems.append(str(error))

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Give a test the environment and the sockets that it would have without the capture."""
        own = self.own_environment()
        with pytest.MonkeyPatch.context() as patch:
            for name in self._variables:
                if name in own:
                    patch.setenv(name, own[name])
                else:
                    patch.delenv(name, raising=False)
            self._guarding.pause(is_paused=True)
            yield
            with self._noting_faults():
                self._guarding.pause(is_paused=False)

    def _enter(self, cassette: _Cassette) -> None:
        self._open.append(cassette)
        with self._noting_faults():
            self.ask("POST", "use")

    def _leave(self, cassette: _Cassette) -> None:
        self._open.remove(cassette)
        if self._open:
            self._enter(self._open.pop())

    def _finish(self, cassette: _Cassette, test: pytest.Item | None = None) -> None:
        self._leave(cassette)
        with self._noting_faults():
            report = self._recorder.ask("DELETE", cassette.route)
            self.problems += report["problems"]
            self._outcomes += Counter(report["counts"])
            self._warnings.update(report["warnings"])
            if report["drift"]:
                user = test.nodeid if test else os.path.relpath(cassette.place.path)
                self._drift.setdefault(user, []).extend(report["drift"])
            # A test that has failed or was skipped has a reason not to use all its records.
            if test and test.stash.get(_PASSED, False):
                self._outcomes += Counter(unused=report["unused"])
                self.problems += filter(None, [report["skippedStep"]])
            if self._pruning:
                self._pruning.use_of(cassette.place).keys.update(map(tuple, report["used"]))

    def _take_problems(self, cassette: _Cassette) -> None:
        with self._noting_faults():
            self.problems += self._recorder.ask("POST", f"{cassette.route}/problems")["problems"]

    def _fail_for_problems(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        """Fail a report if there was a miss, even one that the code under test swallowed."""
        if self._open:
            self._take_problems(self._open[-1])
        if not self.problems:
            return
        first, *later = self.problems
        self.problems.clear()
        text = first + (f"\n{len(later):,} more missed after it." if later else "")
        if add_section := report.failed and getattr(report.longrepr, "addsection", None):
            add_section("relay", text)
        else:
            own = f"\n\n{report.longrepr}" if report.failed else ""
            report.outcome, report.longrepr = "failed", f"relay: {text}{own}"
            vars(report).pop("wasxfail", None)
        mark_as_missed(report, first)

    def _restore_environment(self) -> None:
        own = self.own_environment()
        for name in self._variables:
            if name in own:
                os.environ[name] = own[name]
            else:
                os.environ.pop(name, None)


def _unset(keys: dict[str, str]) -> dict[str, str]:
    return {name: key for name, key in keys.items() if not os.environ.get(name)}
