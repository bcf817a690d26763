"""`relay run --html`, and what an eval's page shares with it."""

import json
import re
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from relaycli import Project
from tests.support.command import relay
from tests.support.reader import DUTIES, fact, list_duties, write_pdf
from tests.support.upstream import Failure, Reply

LABEL = {"type": "object", "properties": {"label": {"enum": ["<b>bug", "other"]}, "why": {}}}
MARKUP = "</div></table><script>alert(1)</script><img src=x> {{ 7 * 7 }} \x1b[2J"


def page(name="page.html"):
    return BeautifulSoup(Path(name).read_text(), "lxml")


def rows_of(soup):
    rows = soup.select("table.rows > tbody > tr")
    return [
        [" ".join(cell.text.split()) for cell in row.find_all("td", recursive=False)]
        for row in rows
    ]


@pytest.fixture
def recipes(server, configure):
    duties = {"prompt": "{{ input }}", "schema": DUTIES, "quotes": "duties.quote"}
    agent = {"name": "sum", "prompt": "{{ input }}", "tools": ["add"]}
    recipes = {"label": {"prompt": "{{ input }}", "schema": LABEL}, "duties": duties}
    configure({"accepts": []}, recipes=recipes | {"agent": {"steps": [agent]}})

    def model(request):
        if request.prompt == "broken":
            return Failure(400, MARKUP)
        return Reply(value={"label": "<b>bug", "why": {request.prompt: [request.prompt]}})

    server.script(model)


def write_rows(*texts):
    Path("rows.jsonl").write_text("".join(json.dumps({"input": text}) + "\n" for text in texts))


def test_failed_rows_come_first_and_text_stays_text(recipes):
    key = "sk-ant-api03-" + "aB3" * 20
    write_rows(MARKUP, "", f"My key is {key}", "broken")
    relay("run", "label", "--each", "rows.jsonl", "--html", "page.html", exits=1)
    soup = page()
    assert soup.p.text == "2 answered, 1 failed, 1 with no answer."
    assert [row[0] for row in rows_of(soup)] == ["4", "1", "3"]
    assert rows_of(soup)[1][1] == MARKUP.replace("\x1b", "\\x1b")
    assert [cell.text for cell in soup.select(".counts td")[:2]] == ["<b>bug", "2"]
    assert soup.select("script, img, b") == []
    assert key not in str(soup)


def test_it_shows_the_lines_that_were_kept_with_their_edits(recipes):
    write_rows("one", "two")
    command = ("run", "label", "--each", "rows.jsonl", "-o", "out.csv")
    relay(*command)
    Path("out.csv").write_text(Path("out.csv").read_text().replace("<b>bug", "other", 1))
    write_rows("one", "two", "three")
    relay(*command, "--only-failed", "--html", "page.html")
    labels = [cell.find_next("td").text.strip() for cell in page().find_all("th", string="label")]
    assert labels == ["other", "<b>bug", "<b>bug"]


def write_contracts():
    Path("in").mkdir()
    write_pdf("in/a.pdf", [f"First. {fact(5)}", f"Second. {fact(5)} The end."])
    Path("in/b.txt").write_text(f"Terms.\n{fact(7)} Wrong.")


def misquotes_if_wrong(request):
    reply = list_duties(request)
    if "Wrong" in json.dumps(request.body):
        reply.value["duties"].append({"amount": 8, "quote": fact(8)})
    return reply


@pytest.mark.parametrize("command", ["run", "eval"])
def test_a_quote_stands_in_its_passage(server, recipes, command):
    write_contracts()
    server.script(misquotes_if_wrong)
    relay(command, "duties", "--each", "in", "--html", "page.html", exits=None)
    quoted = page().select("blockquote")
    places = [each.find_previous("small").text for each in quoted]
    assert places == ["quote, line 2", "quote", "quote, page 1", "quote, page 2"]
    assert "not in the input" in quoted[1].text
    assert [each.mark.previous_sibling.split()[-1] for each in quoted[2:]] == ["First.", "Second."]
    assert "a.pdf" in page().text


async def test_a_single_run_has_a_page_too(server, recipes):
    write_contracts()
    server.script(misquotes_if_wrong)
    relay("run", "duties", "-f", "in/b.txt", "--html", "page.html", exits=5)
    assert page().h2.text == "Failed: 1"
    async with Project() as project:
        await project.run("duties", files=["in/a.pdf"], html="page.html")
    assert len(page().select("mark")) == 2


def test_only_the_first_hundred_rows_are_laid_out(recipes):
    write_rows(*["same"] * 250)
    relay("run", "label", "--each", "rows.jsonl", "--html", "page.html")
    folds = [(each.summary.text, each.has_attr("open")) for each in page().select("body > details")]
    assert folds == [("1 to 100", True), ("101 to 200", False), ("201 to 250", False)]


@pytest.mark.parametrize("name", ["rows.jsonl", "out.csv", "nowhere/page.html"])
def test_a_page_that_cannot_be_written_is_refused_before_any_call(server, recipes, name):
    write_rows("one")
    relay("run", "label", "--each", "rows.jsonl", "-o", "out.csv", "--html", name, exits=2)
    assert server.requests == []


def test_a_failed_case_opens_its_steps_and_tool_calls(server, recipes):
    def model(request):
        if request.body["messages"][-1]["role"] == "tool":
            return Reply(request.prompt.strip())
        return Reply(calls=[("add", {"a": int(request.prompt), "b": 1})])

    server.script(model)
    Path("cases.csv").write_text("input,sum\n1,2\n5,7\n")
    relay("eval", "agent", "--each", "cases.csv", "--expect", "sum", "--yes", "--html", "page.html")
    [steps] = page().select("td details")
    assert re.findall(r".+", steps.get_text("\n")) == [
        "Steps and tool calls",
        *("sum: reply 1 calls add", '{"a":5,"b":1}', "sum: add returns", "6", "sum: reply 2", "6"),
    ]
