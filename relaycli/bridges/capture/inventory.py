"""Which cassettes belong to today's tests, and which to tests that are gone."""

from __future__ import annotations

import glob
import re
from fnmatch import fnmatch
from pathlib import Path

import pytest

from . import CaptureError
from .places import FOLDER, Place

_MAX_FORMER = 50


class Inventory:
    """A plugin that notes the collected tests and the cassettes beside them."""

    def __init__(self) -> None:
        self.found: list[Path] = []
        """The cassettes of tests and fixtures in the folders that pytest went through."""
        self._items: list[pytest.Item] = []
        self._known: set[Path] | None = None
        self._functions: set[tuple[Path, str]] = set()
        self._gone: dict[Path, list[Path]] = {}

    def pytest_collect_file(self, file_path: Path) -> None:
        if file_path.suffix == ".jsonl" and file_path.parent.parent.name == FOLDER:
            self.found.append(file_path)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    def former_cassettes(self, config: pytest.Config, path: Path) -> list[Path]:
        """For a missing cassette, list those whose test is gone, the most similar name first."""
        folder = path.parent.parent
        if folder.name != FOLDER or path.exists():
            return []
        if folder not in self._gone:
            self._gone[folder] = [p for p in folder.glob("*/*.jsonl") if self.is_gone(config, p)]
        own = _trigrams(path)
        return sorted(self._gone[folder], key=lambda p: len(own ^ _trigrams(p)))[:_MAX_FORMER]

    def is_gone(self, config: pytest.Config, path: Path) -> bool:
        """Whether a cassette's test has been removed or renamed."""
        if path in self._known_paths():
            return False
        folder, stem = path.parents[2], path.parent.name
        if not any(folder.glob(f"{glob.escape(stem)}.*")):
            return any(fnmatch(f"{stem}.py", each) for each in config.getini("python_files"))
        name = _function_of(path)
        if (path.parent, name) in self._functions:  # Only its parameters are gone.
            return not any("[" in argument for argument in config.args)
        starts = config.getini("python_functions")
        is_test = any(fnmatch(name.rpartition(".")[2], f"{start}*") for start in starts)
        if not (is_test and (module := folder / f"{stem}.py").is_file()):
            return False
        # It may only have been left out of this run.
        words = re.findall(r"\w+", module.read_text(encoding="utf-8", errors="replace"))
        return not set(name.split(".")).issubset(words)

    def _known_paths(self) -> set[Path]:
        if self._known is None:
            self._known = set()
            for item in self._items:
                try:
                    path = Place.of_test(item).path
                except CaptureError:  # The test will say so.
                    continue
                self._known.add(path)
                self._functions.add((path.parent, _function_of(path)))
        return self._known


def _function_of(path: Path) -> str:
    return re.sub(r"\[.*|-[0-9a-f]{8}$", "", path.stem)


def _trigrams(path: Path) -> set[str]:
    name = f"{path.parent.name}/{path.name}"
    return {name[at : at + 3] for at in range(len(name))}
