"""A workbook's cells as they show. A file holds numbers, and formats that say what they mean."""

import re
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

from relaycli.core.plumbing.quantity import quantity
from relaycli.files.documents.number_formats import with_unit
from relaycli.files.tables.cells import MAX_EXACT_FLOAT

# A spreadsheet keeps 17 digits of a number, of which it shows 15.
SHOWN_DIGITS = 15

# A file escapes what XML cannot hold, and the underscore that starts such an escape.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|FFF[EF]|005F)_")
_PIECES = re.compile(r'"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].|(.)')
_BETWEEN_DIGITS = " -()/+"


def as_shown(value: object, number_format: str) -> object:
    """Return a number with its unit, a date with no time, and a code with its zeros."""
    match value:
        case bool():
            return value
        case str():
            return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
        case int() | float():
            return _number(value, number_format)
        case datetime():
            return value if _shows_time(number_format) else value.date()
    return value


def _number(value: float, number_format: str) -> object:
    number = _without_noise(value, number_format)
    if isinstance(number, int) and number >= 0 and (gaps := _digit_mask(number_format)):
        return _code(number, gaps)
    if number_format.lower() in ("", "general", "@"):
        return number
    return quantity(number, with_unit(number, number_format) or "", number_format)


def _without_noise(value: float, number_format: str) -> float:
    """Drop the digits that a spreadsheet does not show, and a whole number's fraction."""
    if isinstance(value, int) or (value.is_integer() and abs(value) <= MAX_EXACT_FLOAT):
        return int(value)
    text = f"{value:.{SHOWN_DIGITS}g}"
    shows_all_digits = "0" in number_format and "E+" not in number_format.upper()
    if float(text).is_integer() and (abs(value) < MAX_EXACT_FLOAT or shows_all_digits):
        return int(Decimal(text))
    return float(text)


def _code(whole: int, gaps: list[str]) -> str:
    places = len(gaps) - 1
    digits = f"{whole:0{places}}"
    # Digits beyond the mask go ahead of its first place.
    filled = [digits[: len(digits) - places + 1], *digits[len(digits) - places + 1 :], ""]
    return "".join(gap + digit for gap, digit in zip(gaps, filled, strict=True))


@lru_cache(maxsize=256)
def _digit_mask(number_format: str) -> list[str]:
    """For a format such as `00000` or `"A-"000`, the text around each digit."""
    gaps = [""]
    for quoted, escaped, bare in _PIECES.findall(number_format.partition(";")[0]):
        if bare == "0" or (bare == "#" and len(gaps) > 1):
            gaps.append("")
        elif bare and bare not in _BETWEEN_DIGITS:
            return []
        else:
            gaps[-1] += quoted + escaped + bare
    return gaps if len(gaps) > 2 else []


@lru_cache(maxsize=256)
def _shows_time(number_format: str) -> bool:
    return any(bare in tuple("hHsS") for _, _, bare in _PIECES.findall(number_format))
