"""Structured answers: requested as a forced tool call, and always validated here."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, PydanticUserError, ValidationError

from relaycli.core.answers import parse_json_answer
from relaycli.core.errors import UsageError
from relaycli.core.json_model import faults_of
from relaycli.core.plumbing.jsontext import as_text, json_text
from relaycli.core.schemas.formats import ClassSchema
from relaycli.core.schemas.objects import closed_object, unwrap
from relaycli.core.schemas.validation import MAX_VIOLATIONS, schema_fault, violations
from relaycli.core.schemas.walk import subschemas
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelTool,
    ModelToolChoice,
)

ANSWER_TOOL = "answer"
_DESCRIPTION = "Give the final answer."


AnswerSchema = JsonSchema | type[BaseModel]
"""A JSON Schema, or a pydantic class."""


class CheckedSchema(JsonSchema):
    """A JSON Schema whose values must also pass `check`, which lists a value's faults."""

    def __init__(self, schema: JsonSchema, check: Callable[[Any], list[str]]) -> None:
        super().__init__(schema)
        self.original = schema
        self.check = check


class Answer(NamedTuple):
    """The value that a reply offers, and its faults. `text` is what to show, valid or not."""

    text: str
    value: Any = None
    faults: Sequence[str] = ()
    fits_schema: bool = False
    """Whether its faults are only those of a `CheckedSchema`'s own check."""

    @property
    def repair_notice(self) -> str:
        if self.fits_schema:
            return f"A quote is not in the input ({self.faults[0]}); asking again"
        return f"The answer is off its schema ({self.faults[0]}); asking again"

    def repair_messages(self) -> list[ModelMessage]:
        """The messages that ask for a correction. Their text is part of recorded digests."""
        listed = "".join(f"\n- {fault}" for fault in self.faults)
        correction = f"That answer does not fit the schema:{listed}\nAnswer again, corrected."
        said = [ModelMessage(role="assistant", content=self.text)] if self.text.strip() else []
        return [*said, ModelMessage(role="user", content=correction)]


def is_answer_tool(tool: ModelTool) -> bool:
    """Whether relay made this tool to ask for a value. A client may have one of the same name."""
    return tool.name.rstrip("_") == ANSWER_TOOL and tool.description == _DESCRIPTION


def unused_answer_tool(request: ModelInvocationRequest) -> str:
    """A name for the answer tool that none of a client's own tools has."""
    name, taken = ANSWER_TOOL, {tool.name for tool in request.tools or ()}
    while name in taken:
        name += "_"
    return name


def json_schema_of(schema: AnswerSchema) -> JsonSchema:
    """Return a JSON Schema as it is, or the JSON Schema of a pydantic class."""
    if isinstance(schema, Mapping):
        return schema
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        kind = getattr(schema, "__name__", type(schema).__name__)
        raise TypeError(
            f"schema is a JSON Schema or a pydantic class, not {kind}. "
            "pydantic.RootModel[…] makes a class of any type."
        )
    return _schema_of_class(schema)


@lru_cache(maxsize=64)
def _schema_of_class(model: type[BaseModel]) -> JsonSchema:
    try:
        return ClassSchema(model.model_json_schema())
    except PydanticUserError as error:
        raise UsageError(f"{model.__name__} has no JSON Schema: {error.message}") from None


def require_usable(schema: AnswerSchema) -> None:
    """Raise `UsageError` for a schema that no answer could be checked against."""
    if fault := schema_fault(json_schema_of(schema)):
        raise UsageError(f"The schema cannot be used: {fault}")


class AnswerFormat:
    """Asks for a value through a tool, and validates what comes back."""

    def __init__(self, schema: AnswerSchema, tool_name: str = ANSWER_TOOL) -> None:
        self._schema, schema = schema, json_schema_of(schema)
        # A tool's arguments must be an object, so any other value is wrapped in one.
        is_object = schema["type"] == "object" if "type" in schema else "properties" in schema
        self._is_wrapped = not is_object
        self.tool = ModelTool(
            name=tool_name,
            description=_DESCRIPTION,
            input_schema=_wrapped(schema) if self._is_wrapped else schema | {"type": "object"},
        )

    def add_to(self, request: ModelInvocationRequest) -> ModelInvocationRequest:
        """Offer the answer tool, and require a call: of it, or of one of the request's tools."""
        forced = ModelToolChoice(type="tool", name=self.tool.name)
        return request.replace(
            tools=[*(request.tools or ()), self.tool],
            tool_choice=ModelToolChoice(type="required") if request.tools else forced,
        )

    def arguments_for(self, value: object) -> object:
        """The arguments of the call that gives this value."""
        return {"value": value} if self._is_wrapped else value

    def read(self, reply: ModelInvocationResult) -> Answer:
        """Take the value from a reply's calls, or else from its text, and validate it."""
        if reply.tool_calls:
            value, *others = (call.input for call in reply.tool_calls)
            if any(other != value for other in others):
                return Answer(json_text([value, *others]), faults=["there are several answers"])
            if isinstance(value, str):
                return Answer(value, faults=["the answer is not JSON"])
        else:
            try:
                # Not lenient: `Mending` has run, and a recorded repair must still be asked for.
                value = parse_json_answer(reply.output_text, lenient=False)
            except ValueError:
                return Answer(reply.output_text, faults=["the answer is not JSON"])
        if self._is_wrapped:
            value = unwrap(value)
        return validated(value, self._schema)


def validated(value: object, schema: AnswerSchema) -> Answer:
    """Validate a JSON value against a schema."""
    plain = schema.original if isinstance(schema, CheckedSchema) else json_schema_of(schema)
    if faults := violations(value, plain):
        return Answer(as_text(value), value, faults)
    text = json_text(value)
    if isinstance(schema, CheckedSchema) and (faults := schema.check(value)):
        return Answer(text, value, faults[:MAX_VIOLATIONS], fits_schema=True)
    return _as_instance(schema, text) if isinstance(schema, type) else Answer(text, value)


def _as_instance(model: type[BaseModel], text: str) -> Answer:
    """Parse a value with its class, whose validators may check more than its JSON Schema does."""
    try:
        return Answer(text, model.model_validate_json(text))
    except ValidationError as error:
        return Answer(text, faults=faults_of(error, "$")[:MAX_VIOLATIONS])


def _wrapped(schema: JsonSchema) -> JsonSchema:
    inner = copy.deepcopy(schema)
    # Definitions stay at the root, the only place where every back end looks for them.
    root = {key: inner.pop(key) for key in ("$schema", "$defs", "definitions") if key in inner}
    wrapped = closed_object(value=inner) | root
    for node in subschemas(wrapped):
        target = node.get("$ref", "")
        is_definition = target.startswith(("#/$defs/", "#/definitions/"))
        if target.partition("/")[0] == "#" and not is_definition:
            node["$ref"] = f"#/properties/value{target[1:]}"
    return wrapped
