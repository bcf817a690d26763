"""The pytest plugin. Every pytest run imports this, so the work is in `pytest_fixture`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from relaycli.bridges.pytest_fixture import RelayFixture


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the `--relay-…` options."""
    group = parser.getgroup("relay", "recorded model calls")
    for flag, mode, text in (
        ("--relay-record", "record", "Call the model, and record each call."),
        ("--relay-record-missing", "auto", "Call the model only for what is not recorded."),
    ):
        group.addoption(
            flag, dest="relay_mode", action="store_const", const=mode, default="replay", help=text
        )
    group.addoption("--relay-profiles", metavar="FILE", help="The profiles file to use.")


def pytest_configure(config: pytest.Config) -> None:
    """Register the `relay` marker."""
    config.addinivalue_line(
        "markers", "relay(model=None, cassette=None): the target and cassette of the relay fixture"
    )


@pytest.fixture
def relay(request: pytest.FixtureRequest) -> Iterator["RelayFixture"]:
    """Runs recipes and conversations from this test's own cassette."""
    from relaycli.bridges.pytest_fixture import RelayFixture

    with RelayFixture(request) as fixture:
        yield fixture
