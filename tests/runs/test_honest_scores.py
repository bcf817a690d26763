"""Scores that nothing can raise by accident."""

import json
import re
from pathlib import Path

import openpyxl
import pytest

from tests.support.command import relay
from tests.support.documents import picture, sent_files, write_docx, write_pdf
from tests.support.upstream import Reply


def score(*arguments):
    done = relay("eval", "r", "--json", *arguments)
    return json.loads(done.stdout) | {"notes": done.stderr}


def with_schema(**properties):
    return {"r": {"prompt": "{{ input }}", "schema": {"type": "object", "properties": properties}}}


def test_a_batch_between_two_evals_changes_no_score(server, configure):
    configure(recipes={"r": {"prompt": "{{ input }}", "checks": [{"name": "c", "that": "text"}]}})
    Path("cases.txt").write_text("a\nb\n")
    server.script(lambda request: Reply("Hm", stop="length" if request.prompt == "b" else None))
    assert score("--each", "cases.txt")["score"] == 0.5
    server.script(Reply("Hm"))
    relay("run", "r", "--each", "cases.txt")
    relay("run", "r", "--each", "cases.txt", "-m", "openai:m", "--base-url", server.url, "--fresh")
    assert score("--each", "cases.txt")["score"] == 0.5
    assert score("--each", "cases.txt", "--fresh")["score"] == 1


def test_a_check_passes_only_if_it_says_so(server, configure):
    results = {
        '{"pass": False, "reason": "why"}': 0, '{"pass": True}': 1, '{"score": 0}': 0,
        '(False, "why")': 0, '(True, "why")': 1, "(c for c in ())": 0, "[True, False]": 0,
        "output.isdigit": 0, '"FAIL - why"': 0, '["found"]': 1, '(None, "why")': 0,
        '[{"pass": False}]': 0, '{"valid": None}': 0, '{"result": "fail"}': 0, "[None]": 0,
    }  # fmt: skip
    expressions = {
        "text | select('eq', '?')": 0, "text | select('eq', 'A')": 1, "text.isdigit": 0,
        "text.isupper()": 1, "text": 1, "text.isdigit and text": 0, "(text or '') | length": 1,
    }  # fmt: skip
    functions = (f"def f{at}(output):\n    return {code}\n" for at, code in enumerate(results))
    Path("checks.py").write_text("\n".join(functions))
    checks = [{"name": code, "python": f"checks.py:f{at}"} for at, code in enumerate(results)]
    checks += [{"name": that, "that": that} for that in expressions]
    configure(recipes={"r": {"prompt": "{{ input }}", "checks": checks}})
    Path("cases.txt").write_text("a\n")
    passed = {name: own["passed"] for name, own in score("--each", "cases.txt")["checks"].items()}
    assert passed == results | expressions


@pytest.mark.parametrize(
    ("kind", "pairs", "passed"),
    [
        ("string", {"1.10": "1.1", "02134": "2134", "7": "7"}, 1),
        ("number", {"1.10": 1.1, "2.500": 2.5, "1,234": 1234}, 3),
        ("number", {"1.234,5": 1234.5, "2.500": 2500, "1,234": 1.234}, 3),
    ],
)
def test_gold_values_are_read_by_their_type_and_their_file(server, configure, kind, pairs, passed):
    configure(recipes=with_schema(value={"type": kind}))
    Path("cases.csv").write_text("input;value\n" + "".join(f"{gold};{gold}\n" for gold in pairs))
    server.script(lambda request: Reply(value={"value": pairs[request.prompt]}))
    assert score("--each", "cases.csv", "--expect", "value")["passed"] == passed


def test_answers_that_differ_only_in_their_marks_are_counted(server, configure):
    configure(recipes={"r": {"prompt": "{{ input }}"}})
    Path("cases.csv").write_text("input,gold\nParis.,Paris\n**B**,B\nC,D\n")
    assert (
        "in 2 answers that differ only" in score("--each", "cases.csv", "--expect", "gold")["notes"]
    )


def test_a_check_reads_a_documents_text(server, configure):
    configure(
        recipes={
            "r": {
                "prompt": "{{ input }}",
                "checks": [{"name": "c", "that": "'Invoice 7' in input"}],
            }
        }
    )
    Path("in").mkdir()
    write_pdf("in/a.pdf", "Invoice 7")
    assert score("--each", "in")["score"] == 1


def test_invoices_of_mixed_kinds_against_a_gold_workbook(server, configure):
    item = {
        "type": "object",
        "properties": {"name": {"type": "string"}, "price": {"type": "number"}},
    }
    configure(
        recipes=with_schema(number={"type": "integer"}, items={"type": "array", "items": item})
    )
    Path("invoices").mkdir()
    write_pdf("invoices/1.pdf", "Invoice 1")
    write_docx("invoices/2.docx", "Invoice 2")
    write_pdf("invoices/3.pdf", picture("Invoice 3"))
    picture("Invoice 3").save("invoices/3.tif")
    saw, awl = {"name": "Saw", "price": 9.5}, {"name": "Awl", "price": 2}
    gold = openpyxl.Workbook()
    for row in [
        ("Scan", "Number", "Items"),
        ("invoices/1.pdf", 1, json.dumps([awl, saw])),
        ("invoices/2.docx", 2, json.dumps([{"name": "saw"}, {"price": "2.00"}])),
        ("invoices/3.pdf", 3, json.dumps([saw])),
        ("invoices/3.tif", 3, json.dumps([saw, saw, saw, awl | {"price": 3}])),
    ]:
        gold.active.append(row)
    gold.save("gold.xlsx")

    def answer(request):
        number = 3 if sent_files(request) else int(re.search(r"Invoice (\d)", request.prompt)[1])
        return Reply(value={"number": number, "items": [saw, awl]})

    server.script(answer)
    result = score(
        "--each", "gold.xlsx", "--attach", "scan", "--expect", "number", "--expect", "items"
    )
    assert (result["passed"], result["fields"]["number"]["accuracy"]) == (2, 1)
    assert (result["fields"]["items"]["precision"], result["fields"]["items"]["recall"]) == (
        6 / 8,
        6 / 9,
    )
