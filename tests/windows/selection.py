"""Chooses the tests for Windows. Under Wine, each process takes seconds to start.

Unless tests are named, pytest runs all of this folder, each test elsewhere that matches
`TOUCHES_THE_SYSTEM`, and the first test of each of the `FEATURES`. Of a test with parameters it
runs one case.
"""

import functools
import inspect
import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]

TOUCHES_THE_SYSTEM = re.compile(
    r"start_relay|Popen|send_signal|\.kill\(|is_running"  # Processes and kills
    r"|\blocked\b|def test\w*(runs|processes|log)\w*_at_once"  # Locks
    r"|def test\w*prune|rmtree|\.partial\.|backup"  # Files that are replaced or removed
)

FEATURES = """
    bridges/test_pytest_plugin bridges/test_serve_command chat/test_chat cli/test_run
    conformance/test_command engine/tools/test_tools_in_runs evals/test_command
    files/test_as_seen files/test_pdf_text files/test_pictures files/test_workbook_rows
    models/backends/test_local recorder/test_as_recipe recorder/test_capture recorder/test_exec
    recorder/test_hooks recorder/test_proxy review/test_review runs/test_each runs/test_split
    store/test_index store/test_record_replay store/test_remasking test_compatibility
""".split()  # noqa: SIM905

# A test is skipped if it, or what it uses of its own file, has one of these.
SKIPPED = {
    r"\bTerminal\(|pexpect|\bpty\b": "it needs a POSIX pseudo-terminal",
    r"""\bshell\(|['"](ba|z|fi)?sh['"]|/bin/sh""": "it is written for a POSIX shell",
    r"""\[['"](cat|echo|env|false|git|touch|yes)['"]""": "it runs a program that Wine lacks",
    r"== -signal\.SIG(INT|TERM)": "no process dies of a signal on Windows",
    r"\bgit\(": "it runs git, which Wine lacks",
    r"test_the_cache_may_be_deleted_or_damaged": "Wine 8 deletes no folder that has an open file",
    r"#!": "it starts a script by its first line, which Windows does not read",
    r"setrlimit|prlimit|preexec_fn": "it limits a process with setrlimit",
    r"mkfifo|/dev/|/proc/": "it uses a named pipe or a device of POSIX",
    r"\.chmod\(|st_mode|umask": "Windows has no permission bits",
    r"symlink": "Wine 8 makes no symbolic links",
    r"os\.fork|killpg|os\.kill\(|SIG(HUP|USR|STOP|QUIT|PIPE|CHLD)": "it forks or signals as POSIX",
}


def pytest_ignore_collect(collection_path, config):
    """Leave out a file that has nothing to run, since importing it takes time too."""
    if are_named(config) or not collection_path.match("test_*.py") or is_own(collection_path):
        return None
    text = "".join(lines_of(str(collection_path)))
    return None if is_feature(collection_path) or TOUCHES_THE_SYSTEM.search(text) else True


def pytest_collection_modifyitems(config, items):
    chosen, others = [], []
    files, functions = set(), set()
    for item in items:
        reason = not is_own(item.path) and reason_to_skip(item)
        if reason:
            item.add_marker(pytest.mark.skip(reason))
        is_first = is_feature(item.path) and item.path not in files and not reason
        is_wanted = is_first or TOUCHES_THE_SYSTEM.search(source_of(item.function))
        is_new = item.function not in functions
        if are_named(config) or is_own(item.path) or (is_wanted and is_new):
            chosen.append(item)
            functions.add(item.function)
            if not reason:
                files.add(item.path)
        else:
            others.append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = chosen


def are_named(config):
    return config.args_source == pytest.Config.ArgsSource.ARGS


def is_own(path):
    return path.parent.name == "windows" and path.parent.parent == TESTS


def is_feature(path):
    return path.relative_to(TESTS).with_suffix("").as_posix() in FEATURES


def reason_to_skip(item):
    parameters = repr(item.callspec.params)[:1000] if hasattr(item, "callspec") else ""
    return reason_in(code_behind(item.function, item.module)) or reason_in(parameters)


@functools.cache
def reason_in(code):
    return next((reason for pattern, reason in SKIPPED.items() if re.search(pattern, code)), None)


@functools.cache
def code_behind(function, module):
    """A test's code without its decorators, and what it names of its own file."""
    own = source_of(function).partition("def ")[2]
    named = [inspect.unwrap(vars(module).get(word)) for word in set(re.findall(r"\w+", own))]
    functions = filter(inspect.isfunction, named)
    helpers = [each for each in functions if each.__globals__ is vars(module)]
    constants = [str(each) for each in named if isinstance(each, str | list)]
    return "\n".join([own, *map(source_of, helpers), *constants])


@functools.cache
def source_of(function):
    """Like `inspect.getsource`, without asking the disk each time."""
    code = inspect.unwrap(function).__code__
    return "".join(inspect.getblock(lines_of(code.co_filename)[code.co_firstlineno - 1 :]))


@functools.cache
def lines_of(path):
    with open(path, encoding="utf-8") as file:  # noqa: PTH123
        return file.readlines()
