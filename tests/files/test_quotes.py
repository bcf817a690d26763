"""Finding quotes: every passage that was copied, and no part of a word or a number."""

import os
import random
import re
import unicodedata

import pytest

from relaycli.files.documents.excerpts import document_of
from relaycli.files.documents.quotes import QuoteFinder

BILL = """Harbour Supplies
Order 4471
Rope, 12 m.
30 cleats
- Paint, blue
--- Paid by card ---
Refund -$15.00
Credit 80.00-
-7 in stock
Sold to Smith-
Thank you
.5 litres left"""


def found(source, quote):
    document = document_of(source, [], takes_pdf=False)
    places = QuoteFinder(document, document.whole).places(quote)
    return [document.text[start:end] for start, end in places]


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_every_line_is_found(line_break):
    source = BILL.replace("\n", line_break)
    assert [line for line in BILL.splitlines() if found(source, line) != [line.rstrip(".")]] == []


@pytest.mark.parametrize(("first", "second"), [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize("text", ["Le café est fermé", "계약 을 해지한다"])
def test_either_unicode_form_is_found(text, first, second):
    written = unicodedata.normalize(first, text)
    assert found(f"Note\n{written}", unicodedata.normalize(second, text)) == [written]


@pytest.mark.parametrize(
    ("source", "quote"),
    [
        ("It is un-\nlawful to moor", "lawful to moor"),
        ("IT IS UN-\nLAWFUL TO MOOR", "LAWFUL TO MOOR"),
        ("They may re-\nsign", "They may re"),
        ("A fee of 2\u00a0500 francs", "A fee of 2"),
        ("A fee of 2\u00a0500 francs", "500 francs"),
        ("料金は２５００円", "料金は２５"),
        ("料金は２，５００円", "５００円"),
        ("Add .25 litres", "25 litres"),
        ("Add 25 litres", ".25 litres"),
        ("Add 1.25 litres", ".25 litres"),
        ("Balance -$40 today", "$40 today"),
        ("Balance -40 today", "40 today"),
        ("Balance 40 today", "-40 today"),
        ("Balance 40", "Balance 40-"),
        ("Fee - 50.00", "Fee -50.00"),
        ("Rooms 1, 250 euros", "1,250 euros"),
        ("Total 5. 25 items", "Total 5.25"),
        ("Balance -$ 50", "$ 50"),
        ("共3万5000元", "5000元"),
        ("合计300万元", "合计300"),
        ("一千五百元", "五百元"),
    ],
)
def test_a_part_of_a_word_or_a_number_is_not_found(source, quote):
    assert found(source, quote) == []


WORDS = [
    *(
        "Total",
        "due:",
        "net",
        "(gross)",
        "rent,",
        "well-kept",
        "don't",
        "–",
        "-",
        "§",
        "50%",
        "No.",
    ),
    *("café", "Straße", "İstanbul", "ﬁnal", "ΟΔΟΣ", "оплата", "درهم", "שקל", "रुपये", "合計", "금액"),
    *("ค่าเช่า", "“so”", "A/B", "*", "|", "#7", "x_y", "e.g.", "…", "2026-03-01", "10:30", "[1]"),
]
AMOUNTS = [
    *(
        "7",
        "480.00",
        "1,250.50",
        "1.250,50",
        "12'000",
        "1\u202f000\u202f000",
        "-15.00",
        "$30",
        ".5",
    ),
    *("１００００", "١٠٠٬٠٠٠", "१२००", "9.99€", "(45.10)", "−8"),
]


def drawn_tokens(dice):
    tokens = dice.choices([*WORDS, *AMOUNTS], k=40)
    gaps = dice.choices([" ", "\n", "\r\n", "\n\n", "\t", "  "], [9, 4, 1, 1, 1, 1], k=40)
    return [token + gap for token, gap in zip(tokens, gaps, strict=True)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUOTE_SEEDS", "10"))))
def test_any_passage_of_whole_words_is_found(seed):
    dice = random.Random(seed)
    tokens = drawn_tokens(dice)
    source = unicodedata.normalize(dice.choice(["NFC", "NFD"]), "".join(tokens))
    for _ in range(100):
        start = dice.randrange(len(tokens))
        passage = "".join(tokens[start : start + dice.randint(1, 6)])
        assert found(source, passage), passage
        assert found(source, " ".join(passage.split())), passage


def changes_of(amount):
    """Yield the amount with a digit changed, lost or added, a mark moved, or another sign."""
    for at, letter in enumerate(amount):
        if letter.isdecimal():
            other = chr(ord(letter) + (1 if int(letter) < 9 else -1))
            yield amount[:at] + other + amount[at + 1 :]
            yield amount[:at] + letter + amount[at:]
        if letter.isdecimal() or letter in ".,-−":
            yield amount[:at] + amount[at + 1 :]
        if 0 < at < len(amount) and amount[at - 1].isdecimal() and letter.isdecimal():
            yield from (f"{amount[:at]}{mark}{amount[at:]}" for mark in ".,-")
    for length in range(1, len(amount)):
        for piece in (amount[:length], amount[length:]):
            if re.sub(r"\D", "", piece) != re.sub(r"\D", "", amount):
                yield piece
    if amount[0].isdecimal():
        yield from (f"-{amount}", f".{amount}")


@pytest.mark.parametrize("amount", AMOUNTS)
@pytest.mark.parametrize(("before", "after"), [("The fee is ", " in all"), ("料金は", "円です")])
def test_no_changed_amount_is_found(amount, before, after):
    source = f"Terms\n{before}{amount}{after}\nEnd"
    quotes = [
        quote
        for changed in changes_of(amount)
        if re.search(r"\d", changed)
        for quote in (changed, before + changed, changed + after, before + changed + after)
    ]
    assert [quote for quote in quotes if found(source, quote)] == []


def test_a_quote_is_placed_exactly_in_a_long_text_with_no_spaces():
    dice = random.Random(0)
    source = "".join(dice.choices(["字", "が", "한", "ที่", "文\u0301\u0323"], k=3000))
    starts = [match.start() for match in re.finditer("字", source)]
    for first in range(0, len(starts) - 20, 3):
        quote = source[starts[first] : starts[first + 20] + 1]
        assert found(source, quote) == [quote]
