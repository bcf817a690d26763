"""What a server takes: declared if relay knows it, and otherwise learnt from its rejections."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.schemas.answer import is_answer_tool
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationRequest,
    ModelMessage,
    ModelTool,
    TextPart,
)
from relaycli.models.wire.cache_marks import CacheMarks, cache_options, has_marks

if TYPE_CHECKING:
    from relaycli.core.schemas.native import NativeSchema

ToolSchemas = Literal["as_written", "typed", "plain_roots", "spelled_out", "outlines"]

_UNSUPPORTED = r"(?i)unsupported|not support|n't support|deprecated"
_NOT_ALLOWED = rf"{_UNSUPPORTED}|not (allowed|permitted|available|implemented|enabled)|disabled"
_NO_STREAMING = (
    rf"{_NOT_ALLOWED}|must be (verified|false)|cannot (use|stream)"
    r"|un(recognized|known) [\w ]*(field|param|argument)"
)
_FIXED_OPTION = rf"{_UNSUPPORTED}|only be set|must be (unset|set to)|only \S+ is allowed"
_OPTION = r"temperature|top_[pk]|\w+_penalty|(?<=[`'])(?:stop|seed)(?=[`'])"
_NO_SYSTEM_ROLE = (
    r"(?i)role\W+does not support \Wsystem|(system|developer)\W+"
    r"(role|message|instruction|prompt)s? (is |are )?(not (support|enabled|allowed)|unsupported)"
)
_SYSTEM_MOVED = "UNSUPPORTED_OPTION: this model takes no system prompt, so it went as the user's"
_TOP_P_LEFT_OUT = "UNSUPPORTED_OPTION: this model takes no top_p beside a temperature"
# A server that knows no marks may object to the list of blocks that carries one.
_BAD_MARK = r"(?i)cache_control|prompt_cache|prompt caching|(content|system)\W.*\bstring\b"
_BAD_FORMAT = r"(?i)response_format|text\.format|output_config|schema|grammar"
_BAD_TOOL_SCHEMA = r"(?i)schema|function_?declarations|function\.parameters"
_MUST_CALL = "Always reply by calling this tool, never with text alone."
_MUST_END_WITH = "Always give the final answer by calling this tool, never as text."


@dataclass(frozen=True)
class BaseDialect:
    """The ways in which servers of any format differ. Each format's `Dialect` adds its own."""

    streams: bool = True
    rejected_options: frozenset[str] = frozenset()
    takes_top_p_beside_temperature: bool = True
    has_system_role: bool = True
    cache_marks: CacheMarks | None = None
    caches_only_where_marked: bool = False
    """Whether a request with no mark is known to be one that no later call will continue."""
    may_force_tools: bool = True
    tool_schemas: ToolSchemas = "as_written"
    native_output: Literal["never", "answers", "forced_tools"] = "never"
    """What is asked for through the server's own structured output, in place of a tool."""
    schema_shown: Literal["no", "as_system", "as_user"] = "no"
    """The role in which relay shows the schema, for a server that only enforces it."""

    def after_rejection(
        self, request: ModelInvocationRequest, body: JsonObject, error: str
    ) -> Self:
        """Return the dialect to try after a server rejected `body`: this one if none would help."""
        blames_streaming = (
            re.search(r"(?i)\bstream(ing)?\b", error) and "stream_options" not in error
        )
        if body.get("stream") and blames_streaming and re.search(_NO_STREAMING, error):
            return replace(self, streams=False)
        asks_for_caching = has_marks(request) or "prompt_cache_options" in body
        if self.cache_marks and asks_for_caching and re.search(_BAD_MARK, error):
            return replace(self, cache_marks=None)
        if self.native_schema(request):
            if re.search(_BAD_FORMAT, error):
                return replace(self, native_output="never")
            if self.schema_shown == "as_system" and re.search(r"(?i)system|must alternate", error):
                return replace(self, schema_shown="as_user")
        if self.has_system_role and re.search(_NO_SYSTEM_ROLE, error):
            return replace(self, has_system_role=False)
        if "tool_choice" in body and "tool_choice" in error:
            return replace(self, may_force_tools=False)
        if "tools" in body and re.search(_BAD_TOOL_SCHEMA, error):
            blames_root = "at the top level" in error and self.tool_schemas == "as_written"
            return replace(self, tool_schemas="plain_roots" if blames_root else "outlines")
        blamed = body.keys() & re.findall(_OPTION, error)
        if blamed == {"temperature", "top_p"} and re.search(r"\bboth\b|only one", error):
            return replace(self, takes_top_p_beside_temperature=False)
        if re.search(_FIXED_OPTION, error):
            return replace(self, rejected_options=self.rejected_options | blamed)
        return self

    def cache_options(self, request: ModelInvocationRequest) -> JsonObject:
        """Return the members of a body that say how it is cached, in OpenAI's formats."""
        is_planned = self.caches_only_where_marked
        return cache_options(request, self.cache_marks, only_where_marked=is_planned)

    def lasting(self, earlier: Self) -> Self:
        """Return the dialect to keep for later requests, without changes made for only this one."""
        return replace(self, native_output=earlier.native_output)

    def with_fields(self, fields: Mapping[str, Any]) -> Self:
        """Return this dialect with other values for those of `fields` that its format has."""
        own = {name: value for name, value in fields.items() if hasattr(self, name)}
        return replace(self, **own) if own else self

    def difference(self, other: Self) -> str:
        """Name the first field in which this dialect differs from another."""
        return next(name for name, value in vars(self).items() if value != getattr(other, name))

    def sampling(
        self, request: ModelInvocationRequest, names: dict[str, str]
    ) -> tuple[JsonObject, list[str]]:
        """Return the sampling options to send, and a warning for each change to the request."""
        taken = {ours: name for ours, name in names.items() if name not in self.rejected_options}
        options, warnings = request.sampling_as(taken)
        if not self.takes_top_p_beside_temperature and options.keys() >= {"temperature", "top_p"}:
            del options["top_p"]
            warnings.append(_TOP_P_LEFT_OUT)
        if not self.has_system_role and any(each.role == "system" for each in request.messages):
            warnings.append(_SYSTEM_MOVED)
        return options, warnings

    def native_schema(self, request: ModelInvocationRequest) -> "NativeSchema | None":
        """Return the schema for structured output, if the forced tool is to be sent in that way."""
        if self.native_output == "never" or (tool := request.forced_tool) is None:
            return None
        if self.native_output == "forced_tools":
            from relaycli.core.schemas.native import NativeSchema

            return NativeSchema(tool.input_schema)
        return self._native_form(tool.input_schema) if is_answer_tool(tool) else None

    def messages(self, request: ModelInvocationRequest) -> list[ModelMessage]:
        """Return the request's messages, in roles that the model has, and with any schema."""
        messages = self._with_schema(request)
        return messages if self.has_system_role else _without_system_role(messages)

    def _with_schema(self, request: ModelInvocationRequest) -> list[ModelMessage]:
        tool, messages = request.forced_tool, request.messages
        if not (tool and messages and self.schema_shown != "no" and self.native_schema(request)):
            return messages
        shape = f"Answer with JSON that fits this schema: {json_text(tool.input_schema)}"
        note = f"{tool.description or ''} {shape}".lstrip()
        if messages[0].role == "system":
            return [_with_text(messages[0], note), *messages[1:]]
        if self.schema_shown == "as_system":
            return [ModelMessage(role="system", content=note), *messages]
        if messages[-1].role == "user":
            return [*messages[:-1], _with_text(messages[-1], note)]
        return [*messages, ModelMessage(role="user", content=note)]

    def tools(self, request: ModelInvocationRequest) -> list[ModelTool]:
        """Return the tools to send. Where none can be forced, a description asks for the call."""
        tools = [] if self.native_schema(request) else request.tools or []
        if tools and not self.may_force_tools:
            if forced := request.forced_tool:
                tools = [_with_note(forced, _MUST_CALL)]
            else:
                tools = [_with_note(t, _MUST_END_WITH) if is_answer_tool(t) else t for t in tools]
        return [self._adapted(tool) for tool in tools]

    def _native_form(self, schema: JsonSchema) -> "NativeSchema | None":
        from relaycli.core.schemas.native import strict_form

        return strict_form(json_text(schema))

    def _adapted(self, tool: ModelTool) -> ModelTool:
        """Fit a tool's schema to the server, moving what it rejects into the description."""
        from relaycli.core.schemas.portable import (
            NOT_AT_A_ROOT,
            outline,
            with_defaults_spelled_out,
            with_types_spelled_out,
        )

        if self.tool_schemas == "as_written":
            return tool
        schema = tool.input_schema
        if self.tool_schemas == "typed":
            return tool.replace(input_schema=with_types_spelled_out(schema))
        if self.tool_schemas == "outlines":
            sent = outline(schema)
            moved = schema if sent != schema else {}
        else:
            moved = {key: schema[key] for key in NOT_AT_A_ROOT if key in schema}
            sent = {"type": "object"} | {k: v for k, v in schema.items() if k not in moved}
        if self.tool_schemas == "spelled_out":
            sent = with_defaults_spelled_out(sent)
        note = f"The arguments must also fit this JSON Schema: {json_text(moved)}"
        return (_with_note(tool, note) if moved else tool).replace(input_schema=sent)


