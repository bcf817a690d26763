"""Which files a command takes for its input."""

from pathlib import Path

import pytest

from tests.support.command import relay

LEFTOVERS = (
    *("~$a.docx", ".~lock.a.odt#", "a.txt~", "#a.txt#", "a.txt.swp", "~WRL0001.tmp", "Thumbs.db"),
    *("Desktop.ini", "__MACOSX/a.txt", "b.pdf.crdownload", "b.pdf.part", "a.txt:Zone.Identifier"),
)


def test_what_programs_leave_in_a_folder_is_no_row_unless_it_is_asked_for(ask, upstream):
    Path("in/__MACOSX").mkdir(parents=True)
    for name in ("a.txt", "#1 in the charts.txt", *LEFTOVERS):
        Path("in", name).write_text(name)
    ask("--each", "in")
    assert sorted(each.prompt for each in upstream.requests) == ["#1 in the charts.txt", "a.txt"]
    ask("--each", "in/*.tmp")
    assert upstream.requests[-1].prompt == "~WRL0001.tmp"


@pytest.mark.parametrize(
    "arguments",
    [("summarise", "a b.txt"), ("a b.txt",), ("ask", "a b.txt", "--each", "rows.csv", "--dry-run")],
)
def test_a_files_name_as_the_text_is_refused(arguments):
    Path("a b.txt").write_text("Hello")
    Path("rows.csv").write_text("input\nHi\n")
    assert "-f 'a b.txt'" in relay("run", *arguments, "-m", "openai:m", exits=2).stderr


@pytest.mark.parametrize("text", ["notes", "long " * 2000])
def test_a_folders_name_and_a_long_text_are_text(ask, upstream, text):
    Path("notes").mkdir()
    ask(text)
    assert upstream.requests[0].prompt.strip() == text.strip()
