"""Reading the fields of an answer from its schema."""

from contextlib import suppress

from relaycli.core.errors import ModelInvocationError
from relaycli.core.schemas.plain import DEFINITIONS, plain_schema
from relaycli.core.types import JsonSchema


class Shape:
    """A view of a schema that resolves `$ref`, merges `allOf` and drops the null from unions."""

    def __init__(self, schema: JsonSchema) -> None:
        self._definitions: dict[str, JsonSchema] = {}
        self.root = schema
        with suppress(ModelInvocationError):
            self.root = plain_schema(schema, self._definitions)
        own = schema.get("properties") or {}
        merged = self.root.get("properties", {})
        names = [*own, *(merged if schema.keys() & {"allOf", "$ref"} else ())]
        self.properties = {name: merged.get(name, own.get(name)) for name in names}

    def resolved(self, schema: object) -> JsonSchema:
        for _ in range(2 * len(self._definitions) + 2):  # A definition may refer to itself.
            if not isinstance(schema, dict):
                break
            branches = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
            if "$ref" in schema:
                schema = self._definitions.get(schema["$ref"].removeprefix(DEFINITIONS))
            elif len(branches) == 1:
                schema = branches[0]
            elif isinstance(kinds := schema.get("type"), list) and len({*kinds, "null"}) == 2:
                return schema | {"type": next(kind for kind in kinds if kind != "null")}
            else:
                return schema
        return {}
