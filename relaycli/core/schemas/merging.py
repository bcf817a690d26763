"""Making one value of the parts' values: lists are joined, and all else is a field to settle."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from relaycli.core.digest import canonical_json
from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.schemas.formats import derived_from
from relaycli.core.schemas.parts import (
    ABOUT_ALL_FIELDS,
    definitions_of,
    dereferenced,
    is_tuple,
    with_stable_references,
)
from relaycli.core.schemas.validation import violations
from relaycli.core.types import JsonSchema

Path = tuple[str, ...]
"""The names that lead to a value through objects. The answer itself has none."""

_WHOLE_ANSWER = "answer"


def value_at(value: object, path: Path) -> Any:
    """Return what a path leads to, or `None`."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def with_value_at(value: object, path: Path, new: object) -> Any:
    """Return a copy of `value` in which a path leads to `new`."""
    if not path:
        return new
    members = value if isinstance(value, dict) else {}
    return members | {path[0]: with_value_at(members.get(path[0]), path[1:], new)}


def leaves_in(value: object, path: Path = ()) -> Iterator[tuple[Path, object]]:
    """Yield the values that are no objects, and stand in no list."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from leaves_in(member, (*path, name))
    else:
        yield path, value


class Merger:
    """Sorts what the parts gave into lists and fields.

    An object inside the answer is one field, so that no two are mixed. It is opened only for the
    sake of its lists, and only if the parts' texts show that they speak of the same thing.
    """

    def __init__(self, schema: JsonSchema, values: Sequence[object]) -> None:
        self._original, self._root = schema, with_stable_references(schema)
        self._values = values
        self._lists = dict(self._lists_in(self._root, ()))

    @property
    def list_paths(self) -> list[Path]:
        """Those of all lists, also in objects that are settled whole."""
        return [path for path, _ in self._lists_in(self._root, (), opens_all=True)]

    def question(self) -> JsonSchema | None:
        """Return the schema of the fields, or `None` if the answer is only lists."""
        fields = self._without_lists(self._root, (), self._joined())
        if fields is None:
            return None
        if self._is_wrapped:
            fields = {k: v for k, v in fields.items() if k not in definitions_of(self._root)}
            properties = {_WHOLE_ANSWER: fields}
            fields = {"type": "object", "properties": properties, "required": [_WHOLE_ANSWER]}
        return derived_from(self._original, fields | definitions_of(self._root))

    def unanimous(self) -> JsonObject | None:
        """Return the answer to `question`, if the parts leave nothing to decide.

        Then each field has a value, and no part gives another. A number that two parts give may
        be one fact or two halves of a sum, so it is always left to decide.
        """
        question, answer = self.question(), JsonObject()
        if question is None:
            return {}
        for path in self._field_paths(self._root, (), self._joined()):
            given = [value for value in self._given(path) if not _is_void(value)]
            if len(_distinct(given)) != 1 or (len(given) > 1 and _has_number(given[0])):
                return None
            answer = with_value_at(answer, path or (_WHOLE_ANSWER,), given[0])
        return None if violations(answer, question) else answer

    def fields_in(self, answer: JsonObject) -> Any:
        """Return an answer to `question` in the shape that the parts' values have."""
        return answer.get(_WHOLE_ANSWER) if self._is_wrapped else answer

    def value(self, answer: JsonObject) -> Any:
        """Return the whole value, given the answer to `question`."""
        value = self.fields_in(answer)
        for path, items in self._joined().items():
            value = with_value_at(value, path, items)
        return self._in_order(value, self._root)

    @property
    def _is_wrapped(self) -> bool:
        return not self._is_object(self._root, ())

    def _given(self, path: Path) -> list[Any]:
        found = (value_at(value, path) for value in self._values)
        return [value for value in found if value is not None]

    def _is_object(self, node: object, path: Path) -> bool:
        given = self._given(path)
        if given:
            return all(isinstance(value, dict) for value in given)
        return "properties" in self._not_null(node)

    def _members(self, node: object, path: Path) -> JsonObject:
        """Return the schema of each property that is declared or given."""
        declared = self._not_null(node).get("properties", {})
        names = [*declared, *(name for value in self._given(path) for name in value)]
        return {name: declared.get(name, {}) for name in names if declared.get(name) is not False}

    def _lists_in(
        self, node: object, path: Path, *, opens_all: bool = False
    ) -> Iterator[tuple[Path, JsonSchema]]:
        schema, given = self._not_null(node), self._given(path)
        is_list = all(isinstance(value, list) for value in given)
        if (
            is_list
            and (given or dereferenced(node, self._root).get("type") == "array")
            and not is_tuple(schema)
        ):
            yield path, schema
        elif self._is_object(node, path) and (opens_all or not path or _are_one_thing(given)):
            for name, member in self._members(node, path).items():
                yield from self._lists_in(member, (*path, name), opens_all=opens_all)

    def _joined(self) -> dict[Path, list[Any]]:
        """Join each list. One that gets too long is a field, since items have to be chosen."""
        joined = {}
        for path, schema in self._lists.items():
            items = [item for value in self._given(path) for item in value]
            if schema.get("uniqueItems"):
                items = _distinct(items)
            if len(items) <= schema.get("maxItems", len(items)):
                joined[path] = items
        return joined

    def _field_paths(self, node: object, path: Path, lists: dict[Path, Any]) -> Iterator[Path]:
        if path in lists:
            return
        if not self._is_opened(node, path, lists):
            yield path
            return
        for name, member in self._members(node, path).items():
            yield from self._field_paths(member, (*path, name), lists)

    def _without_lists(self, node: object, path: Path, lists: dict[Path, Any]) -> Any:
        if not list(self._field_paths(node, path, lists)):
            return None
        if not _has_list_below(path, lists):
            return node if path else dereferenced(node, self._root)
        own = {k: v for k, v in self._not_null(node).items() if k not in ABOUT_ALL_FIELDS}
        own["properties"] = {}
        for name, member in self._members(node, path).items():
            rest = self._without_lists(member, (*path, name), lists)
            if rest is not None:
                own["properties"][name] = rest
        own["required"] = [name for name in own.get("required", ()) if name in own["properties"]]
        return own

    def _is_opened(self, node: object, path: Path, lists: dict[Path, Any]) -> bool:
        return _has_list_below(path, lists) if path else self._is_object(node, path)

    def _in_order(self, value: object, node: object) -> object:
        if not isinstance(value, dict):
            return value
        declared = self._not_null(node).get("properties", {})
        names = [name for name in [*declared, *value] if name in value]
        return {name: self._in_order(value[name], declared.get(name)) for name in names}

    def _not_null(self, node: object) -> JsonSchema:
        own = dereferenced(node, self._root)
        branches = [each for each in own.get("anyOf", ()) if each != {"type": "null"}]
        return dereferenced(branches[0], self._root) if len(branches) == 1 else own


def _has_list_below(path: Path, lists: dict[Path, Any]) -> bool:
    return any(each[: len(path)] == path for each in lists)


def _are_one_thing(objects: list[JsonObject]) -> bool:
    """Whether some of these objects say anything, and none has another text than the others."""
    texts: dict[str, str] = {}
    for each in objects:
        for name, value in each.items():
            is_text = isinstance(value, str) and value.strip()
            if is_text and texts.setdefault(name, value.strip()) != value.strip():
                return False
    return not all(map(_is_void, objects))


def _has_number(value: object) -> bool:
    """Whether a value has a digit anywhere. An amount may be written as text."""
    return any(re.search(r"\d", json_text(leaf)) for _, leaf in leaves_in(value))


def _is_void(value: object) -> bool:
    """Whether a part has said nothing."""
    if isinstance(value, dict):
        return all(map(_is_void, value.values()))
    return value in (None, "", [])


def _distinct(values: list[Any]) -> list[Any]:
    first: dict[str, Any] = {}
    for value in values:
        first.setdefault(canonical_json(value.strip() if isinstance(value, str) else value), value)
    return list(first.values())
