"""Capture for pytest. This folder is also the whole of the package `pytest-relaycli`.

So it runs on Python 3.9, imports only pytest and the standard library, and drives relay over HTTP.
"""

PLUGIN = "relay-plugin"
CAPTURE = "relay-capture"
"""The names under which the plugins are registered, and so find each other."""

HOW_TO_RECORD = "To record it, run pytest with --relay-record-missing or --relay-record."


class CaptureError(Exception):
    """A mistake in the settings, or a relay that cannot be used."""


def counted(number: int, noun: str) -> str:
    """Write a number and a noun, as in "1 test" or "2,000 tests"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
