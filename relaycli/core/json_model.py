"""The base of the values that are snake_case in Python, and camelCase as JSON."""

from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from relaycli.core.plumbing.jsontext import JsonObject

_T = TypeVar("_T")

# `None` stands for an absent key, since a default would change the digest.
Omittable = Annotated[_T | None, Field(exclude_if=lambda value: value is None)]
# Left out of the JSON form, and so of the digest.
NotSerialized = Annotated[_T, Field(exclude=True, repr=False)]


def empty(kind: Callable[[], object], alias: str | None = None) -> Any:
    """Default a field to a new list or dict. Reading a builtin's signature would delay start-up."""
    return Field(default_factory=lambda: kind(), alias=alias)


class JsonModel(BaseModel):
    """An immutable value that takes either spelling of its fields and keeps unknown ones."""

    model_config = ConfigDict(
        frozen=True,
        extra="allow",
        alias_generator=to_camel,
        validate_by_name=True,
        defer_build=True,
    )

    def to_json(self) -> JsonObject:
        """Return the JSON form: camelCase keys, without the optional fields that are `None`."""
        return self.model_dump(by_alias=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these fields changed. The new values are not validated."""
        return self.model_copy(update=changes)


def faults_of(error: ValidationError, *root: str) -> list[str]:
    """Describe each of pydantic's faults with its place, below `root`."""
    return [f"{'.'.join(map(str, (*root, *e['loc'])))}: {e['msg']}" for e in error.errors()]
