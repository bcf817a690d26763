"""The Responses API, as a client: requests out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, assert_never

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelMessage,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from relaycli.models.wire.cache_marks import mark_last
from relaycli.models.wire.call_ids import CallIds
from relaycli.models.wire.chat.client import content_parts, result_text
from relaycli.models.wire.dialect import BaseDialect, schema_format, tool_heading
from relaycli.models.wire.file_parts import responses_part
from relaycli.models.wire.members import object_arguments

SAMPLING_NAMES = {"temperature": "temperature", "top_p": "top_p"}

_MAX_CALL_ID_LENGTH = 64
_STALE_REASONING = r"(?i)encrypted.content|not persisted|required (following|'reasoning') item"


@dataclass(frozen=True)
class Dialect(BaseDialect):
    """The ways in which servers and models of this format differ."""

    asks_for_reasoning: bool = True
    least_cap: int = 1
    stale_reasoning: frozenset[str] = frozenset()
    """The ids of items that were rejected, as happens with another account's."""

    def after_rejection(
        self, request: ModelInvocationRequest, body: JsonObject, error: str
    ) -> Self:
        if "include" in body and re.search(
            r"[`']include|Encrypted content is not supported", error
        ):
            return replace(self, asks_for_reasoning=False)
        if re.search(_STALE_REASONING, error):
            sent = _provider_item_ids(body["input"])
            return replace(self, stale_reasoning=self.stale_reasoning | sent)
        if "max_output_tokens" in error and (least := re.search(r">= (\d{1,3})\b", error)):
            return replace(self, least_cap=int(least[1]))
        return super().after_rejection(request, body, error)


STANDARD = Dialect()


def encode_request(
    request: ModelInvocationRequest, *, provider: str, model: str, dialect: Dialect = STANDARD
) -> tuple[JsonObject, list[str]]:
    """The body for a request, and a warning for each option that it leaves out."""
    sampling, warnings = dialect.sampling(request, SAMPLING_NAMES)
    ids = CallIds(lambda call_id: call_id if len(call_id) <= _MAX_CALL_ID_LENGTH else None)
    items: list[JsonObject] = []
    for each in dialect.messages(request):
        items += _encode_message(each, provider, ids, dialect)
        mark_last(items, each.cache_mark, dialect.cache_marks, "input_text")
    body: JsonObject = {"model": model, "input": items, **sampling}
    body |= dialect.cache_options(request)
    if dialect.asks_for_reasoning:
        body["include"] = ["reasoning.encrypted_content"]
    if cap := request.max_output_tokens:
        body["max_output_tokens"] = max(cap, dialect.least_cap)
        if cap < dialect.least_cap:
            warnings.append(
                f"UNSUPPORTED_OPTION: the lowest cap here is {dialect.least_cap} tokens"
            )
    return body | _encode_tools(request, dialect), warnings


def _encode_tools(request: ModelInvocationRequest, dialect: Dialect) -> JsonObject:
    if native := dialect.native_schema(request):
        wanted = {"type": "json_schema", "strict": False} | schema_format(request, native)
        return {"text": {"format": wanted}}
    if not request.tools:
        return {}
    # Unless it is told not to be strict, the server makes optional fields required.
    functions = [
        {"type": "function", **tool_heading(tool), "parameters": tool.input_schema, "strict": False}
        for tool in dialect.tools(request)
    ]
    body: JsonObject = {"tools": functions}
    choice = request.tool_choice
    if choice and dialect.may_force_tools:
        named = {"type": "function", "name": choice.name}
        body["tool_choice"] = named if choice.type == "tool" else choice.type
    return body


def _encode_message(
    message: ModelMessage, provider: str, ids: CallIds, dialect: Dialect
) -> Iterator[JsonObject]:
    texts, calls = [], []
    for part in message.parts:
        match part:
            case TextPart():
                texts.append(part.text)
            case FilePart():
                pass
            case ToolCallPart():
                arguments = json_text(object_arguments(part.input))
                call = {"call_id": ids.for_call(part.id), "name": part.name, "arguments": arguments}
                calls.append({"type": "function_call", **call})
            case ToolResultPart():
                result = {"call_id": ids.for_result(part.id), "output": result_text(part)}
                yield {"type": "function_call_output", **result}
            case _:
                assert_never(part)
    items = message.state_for(provider).get("items")
    # The server knows an item by its id, and wants all of a reply's items or none.
    if items and dialect.stale_reasoning.isdisjoint(_provider_item_ids(items)):
        yield from _with_own_calls(items, iter(calls))
        return
    if message.files:
        content = content_parts(message, "input_text", responses_part)
        yield {"type": "message", "role": "user", "content": content}
    elif (text := "\n".join(texts)) or not (calls or message.tool_results):
        role = "user" if message.role == "tool" else message.role
        yield {"type": "message", "role": role, "content": text}
    yield from calls


def _with_own_calls(items: list[JsonObject], calls: Iterator[JsonObject]) -> Iterator[JsonObject]:
    """Yield stored items with the message's own calls, whose ids later results name."""
    for item in items:
        if item.get("type") != "function_call":
            yield item
        elif call := next(calls, None):
            yield item | call
    yield from calls


def _provider_item_ids(items: list[JsonObject]) -> set[str]:
    """Return the ids of reasoning items, and of the runs of the provider's own tools."""
    portable = ("message", "function_call", "function_call_output")
    return {str(item.get("id")) for item in items if item.get("type") not in portable}
