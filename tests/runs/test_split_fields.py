"""What is no list is settled from the parts' whole answers, and the question goes with each."""

import json
import re
from pathlib import Path

import pytest

from tests.support.command import json_lines, relay
from tests.support.reader import asked, write_pdf
from tests.support.upstream import Reply

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def object_of(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def list_of(items, **more):
    return {"type": "array", "items": items, **more}


def pages(*texts):
    filler = "Nothing else happened on that day. " * 20
    return "".join(f"[Page {n}]\n{filler}{text}\n\n" for n, text in enumerate(texts, 1))


def is_settling(request):
    return "Make one answer" in asked(request)


def answers_in(request):
    return [json.loads(line) for line in asked(request).splitlines() if line.startswith("{")]


@pytest.fixture
def merged(server):
    """Run with parts that give these values. Return the answer, and the call that settled it."""

    def run(schema, *values, settled=None):
        silent = {} if "properties" in schema else {"value": None}

        def model(request):
            if is_settling(request):
                return Reply(value=settled)
            found = re.search(r"Part (\d+)\.", asked(request))
            return Reply(value=values[int(found[1])] if found else silent)

        server.script(model)
        text = pages(*(f"Part {number}." for number in range(len(values))))
        done = relay("run", "ask", "--schema", json.dumps(schema), "--split", "1 page", stdin=text)
        return json.loads(done.stdout), next(filter(is_settling, server.requests), None)

    return run


def fields_asked(request):
    return request.body["response_format"]["json_schema"]["schema"]["properties"]


def test_texts_on_which_parts_agree_take_no_call(merged):
    schema = object_of(buyer=TEXT, law=TEXT, fee=NUMBER)
    parts = [{"buyer": "Ada"}, {"law": "Danish", "fee": 5}, {"buyer": "Ada", "law": None}]
    assert merged(schema, *parts) == ({"buyer": "Ada", "law": "Danish", "fee": 5}, None)


def test_one_difference_has_all_fields_settled_from_whole_answers(merged):
    schema = object_of(name=TEXT, phone={"type": ["string", "null"]}, notes=list_of(TEXT))
    parts = [{"name": "Ada", "notes": ["signs"]}, {"name": "Bo", "phone": "5", "notes": ["saw"]}]
    answer, call = merged(schema, *parts, settled={"name": "Ada", "phone": None})
    assert answer == {"name": "Ada", "phone": None, "notes": ["signs", "saw"]}
    assert answers_in(call) == parts
    assert list(fields_asked(call)) == ["name", "phone"]


@pytest.mark.parametrize(("kind", "each", "total"), [(NUMBER, 50, 150), (TEXT, "€50", "€150")])
def test_equal_numbers_are_no_agreement(merged, kind, each, total):
    answer, call = merged(object_of(paid=kind), *[{"paid": each}] * 3, settled={"paid": total})
    assert (answer, answers_in(call)) == ({"paid": total}, [{"paid": each}] * 3)


def test_an_overlap_counts_once_in_a_sum_and_a_nested_list_but_stays_in_a_rate(server):
    def model(request):
        if is_settling(request):
            answers = answers_in(request)
            total = sum(float(re.sub(r"[^\d.]", "", each["total"])) for each in answers)
            days = [day for each in answers for day in each["seen"]["days"]]
            seen = answers[-1]["seen"] | {"days": days}
            return Reply(
                value={"total": f"{total:g} EUR", "rate": answers[-1]["rate"], "seen": seen}
            )
        paid = [int(each) for each in re.findall(r"Paid (\d+)", asked(request))]
        seen = {"last": f"day {paid[-1]}", "days": paid}
        return Reply(value={"total": f"{sum(paid)}.00 EUR", "rate": 0.005, "seen": seen})

    server.script(model)
    schema = object_of(total=TEXT, rate=NUMBER, seen=object_of(last=TEXT, days=list_of(NUMBER)))
    text = f"{pages('Paid 1.')}[Page 2]\nPaid 20. {'Then nothing. ' * 40}Paid 300.\n"
    done = relay("run", "ask", "--schema", json.dumps(schema), "--split", "1 page", stdin=text)
    seen = {"last": "day 300", "days": [1, 20, 300]}
    assert json.loads(done.stdout) == {"total": "321 EUR", "rate": 0.005, "seen": seen}


def test_a_field_on_which_all_parts_are_silent_is_asked_for(merged):
    schema = object_of(has_pets={"type": "boolean"})
    assert merged(schema, {}, {}, settled={"has_pets": False})[0] == {"has_pets": False}


def test_the_lists_of_two_things_are_not_joined(merged):
    ada, bo = ({"name": name, "phones": [phone]} for name, phone in [("Ada", "1"), ("Bo", "2")])
    schema = object_of(contact=object_of(name=TEXT, phones=list_of(TEXT)))
    parts = [{"contact": ada}, {"contact": bo}]
    assert merged(schema, *parts, settled={"contact": ada})[0] == {"contact": ada}


def test_the_lists_of_one_thing_are_joined(merged):
    schema = object_of(invoice=object_of(id=TEXT, lines=list_of(NUMBER)))
    parts = [{"invoice": {"id": "A", "lines": [1]}}, {"invoice": {"lines": [2]}}]
    assert merged(schema, *parts) == ({"invoice": {"id": "A", "lines": [1, 2]}}, None)


def test_a_list_that_gets_too_long_is_chosen_from(merged):
    schema = object_of(best=list_of(TEXT, maxItems=2))
    parts = [{"best": ["a", "b"]}, {"best": ["c"]}]
    assert merged(schema, *parts, settled={"best": ["a", "c"]})[0] == {"best": ["a", "c"]}


def test_an_answer_that_is_no_object_is_settled_too(merged):
    parts = [{"value": 2}, {"value": 2}]
    assert merged({"type": "integer"}, *parts, settled={"answer": 4})[0] == 4


def test_a_text_answer_counts_nothing_twice_and_loses_no_sentence(server):
    def adds_up(request):
        found = re.findall(
            r"We paid (\d+)", " ".join(asked(request).replace("[Page 3]", "").split())
        )
        return Reply(f"We paid {sum(map(int, found))}")

    server.script(adds_up)
    text = "[Page 1]\nHello.\n\n[Page 2]\nWe paid 50. Then. We\n\n[Page 3]\npaid 7. We paid 1.\n"
    assert relay("run", "ask", "--split", "1 page", stdin=text).stdout == "We paid 58\n"


def test_a_table_that_is_cut_keeps_its_caption_and_header(server):
    rows = "".join(f"| Item {number}. Big | {number} |\n" for number in range(200))
    server.script(Reply("Seen."))
    relay("run", "ask", "--split", 300, stdin=f"## March\n\n| Name | Sold |\n|--|--|\n{rows}")
    parts = [asked(each) for each in server.requests if not is_settling(each)]
    assert len(parts) > 3
    assert all(part.startswith("## March\n\n| Name | Sold |\n|--|--|\n| Item") for part in parts)
    assert sorted(map(int, re.findall(r"Big \| (\d+) \|", "".join(parts)))) == list(range(200))


QUESTION = "Which of these are ours? " * 100


@pytest.mark.parametrize(
    "arguments",
    [
        ["find", QUESTION, "-f", "long.txt"],
        ["find", QUESTION, "-f", "long.pdf"],
        ["find", "--each", "attached.csv", "--attach", "name"],
        ["chain", QUESTION, "-f", "long.txt"],
        ["chain", "--each", "attached.csv", "--attach", "name"],
        ["guided", "--each", "questions.csv", "-f", "long.txt"],
        ["guided", "--each", "questions.csv", "-f", "long.pdf"],
        ["guided", "--var", f"question={QUESTION * 3}", "-f", "long.txt"],
    ],
    ids=lambda arguments: " ".join(each[:13] for each in arguments),
)
def test_the_document_is_split_and_quoted_and_not_the_question(server, configure, arguments):
    find = {"prompt": "{{ input }}", "schema": object_of(quote=TEXT), "quotes": "quote"}
    find["split"] = "1 page"
    guided = find | {"prompt": "{{ question }} {{ input }}"}
    chain = {"steps": [{"name": "found", "recipe": "find"}]}
    configure({"accepts": []}, recipes={"find": find, "guided": guided, "chain": chain})
    texts = ["One is here.", "Two is here.", "Three is here."]
    Path("long.txt").write_text("".join(f"[Page {n}]\n{t}\n" for n, t in enumerate(texts, 1)))
    write_pdf("long.pdf", texts)
    Path("attached.csv").write_text(f"input,name\n{QUESTION},long.txt\n")
    Path("questions.csv").write_text(f"question\n{QUESTION}\n")

    def quotes_the_question_first(request):
        if "Three is" not in asked(request):
            return Reply(value={"quote": None})
        is_repair = "does not stand" in request.prompt
        return Reply(value={"quote": "Three is here" if is_repair else "Which of these"})

    server.script(quotes_the_question_first)
    [line] = json_lines(relay("run", *arguments).stdout)
    answer = line.get("output", line)
    assert answer.get("found", answer) == {"quote": "Three is here", "quote_page": 3}
    assert all(QUESTION.strip() in asked(each) for each in server.requests)
