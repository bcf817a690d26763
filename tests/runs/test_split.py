"""Long inputs and quotes, through the command."""

import csv
import json
import random
import re
from base64 import b64decode
from pathlib import Path

import pydantic
import pytest
import yaml
from PIL import Image
from pypdfium2 import PdfDocument

from relaycli import Project
from tests.support.command import json_lines, relay, steady
from tests.support.reader import (
    DUTIES,
    Reader,
    asked,
    contract,
    fact,
    list_duties,
    sentence,
    write_pdf,
)
from tests.support.upstream import Failure, Raw, Reply

PROMPT = "List every duty of the buyer. {{ input }}"


@pytest.fixture
def configure(upstream):
    def write(reader, window=None, recipes=None, profile=None, **duties):
        upstream.script(reader)
        model = {"provider": "openai-compatible", "model": "m", "base_url": upstream.url}
        model |= {"accepts": [], "costs": {"input_per_1m": 1, "output_per_1m": 2}}
        model |= ({"context_window_tokens": window} if window else {}) | (profile or {})
        duties = {"prompt": PROMPT, "schema": DUTIES, "split": "auto", **duties}
        settings = {"default": "m", "profiles": {"m": model}}
        recipes = {"duties": {k: v for k, v in duties.items() if v is not None}, **(recipes or {})}
        Path("relay.yaml").write_text(yaml.safe_dump(settings | {"recipes": recipes}))
        return reader

    return write


def text_file(pages=40, name="long.txt"):
    texts, planted = contract(pages)
    Path(name).write_text("\n".join(texts))
    return sorted(planted)


def duties(*more, **settings):
    return json.loads(relay("run", "duties", *more, **settings).stdout)["duties"]


def is_overlap(text):
    return len(text) < 1300


def amounts(*more):
    return sorted(duty["amount"] for duty in duties("-f", "long.txt", *more))


@pytest.mark.parametrize(("window", "seed"), [(4000, 1), (9000, 2), (32_000, 3), (100_000, 4)])
def test_planted_facts_come_back_once_with_their_page(configure, window, seed):
    reader = configure(Reader(window), window, quotes=["duties.quote"])
    pages, planted = contract(300, seed)
    write_pdf("long.pdf", pages)
    found = duties("-f", "long.pdf")
    assert sorted((duty["amount"], duty["quote_page"]) for duty in found) == sorted(planted.items())
    assert [duty["quote_page"] for duty in found] == sorted(planted.values())
    assert len(reader.read) > 1
    assert sum(len(each) - len(PROMPT) for each in reader.read) <= 1.15 * sum(map(len, pages))


@pytest.mark.parametrize("size", ["300", "1k", "2,500 tokens", "3 pages"])
def test_overlap_makes_no_repeats_without_quotes(configure, size):
    configure(Reader())
    planted = text_file()
    assert amounts("--split", size) == planted


def test_what_the_text_says_twice_comes_twice(configure):
    configure(Reader(), split=300)
    rng = random.Random(0)
    paragraphs = (" ".join([*(sentence(rng) for _ in range(6)), fact(5)]) for _ in range(20))
    Path("long.txt").write_text("\n\n".join(paragraphs))
    assert amounts() == [5] * 20
    lines = [duty["quote_line"] for duty in duties("-f", "long.txt", "--quote", "duties.quote")]
    assert lines == list(range(1, 40, 2))


def test_an_input_that_fits_is_sent_as_without_split(configure, upstream):
    configure(Reader(), 100_000, split=None)
    text_file(5)
    amounts()
    amounts("--split", "auto", "--quote", "duties.quote")
    plain, split = upstream.requests
    assert split.body == plain.body


def test_without_split_the_error_names_it(configure):
    configure(Reader(4000), 4000, split=None)
    text_file()
    assert "--split auto" in relay("run", "duties", "-f", "long.txt", exits=5).stderr
    assert "will not fit" in relay("run", "duties", "-f", "long.txt", "--dry-run").stderr


