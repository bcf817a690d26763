"""`relay cache`, and how large the batch cache gets."""

import os
import time
from pathlib import Path

from tests.support.command import relay, start_relay, wait_until
from tests.support.upstream import Hang

EACH = ["run", "ask", "--each", "-"]


def row_files():
    return list(Path.home().glob(".cache/relay/batches/v2/*/*"))


def test_a_row_takes_one_block_however_long_its_prompt_and_however_often_it_is_run(server):
    rows = "".join(f"row {number}\n" for number in range(30))
    for _ in range(3):
        for model in ("main", "main:other"):
            relay(*EACH, "-m", model, "--system", "Be brief. " * 2000, "--fresh", stdin=rows)
        sizes = [path.stat().st_size for path in row_files()]
        assert len(sizes) == 30
        assert max(sizes) < 1500
    assert len(server.requests) == 180
    relay(*EACH, "--system", "Be brief. " * 2000, stdin=rows)
    assert len(server.requests) == 180


def test_where_and_how_large(server):
    assert relay("cache").stdout == f"{Path.home()}/.cache/relay\n0 rows (0 kB)\n"
    relay(*EACH, stdin="a\nb\n")
    assert relay("cache").stdout.splitlines()[1].startswith("2 rows (")


def test_clearing_what_is_old(server):
    relay(*EACH, stdin="old\n")
    os.utime(*row_files(), (0, time.time() - 8 * 24 * 3600))
    relay(*EACH, stdin="new\n")
    assert "1 row" in relay("cache", "--older-than", "7d").stdout
    assert "is no duration" in relay("cache", "--clear", "--older-than", "7", exits=2).stderr
    assert len(row_files()) == 2
    assert "Deleted 1 row" in relay("cache", "--clear", "--older-than", "7d").stdout
    relay(*EACH, stdin="old\nnew\n")
    assert [request.prompt for request in server.requests] == ["old", "new", "old"]


def test_clearing_leaves_the_log_and_a_row_that_is_being_paid_for(server):
    relay(*EACH, stdin="done\n")
    server.script(Hang())
    Path("rows.txt").write_text("slow\n")
    with start_relay("run", "ask", "--each", "rows.txt") as run:
        wait_until(lambda: len(server.requests) == 2)
        cleared = relay("cache", "--clear")
        run.kill()
    assert "A run is using 1 more row" in cleared.stdout
    assert len(row_files()) == 1
    assert len(relay("log", "--json").stdout.splitlines()) == 2
