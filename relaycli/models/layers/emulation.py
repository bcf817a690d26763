"""Free choice among tools, and any schema, on back ends that fill in just one forced tool."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from relaycli.core.errors import IncompleteAnswerError, ModelInvocationError, UnstructuredReplyError
from relaycli.core.plumbing.jsontext import json_text
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.schemas.objects import closed_object, unwrap
from relaycli.core.schemas.plain import plain_schema
from relaycli.core.schemas.strict import StrictSchema, is_free_form
from relaycli.core.schemas.validation import schema_fault
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelRuntimeCapabilities,
    ModelTool,
    ModelToolCall,
    ModelToolChoice,
)

# Under a grammar, a small model would list calls until its tokens ran out.
_MAX_CALLS = 16
_CHOOSE = (
    "Take the assistant's next step. To use tools, list the calls in tool_calls, and their results"
    " will come in the next message. Do not repeat a call whose result is in the conversation."
)
_OR_REPLY = "With calls, reply is null. To answer, leave tool_calls empty and write in reply."


class Emulation(Layer):
    """Offers all tools as one forced tool, whose input lists the calls or holds a reply.

    `strict_schemas` is for a back end that holds schemas to OpenAI's strict rules.
    """

    def __init__(self, inner: ModelRuntime, *, strict_schemas: bool = False) -> None:
        super().__init__(inner)
        self._strict = strict_schemas

    def capabilities(self) -> ModelRuntimeCapabilities:
        declared = super().capabilities()
        if not declared.structured_tools:
            return declared
        return declared.replace(structured_tools_fidelity="prompted")

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        choice = request.tool_choice.type if request.tool_choice else "auto"
        if tool := request.forced_tool:
            return await self._force(tool, request, options)
        if not request.tools or choice == "tool":
            return await self.inner.invoke(request, options)
        envelope = _envelope(request.tools, may_reply=choice == "auto")
        result = _unpack_envelope(await self._fill(envelope, request, options), request.messages)
        if options.on_text and result.output_text:
            options.on_text(result.output_text)
        return result

    async def _force(
        self, tool: ModelTool, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        definitions: dict[str, JsonSchema] = {}
        schema = _plain_input(tool, definitions)
        # Services want an object at the root.
        is_wrapped = schema.get("type") != "object" or (self._strict and is_free_form(schema))
        root = _with_definitions(closed_object(value=schema) if is_wrapped else schema, definitions)
        result = await self._fill(tool.replace(input_schema=root), request, options)
        values = [unwrap(call.input) if is_wrapped else call.input for call in result.tool_calls]
        return result.replace(tool_calls=[ModelToolCall.new(tool.name, value) for value in values])

    async def _fill(
        self, tool: ModelTool, request: ModelInvocationRequest, options: ModelInvocationOptions
    ) -> ModelInvocationResult:
        strict = StrictSchema(tool.input_schema) if self._strict else None
        request = request.replace(
            tools=[tool.replace(input_schema=strict.schema) if strict else tool],
            tool_choice=ModelToolChoice(type="tool", name=tool.name),
        )
        try:
            result = await self.inner.invoke(request, options._replace(on_text=None))
        except UnstructuredReplyError as error:
            # A reply that missed the schema is paid for: it may do as text, or be repaired.
            result = error.reply
        if strict is None:
            return result
        calls = [call.replace(input=strict.restore(call.input)) for call in result.tool_calls]
        return result.replace(tool_calls=calls)


def _plain_input(tool: ModelTool, definitions: dict[str, JsonSchema]) -> JsonSchema:
    try:
        return plain_schema(tool.input_schema, definitions)
    except (TypeError, AttributeError, RecursionError) as error:
        fault = schema_fault(tool.input_schema) or error
        raise ModelInvocationError(
            "INVALID_REQUEST", f"The schema of the tool '{tool.name}' is not valid: {fault}"
        ) from None


def _with_definitions(schema: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    return {**schema, "$defs": definitions} if definitions else schema


def _envelope(tools: Sequence[ModelTool], *, may_reply: bool) -> ModelTool:
    """One tool whose input is the calls of any of `tools`, or a reply."""
    definitions: dict[str, JsonSchema] = {}
    shapes = [
        closed_object(
            name={"type": "string", "enum": [tool.name]}, arguments=_plain_input(tool, definitions)
        )
        for tool in tools
    ]
    calls = {"type": "array", "items": {"anyOf": shapes}, "maxItems": _MAX_CALLS}
    if may_reply:
        schema = closed_object(tool_calls=calls, reply={"type": ["string", "null"]})
    else:
        schema = closed_object(tool_calls={**calls, "minItems": 1})
    lines = [_CHOOSE, _OR_REPLY if may_reply else "Call at least one tool.", "The tools:"]
    lines += [f"- {json_text(tool.name)} {tool.description or ''}".rstrip() for tool in tools]
    return ModelTool(
        name="next_step",
        description="\n".join(lines),
        input_schema=_with_definitions(schema, definitions),
    )


def _unpack_envelope(
    result: ModelInvocationResult, messages: Sequence[ModelMessage]
) -> ModelInvocationResult:
    """The reply or the calls that the envelope holds. A step is one or the other."""
    if result.cut or (result.refused and result.tool_calls):
        # Half an envelope is of no use to anyone.
        return result.replace(output_text="", tool_calls=[])
    if not result.tool_calls:
        return result
    envelope = result.tool_calls[0].input
    if not _is_envelope(envelope):
        raise IncompleteAnswerError(
            "The model's answer is neither a reply nor a list of tool calls"
        )
    calls = [
        ModelToolCall.new(c["name"], c.get("arguments")) for c in envelope.get("tool_calls") or ()
    ]
    reply = envelope.get("reply") or ""
    # Small models fill in both fields: first with a guess, and later with the same calls again.
    if calls and not (reply.strip() and _are_repeats(calls, messages)):
        return result.replace(output_text="", tool_calls=calls, stop_reason="tool_calls")
    return result.replace(output_text=reply, tool_calls=[], stop_reason="stop")


def _are_repeats(calls: Sequence[ModelToolCall], messages: Sequence[ModelMessage]) -> bool:
    """Whether all these calls have already been made since the user last spoke."""
    this_turn = takewhile(lambda message: message.role != "user", reversed(messages))
    made = [(call.name, call.input) for message in this_turn for call in message.tool_calls]
    return all((call.name, call.input) in made for call in calls)


def _is_envelope(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() & {"reply", "tool_calls"}:
        return False
    calls = value.get("tool_calls") or []
    return (
        isinstance(value.get("reply"), str | None)
        and isinstance(calls, list)
        and all(isinstance(call, dict) and isinstance(call.get("name"), str) for call in calls)
    )
