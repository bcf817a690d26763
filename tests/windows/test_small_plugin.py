"""`pytest-relaycli`, which starts a relay that is installed elsewhere."""

import shutil
import sys

from tests.recorder.test_capture import run_pytest, write_suite
from tests.support.command import ROOT
from tests.support.provider import echo
from tests.support.system import only_on_windows


@only_on_windows
def test_it_finds_relay_by_a_path_with_backslashes(provider):
    shutil.copytree(ROOT / "relaycli/bridges/capture", "pytest_relaycli")
    provider.script(echo)
    write_suite("def test_it(): assert ask('Hello') == 'You said: Hello'")
    variables = {"RELAY_COMMAND": f'"{sys.executable}" -m relaycli'}
    plugins = ["pytest_relaycli.standalone"]
    live = run_pytest("--relay-record", env=variables | provider.variables, plugins=plugins)
    assert "1 recorded" in live
    provider.stop()
    assert "1 passed" in run_pytest(env=variables, plugins=plugins)
