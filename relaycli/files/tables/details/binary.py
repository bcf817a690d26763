"""What .xls and .xlsb files encode alike: short numbers, and formulas as tokens."""

import re
import struct

from relaycli.files.tables.details.details import Details

# An optional constant, a range, and then SUM in either of its forms, or SUBTOTAL.
_SUM = re.compile(
    rb"(?:\x1e..)?[\x25\x45\x65](.{8}|.{12})"
    rb"(?:\x19\x10..|[\x22\x42\x62]\x01\x04\x00|(?P<subtotal>[\x22\x42\x62]\x02\x58\x01))",
    re.DOTALL,
)
_COLUMN_BITS = 0x3FFF


def short_number(packed: int) -> float:
    """Decode an RK number, from a signed 32-bit integer."""
    if packed & 2:
        number = float(packed >> 2)
    else:
        (number,) = struct.unpack("<d", struct.pack("<ii", 0, packed & ~3))
    return number / 100 if packed & 1 else number


def add_formula(details: Details, row: int, column: int, tokens: bytes) -> None:
    """Take note of a formula, if it is a sum of one column."""
    found = _SUM.fullmatch(tokens)
    if not found:
        return
    first, last, left, right = struct.unpack("<HHHH" if len(found[1]) == 8 else "<IIHH", found[1])
    if left & _COLUMN_BITS == right & _COLUMN_BITS:
        summed = (first + 1, last + 1, left & _COLUMN_BITS)
        details.add_sum(row, column, summed, is_subtotal=bool(found["subtotal"]))
