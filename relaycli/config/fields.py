"""Field types and validators for the entries of a profiles file."""

import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticKnownError

from relaycli.config import templates
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.schemas.validation import schema_mistake

_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*|[A-Za-z_][A-Za-z0-9_]{0,27}")


def http_url(url: str) -> str:
    """Return `url`, or raise `ValueError` unless it is a whole HTTP URL."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("this must be a whole URL, such as http://127.0.0.1:8080/v1")
    return url


def variable_name(name: str) -> str:
    """Return `name`, or raise `ValueError` if it looks like a key and not like a variable."""
    if not _VARIABLE_NAME.fullmatch(name):
        # It may be a key, so it is not quoted.
        raise ValueError("this takes the name of a variable, such as MY_KEY, and never a key")
    return name


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError("a header's name has only letters, digits and marks such as -")
    if name.lower() in ("content-length", "transfer-encoding"):
        raise ValueError("relay sets this header itself")
    return name


def _header_text(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("a header's value is one line of ASCII")
    return text


def usable_schema(schema: JsonObject) -> JsonObject:
    """Return `schema`, or raise `ValueError` if it is invalid or has a typo."""
    if fault := schema_mistake(schema):
        raise ValueError(f"this is no usable JSON Schema: {fault}")
    return schema


def _template(text: str) -> str:
    templates.variables(text)
    return text


def no_number(value: object) -> object:
    """Refuse a number. The loader then takes the text as typed, so that 4.10 keeps its zero."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise PydanticKnownError("string_type")
    return value


def no_boolean(value: object) -> object:
    """Refuse true and false, which pydantic would read as numbers."""
    if isinstance(value, bool):
        raise PydanticKnownError("int_type")
    return value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


ONE_OR_MORE = BeforeValidator(_as_list, json_schema_input_type=str | list[str])
"""Lets one text stand for a list of it."""

Text = Annotated[str, Field(min_length=1)]
Url = Annotated[str, AfterValidator(http_url)]
HeaderText = Annotated[str, AfterValidator(_header_text)]
Count = Annotated[int, Field(gt=0, lt=2**53), BeforeValidator(no_boolean)]
CountOrZero = Annotated[int, Field(ge=0, lt=2**53), BeforeValidator(no_boolean)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
FunctionReference = Annotated[str, Field(pattern=r"^.+\.py:\w+$")]
Command = Annotated[list[str], Field(min_length=1)]
Schema = Annotated[JsonObject, AfterValidator(usable_schema)]
Template = Annotated[str, AfterValidator(_template)]


class Settings(BaseModel):
    """The base of every entry in a profiles file: frozen, strict about keys, in either spelling."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    _folder: Path = PrivateAttr(default=Path())

    def model_post_init(self, context: Path | None, /) -> None:
        if context:
            self._folder = context

    @property
    def folder(self) -> Path:
        """Where relative paths start: the folder of the file that this came from."""
        return self._folder

    def _require_one_of(self, first: str, second: str) -> Self:
        if (getattr(self, first) is None) == (getattr(self, second) is None):
            raise ValueError(f"give either '{first}' or '{second}'")
        return self


class FromVariable(Settings):
    """A header's value that is a secret, and so comes from an environment variable."""

    env: Annotated[str, AfterValidator(variable_name)]
    prefix: HeaderText = ""


def _header_value(value: object) -> "str | FromVariable":
    """Validate a text or a `FromVariable`. A pydantic union would report each mistake twice."""
    if isinstance(value, dict | FromVariable):
        return FromVariable.model_validate(value)
    if not isinstance(value, str):
        raise PydanticKnownError("string_type")
    return _header_text(value)


Headers = dict[
    Annotated[str, AfterValidator(_header_name)],
    Annotated[str | FromVariable, BeforeValidator(_header_value)],
]
