"""A plugin for `make test-slim`, which skips the tests that ask for more than the slim package.

A test asks for more if its name says so, if relay names the extra that it lacks, or if the test's
own code imports a missing module. An import that fails in relay's code stays a failure.
"""

import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
NAMED_EXTRA = re.compile(r"needs the extra \\?'\w+\\?'")
# Parts of the ids of tests that need an extra, and that no error would give away.
ABOUT_AN_EXTRA = (
    "litellm",
    "mcp",
    "/test_local",
    "::test_each_extra",
    "::test_a_server_that_needs_a_token",  # An MCP server.
    "::test_a_cancelled_or_failed_message",  # The chat's prompt.
    # These expect the embedded model to be on offer.
    "::test_a_terminal_asks_once",
    "::test_doctor",
    "::test_init_",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if any(part in item.nodeid for part in ABOUT_AN_EXTRA):
            item.add_marker(pytest.mark.skip("is about an extra"))


def what_is_lacking(call):
    if not call.excinfo:
        return None
    error = call.excinfo.value
    if isinstance(error, pytest.Collector.CollectError):
        error = error.__cause__
    if isinstance(error, ModuleNotFoundError):
        importer = pytest.ExceptionInfo.from_exception(error).traceback[-1].path
        if Path(importer).is_relative_to(TESTS):
            return f"needs {error.name}"
    named = NAMED_EXTRA.search(str(error))
    return named and named[0]


def skip_if_lacking(report, call):
    reason = what_is_lacking(call)
    if report.failed and reason:
        report.outcome = "skipped"
        report.longrepr = (report.fspath, 0, reason)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    return skip_if_lacking((yield), call)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return skip_if_lacking(report, report.call)