@pytest.mark.parametrize(
    "reader",
    [
        Reader(5000),
        Reader(5000, words="prompt is too long: {size} tokens > {window} maximum"),
        Reader(5000, words="Please reduce the length of the messages or completion."),
        Reader(5000, characters_a_token=2),
    ],
)
def test_the_window_is_learnt_from_a_refusal_and_replays(configure, upstream, reader):
    configure(reader)
    planted = text_file()
    assert amounts("--record", "calls.jsonl") == planted
    sent = len(upstream.requests)
    assert amounts("--replay", "calls.jsonl") == planted
    assert amounts("--cassette", "calls.jsonl") == planted
    relay("cassette", "prune", "calls.jsonl")
    assert amounts("--replay", "calls.jsonl", "--any-model", "-m", "m:other") == planted
    assert len(upstream.requests) == sent


def test_a_server_that_cuts_the_prompt_in_silence_loses_nothing(configure):
    def cut_to_window(request):
        text = asked(request)
        found = list_duties(request).value if len(text) <= 4 * 4096 else {"duties": []}
        message = {"role": "assistant", "content": json.dumps(found)}
        usage = {"prompt_tokens": min(len(text) // 4 + 20, 4096), "completion_tokens": 9}
        return Raw({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    configure(cut_to_window, profile={"provider": "ollama"}, split=None)
    planted = text_file()
    assert "--split auto" in relay("run", "duties", "-f", "long.txt", exits=5).stderr
    assert amounts("--split", "auto") == planted


def test_a_part_whose_answer_is_cut_is_split_again(configure, upstream):
    def at_most_six(request):
        reply = list_duties(request)
        return reply if len(reply.value["duties"]) <= 6 else Reply('{"duties": [', stop="length")

    configure(Reader(answer=at_most_six), 100_000)
    planted = text_file()
    assert amounts() == planted
    sent = len(upstream.requests)
    assert amounts() == planted
    assert len(upstream.requests) == sent


def test_answers_that_are_always_cut_cost_few_calls(configure, upstream):
    configure(Reader(answer=lambda _: Reply("{", stop="length")), 100_000)
    text_file()
    assert "cut short" in relay("run", "duties", "-f", "long.txt", exits=5).stderr
    assert len(upstream.requests) < 12


@pytest.mark.parametrize("kind", ["pdf", "txt"])
@pytest.mark.parametrize("page", [0, 31, 32, 59])
def test_an_edit_pays_for_at_most_three_parts(configure, kind, page):
    reader = configure(Reader(4000), 4000)
    pages, _ = contract(60)
    write = (
        write_pdf if kind == "pdf" else lambda name, all: Path(name).write_text("\n\n".join(all))
    )
    write(f"long.{kind}", pages)
    duties("-f", f"long.{kind}")
    reader.read.clear()
    pages[page] = pages[page].replace(". ", f". {fact(7)} ", 1)
    write(f"long.{kind}", pages)
    assert 7 in [duty["amount"] for duty in duties("-f", f"long.{kind}")]
    assert 1 <= len(reader.read) <= 3


def test_a_failed_part_fails_its_row_and_only_it_is_paid_again(configure):
    planted = text_file()
    bad = fact(next(amount for amount in planted[20:] if amount % 10 == 0))
    configure(
        Reader(answer=lambda r: Failure(400, "no") if bad in asked(r) else list_duties(r)), 4000
    )
    assert re.search(
        r"In lines \d+ to \d+: ", relay("run", "duties", "-f", "long.txt", exits=5).stderr
    )
    reader = configure(Reader(), 4000)
    assert amounts() == planted
    assert reader.read
    assert all(bad in each or is_overlap(each) for each in reader.read)
    reader.read.clear()
    amounts("--fresh")
    assert len(reader.read) > 5


def test_the_budget_stops_between_parts(configure):
    reader = configure(Reader(), 4000)
    planted = text_file()
    stopped = relay("run", "duties", "-f", "long.txt", "--max-cost", "0.0002", "-j", 1, exits=1)
    assert "Stopped by --max-cost" in stopped.stderr
    assert stopped.stdout == ""
    assert len(reader.read) <= 3
    assert amounts() == planted
    assert len(reader.read) == len(set(reader.read))


@pytest.mark.parametrize(
    "misquote",
    [
        fact(1200).replace("not ", ""),
        fact(1201),
        fact(120),
        "pay 120",
        "200 euros before",
        "lawful to resell",
        "The buyer shall ... arrive.",
        "",
    ],
)
def test_a_misquote_goes_back_once_and_then_fails(configure, misquote):
    value = {"duties": [{"amount": 1, "quote": misquote}]}
    reader = configure(
        Reader(answer=lambda _: Reply(value=value)), split=None, quotes="duties.quote"
    )
    source = f"Terms.\n{fact(1200)} It is unlawful to resell."
    failed = relay("run", "duties", source, exits=5)
    assert "$.duties[0].quote" in failed.stderr
    assert failed.stdout == ""
    assert len(reader.read) == 2
    assert duties(source, "--allow-partial") == [value["duties"][0] | {"quote_line": None}]


def test_a_quote_is_found_whatever_its_breaks_and_marks(configure, upstream):
    configure(None, split=None, quotes=["duties.quote"])
    quotes = ["nothing of the kind", 'the buyer\'s "acceptance" is well-founded']
    upstream.script(*(Reply(value={"duties": [{"amount": 1, "quote": q}]}) for q in quotes))
    [duty] = duties("Terms.\r\n\r\nSo the buyer’s “accep-\r\ntance” is\r\n  well-\nfounded.")
    assert duty == {"amount": 1, "quote": quotes[1], "quote_line": 3}


def test_a_scan_has_no_text_to_check_against(configure, upstream):
    reply = Reply(value={"duties": [{"amount": 1, "quote": "Pay."}]})
    configure(reply, profile={"accepts": ["image"]}, split=None, quotes=["duties.quote"])
    Image.effect_noise((200, 200), 50).save("scan.pdf")
    assert "no text to check" in relay("run", "duties", "-f", "scan.pdf", exits=5).stderr
    assert upstream.requests == []
    assert duties("-f", "scan.pdf", "--allow-partial")[0]["quote_page"] is None


@pytest.mark.parametrize("name", ["scan.pdf", "scan.tiff"])
def test_scans_go_in_parts_of_pages(configure, upstream, name):
    configure(Reply(value={"duties": []}), profile={"accepts": ["image"]}, split="2 pages")
    first, *others = (Image.effect_noise((200, 200), 50 + n) for n in range(5))
    first.save(name, save_all=True, append_images=others)
    duties("-f", name, "--record", "calls.jsonl")
    duties("-f", name, "--replay", "calls.jsonl")
    assert sorted(json.dumps(r.body).count("data:image") for r in upstream.requests) == [1, 2, 2]


def test_a_pdf_goes_in_parts_as_a_pdf(configure, upstream):
    configure(Reply(value={"duties": []}), 16_000, profile={"accepts": ["pdf"]})
    write_pdf("long.pdf", contract(16)[0])
    duties("-f", "long.pdf", "--record", "calls.jsonl")
    duties("-f", "long.pdf", "--replay", "calls.jsonl")
    assert [json.dumps(r.body).count("data:application/pdf") for r in upstream.requests] == [1] * 4


def test_each_part_of_a_long_pdf_has_its_own_pages(configure, upstream):
    configure(Reply(value={"duties": []}), profile={"accepts": ["pdf"]}, split="30 pages")
    write_pdf("long.pdf", [f"Page {number} is here." for number in range(450)])
    duties("-f", "long.pdf")
    sent = (re.search(r'pdf;base64,([^"]+)', json.dumps(r.body))[1] for r in upstream.requests)
    pages = (page for part in sent for page in PdfDocument(b64decode(part)))
    numbers = [int(page.get_textpage().get_text_range().split()[1]) for page in pages]
    assert sorted(numbers) == list(range(450))


def test_texts_are_merged_in_rounds_until_they_fit(configure):
    def summarise(request):
        found = dict.fromkeys(re.findall(r"pay (\d+)", asked(request)))
        return Reply(" ".join(f"pay {each}" for each in found) + " and so on." * 100)

    reader = configure(Reader(2500, summarise), 2500)
    rng = random.Random(1)
    lines = (" ".join([*(sentence(rng) for _ in range(30)), fact(n)]) for n in range(50))
    summary = relay("run", "summarise", "--split", "auto", stdin="\n\n".join(lines)).stdout
    assert re.findall(r"\d+", summary) == [str(n) for n in range(50)]
    assert sum("Make one answer" in each for each in reader.read) > 2


def test_answers_that_never_shrink_are_an_error(configure):
    configure(Reader(2500, lambda request: Reply(asked(request))), 2500)
    text_file(8)
    failed = relay("run", "summarise", "-f", "long.txt", "--split", "auto", exits=5)
    assert "no shorter" in failed.stderr


def test_a_translation_is_joined_with_nothing_lost_or_repeated(configure):
    reader = configure(Reader(4000, lambda request: Reply(asked(request).upper())), 4000)
    text = "\n\n".join(contract(20)[0])
    assert relay("run", "translate", "--split", "auto", stdin=text).stdout == f"{text.upper()}\n"
    assert len(reader.read) > 5


def test_a_typed_question_goes_with_every_part(configure):
    reader = configure(Reader(answer=lambda _: Reply("None.")), 4000)
    text_file(20)
    relay("run", "What are the risks?", "-f", "long.txt", "--split", "auto")
    assert len(reader.read) > 3
    assert all("What are the risks?" in each for each in reader.read)


def test_a_recipe_combines(configure):
    def answer(request):
        text = asked(request)
        return Reply(value={"n": text.count("note")}) if "Count" in text else Reply("note")

    count = {"prompt": "Count. {{ input }}", "schema": {"properties": {"n": {"type": "integer"}}}}
    reader = configure(Reader(answer=answer), 4000, {"count": count}, schema=None, combine="count")
    text_file(20)
    value = json.loads(relay("run", "duties", "-f", "long.txt").stdout)
    assert value == {"n": len(reader.read) - 1}
    assert json.loads(relay("run", "duties", "Short.").stdout) == {"n": 1}


def test_a_folder_of_contracts_becomes_a_sheet(configure, snapshot):
    configure(Reader(4000), 4000, split=None)
    Path("contracts").mkdir()
    pages, planted = contract(12)
    write_pdf("contracts/a.pdf", pages)
    Path("contracts/b.txt").write_text(f"Terms.\n{fact(3)}")
    command = ["run", "duties", "--each", "contracts", "--split", "auto", "--quote", "duties.quote"]
    preview = relay(*command, "--dry-run")
    assert [len(line.get("parts", [])) > 1 for line in json_lines(preview.stdout)] == [True, False]
    done = relay(*command, "--explode", "duties", "-o", "duties.csv")
    *first, last = csv.DictReader(Path("duties.csv").read_text().splitlines())
    assert {int(r["duties.amount"]): int(r["duties.quote_page"]) for r in first} == planted
    assert last["duties.quote_line"] == "2"
    assert steady(preview.stderr + done.stderr + relay(*command, "--dry-run").stderr) == snapshot


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["duties", "--split", "big"], "auto, a number of tokens"),
        (["duties", "--quote", "duties.qoute"], "Did you mean 'quote'?"),
        (["duties", "--quote", "duties"], "is no text"),
        (["ask", "--quote", "quote"], "needs a schema"),
        (["translate", "--split", "auto", "--schema", '{"type": "object"}'], "joins texts"),
    ],
)
def test_mistakes_are_refused_before_any_call(configure, upstream, options, cause):
    configure(Reader())
    assert cause in relay("run", *options, stdin="Text.", exits=2).stderr
    assert upstream.requests == []


async def test_a_class_gets_the_places_from_python(configure):
    class Duty(pydantic.BaseModel):
        amount: int
        quote: str
        quote_line: int | None = None

    class Duties(pydantic.BaseModel):
        duties: list[Duty]

    configure(Reader(4000), 4000)
    planted = text_file(20)
    async with Project() as project:
        result = await project.run(
            "duties", files=["long.txt"], schema=Duties, quotes=["duties.quote"]
        )
    assert sorted(duty.amount for duty in result.output.duties) == planted
    assert [duty.quote_line for duty in result.output.duties] == [
        duty.amount // 10 for duty in result.output.duties
    ]


def test_an_eval_scores_the_whole_answer(configure):
    configure(Reader(4000), 4000)
    gold = json.dumps([{"amount": amount} for amount in text_file()])
    with Path("gold.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["name", "duties"], ["long.txt", gold]])
    scoring = ["--each", "gold.csv", "--attach", "name", "--expect", "duties", "--json"]
    assert json.loads(relay("eval", "duties", *scoring).stdout)["passed"] == 1
