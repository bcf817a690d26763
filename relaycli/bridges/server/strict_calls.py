"""Checking the calls of tools that a client declared `strict`, which few back ends enforce."""

from relaycli.core.schemas.validation import schema_fault, violations
from relaycli.core.types import ModelInvocationResult, ModelMessage, ModelToolCall, ToolResultPart
from relaycli.models.wire.replies import ending_of
from relaycli.models.wire.serving import ClientRequest


def strict_faults(asked: ClientRequest, reply: ModelInvocationResult) -> list[str]:
    """List the ways in which a whole reply's calls break the schemas of strict tools."""
    if ending_of(reply) != "calls":
        return []
    return [fault for call in reply.tool_calls for fault in _faults(asked, call)]


def repair_message(asked: ClientRequest, reply: ModelInvocationResult) -> ModelMessage:
    """Answer a reply's calls with what is wrong. The text is part of recorded digests."""
    results = []
    for call in reply.tool_calls:
        faults = _faults(asked, call)
        reason = "Another call was invalid."
        if faults:
            reason = f"Invalid arguments: {'; '.join(faults)}."
        output = f"Not run. {reason} Make the calls again, with arguments that fit the schemas."
        results.append(ToolResultPart(id=call.id, name=call.name, output=output, is_error=True))
    return ModelMessage(role="tool", content=[*results])


def _faults(asked: ClientRequest, call: ModelToolCall) -> list[str]:
    if call.name not in asked.strict_tools:
        return []
    for tool in asked.request.tools or ():
        if tool.name == call.name and not schema_fault(tool.input_schema):
            return violations(call.input, tool.input_schema)
    return []
