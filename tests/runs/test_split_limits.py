"""Parts fit the window with their answers, and no part is paid for twice."""

import json
import random
import re
from pathlib import Path

import pytest

from tests.support.command import relay
from tests.support.reader import (
    DUTIES,
    Reader,
    asked,
    contract,
    fact,
    facts_in,
    list_duties,
    sentence,
    write_pdf,
)
from tests.support.upstream import Failure, Reply

RECIPES = {"duties": {"prompt": "List the duties. {{ input }}", "schema": DUTIES, "split": "auto"}}


def text_of(tokens):
    """Return paragraphs of about this many tokens, as `Reader` counts them."""
    rng, text = random.Random(0), ""
    while len(text) < 4 * tokens:
        text += f"{sentence(rng)} {sentence(rng)}\n\n"
    return text.strip()


def tokens_of(request):
    return len(json.dumps(request.body["messages"])) // 4


def write_rows(*texts):
    Path("rows.jsonl").write_text("".join(json.dumps({"input": text}) + "\n" for text in texts))


def amounts(done):
    return sorted(duty["amount"] for duty in json.loads(done.stdout)["duties"])


@pytest.mark.parametrize("tokens", [35_000, 80_000])
@pytest.mark.parametrize("source", ["flag", "profile"])
def test_a_part_leaves_room_for_the_longest_answer_allowed(server, configure, source, tokens):
    profile, flags = {"context_window_tokens": 40_000}, []
    if source == "flag":
        flags = ["--max-output-tokens", 19_000]
    else:
        profile["max_output_tokens"] = 19_000
    configure(profile, recipes=RECIPES)
    server.script(list_duties)
    relay("run", "duties", *flags, stdin=text_of(tokens))
    assert 10_000 < max(map(tokens_of, server.requests)) <= 40_000 - 19_000


def test_a_cap_as_large_as_the_window_does_not_make_tiny_parts(server, configure):
    configure({"context_window_tokens": 4000, "max_output_tokens": 4000}, recipes=RECIPES)
    server.script(list_duties)
    relay("run", "duties", stdin=text_of(4000))
    assert 1 < len(server.requests) < 10


def test_with_no_cap_an_input_that_would_fill_the_window_is_split(server, configure):
    configure({"context_window_tokens": 4000}, recipes=RECIPES)
    server.script(list_duties)
    relay("run", "duties", stdin=text_of(3500))
    assert max(map(tokens_of, server.requests)) <= 3000


@pytest.mark.parametrize(
    ("profile", "longest"),
    [({"context_window_tokens": 4000}, 4000 / 2.5), ({"max_output_tokens": 1500}, 1500 / 1.5)],
    ids=["window", "cap"],
)
def test_a_translation_has_room_to_grow_by_half(server, configure, profile, longest):
    configure(profile)
    server.script(Reply("Oversat."))
    relay("run", "translate", "--split", "auto", stdin=text_of(8000))
    assert longest / 3 < max(map(tokens_of, server.requests)) <= longest


@pytest.mark.parametrize("is_refused", [True, False], ids=["refused", "cut"])
def test_parts_that_were_cut_again_are_not_asked_whole_again(server, configure, is_refused):
    def cut_if_long(request):
        return Reply("{", stop="length") if tokens_of(request) > 900 else list_duties(request)

    configure(recipes=RECIPES)
    server.script(Reader(900, words="prompt is too long") if is_refused else cut_if_long)
    pages, planted = contract(8)
    command = ("run", "duties", "--split", 1000)
    assert amounts(relay(*command, stdin="\n".join(pages))) == sorted(planted)
    assert max(map(tokens_of, server.requests)) > 900
    server.requests.clear()
    assert amounts(relay(*command, stdin="\n".join(pages))) == sorted(planted)
    assert server.requests == []


def test_a_short_text_beside_a_file_goes_with_every_part(server, configure):
    configure({"accepts": ["pdf"]}, recipes=RECIPES)
    server.script(Reply(value={"duties": []}))
    write_pdf("long.pdf", contract(3)[0])
    Path("rows.csv").write_text("input,name\nOnly those of Ada.,long.pdf\n")
    relay("run", "duties", "--each", "rows.csv", "--attach", "name", "--split", "1 page")
    assert ["Only those of Ada." in asked(each) for each in server.requests] == [True] * 3


