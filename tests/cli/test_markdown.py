"""What a terminal shows of an answer."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.cli.render.markdown import MarkdownLines
from tests.support.terminal import Terminal
from tests.support.upstream import Reply

LONG_CODE = "x = 1  # " + "a long remark " * 12 + "END"


def shown(text, width=40):
    lines = MarkdownLines(width)
    return [line.plain for line in [*lines.render(text.split("\n")), *lines.finish()]]


@pytest.mark.parametrize(
    "line",
    [
        "a*b*c and (a+b)*(c+d)*e",
        "x**2 + y**2 and a * b * c",
        "__init__ and _private_",
        "f(*args, **kwargs)",
        "**/*.py and *.tar.* in src/*/a/*/b",
        "SELECT *,count(*) FROM t",
        r"\\server\share\_x and \(x\) and \*",
        "calls[0](x) and ![a](b) &amp;",
        "    indented\tand tabbed",
        "now=`date`",
        "curl --silent https://example.org/a --header 'Accept: text/plain' | head -n 1",
        "apt install one two three four five six seven eight nine ten eleven",
        "# a comment",
        "| no | table",
    ],
)
def test_what_may_be_code_stays_as_it_is(line):
    assert shown(line) == [line]


def test_marks_go_where_they_are_beyond_doubt():
    text = "# One\n\n## Two\n* **a *b* c**, ~~d~~\n`**e**` and **`f`**\n这是**重点**内容"
    assert shown(text) == ["One", "", "Two", "• a b c, d", "**e** and f", "这是重点内容"]


def test_a_sentence_wraps_but_not_within_its_code():
    assert shown("- You should now run `git commit --all -m x` again.", width=30) == [
        "• You should now run",
        "  git commit --all -m x again.",
    ]


@given(st.text(alphabet="ab1 *_`~\\[]().#\t", max_size=60))
def test_nothing_but_marks_and_spaces_is_ever_lost(line):
    def substance(text):
        return re.sub(r"[*`~#•─\s]", "", text)

    assert substance("".join(shown("x " + line, width=12))) == substance("x " + line)


def test_code_reaches_the_terminal_whole(server):
    make = "1. Write:\n   ```make\n   all:\n   \techo hi\n   ```"
    server.script(Reply(f"{make}\n```python\n{LONG_CODE}\n```\n| a | b |\n|-|-|\n| `x|y` | 2 |"))
    with Terminal("Show me", columns=60) as terminal:
        assert terminal.exit_code() == 0
        assert re.search(r"x\|y +2", terminal.text)
    sent = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", terminal.raw.decode())
    assert "\r\nall:\r\n\techo hi\r\n" in sent
    assert f"\r\n{LONG_CODE}\r\n" in sent


@pytest.mark.parametrize("command", [["run"], ["chat"]])
def test_raw_text_is_not_rendered_and_obeys_no_escape(server, command):
    server.script(Reply("# A\n\n**b** \x1b]52;c;aGk=\x07"))
    with Terminal(*command, "Show me", "--raw") as terminal:
        terminal.wait_for("# A\n\n**b** \\x1b]52")
    assert b"\x1b]52" not in terminal.raw
