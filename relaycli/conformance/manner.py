"""How a probe's request goes over HTTP: as an official SDK would send it, or in relay's way."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from relaycli.core.inspection import Inspection
from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.schemas.native import closed_form


@dataclass(frozen=True, slots=True, kw_only=True)
class Manner:
    """What a request's body has that a `ModelInvocationRequest` cannot say."""

    dialect: Mapping[str, object] = field(default_factory=dict)
    strict_tools: bool = False
    forbids_calls: bool = False
    parallel_calls: bool | None = None

    def with_dialect(self, **fields: object) -> Self:
        """Return this manner with more fields of the dialect fixed."""
        return replace(self, dialect={**self.dialect, **fields})

    def inspection(self) -> Inspection:
        """Return the inspection that has a back end send one call in this manner."""
        return Inspection(dialect=self.dialect, edit_body=self._edited)

    def _edited(self, body: JsonObject) -> JsonObject:
        tools = body.get("tools")
        if not tools:
            return body
        is_anthropic = "input_schema" in tools[0]
        body = dict(body)
        if self.strict_tools:
            body["tools"] = [_strict(tool) for tool in tools]
        if self.forbids_calls:
            body["tool_choice"] = {"type": "none"} if is_anthropic else "none"
        if self.parallel_calls is not None and not is_anthropic:
            body["parallel_tool_calls"] = self.parallel_calls
        if self.parallel_calls is False and is_anthropic:
            choice = body.get("tool_choice", {"type": "auto"})
            body["tool_choice"] = choice | {"disable_parallel_tool_use": True}
        return body


def _strict(tool: JsonObject) -> JsonObject:
    if "function" in tool:
        return tool | {"function": tool["function"] | {"strict": True}}
    if "parameters" in tool:
        return tool | {"strict": True}
    # Anthropic's strict tools take no bounds.
    closed = closed_form(json_text(tool.get("input_schema", {})))
    if closed is None:
        return tool
    return tool | {"input_schema": closed.schema, "strict": True}


RELAYS_OWN = Manner()
"""With everything that relay knows or has learnt of the server."""

PLAIN = RELAYS_OWN.with_dialect(
    native_output="never",
    schema_shown="no",
    may_force_tools=True,
    has_system_role=True,
    tool_schemas="as_written",
)
"""Tools, tool_choice and roles go as they are."""

STRICT = replace(PLAIN, strict_tools=True)
"""The server is bound to keep arguments on their schema, however weak its model."""

AS_FORMAT = PLAIN.with_dialect(native_output="answers")
"""The schema of an answer goes as a response format, and nowhere else."""
