"""Numbers as people and spreadsheets write them, in any locale."""

import re
from decimal import Decimal

MAX_LENGTH = 100
"""No longer text is read as a number."""

_CURRENCY = (
    r"(?:(?:US|[ACRS]|AU|CA|HK|NZ)?\$|[£¥฿\u20a0-\u20c0]|kr\.?|zł|Kč|Ft|円|元"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN)"
)
_AMOUNT = re.compile(
    rf"(?P<sign>[+-]?)(?:{_CURRENCY} *(?P<inner_sign>-?))? *"
    r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.])?)(?P<exponent>[eE][+-]?\d{1,3})?"
    rf" *(?:(?P<percent>%)|{_CURRENCY})?"
)
# Other forms of the minus sign, the space and the apostrophe, and Arabic's separators.
_PLAIN_SIGNS = str.maketrans("\u2212\xa0\u202f\u2009\u2019\u066b\u066c", "-   '.'")
# India groups by two, except for the last three digits.
_WHOLE_BEFORE_POINT = r"(?!0)\d{1,3}([,' ]\d{3})+|(?!0)\d\d?(,\d\d)+,\d{3}|\d+"
_WHOLE_BEFORE_COMMA = r"(?!0)\d{1,3}([.' ]\d{3})+|\d+"
_DIGITS = {
    ".": re.compile(rf"({_WHOLE_BEFORE_POINT})(\.\d*)?|\.\d+"),
    ",": re.compile(rf"({_WHOLE_BEFORE_COMMA})(,\d+)?|,\d+"),
}


def _parse(text: str, decimal_mark: str) -> Decimal | None:
    text = text.translate(_PLAIN_SIGNS)
    if text.startswith("(") and text.endswith(")"):  # An accountant's minus.
        text = f"-{text[1:-1]}"
    amount = _AMOUNT.fullmatch(text)
    if not amount or not _DIGITS[decimal_mark].fullmatch(amount["digits"]):
        return None
    digits = re.sub(rf"[^\d{decimal_mark}]", "", amount["digits"]).replace(",", ".")
    exponent = int(amount["exponent"][1:]) if amount["exponent"] else 0
    if amount["percent"]:
        exponent -= 2
    sign = amount["inner_sign"] or amount["sign"]
    return Decimal(f"{sign}{digits}e{exponent}")


def readings(text: str) -> tuple[Decimal | None, Decimal | None]:
    """Return a text's number if `.` is the decimal mark, and its number if `,` is."""
    text = text.strip()
    if len(text) > MAX_LENGTH:
        return None, None
    return _parse(text, "."), _parse(text, ",")


def parse_number(text: str, *, decimal_comma: bool = False) -> Decimal | None:
    """Read a number, if the text is one. `decimal_comma` decides a text such as `1,234`."""
    with_point, with_comma = readings(text)
    if with_point is None or (decimal_comma and with_comma is not None):
        return with_comma
    return with_point