def test_answers_longer_than_a_part_are_still_combined(server):
    def summarise(request):
        found = dict.fromkeys(re.findall(r"pay \d+", asked(request)))
        return Reply(", ".join(found) + ". " + text_of(400))

    server.script(summarise)
    text = "\n\n".join(f"{fact(number)} {text_of(150)}" for number in range(8))
    summary = relay("run", "summarise", "--split", 300, stdin=text).stdout
    assert re.findall(r"\d+", summary) == [str(number) for number in range(8)]
    merges = [asked(each) for each in server.requests if "Make one answer" in asked(each)]
    assert len(merges) <= 2 * (len(server.requests) - len(merges))


@pytest.mark.parametrize("first", [{}, {"context_window_tokens": 3000}], ids=["whole", "in parts"])
def test_an_answered_input_is_not_cut_anew_for_another_window(server, configure, first):
    server.script(list_duties)
    pages, planted = contract(12)
    for profile in (first, {"context_window_tokens": 5000}):
        server.requests.clear()
        configure(profile, recipes=RECIPES)
        assert amounts(relay("run", "duties", stdin="\n".join(pages))) == sorted(planted)
    assert server.requests == []


def test_a_window_that_one_row_has_met_holds_for_the_next(server, configure):
    configure(recipes=RECIPES)
    server.script(reader := Reader(4000))
    write_rows(*("\n".join(contract(12, seed)[0]) for seed in range(3)))
    done = relay("run", "duties", "--each", "rows.jsonl", "-j", 1)
    assert len(server.requests) == len(reader.read) + 1
    assert "3 inputs went in 13 parts" in done.stderr


def test_a_recipe_that_combines_notes_has_its_quotes_checked_and_misses_no_seam(server, configure):
    def answer(request):
        if asked(request).startswith("Collect"):
            return list_duties(request)
        return Reply(value={"duties": [{"quote": "In short."}], "notes": facts(asked(request))})

    def facts(text):
        return [found[0] for found in facts_in(text)]

    notes = {"prompt": "Note. {{ input }}", "schema": {"type": "object"}, "split": "1 page"}
    notes |= {"combine": "collect", "quotes": ["duties.quote"]}
    collect = {"prompt": "Collect. {{ input }}", "schema": DUTIES}
    configure({"accepts": []}, recipes={"notes": notes, "collect": collect})
    server.script(answer)
    pages, planted = contract(4)
    write_pdf("long.pdf", pages)
    found = json.loads(relay("run", "notes", "-f", "long.pdf").stdout)["duties"]
    assert {duty["amount"]: duty["quote_page"] for duty in found} == planted


def test_a_failure_in_the_first_part_says_where(server, configure):
    configure(recipes=RECIPES)
    server.script(lambda r: Failure(400, "no") if fact(1) in asked(r) else list_duties(r))
    failed = relay("run", "duties", "--split", 300, stdin=f"{fact(1)} {text_of(900)}", exits=5)
    assert "In lines 1 to " in failed.stderr


def test_a_bad_key_is_not_tried_on_every_part(server, configure):
    configure(recipes=RECIPES)
    server.script(Failure(401, "bad key"))
    failed = relay("run", "duties", "--split", 200, stdin=text_of(8000), exits=None)
    assert failed.returncode != 0
    assert "bad key" in failed.stderr
    assert len(server.requests) < 15


def test_a_part_that_was_cut_in_two_is_not_asked_again(server, configure):
    def cut_if_long(request):
        return Reply("{", stop="length") if tokens_of(request) > 1000 else list_duties(request)

    configure({"accepts": []}, recipes=RECIPES)
    server.script(cut_if_long)
    pages, planted = contract(4, sentences=33)
    write_pdf("long.pdf", pages)
    command = ("run", "duties", "-f", "long.pdf", "--split", "2 pages")
    assert amounts(relay(*command)) == sorted(planted)
    assert sum(tokens_of(each) > 400 for each in server.requests) == 2 + 4
    server.requests.clear()
    assert amounts(relay(*command)) == sorted(planted)
    assert server.requests == []
