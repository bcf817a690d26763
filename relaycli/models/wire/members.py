"""Reading JSON from a peer, which may be of any shape."""

from typing import TypeVar

from relaycli.core.plumbing.jsontext import JsonObject

_T = TypeVar("_T")


class WireError(ValueError):
    """JSON that is not of the format's shape."""


def member(container: object, name: str, kind: type[_T]) -> _T:
    """A member of a JSON object. One that is absent or null reads as the empty `kind`."""
    if not isinstance(container, dict):
        raise WireError(f"expected an object that may hold '{name}'")
    value = container.get(name)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise WireError(f"'{name}' has the wrong type ({type(value).__name__})")
    return value


def amount(container: object, name: str) -> float | None:
    """Read a usage figure. A nonsensical one is `None`, and does not fail a good answer."""
    value = container.get(name) if isinstance(container, dict) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if 0 <= value < 2**53 else None


def count(container: object, name: str) -> int | None:
    """Like `amount`, for a whole number."""
    value = amount(container, name)
    return None if value is None else int(value)


def object_arguments(arguments: object) -> JsonObject:
    """Return a call's arguments, or `{}` if they are not an object: providers refuse any other."""
    return arguments if isinstance(arguments, dict) else {}
