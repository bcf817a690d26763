"""Finding quotes: every passage that was copied, and no part of a word or a number."""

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
    ],
)
def test_a_part_of_a_word_or_a_number_is_not_found(source, quote):
    assert found(source, quote) == []