def _with_note(tool: ModelTool, note: str) -> ModelTool:
    return tool.replace(description=f"{tool.description or ''}\n\n{note}".lstrip())


def _with_text(message: ModelMessage, text: str) -> ModelMessage:
    if isinstance(message.content, str):
        return message.replace(content=f"{message.content}\n\n{text}")
    return message.replace(content=[*message.content, TextPart(text=text)])


def _without_system_role(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Merge system messages into the first user message, so that roles still alternate."""
    system = "\n\n".join(each.text for each in messages if each.role == "system")
    rest = [each for each in messages if each.role != "system"]
    if not system:
        return rest
    if not rest or rest[0].role != "user":
        return [ModelMessage(role="user", content=system), *rest]
    own = rest[0].content
    content = f"{system}\n\n{own}" if isinstance(own, str) else [TextPart(text=system), *own]
    return [ModelMessage(role="user", content=content), *rest[1:]]


def tool_heading(tool: ModelTool) -> JsonObject:
    """Return a tool's name, and its description if it has one, as every format spells them."""
    return {"name": tool.name} | ({"description": tool.description} if tool.description else {})


def schema_format(request: ModelInvocationRequest, native: "NativeSchema") -> JsonObject:
    """Return the name, description and schema of a response format, for OpenAI's formats."""
    assert request.forced_tool
    strict = {"strict": True} if native.is_strict else {}
    return tool_heading(request.forced_tool) | {"schema": native.schema} | strict
