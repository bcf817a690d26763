"""Numbers as a workbook shows them, such as 15% or €9.00."""

import operator
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from relaycli.core.plumbing.quantity import unit_in

_SECTION = re.compile(r'(?:^|;)((?:"[^"]*"|\\.|[_*].|[^;])*)')
_PIECE = re.compile(
    r"""
    "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^\]-]*)[^\]]*\]
    | \[(?P<comparison><=|>=|<>|<|>|=)\s*(?P<bound>-?\d+(?:\.\d+)?)\]
    | \[[^\]]*\] | [_*].
    | (?P<digits>
        (?i:general)
        | (?:[#0?][#0?,]*+\\?\ )?[#0?]++/[#0?\d]+
        | (?:[#0?][#0?,.]*|\.[#0?]+)(?:[Ee][+-][0#]+)?
    )
    | (?P<bare>.)
    """,
    re.VERBOSE,
)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_WIDE = Context(prec=400, rounding=ROUND_HALF_UP)


class _Section(NamedTuple):
    """One of a format's alternatives, which semicolons separate."""

    patterns: list[str]
    """Its runs of digit places. A mask, such as a telephone number's, has several."""
    texts: list[str]
    """What stands before, between and after those."""
    percent_signs: int
    comparison: str
    bound: float

    def scaled(self, value: float) -> Decimal:
        exact = Decimal(value if isinstance(value, int) else f"{value:.15g}")
        return abs(exact).scaleb(2 * self.percent_signs)

    def around(self, figure: str) -> str:
        return (self.texts[0] + figure + self.texts[-1]).strip()


def formatted(value: float, number_format: str) -> str | None:
    """Return a number as its format shows it, or `None` if that is the plain number."""
    sections = _sections(number_format)
    if not sections:
        return None
    section, sign = _section_for(value, sections)
    if not section.patterns:
        return sign + section.texts[0].strip()
    pattern, *others = section.patterns
    if others or pattern.lower() == "general":
        return with_unit(value, number_format)
    return sign + section.around(_rounded(section.scaled(value), pattern))


def with_unit(value: float, number_format: str) -> str | None:
    """Return a number with all its digits and its format's unit, or `None` if that has none."""
    sections = _sections(number_format)
    if not sections:
        return None
    section, sign = _section_for(value, sections)
    shows_zero = any("0" in pattern for pattern in section.patterns)
    if value == 0 and not shows_zero and "-" in "".join(section.texts):  # An accountant's dash.
        section = sections[0]
    label = section.around("")
    if not unit_in(label):
        return None
    if not section.patterns:  # A word stands for the number.
        return sign + section.texts[0].strip()
    number, pattern = section.scaled(value), section.patterns[0]
    if len(section.patterns) > 1 or re.search("[/Ee]", pattern):
        pattern = "0"
    # A sheet in thousands is scaled only where the cell itself says so, as in 1.5M.
    if any(map(str.isalpha, section.texts[-1])):
        number = _in_thousands(number, pattern)
    places = max(-int(number.normalize().as_tuple().exponent), 0)
    whole, _, fraction = pattern.rstrip(",").partition(".")
    grouped = ",0" if "," in whole else "0"
    return sign + section.around(_digits(number, grouped, fraction.ljust(places, "#")))


def shows_sign_by_colour(number_format: str) -> bool:
    """Whether a negative number reads like a positive one, as in `0.00;[Red]0.00`."""
    sections = _sections(number_format)
    return len(sections) > 1 and _look_alike(sections[0], sections[1])


def _look_alike(one: _Section, other: _Section) -> bool:
    same_text = "".join(one.texts).split() == "".join(other.texts).split()
    return same_text and one.patterns == other.patterns


def _section_for(value: float, sections: list[_Section]) -> tuple[_Section, str]:
    """Return the section that shows a number, and the minus that it needs, if any."""
    first = sections[0]
    section, has_own_sign = first, False
    if any(each.comparison for each in sections):
        section = next((each for each in sections if _applies(each, value)), first)
        has_own_sign = section.comparison in ("<", "<=") and section.bound <= 0
    elif value < 0 and len(sections) > 1:
        section, has_own_sign = sections[1], True
    elif value == 0 and len(sections) > 2:
        section = sections[2]
    if not (section.patterns or section.texts[0].strip()):  # It would show nothing.
        section = first
    if section.patterns and section is not first and _look_alike(section, first):
        has_own_sign = False
    is_signed = has_own_sign and (section is not first or bool(first.comparison))
    return section, "-" if value < 0 and not is_signed else ""


def _applies(section: _Section, value: float) -> bool:
    return not section.comparison or _COMPARISONS[section.comparison](value, section.bound)


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[_Section]:
    """Parse the sections that are for numbers. There are none if the first shows nothing."""
    sections = list(filter(None, map(_section, _SECTION.findall(number_format))))
    if sections and (sections[0].patterns or sections[0].texts[0].strip()):
        return sections
    return []


def _section(code: str) -> _Section | None:
    patterns, texts, percent_signs = list[str](), [""], 0
    comparison, bound = "", 0.0
    for piece in _PIECE.finditer(code):
        if piece["bare"] == "@":  # The section is for text.
            return None
        if piece["digits"]:
            patterns.append(piece["digits"])
            texts.append("")
        if piece["comparison"]:
            comparison, bound = piece["comparison"], float(piece["bound"])
        percent_signs += piece["bare"] == "%"
        texts[-1] += piece["quoted"] or piece["escaped"] or piece["currency"] or piece["bare"] or ""
    return _Section(patterns, texts, percent_signs, comparison, bound)


def _rounded(number: Decimal, pattern: str) -> str:
    if "/" in pattern:
        return _fraction(number, pattern)
    pattern, _, exponent = pattern.upper().partition("E")
    whole, _, fraction = pattern.rstrip(",").partition(".")
    if not exponent:
        return _digits(_in_thousands(number, pattern), whole, fraction)
    step = len(whole) or 1
    power = Decimal(f"{number:.{len(fraction)}e}").adjusted() // step * step if number else 0
    return f"{_digits(number.scaleb(-power), whole, fraction)}E{power:+0{len(exponent)}}"


def _in_thousands(number: Decimal, pattern: str) -> Decimal:
    """Each comma at the end of a pattern drops three digits."""
    return number.scaleb(-3 * (len(pattern) - len(pattern.rstrip(","))))


def _digits(number: Decimal, whole: str, fraction: str) -> str:
    """Round a number to the places that stand before and after a pattern's point."""
    rounded = _WIDE.quantize(number, Decimal(1).scaleb(-len(fraction)))
    before, _, after = f"{rounded:{',' if ',' in whole else ''}f}".partition(".")
    after = after.rstrip("0").ljust(fraction.count("0"), "0")
    return before.lstrip("0").rjust(whole.count("0"), "0") + (f".{after}" if after else "")


def _fraction(number: Decimal, pattern: str) -> str:
    places = pattern.partition("/")[2]
    if places.isdigit() and int(places):
        denominator = int(places)
    else:
        denominator = Fraction(number).limit_denominator(10 ** len(places) - 1).denominator
    numerator = round(number * denominator)
    if " " not in pattern:
        return f"{numerator}/{denominator}"
    whole, rest = divmod(numerator, denominator)
    if not rest:
        return str(whole)
    return f"{whole or ''} {rest}/{denominator}".strip()
