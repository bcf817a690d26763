"""Which cassette and which settings a test or a fixture has."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from . import CaptureError

if TYPE_CHECKING:
    from _pytest.nodes import Node

FOLDER = "cassettes"
_MAX_NAME_LENGTH = 100


class Marks(NamedTuple):
    """What the `relay` markers say. Masks add up; the rest is from the closest that sets any."""

    model: str | None
    cassette: str | None
    masks: list[str]
    capture: bool

    @classmethod
    def of(cls, node: Node) -> Marks:
        markers = list(node.iter_markers("relay"))
        closest = next(
            (each for each in markers if each.args or each.kwargs.keys() - {"mask", "capture"}),
            None,
        )
        given = closest.kwargs if closest else {}
        if closest and (closest.args or given.keys() - {"model", "cassette", "mask", "capture"}):
            raise CaptureError(
                "@pytest.mark.relay takes only model=, cassette=, mask= and capture="
            )
        masks = [rule for each in markers for rule in _rules(each.kwargs.get("mask", ()))]
        capture = next(
            (each.kwargs["capture"] for each in markers if "capture" in each.kwargs), True
        )
        return cls(given.get("model"), given.get("cassette"), masks, bool(capture))


class Place(NamedTuple):
    """A cassette, and the folder from which its profiles file is sought."""

    path: Path
    folder: Path
    owner: str | None = None
    """The id of the one test that uses it, if it is not shared."""
    fixture: str | None = None
    module: Path | None = None
    """For a fixture of class or module scope, the file of the tests that share it."""

    @classmethod
    def of_test(cls, test: Node) -> Place:
        folder = test.path.parent
        if named := Marks.of(test).cassette:
            return cls(folder / named, folder)
        return cls(_beside(test), folder, test.nodeid)

    @classmethod
    def of_fixture(cls, fixture: pytest.FixtureDef[Any], scope: Node) -> Place:
        """Return the cassette of a wider-scoped fixture. It has its own, so tests can run alone."""
        name = f"fixture-{fixture.argname}"
        if fixture.scope in ("class", "module"):
            return cls(_beside(scope, name), scope.path.parent, None, fixture.argname, scope.path)
        source = scope.config.rootpath / fixture.baseid.partition("::")[0]
        folder = source if source.is_dir() else source.parent
        return cls(folder / FOLDER / f"{_file_name(name)}.jsonl", folder, None, fixture.argname)

    @classmethod
    def of_imports(cls, config: pytest.Config) -> Place:
        return cls(config.rootpath / FOLDER / "import.jsonl", config.rootpath)


def _rules(given: Any) -> list[str]:
    """One rule or several."""
    listed = given if isinstance(given, (list, tuple, set)) else [given]
    if not all(isinstance(rule, str) for rule in listed):
        raise CaptureError(
            '@pytest.mark.relay takes mask= as texts, such as ["date", r"ACCT-\\d+"]'
        )
    return list(listed)


def _beside(node: Node, *more: str) -> Path:
    own = node.nodeid.partition("::")[2].replace("::", ".")
    name = _file_name(".".join(filter(None, [own, *more])))
    return node.path.parent / FOLDER / node.path.stem / f"{name}.jsonl"


def _file_name(name: str) -> str:
    safe = re.sub(r"[^a-zA-Z0-9_.\[\]-]", "_", name)[:_MAX_NAME_LENGTH]
    # Parameters that differ only in what was replaced, or in case, must not share a file.
    if safe != name or re.search(r"\[.*[A-Z]", name):
        safe += f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return safe
