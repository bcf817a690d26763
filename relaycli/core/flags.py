"""Declaring an option's flag beside its keyword, so that both come from one line."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, get_args, get_origin


class Flag(NamedTuple):
    """How the command offers a keyword. It goes in the keyword's `Annotated` type."""

    help: str
    metavar: str | None = None
    names: str = ""
    """Its spellings, with spaces between. The default is the keyword with dashes."""
    takes: Any = None
    """The type to parse, if the keyword's own is more than the command line can give."""
    default: str | None = None
    min: int | None = None
    check: Callable[[str, Any], None] | None = None
    """Gets the keyword's name and value before a run is prepared. Raises for a bad one."""


def keyword_type(annotation: Any) -> Any:
    """Return a keyword's type without its flag."""
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[0]
    return annotation


def flags_of(group: type) -> dict[str, Flag]:
    """Return the flags that a `TypedDict` of options declares, by keyword."""
    annotations: dict[str, object] = group.__annotations__
    return {
        name: get_args(annotation)[1]
        for name, annotation in annotations.items()
        if get_origin(annotation) is Annotated
    }
