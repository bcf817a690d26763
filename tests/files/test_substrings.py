"""The index through which many quotes are found in a long text."""

import random

import pytest

from relaycli.files.documents.substrings import Substrings


@pytest.mark.parametrize("letters", ["a", "ab", "abcdefgh字"])
def test_it_finds_what_a_plain_search_finds(letters):
    dice = random.Random(letters)
    text = "".join(dice.choices(letters, k=300)) * 2 + "end"
    substrings = Substrings(text)
    for _ in range(400):
        start = dice.randrange(len(text))
        wanted = text[start : start + dice.randint(1, 60)] + dice.choice(["", "", "a"])
        expected = [at for at in range(len(text)) if text.startswith(wanted, at)]
        assert substrings.starts_of(wanted) == expected
