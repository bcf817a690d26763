"""What a server says of an account's rate limits."""

from typing import Literal, NamedTuple

Unit = Literal["requests", "tokens"]


class Allowance(NamedTuple):
    """One limit, as it stood when a request arrived."""

    unit: Unit
    limit: float
    remaining: float
    seconds_to_full: float
