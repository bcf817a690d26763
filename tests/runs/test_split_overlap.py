"""What two parts both give because they overlap comes once, and all else is kept."""

import pytest

from relaycli.files.documents.parts import Document, Page, Span
from relaycli.runs.tasks.split.overlap import Overlap
from relaycli.runs.tasks.split.quotes import QuoteFields

BEFORE = "Ada pays the rent. Bo paints the hall. "
SHARED = "Cy feeds the cat twice a day. Di locks up. "
AFTER = "Ed mows the lawn. Ada pays the rent. "
SCHEMA = {"properties": {"duties": {"items": {"properties": {"quote": {"type": "string"}}}}}}


def without_repeats(first, second, before=BEFORE, shared=SHARED):
    """Return the items that remain of two parts, of which both have the `shared` text."""
    document = Document([Page(before + shared + AFTER)])
    earlier, later = Span(0, len(before + shared)), Span(len(before), document.whole.end)
    values = [{"duties": list(first)}, {"duties": list(second)}]
    quotes = QuoteFields(["duties.quote"], SCHEMA)
    for value, span in zip(values, (earlier, later), strict=True):
        quotes.locate(value, document, span)
    Overlap(document, earlier, later.start).drop_repeats(*values)
    return values[0]["duties"] + values[1]["duties"]


def quoted(*quotes):
    return [{"quote": quote} for quote in quotes]


@pytest.mark.parametrize("short", ["Cy feeds the cat", "the cat twice a day", "feeds"])
def test_of_two_quotes_of_one_place_the_fuller_is_kept(short):
    full = quoted("Cy feeds the cat twice a day")
    assert without_repeats(quoted(short), full) == full
    assert without_repeats(full, quoted(short)) == full


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Ada pays the rent", "Ada pays the rent"),
        ("Cy feeds the cat", "Di locks up"),
        ("Di locks up", "Cy feeds the cat"),
    ],
)
def test_quotes_of_different_places_are_both_kept(first, second):
    assert without_repeats(quoted(first), quoted(second)) == quoted(first, second)


def test_one_quote_cancels_only_one_and_the_closest():
    wide, cy, di = quoted("Cy feeds the cat twice a day. Di locks", "Cy feeds the cat", "Di locks")
    assert without_repeats([wide], [di, cy]) == [wide, di]
    assert without_repeats([di, cy], [wide]) == [di, wide]


def test_two_items_of_one_quote_are_paired_with_their_equals():
    cat, day = ({"quote": "Cy feeds the cat twice a day", "about": each} for each in ("cat", "day"))
    assert without_repeats([cat], [day, cat]) == [cat, day]


def test_an_item_with_no_quote_is_dropped_only_if_the_overlap_has_its_words():
    assert without_repeats(["Ada", "Cy"], ["Cy", "Ed", "Ada"]) == ["Ada", "Cy", "Ed", "Ada"]


@pytest.mark.parametrize(("given", "repeats"), [(1, 1), (4, 1), (8, 2), (20, 5)])
def test_items_in_the_models_own_words_are_dropped_by_the_overlaps_share(given, repeats):
    kept = without_repeats(["chore"] * given, ["chore"] * 10, before=SHARED * 3)
    assert len(kept) == given + 10 - repeats
