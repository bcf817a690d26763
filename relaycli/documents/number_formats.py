"""Numbers as a workbook shows them, such as 15% or €9.00."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

_PIECES = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|([#0?][#0?,.]*|\.[#0?]+)|(.)'
)
_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])*')
# Conditions, fractions, powers of ten and text are shown as their plain value.
_UNSUPPORTED = re.compile(r"(?i)\[[<>=]|[#0?]\s*/\s*[#0?\d]|E[+-][0#]|general|^@$")
_WIDE = Context(prec=400, rounding=ROUND_HALF_UP)


class Formatted(NamedTuple):
    """A cell's number, and the text that its format displays."""

    value: object
    shown: str

    @property
    def has_unit(self) -> bool:
        """Whether it shows a unit, and not only other digits."""
        return re.search(r"[^\d\s.,()+-]", self.shown) is not None


def formatted(value: float, number_format: str) -> str | None:
    """Return a number as its format shows it, or `None` if that is the plain number."""
    if not (sections := _sections(number_format)):
        return None
    at = 0  # The sections are for positive numbers, negative ones and zero.
    if value < 0 and len(sections) > 1:
        at = 1
    elif value == 0 and len(sections) > 2:
        at = 2
    pieces = _PIECES.findall(sections[at])
    if sum(bool(digits) for *_, digits, _ in pieces) > 1:  # A mask, such as a telephone number's.
        return None
    number = abs(Decimal(f"{value:.15g}")) * 100 ** sum(bare == "%" for *_, bare in pieces)
    texts = (
        _digits(number, digits) if digits else quoted + escaped + currency + bare
        for quoted, escaped, currency, digits, bare in pieces
    )
    is_unsigned = not at or shows_sign_by_colour(number_format)
    return ("-" if value < 0 and is_unsigned else "") + "".join(texts).strip()


def shows_sign_by_colour(number_format: str) -> bool:
    """Whether a negative number reads like a positive one, as in `0.00;[Red]0.00`."""
    plain = _sections(re.sub(r"\[[^$\]]*\]|_.|\\? ", "", number_format))
    return len(plain) > 1 and plain[0] == plain[1]


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[str]:
    if not number_format or _UNSUPPORTED.search(re.sub(r'"[^"]*"', "", number_format)):
        return []
    return [section for section in _SECTION.findall(number_format) if section]


def _digits(number: Decimal, pattern: str) -> str:
    bare = pattern.rstrip(",")  # Each comma at the end drops three digits.
    whole, _, fraction = bare.partition(".")
    scaled = number.scaleb(-3 * (len(pattern) - len(bare)))
    rounded = _WIDE.quantize(scaled, Decimal(1).scaleb(-len(fraction)))
    before, _, after = f"{rounded:{',' if ',' in whole else ''}f}".partition(".")
    after = after.rstrip("0").ljust(fraction.count("0"), "0")
    return before.lstrip("0").rjust(whole.count("0"), "0") + (f".{after}" if after else "")
