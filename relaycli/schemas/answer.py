"""A structured answer: a forced call of one tool, which we validate whatever was claimed."""

import copy
from dataclasses import dataclass, field
from typing import Any

from relaycli.core.answers import parse_json_answer
from relaycli.core.types import JsonSchema, ModelInvocationResult, ModelMessage, ModelTool
from relaycli.plumbing.jsontext import as_text, json_text
from relaycli.schemas.validation import subschemas, violations

ANSWER_TOOL = "answer"


@dataclass(frozen=True, slots=True)
class Attempt:
    """What a reply offers as the value. `text` is what to show, valid or not."""

    text: str
    value: Any = None
    faults: list[str] = field(default_factory=list)

    def repair_messages(self) -> list[ModelMessage]:
        """What the model said, unless that is nothing, and what is wrong with it."""
        listed = "".join(f"\n- {fault}" for fault in self.faults)
        correction = f"That answer does not fit the schema:{listed}\nAnswer again, corrected."
        said = [ModelMessage(role="assistant", content=self.text)] if self.text.strip() else []
        return [*said, ModelMessage(role="user", content=correction)]


class AnswerFormat:
    def __init__(self, schema: JsonSchema) -> None:
        self._schema = schema
        # A tool's arguments must be an object, so any other value travels inside one.
        self._is_boxed = schema.get("type", "properties" in schema and "object") != "object"
        self.tool = ModelTool(
            name=ANSWER_TOOL,
            description="Give the final answer.",
            input_schema=_boxed(schema) if self._is_boxed else schema | {"type": "object"},
        )

    def read(self, reply: ModelInvocationResult) -> Attempt:
        if reply.tool_calls:
            value, *others = (call.input for call in reply.tool_calls)
            if any(other != value for other in others):
                return Attempt(json_text([value, *others]), faults=["there are several answers"])
            if isinstance(value, str):
                return Attempt(value, faults=["the answer is not JSON"])
        else:
            try:
                value = parse_json_answer(reply.output_text)
            except ValueError:
                return Attempt(reply.output_text, faults=["the answer is not JSON"])
        if self._is_boxed and isinstance(value, dict) and list(value) == ["value"]:
            value = value["value"]
        faults = violations(value, self._schema)
        return Attempt(as_text(value) if faults else json_text(value), value, faults)


def _boxed(schema: JsonSchema) -> JsonSchema:
    inner = copy.deepcopy(schema)
    # Definitions stay at the root, the only place where every back end looks for them.
    root = {key: inner.pop(key) for key in ("$schema", "$defs", "definitions") if key in inner}
    box = {"type": "object", "properties": {"value": inner}, "required": ["value"]}
    boxed = box | {"additionalProperties": False} | root
    for node in subschemas(boxed):
        target = node.get("$ref", "")
        if target.partition("/")[0] == "#" and not target.startswith(
            ("#/$defs/", "#/definitions/")
        ):
            node["$ref"] = f"#/properties/value{target[1:]}"
    return boxed
