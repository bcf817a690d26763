"""Whether a run takes in every test that uses a shared cassette."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import pytest
from _pytest.skipping import evaluate_skip_marks

from . import CaptureError
from .places import Place

# With these, some tests are not even collected.
NARROWING_OPTIONS: tuple[str, ...] = ("lf", "ignore", "ignore_glob")
_DESELECTING_OPTIONS = ("keyword", "markexpr", "deselect", "stepwise")


class Selection:
    """A plugin that notes which tests are left out. New answers would break their recordings."""

    def __init__(self, config: pytest.Config, options: Namespace) -> None:
        self._config = config
        self._options = options
        self._left_out: list[pytest.Item] = []
        self._is_collected = False
        self._covered: dict[Path, bool] = {}

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._left_out += items

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._is_collected = True
        if self._options.relay_mode == "record":
            self._left_out += filter(_is_skipped, session.items)

    def mode_for(self, place: Place) -> str:
        """Return the mode in which to open a cassette."""
        mode: str = self._options.relay_mode
        if mode != "record" or place.owner or not place.path.exists() or self._has_all(place):
            return mode
        return "auto"

    def _has_all(self, place: Place) -> bool:
        unknown = NARROWING_OPTIONS
        if not self._is_collected:
            unknown += _DESELECTING_OPTIONS
        if any(getattr(self._options, name, None) for name in unknown):
            return False
        if any(_uses(item, place) for item in self._left_out):
            return False
        home = place.module or place.folder
        if home not in self._covered:
            self._covered[home] = self._covers(home)
        return self._covered[home]

    def _covers(self, home: Path) -> bool:
        """Whether the arguments name every test of a module or a folder."""
        config = self._config
        arguments, test_paths = self._options.file_or_dir, config.getini("testpaths")
        if not arguments and config.invocation_params.dir == config.rootpath:
            return True
        given = [Path(os.path.normpath(config.invocation_params.dir / a)) for a in arguments or "."]
        roots = [path for each in test_paths for path in config.rootpath.glob(each)]
        if any(map(home.is_relative_to, given)):
            return True
        modules = [home] if home.is_file() else self._modules_in(home)
        return all(
            any(map(module.is_relative_to, given))
            for module in modules
            if module == home or not roots or any(map(module.is_relative_to, roots))
        )

    def _modules_in(self, folder: Path) -> Iterator[Path]:
        patterns, skipped = map(self._config.getini, ("python_files", "norecursedirs"))
        for parent, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if not _matches(name, skipped)]
            yield from (Path(parent, name) for name in names if _matches(name, patterns))


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _uses(item: pytest.Item, place: Place) -> bool:
    if place.fixture:
        is_in_reach = item.path.is_relative_to(place.module or place.folder)
        return is_in_reach and place.fixture in getattr(item, "fixturenames", ())
    with suppress(CaptureError):
        return Place.of_test(item).path.resolve() == place.path.resolve()
    return False


def _is_skipped(item: pytest.Item) -> bool:
    with suppress(Exception, pytest.fail.Exception):  # The test will report a bad condition.
        return evaluate_skip_marks(item) is not None
    return True
