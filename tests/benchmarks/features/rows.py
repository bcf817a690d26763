"""The features that are timed. Each makes its input of a given size, and says what to run."""

import random
from collections.abc import Callable
from typing import NamedTuple

from tests.benchmarks.features import inputs
from tests.benchmarks.features.inputs import write_text, write_tickets
from tests.benchmarks.features.ways import (
    CALLER,
    WAYS,
    batch,
    command,
    replayed_suite,
    run_first,
    single,
)
from tests.benchmarks.measuring import RELAY


class Row(NamedTuple):
    feature: str
    way: str
    unit: str
    sizes: tuple[int, int]
    prepare: Callable[[int], list]
    """Writes an input of this size, and returns the command."""
    exits: int = 0


ROWS = []


def row(feature, way, unit, sizes, prepare, exits=0):
    ROWS.append(Row(feature, way, unit, sizes, prepare, exits))


def recipe_rows(feature, ways, unit, sizes, work):
    """Add a row for each way to run the same work."""
    for way in ways:
        row(feature, way, unit, sizes, lambda size, way=way: WAYS[way](work(size)))


# Tables

COMMAND, TABLE_WAYS = ["command"], ["command", "Project", "apply"]


def on_tickets(recipe, suffix=".csv", **options):
    def work(count):
        return batch(recipe, write_tickets(count, suffix), output=f"out{suffix}", **options)

    return work


def run_before(work, **options):
    """The same work, run once already, and now with these options."""

    def again(count):
        first = work(count)
        run_first(command(first))
        return first._replace(options=first.options | options)

    return again


LABELLING = on_tickets("label")
recipe_rows("batch", TABLE_WAYS, "rows", (10, 1500), LABELLING)
recipe_rows("batch, cached", COMMAND, "rows", (10, 1500), run_before(LABELLING))
recipe_rows("--only-failed", COMMAND, "rows", (10, 1500), run_before(LABELLING, only_failed=True))
recipe_rows("--dry-run", COMMAND, "rows", (10, 1500), on_tickets("label", dry_run=True))
recipe_rows("--html", COMMAND, "rows", (10, 1500), on_tickets("label", html="page.html"))
recipe_rows("--where", TABLE_WAYS, "rows", (200, 20_000), on_tickets("label", where="amount > 99"))
recipe_rows(
    "--where --html",
    COMMAND,
    "rows",
    (200, 20_000),
    on_tickets("label", where="amount > 99", html="page.html"),
)
REDOING = run_before(
    on_tickets("label", pack=50), where="label == 'bug' and amount > 96", html="page.html"
)
recipe_rows("--where --html, on earlier answers", COMMAND, "rows", (200, 5000), REDOING)
for suffix in (".xlsx", ".parquet", ".jsonl"):
    work = on_tickets("label", suffix, where="amount > 99")
    recipe_rows(f"--where, {suffix}", COMMAND, "rows", (200, 10_000), work)
recipe_rows("validate", COMMAND, "rows", (10, 1000), on_tickets("validated"))
recipe_rows("tools", COMMAND, "rows", (10, 500), on_tickets("counting"))
recipe_rows("program", COMMAND, "rows", (10, 200), on_tickets("program"))
recipe_rows("steps", TABLE_WAYS, "rows", (10, 1000), on_tickets("steps"))
recipe_rows("groups", ["command", "Project"], "rows", (10, 1000), on_tickets("groups"))
recipe_rows("--pack", TABLE_WAYS, "rows", (10, 1500), on_tickets("label", pack=20))
recipe_rows("--agreement", COMMAND, "rows", (10, 4000), on_tickets("sort", agreement="95%"))


def evaluation(count):
    cases = ["--each", write_tickets(count), "--expect", "label=category", "-j", 32]
    reports = ["--html", "page.html", "--junit", "junit.xml", "-o", "out.csv"]
    return [RELAY, "eval", "label", "-m", "m", "-m", "other", *cases, *reports]


