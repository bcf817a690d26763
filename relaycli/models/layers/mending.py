"""Mending requests and replies whose meaning is clear, but whose form is wrong.

This is below the cassette, so that recordings keep their digests and replay as they were made.
"""

from contextlib import suppress
from typing import Any

from relaycli.core.answers import parse_fence_in_prose, parse_json_answer
from relaycli.core.plumbing.jsontext import parse_json
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions
from relaycli.core.schemas.answer import is_answer_tool
from relaycli.core.schemas.modern import modernised
from relaycli.core.schemas.objects import is_wrapper, unwrap
from relaycli.core.schemas.validation import violations
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelTool,
    ModelToolCall,
)
from relaycli.models.layers.text_calls import calls_in_text, has_call_markup


class Mending(Layer):
    """Restates old schemas going in, and finds calls and values in a reply's text coming out."""

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if not request.tools:
            return await self.inner.invoke(request, options)
        tools = list(map(_modernised, request.tools))
        sent = request if tools == request.tools else request.replace(tools=tools)
        result = await self.inner.invoke(sent, options)
        if result.cut or result.refused:
            return result
        answer_tool = next(filter(is_answer_tool, tools), None)
        if not result.tool_calls:
            result = _with_calls_from_text(result, request, answer_tool)
        if answer_tool and is_wrapper(answer_tool.input_schema):
            calls = [_with_value_parsed(call, answer_tool) for call in result.tool_calls]
            result = result.replace(tool_calls=calls)
        return result


def _modernised(tool: ModelTool) -> ModelTool:
    schema = modernised(tool.input_schema)
    return tool if schema is tool.input_schema else tool.replace(input_schema=schema)


def _with_calls_from_text(
    result: ModelInvocationResult, request: ModelInvocationRequest, answer_tool: ModelTool | None
) -> ModelInvocationResult:
    apart = result.with_reasoning_apart()
    if answer_tool:
        with suppress(ValueError):
            value = _parsed(apart.output_text)
            if is_wrapper(answer_tool.input_schema):
                value = {"value": unwrap(value)}
            call = _with_value_parsed(ModelToolCall.new(answer_tool.name, value), answer_tool)
            if _has_shape(call.input, answer_tool):
                return apart.replace(output_text="", tool_calls=[call])
    if found := calls_in_text(apart.output_text, request.tools or (), request.prompt_text):
        calls = [ModelToolCall.new(name, arguments) for name, arguments in found.calls]
        return apart.replace(output_text=found.preamble, tool_calls=calls, stop_reason="tool_calls")
    if has_call_markup(apart.output_text) and not answer_tool:
        return result.replace(stop_reason="tool_calls")  # With no call, this is no answer.
    return result


def _has_shape(value: object, tool: ModelTool) -> bool:
    """Whether a value fits the tool's schema, apart from formats, which the step judges."""
    return not violations(value, tool.input_schema, checks_formats=False)


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return parse_json_answer(text)
    return parse_fence_in_prose(text)


def _with_value_parsed(call: ModelToolCall, tool: ModelTool) -> ModelToolCall:
    """Parse a wrapped value that the model wrote as a JSON string, if that makes it valid."""
    schema = tool.input_schema
    if call.name != tool.name or not is_wrapper(schema) or not isinstance(call.input, dict):
        return call
    text = call.input.get("value")
    if isinstance(text, str) and not _has_shape(call.input, tool):
        with suppress(ValueError):
            parsed = call.input | {"value": parse_json(text)}
            return call.replace(input=parsed) if _has_shape(parsed, tool) else call
    return call
