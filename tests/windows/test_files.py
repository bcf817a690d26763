"""Files that are open elsewhere. Most of this holds on every system, and runs on all."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from relaycli.core.plumbing.storage import replacing
from relaycli.core.system import files
from relaycli.core.system.folders import user_folder
from tests.support.command import relay
from tests.support.system import only_on_windows
from tests.support.upstream import Reply

EACH = ["run", "ask", "--each", "rows.csv", "-o", "out.csv"]
APPEND = """
import os, sys
from pathlib import Path
from relaycli.store.cassette_file import locked
print(flush=True)
sys.stdin.read()
for number in range(100):
    with locked(Path("lines")) as descriptor:
        os.write(descriptor, b"%s %d\\n" % (sys.argv[1].encode(), number))
"""


def opened(name):
    return open(name, "a+b", buffering=0, opener=files.open_shared)


def test_an_open_file_can_be_replaced_and_removed():
    path = Path("file")
    path.write_bytes(b"old\r\n\x1a")
    with files.read_shared(path) as old:
        with replacing(path) as draft:
            draft.write(b"new\n")
        assert not files.is_at(old.fileno(), path)
        assert (old.read(), path.read_bytes()) == (b"old\r\n\x1a", b"new\n")
    with files.read_shared(path) as new:
        assert files.is_at(new.fileno(), path)
        files.remove(path)
        assert not files.is_at(new.fileno(), path)
        path.write_bytes(b"third")
        assert new.read() == b"new\n"
    assert list(Path().iterdir()) == [path]


def test_a_lock_keeps_out_only_other_locks():
    with opened("file") as first, opened("file") as second:
        assert files.try_to_lock(first.fileno())
        assert not files.try_to_lock(second.fileno())
        second.write(b"text")
        assert Path("file").read_bytes() == b"text"
        first.close()
        assert files.try_to_lock(second.fileno())


def test_reading_at_a_place_leaves_the_position():
    Path("file").write_bytes(b"0123456789")
    with opened("file") as file:
        file.seek(2)
        assert files.read_at(file.fileno(), 5, 7) == b"789"
        assert file.read(1) == b"2"


def test_no_line_is_lost_while_the_file_is_replaced_again_and_again():
    from relaycli.store.cassette_file import locked

    path = Path("lines")
    with ExitStack() as stack:
        writers = []
        for name in "ab":
            command = [sys.executable, "-c", APPEND, name]
            writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            writers.append(stack.enter_context(writer))
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        for _ in range(50):
            with locked(path), replacing(path) as draft:
                draft.write(path.read_bytes())
    assert len(set(path.read_text().splitlines())) == 200


@only_on_windows
def test_the_users_folders(monkeypatch):
    assert user_folder("cache") == Path(os.environ["XDG_CACHE_HOME"], "relay")
    monkeypatch.delenv("XDG_CONFIG_HOME")
    assert user_folder("config").parts[-3:] == ("AppData", "Local", "relay")


def open_as_excel_does(name, *, lets_others_read=True):
    import win32con
    import win32file

    access = win32con.GENERIC_READ | win32con.GENERIC_WRITE
    share = win32con.FILE_SHARE_READ if lets_others_read else 0
    return win32file.CreateFile(name, access, share, None, win32con.OPEN_EXISTING, 0, None)


@only_on_windows
def test_an_output_that_is_open_in_excel_loses_no_answer(server):
    Path("rows.csv").write_bytes("input\r\ncafé\r\n日本\r\n".encode("utf-8-sig"))
    Path("out.csv").write_text("")
    held = [open_as_excel_does("out.csv"), open_as_excel_does("rows.csv")]
    refused = relay(*EACH, exits=2)
    assert "out.csv is open in another program, such as Excel. Close it" in refused.stderr
    assert server.requests == []

    def open_it_meanwhile(request):
        if request.prompt == "café":
            held.append(open_as_excel_does("out.csv"))
        return Reply(request.prompt.upper())

    held.pop(0).Close()
    server.script(open_it_meanwhile)
    assert "so the output is in out.new-1.csv" in relay(*EACH, exits=1).stderr
    assert "CAFÉ" in Path("out.new-1.csv").read_text(encoding="utf-8-sig")

    held.pop().Close()
    relay(*EACH)
    assert Path("out.csv").read_bytes() == Path("out.new-1.csv").read_bytes()
    assert len(server.requests) == 2


@only_on_windows
@pytest.mark.parametrize("flags", [["--each", "rows.csv"], ["-f", "rows.csv"]])
def test_an_input_that_a_program_keeps_to_itself(server, flags):
    Path("rows.csv").write_text("input\na\n")
    held = open_as_excel_does("rows.csv", lets_others_read=False)
    assert "another program has it open" in relay("run", "ask", *flags, exits=2).stderr
    held.Close()
