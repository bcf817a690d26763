"""What relay writes is the same on every system. All of them share these snapshots."""

import re
from pathlib import Path

from tests.support.command import relay, start_relay
from tests.support.upstream import Reply

TEXT = "café ✓ 日本"
# Ids, times, the server's port and the path of Python differ between any two runs.
CHANGING = re.compile(
    r'"(id|invocation|at|latencyMs|routing|server|fingerprint|version)":("[^"]*"|[\d.]+|\[.*?\])'
)


def test_a_cassette(server, snapshot):
    Path("notes/inner").mkdir(parents=True)
    for name in ("a.txt", "B.txt", "inner/c.txt"):
        Path("notes", name).write_bytes(f"{TEXT}\n".encode())
    calls = [("add", {"a": 1, "b": 2}), ("search_files", {"text": "café", "path": "notes"})]
    server.script(Reply(calls=calls[:1]), Reply(calls=calls[1:]), Reply(f"{TEXT}\nEnd"))
    tools = ["--tool", "add", "--tool", "search_files", "--yes"]
    done = relay("run", "ask", TEXT, "-f", "notes", *tools, "--record", "calls.jsonl")
    assert done.stdout == f"{TEXT}\nEnd\n"
    recorded = Path("calls.jsonl").read_bytes().decode()
    assert "\r" not in recorded
    first_digest = re.search(r"sha256:\w+", recorded)[0]  # The others cover the ids of calls.
    steady = CHANGING.sub(r'"\1":0', re.sub(r"sha256:\w+", "DIGEST", recorded))
    assert f"{first_digest}\n{steady}" == snapshot


def test_a_folders_rows(server):
    Path("notes/inner").mkdir(parents=True)
    for name in ("a.txt", "B.txt", "inner/é.txt"):
        Path("notes", name).write_bytes(TEXT.encode())
    relay("run", "ask", "--each", "notes", "-o", "out.csv")
    lines = Path("out.csv").read_text(encoding="utf-8-sig").splitlines()
    assert [line.partition(",")[0] for line in lines[1:]] == ["B.txt", "a.txt", "inner/é.txt"]


def test_piped_text_and_messages_are_utf8(server):
    assert relay("run", "ask", stdin=TEXT).stdout == f"{TEXT.upper()}\n"
    assert TEXT in relay("run", "ask", f"--{TEXT}", exits=2).stderr


def test_a_reader_that_leaves_is_no_error(server):
    Path("rows.csv").write_text("input\na\n")
    with start_relay("run", "ask", "--each", "rows.csv") as process:
        process.stdout.close()
        assert "relay:" not in process.stderr.read()
    assert process.returncode == 141
