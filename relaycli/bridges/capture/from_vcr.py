"""`--relay-from-vcr`: telling relay which of vcrpy's cassettes is to answer each test."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest

from . import CaptureError, counted
from .places import FOLDER
from .recorder import RecorderProcess

_OPENED = pytest.StashKey[ExitStack]()
_SUFFIXES = ("", ".yaml", ".yml", ".json")


class FromVcr:
    """Where vcrpy is installed, it still finds and loads its cassettes, but patches no client.

    So any path, serializer or persister works. Without it, the usual places are searched.
    """

    def __init__(self, config: pytest.Config, recorder: RecorderProcess) -> None:
        self._recorder = recorder
        try:
            vcr = import_module("vcr.cassette")
        except ImportError:
            return
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        patch.setattr(vcr.CassetteContextDecorator, "_patch_generator", self._while_in_use)
        patch.setattr(vcr.Cassette, "_save", lambda *_, **__: None)

    def pytest_configure(self, config: pytest.Config) -> None:
        # pytest-recording would block the way to relay, or delete the cassettes that are to move.
        config.option.block_network = False
        config.option.allowed_hosts = ".*"
        config.option.record_mode = "none"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        opened = item.stash[_OPENED] = ExitStack()
        paths = _usual_cassettes(item)
        if not paths or item.config.pluginmanager.has_plugin("recording"):
            return
        try:
            opened.enter_context(self._opened(paths))
        except CaptureError as error:
            raise pytest.fail.Exception(f"relay: {error}", pytrace=False) from None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield
        item.stash.get(_OPENED, ExitStack()).close()

    def _while_in_use(self, cassette: Any) -> Iterator[Any]:
        interactions = [
            {
                "request": {n: getattr(request, n) for n in ("method", "uri", "headers", "body")},
                "response": response,
            }
            for request, response in cassette.data
        ]
        with self._opened([cassette._path], interactions=_as_json(interactions)):
            yield cassette

    @contextmanager
    def _opened(self, paths: list[Path], **loaded: object) -> Iterator[None]:
        opened = self._recorder.ask("POST", "vcr", paths=paths, **loaded)
        try:
            yield
        finally:
            self._recorder.ask("DELETE", f"vcr/{opened['id']}")


def summary_of_move(config: pytest.Config, drift: Mapping[str, list[str]]) -> Iterator[str]:
    """List the tests whose requests have changed since vcrpy recorded them, and what to do next."""
    if drift:
        yield (
            f"relay: {counted(len(drift), 'test')} had drifted, and got the answer to an older "
            "request ([-vcrpy's-]{+today's+}). --relay-record renews those that you name."
        )
    for test, (first, *others) in sorted(drift.items()):
        more = f" (and {counted(len(others), 'more request')})" if others else ""
        yield f"  {test}: {first}{more}"
    if not config.getini("relay_capture"):
        yield "relay: To replay these from now on, add `relay_capture = true` to pytest's settings."


def _usual_cassettes(item: pytest.Item) -> list[Path]:
    """Find the files that pytest-recording, pytest-vcr and `VCRTestCase` give a test."""
    folder = item.path.parent / FOLDER
    own_class = getattr(item, "cls", None)
    name = f"{own_class.__name__}.{item.name}" if own_class else item.name
    spellings = [name, re.sub(r"""[<>?%*:|"'/\\]""", "-", name)]
    for marker in item.iter_markers("default_cassette"):
        spellings = list(marker.args[:1])
        break
    shared = [[extra] for marker in item.iter_markers("vcr") for extra in marker.args]
    found = []
    for names in (spellings, *shared):
        candidates = (
            parent / f"{each}{suffix}"
            for parent in (folder / item.path.stem, folder)
            for each in names
            for suffix in _SUFFIXES
        )
        found += [path for path in candidates if os.path.isfile(path)][:1]  # noqa: PTH113
    return found


def _as_json(value: Any) -> Any:
    if isinstance(value, (bytes, bytearray)):
        return {"base64": b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {str(name): _as_json(each) for name, each in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_as_json, value))
    return value