row("eval", "command", "cases", (10, 600), evaluation)
row("eval", "Project", "cases", (10, 600), lambda n: [*CALLER, "project_eval", write_tickets(n)])

# Documents

TEXT_WAYS = ["command", "Project", "pytest"]


def on_text(recipe, text):
    return lambda kilobytes: single(recipe, write_text(text(kilobytes)))


def on_file(recipe, write, **options):
    return lambda size: single(recipe, write(size), **options)


def in_folder(recipe, **options):
    return lambda count: batch(recipe, inputs.write_documents(count), output="out.csv", **options)


def unpunctuated_chinese(kilobytes):
    return inputs.chinese(kilobytes, full_stop="")


def equal_fees(kilobytes):
    return inputs.prose(kilobytes, fee=40)


def workbook(count):
    return write_tickets(count, ".xlsx")


KILOBYTES = (20, 4000)
recipe_rows("one long prompt", COMMAND, "kB", KILOBYTES, on_text("ask", inputs.prose))
recipe_rows("--split", TEXT_WAYS, "kB", KILOBYTES, on_text("digest", inputs.prose))
recipe_rows("--split, no breaks", COMMAND, "kB", KILOBYTES, on_text("digest", inputs.unbroken))
recipe_rows("--split, CSV", COMMAND, "kB", KILOBYTES, on_text("digest", inputs.ledger))
recipe_rows("--split, Chinese", COMMAND, "kB", KILOBYTES, on_text("digest", inputs.chinese))
recipe_rows(
    "--split, Chinese, no stops", COMMAND, "kB", KILOBYTES, on_text("digest", unpunctuated_chinese)
)
recipe_rows("--split, lists", COMMAND, "kB", (20, 2000), on_text("fees", inputs.prose))
recipe_rows("--quote", TEXT_WAYS, "kB", (20, 1000), on_text("quoted-parts", inputs.prose))
recipe_rows("--quote, unsplit", COMMAND, "kB", (20, 1000), on_text("quoted", inputs.prose))
recipe_rows("--quote, all equal", COMMAND, "kB", (20, 1000), on_text("quoted-parts", equal_fees))
recipe_rows("--quote, Chinese", COMMAND, "kB", (20, 1000), on_text("quoted-parts", inputs.chinese))
recipe_rows(
    "--quote --html, PDF",
    COMMAND,
    "pages",
    (3, 300),
    on_file("quoted-parts", inputs.write_pdf, html="page.html"),
)
recipe_rows("Word file", COMMAND, "pages", (3, 300), on_file("ask", inputs.write_word))
recipe_rows("workbook as a file", COMMAND, "rows", (10, 10_000), on_file("ask", workbook))
recipe_rows(
    "web page", COMMAND, "pages", (3, 600), on_file("ask", inputs.write_web_page, as_text=True)
)
recipe_rows("-f FOLDER", COMMAND, "files", (10, 900), on_file("ask", inputs.write_sources))
recipe_rows("folder of documents", ["command", "Project"], "files", (4, 80), in_folder("label"))
recipe_rows(
    "folder, --quote --html", COMMAND, "files", (4, 80), in_folder("quoted", html="page.html")
)

# Single calls and conversations


def chat(turns, *options):
    dice = random.Random(turns)
    write_text("".join(f"{inputs.paragraph(dice)}\n" for _ in range(turns)), "turns.txt")
    return ["sh", "-c", 'exec "$@" < turns.txt', "sh", RELAY, "chat", *options]


def follow_up(turns):
    run_first(chat(turns))
    return [RELAY, "run", "-c", "And then?"]


row("calls in turn", "Project", "calls", (1, 1000), lambda n: [*CALLER, "project_calls", n])
row("calls in turn", "run_sync", "calls", (1, 100), lambda n: [*CALLER, "run_sync", n])
row("chat", "command", "turns", (3, 200), chat)
row("chat --record", "command", "turns", (3, 200), lambda n: chat(n, "--record", "chat.jsonl"))
row("-c after a chat", "command", "turns", (3, 200), follow_up)

