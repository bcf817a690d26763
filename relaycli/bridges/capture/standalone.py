"""The entry point of `pytest-relaycli`."""

import os
import shlex
from importlib.metadata import PackageNotFoundError, distribution

import pytest

from .fixture import CaptureFixture
from .plugin import Plugin


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """Start the plugin, unless relay is installed here too and brings its own."""
    is_autoloaded = not os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    is_coming = is_autoloaded and not pluginmanager.is_blocked("relay") and _has_relay()
    if not (is_coming or pluginmanager.has_plugin("relay")):
        written = os.environ.get("RELAY_COMMAND", "")
        command = shlex.split(written.replace(os.sep, "/")) or ["relay"]  # \ would be an escape.
        Plugin(command, CaptureFixture).install(parser, pluginmanager)


def _has_relay() -> bool:
    for name in ("relaycli", "relaycli-slim"):
        try:
            if any(each.group == "pytest11" for each in distribution(name).entry_points):
                return True
        except PackageNotFoundError:
            continue
    return False
