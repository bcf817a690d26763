import os
import signal
import socket

import pytest
from hypothesis import HealthCheck, settings

from tests.support.system import IS_WINDOWS, variables_for_home
from tests.support.upstream import Upstream

pytest.register_assert_rewrite("tests.support.command")
pytest_plugins = ["tests.support.profiles"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "100")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A run started in the background ignores SIGINT, and so would the children that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
if IS_WINDOWS:
    pytest_plugins += ["tests.windows.stand_ins", "tests.windows.selection"]
else:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Likewise under nohup.

KEPT_VARIABLES = ("PATH", "TMPDIR", "LD_LIBRARY_PATH", "PYTEST_CURRENT_TEST")


@pytest.fixture(autouse=True)
def clean_machine(tmp_path_factory, tmp_path, monkeypatch):
    """An empty home, an empty working directory, and no key or setting from outside."""
    for name in set(os.environ) - set(KEPT_VARIABLES):
        monkeypatch.delenv(name)
    for name, value in variables_for_home(tmp_path_factory.mktemp("home")).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("RELAY_HISTORY", "spend")  # Or each test's first run would have a note.
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture
def provider():
    from tests.support.provider import Provider

    with Provider() as server:
        yield server


@pytest.fixture
def closed_url():
    """A loopback address that refuses connections, and that no other test can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"
