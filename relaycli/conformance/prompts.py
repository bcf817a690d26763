"""The words of probes. Fresh random values keep a canned or cached reply from passing."""

import math
import secrets

_WORDS = ("amber", "cedar", "delta", "lemon", "maple", "olive", "river", "stone", "tiger", "wagon")
_SENTENCE = (
    "The day was long and the road went on past the old mill to the sea where the boats lay."
)


def fresh_code() -> str:
    """Return a random code word, which a small model can copy."""
    return f"{secrets.choice(_WORDS)}{1000 + secrets.randbelow(9000)}"


def filler(words: int) -> str:
    """Return at least this many words of filler text, at about one token a word."""
    return " ".join([_SENTENCE] * math.ceil(words / len(_SENTENCE.split())))


def fresh_numbers(steps: int) -> range:
    """Return a run of numbers that starts at random."""
    first = 100 + secrets.randbelow(800)
    return range(first, first + steps + 1)


def counting(numbers: range) -> str:
    """Return a prompt whose answer is known, and as long as need be."""
    return (
        f"Count from {numbers[0]} to {numbers[-1]}. Write every number, with a space after each"
        " one. Do not leave any out, do not shorten the list, do not stop early, and do not write"
        " anything else before it or after it."
    )
