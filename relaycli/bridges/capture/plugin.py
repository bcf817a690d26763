"""The options, the marker and the fixture. Every pytest run imports this, so it does little."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from . import CAPTURE, PLUGIN
from .inventory import Inventory
from .misses import Misses
from .selection import Selection

if TYPE_CHECKING:
    from .fixture import CaptureFixture
    from .pruning import Pruning
    from .recorder import RecorderProcess

_SELECTION = "relay-selection"


class Plugin:
    """The main plugin. `command` runs relay, and `make_fixture` makes a test's `relay` fixture."""

    selection: Selection

    def __init__(
        self,
        command: Sequence[str],
        make_fixture: Callable[[pytest.FixtureRequest], CaptureFixture],
    ) -> None:
        self.inventory = Inventory()
        self.pruning: Pruning | None = None
        self.profiles_file: Path | None = None
        self._command = command
        self._make_fixture = make_fixture
        self._recorder: RecorderProcess | None = None

    def install(self, parser: pytest.Parser, plugins: pytest.PytestPluginManager) -> None:
        """Register with pytest, unless another package has done so."""
        if not plugins.has_plugin(PLUGIN):
            _add_options(parser)
            plugins.register(self, PLUGIN)
            plugins.register(self.inventory, "relay-inventory")
            plugins.register(Misses(), "relay-misses")

    def _get_recorder(self, config: pytest.Config) -> RecorderProcess:
        """Return this run's relay, which is started on first use. Raises `CaptureError`."""
        from .recorder import RecorderProcess

        if self._recorder is None:
            self._recorder = RecorderProcess(self._command, self.profiles_file)
            config.add_cleanup(self._recorder.close)
        return self._recorder

    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        """Start before the conftest files are imported, since they may make a client."""
        self._start(early_config, early_config.known_args_namespace)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line(
            "markers",
            "relay(model=None, cassette=None, mask=(), capture=True): the relay fixture's target, "
            "the test's cassette, what to mask in it, and whether its calls are captured",
        )
        self._start(config, config.option)

    @pytest.fixture
    def relay(self, request: pytest.FixtureRequest) -> Iterator[CaptureFixture]:
        """This test's model calls, and ways to make them fail."""
        with self._make_fixture(request) as fixture:
            yield fixture

    def _start(self, config: pytest.Config, options: Namespace) -> None:
        plugins, recorder = config.pluginmanager, partial(self._get_recorder, config)
        if options.relay_profiles:
            self.profiles_file = config.invocation_params.dir / options.relay_profiles
        if options.relay_from_vcr and options.relay_mode != "replay":
            raise pytest.UsageError("relay: --relay-from-vcr makes no live call. Give it alone.")
        if not plugins.has_plugin(_SELECTION):
            self.selection = Selection(config, options)
            plugins.register(self.selection, _SELECTION)
        records_anew = options.relay_mode == "record" or options.relay_from_vcr
        if (options.relay_prune or records_anew) and not self.pruning:
            from .pruning import Pruning

            is_asked_for = options.relay_prune
            self.pruning = Pruning(config, self.inventory, recorder, is_asked_for=is_asked_for)
            plugins.register(self.pruning, "relay-prune")
        is_captured = options.relay_capture or config.getini("relay_capture")
        if (is_captured or options.relay_from_vcr) and not plugins.has_plugin(CAPTURE):
            from .capturing import Capture

            capture = Capture(
                config, options, self.inventory, self.selection, recorder, self.pruning
            )
            plugins.register(capture, CAPTURE)
            if options.relay_from_vcr:
                from .from_vcr import FromVcr

                plugins.register(FromVcr(config, recorder()), "relay-from-vcr")


def _add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("relay", "recorded model calls")
    for flag, mode, text in (
        ("--relay-record", "record", "Call the model, and record each call."),
        ("--relay-record-missing", "auto", "Call the model only for what is not recorded."),
    ):
        group.addoption(
            flag, dest="relay_mode", action="store_const", const=mode, default="replay", help=text
        )
    from_vcr = "Record with no live call, by answering each test from its vcrpy cassette."
    group.addoption("--relay-from-vcr", action="store_true", help=from_vcr)
    group.addoption("--relay-profiles", metavar="FILE", help="The profiles file to use.")
    capture = "Send each test's calls to model providers through its cassette."
    group.addoption("--relay-capture", action="store_true", help=capture)
    prune = "After a green run, drop the records that its tests did not use."
    group.addoption("--relay-prune", action="store_true", help=prune)
    parser.addini("relay_capture", capture, type="bool", default=False)
    parser.addini("relay_mask", "What to mask in captured calls, a rule a line.", type="linelist")
    parser.addini("relay_record_hosts", "More hosts to record.", type="args")
    parser.addini("relay_allow_hosts", "Hosts to leave alone.", type="args")
    parser.addini("relay_ignore", "Fields to match without, or tool-results.", type="args")
    parser.addini("relay_offline", "On replay, refuse all other hosts.", type="bool", default=False)
    strict = "On replay, an unused or a reused record fails its test."
    parser.addini("relay_strict", strict, type="bool", default=False)
