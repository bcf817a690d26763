"""Keeping a spreadsheet from running the text in a CSV file's cell as a formula."""

import re
from unicodedata import normalize

_SIGNS = ("+", "-", "@")
_REACHES_OUT = re.compile(
    r"""
    \|                                            # Another program: cmd|'/c calc'!A0
    | ![\w$']                                     # Another sheet or workbook.
    | [^\W\d][\d.]{0,9}\(                         # A function.
    | [-+@*/^&=<>(,;]\s*+[^\W\d][\w.]*+\s++\(     # A function, with a space after its name.
    """,
    re.VERBOSE,
)
_OPERAND = r"""[-+(\s]*+(?:[\d.]++(?:[Ee][-+]?\d++)?|\$?[A-Za-z]{1,3}\$?\d++|"[^"]*+")[)%\s]*+"""
_CALCULATION = re.compile(rf"{_OPERAND}(?:[-+*/^&=<>:]{{1,2}}{_OPERAND})*+")
_NUMBER = re.compile(r"[-+]\s*+[\d.]++(?:[Ee][-+]?\d++)?\s*+%?")
_TELEPHONE = re.compile(r"\+(?:[-\s()./]*+\d){7,}+")


def could_run(text: str) -> bool:
    """Whether a spreadsheet could run a text. A sign before a number or words does no harm."""
    bare = normalize("NFKC", text).strip()  # Some take full-width signs for plain ones.
    if bare.startswith("="):
        return True
    if not bare.startswith(_SIGNS) or _NUMBER.fullmatch(bare) or _TELEPHONE.fullmatch(bare):
        return False
    return bool(_REACHES_OUT.search(bare) or _CALCULATION.fullmatch(bare))


def escaped(text: str) -> str:
    """Put an apostrophe before text that could run."""
    return f"'{text}" if could_run(text) else text


def unescaped(text: str) -> str:
    """Remove the apostrophe that `escaped` adds."""
    return text[1:] if text.startswith("'") and could_run(text[1:]) else text
