"""The key of a row's answers. It has a file of its own, since a lone call imports no cache."""

from typing import NamedTuple


class RowKey(NamedTuple):
    """What a row's answers are kept under."""

    digest: str
    """Of the row's first request."""
    occurrence: int
    """How many equal rows came before it, unless they share one answer."""