# Recordings and the log


def after_recording(*arguments):
    def prepare(count):
        run_first(command(batch("label", write_tickets(count), record="calls.jsonl")))
        return [RELAY, *arguments]

    return prepare


def after_batch(*arguments):
    def prepare(count):
        run_first(command(batch("label", write_tickets(count))))
        return [RELAY, *arguments]

    return prepare


def chat_page(turns):
    run_first(chat(turns, "--record", "chat.jsonl"))
    return [RELAY, "replay", "chat.jsonl", "--html", "page.html"]


def diff(count):
    for name, system in (("old", "Be brief."), ("new", "Be polite.")):
        work = batch("label", write_tickets(count), record=f"{name}.jsonl", system=system)
        run_first(command(work))
    return [RELAY, "cassette", "diff", "old.jsonl", "new.jsonl", "--by-step"]


CALLS = (10, 1000)
REPLAYING = ["run", "label", "--each", "tickets.csv", "--replay", "calls.jsonl"]
AGAINST = ["replay", "calls.jsonl", "--against", "other", "-j", 32, "--html", "page.html"]
row("--replay", "command", "rows", CALLS, after_recording(*REPLAYING))
row("replay", "command", "calls", CALLS, after_recording("replay", "calls.jsonl"))
row("replay --against --html", "command", "calls", CALLS, after_recording(*AGAINST))
row("replay --html of a chat", "command", "turns", (3, 200), chat_page)
row("cassette diff", "command", "calls", CALLS, diff)
row(
    "cassette prune", "command", "calls", CALLS, after_recording("cassette", "prune", "calls.jsonl")
)
row("log --search", "command", "rows", CALLS, after_batch("log", "--search", "billing"))

# Other programs

FIXTURE_TESTS = """
import pytest

@pytest.mark.parametrize("case", range({count}))
def test_label(relay, case):
    assert relay.run("label", f"Ticket {{case}}").output
"""
CAPTURED_TESTS = """
import runpy, pytest

client = runpy.run_path("{caller}")["client"]

@pytest.mark.parametrize("case", range({count}))
def test_application(case):
    client(5)
"""


def fixture_suite(count):
    return replayed_suite(FIXTURE_TESTS.format(count=count))


def captured_suite(count):
    return replayed_suite(CAPTURED_TESTS.format(count=count, caller=CALLER[1]), "--relay-capture")


def executing(mode, kind="chat"):
    def prepare(count):
        program = ["calls.jsonl", "--mask", "date,email", "--", *CALLER, "client", count, kind]
        if mode == "--replay":
            run_first([RELAY, "exec", "--record", *program])
        return [RELAY, "exec", mode, *program]

    return prepare


def serving(kind, *options):
    return lambda count: [*CALLER, "serve", count, kind, *options]


row("fixture", "pytest", "tests", (2, 200), fixture_suite)
row("capture", "pytest", "tests", (2, 200), captured_suite)
row("exec --record", "command", "calls", (5, 600), executing("--record"))
row("exec --replay", "command", "calls", (5, 600), executing("--replay"))
row("exec --replay of a chat", "command", "turns", (5, 200), executing("--replay", "conversation"))
row("calls in turn", "serve", "calls", (5, 600), serving("chat"))
row("schema", "serve", "calls", (5, 600), serving("schema"))
row("Messages, streamed", "serve", "calls", (5, 600), serving("messages"))
row("Responses, streamed", "serve", "calls", (5, 600), serving("responses"))
row("chat --record", "serve", "turns", (5, 200), serving("conversation", "--record", "chat.jsonl"))
# The server fails some probes, since it does not understand what they ask.
row(
    "conformance",
    "command",
    "repeats",
    (1, 10),
    lambda n: [RELAY, "conformance", "m", "--repeat", n],
    exits=1,
)
