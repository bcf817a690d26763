"""Finding the fields that a schema has gained since some answers were given."""

from collections.abc import Iterable, Iterator

from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema

_Path = tuple[str | None, ...]
"""The names that lead to a field. `None` stands for an array's items."""


def has_new_field(schema: JsonSchema, before: JsonSchema | None, answers: Iterable[object]) -> bool:
    """Whether `schema` has a field that no answer has, and that the schema `before` lacked."""
    shape, earlier = Shape(schema), Shape(before or {})
    is_given: dict[_Path, bool] = {}
    for answer in answers:
        for path, given in _fields(answer, shape.root, shape, ()):
            is_given[path] = given or is_given.get(path, False)
    return any(not given and not _declares(earlier, path) for path, given in is_given.items())


def _fields(value: object, node: object, shape: Shape, path: _Path) -> Iterator[tuple[_Path, bool]]:
    """Yield each field that a value could have, and whether it does."""
    schema = shape.resolved(node)
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, schema.get("items"), shape, (*path, None))
    elif isinstance(value, dict):
        for name, own in schema.get("properties", {}).items():
            yield (*path, name), name in value
            yield from _fields(value.get(name), own, shape, (*path, name))


def _declares(shape: Shape, path: _Path) -> bool:
    node: object = shape.root
    for name in path:
        schema = shape.resolved(node)
        node = schema.get("items") if name is None else schema.get("properties", {}).get(name)
    return node is not None
