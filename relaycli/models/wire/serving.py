"""What the formats share when relay is the server: requests in.

Clients echo a conversation each in a shape of its own. Reading keeps only the meaning, so that
equal conversations have one digest, whoever sends them and whether or not they stream.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError

from relaycli.core.digest import invocation_digest
from relaycli.core.errors import RelayError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.schemas.validation import schema_fault
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationRequest,
    ModelMessage,
    ModelTool,
    ModelToolChoice,
    Sampling,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from relaycli.models.wire.file_parts import FILE_PART_TYPES, read_file_part
from relaycli.models.wire.members import WireError, member

_MAX_NAMES = 20
_MAX_NAME_LENGTH = 60
_TEXT_FIELD_OF_PART = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "refusal": "refusal",
}


class ToolOrigin(NamedTuple):
    """How a client declared a tool that the model is offered as a plain function."""

    name: str
    namespace: str = ""
    takes_text: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientRequest:
    """A client's request in relay's terms, and how it wants the reply."""

    model: str
    request: ModelInvocationRequest
    schema: JsonSchema | None
    warnings: list[str]
    stream: bool
    wants_usage: bool = True
    wants_reasoning: bool = True
    takes_parallel_calls: bool = True
    takes_broken_arguments: bool = True
    strict_tools: Collection[str] = ()
    """The tools whose arguments the client takes to be valid, and so does not check."""
    tool_origins: Mapping[str, ToolOrigin] = field(default_factory=dict)


class ApiError(RelayError):
    """A failure as a client gets it."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        details: JsonObject | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retryable = retryable
        self.retry_after = retry_after
        self.details = details


@contextmanager
def error_location(where: str) -> Iterator[None]:
    """Prefix any `WireError` from the block with the place in the request."""
    try:
        yield
    except WireError as error:
        raise WireError(f"{where}: {error}") from None


def needs_stored_state(name: str, details: JsonObject | None = None) -> ApiError:
    """Build the error for a request that relies on state stored by the provider."""
    message = (
        f"'{name}' needs a server that stores conversations, and relay stores none. Send the "
        "whole history in each request, or use relay's pass-through."
    )
    return ApiError(400, "stored_state_unsupported", message, details=details)


def required_text(container: object, name: str) -> str:
    """Return a string member of a JSON object. Raise `WireError` if it is missing or empty."""
    if value := member(container, name, str):
        return value
    raise WireError(f"'{name}' is missing")


class RequestReader:
    """Collects a request. Every fault is a `WireError`.

    A lenient reader, for a request that is only shown, lists in `lost` what relay cannot carry.
    """

    def __init__(self, *, lenient: bool = False) -> None:
        self.messages: list[ModelMessage] = []
        self.lost: list[str] = []
        self.strict_tools: list[str] = []
        self.is_lenient = lenient
        self._tools: dict[str, ModelTool] = {}
        self._call_names: dict[str, str] = {}
        self._left_out: dict[str, None] = {}

    def reject(self, what: str, name: str) -> None:
        """Reject a part of the request that cannot be left out without changing its meaning."""
        shown = name[:_MAX_NAME_LENGTH]
        message = f"relay cannot pass on {what} '{shown}'; it carries text, files and functions"
        self._fail_or_note(shown, WireError(message))

    def reject_stored_state(self, name: str, details: JsonObject | None = None) -> None:
        self._fail_or_note(name, needs_stored_state(name, details))

    def _fail_or_note(self, name: str, error: Exception) -> None:
        if not self.is_lenient:
            raise error
        self.lost.append(name)

    def leave_out(self, name: str) -> None:
        self._left_out[name[:_MAX_NAME_LENGTH]] = None

    def leave_out_others(self, fields: JsonObject, known: Collection[str], of: str = "") -> None:
        """Note each field that is not `known`, unless it is null, off or empty."""
        for name, value in fields.items():
            if value and name not in known:
                self.leave_out(of + name)

    def text_of(self, content: object) -> str:
        if content is None or isinstance(content, str):
            return content or ""
        if not isinstance(content, list):
            raise WireError("the content must be text or a list of parts")
        return "\n".join(map(self._text_of_part, content))

    def parts_of(self, content: object) -> list[TextPart | FilePart]:
        """Read content that may hold images and PDFs."""
        if not isinstance(content, list):
            return [TextPart(text=self.text_of(content))]
        parts = map(self._part, content)
        return [TextPart(text=part) if isinstance(part, str) else part for part in parts]

    def _part(self, part: JsonObject) -> str | FilePart:
        kind = required_text(part, "type")
        if kind not in FILE_PART_TYPES:
            return self._text_of_part(part)
        for holder in (part, part.get("image_url")):
            if isinstance(holder, dict) and holder.get("detail") not in (None, "auto"):
                self.leave_out("content.detail")
        try:
            return read_file_part(part)
        except WireError:
            if self.is_lenient:
                return self.placeholder(kind, part)
            raise

    def add_system(self, text: str) -> None:
        self.messages.append(ModelMessage(role="system", content=text))

    def add_user(self, parts: Sequence[TextPart | FilePart]) -> None:
        """Add a user's message. One with no file is plain text, however it was sent."""
        message = ModelMessage(role="user", content=list(parts))
        self.messages.append(message if message.files else message.replace(content=message.text))

    def _text_of_part(self, part: JsonObject) -> str:
        kind = required_text(part, "type")
        if kind not in _TEXT_FIELD_OF_PART:
            return self.placeholder(kind, part)
        name = _TEXT_FIELD_OF_PART[kind]
        self.leave_out_others(part, ("type", name), "content.")
        return member(part, name, str)

    def placeholder(self, kind: str, part: object) -> str:
        """Reject content such as audio. A lenient reader returns a placeholder for it."""
        self.reject("content of type", kind)
        return f"[{kind} {invocation_digest(part)[-8:]}]"

    def add_message(self, message: ModelMessage) -> None:
        """Add a message that is already in relay's own form."""
        self._call_names |= {call.id: call.name for call in message.tool_calls}
        # A copy, since `add_result` may append to it.
        self.messages.append(message.model_copy(deep=message.role == "tool"))

    def add_reply(self, text: str, calls: list[ToolCallPart]) -> None:
        self._call_names |= {call.id: call.name for call in calls}
        texts = [TextPart(text=text)] if text.strip() else []
        reply = ModelMessage(role="assistant", content=[*texts, *calls] if calls else text)
        self.messages.append(reply)

    def extend_reply(self, text: str, calls: list[ToolCallPart]) -> None:
        """Add to the reply that is the last message, where a format sends one in several items."""
        last = self.messages[-1] if self.messages else None
        if not last or last.role != "assistant":
            self.add_reply(text, calls)
        elif isinstance(last.content, list) and not text:
            self._call_names |= {call.id: call.name for call in calls}
            last.content.extend(calls)
        else:
            self.messages.pop()
            self.add_reply("\n\n".join(filter(None, [last.text, text])), last.tool_calls + calls)

    def add_result(self, call_id: str, content: object, *, is_error: bool = False) -> None:
        given = ModelMessage(role="tool", content=list(self.parts_of(content)))
        if call_id not in self._call_names:
            fault = f"no earlier tool call has the id '{call_id[:_MAX_NAME_LENGTH]}'"
            self._fail_or_note("a tool's call", WireError(fault))
        name = self._call_names.get(call_id, "")
        result = ToolResultPart(id=call_id, name=name, output=given.text, is_error=is_error or None)
        last = self.messages[-1] if self.messages else None
        if not last or last.role != "tool" or isinstance(last.content, str):
            self.messages.append(ModelMessage(role="tool", content=[]))
        # In place: a copy for each would be quadratic.
        self.messages[-1].parts.extend([result, *given.files])

    def add_tool(self, fields: JsonObject, schema_field: str) -> None:
        name = required_text(fields, "name")
        if name in self._tools:
            raise WireError(f"two tools are named '{name[:_MAX_NAME_LENGTH]}'")
        self._tools[name] = ModelTool(
            name=name,
            description=member(fields, "description", str) or None,
            input_schema=member(fields, schema_field, dict) or {"type": "object", "properties": {}},
        )
        if fields.get("strict") is True:
            self.strict_tools.append(name)
        self.leave_out_others(fields, ("type", "name", "description", schema_field), "tool.")

    def request(
        self, choice: ModelToolChoice | None, limit: object, sampling: Sampling | None
    ) -> ModelInvocationRequest:
        """Check and build the request. No `choice` means that the client forbids all calls."""
        if all(message.role == "system" for message in self.messages):
            raise WireError("'messages' must hold a message besides the system's")
        if limit is not None and (type(limit) is not int or limit < 1):
            raise WireError("the token limit must be a whole number of at least 1")
        if self.is_lenient and choice:
            is_declared = choice.name in self._tools if choice.name else bool(self._tools)
            if not is_declared:  # It is for one of the provider's own tools.
                choice = ModelToolChoice(type="auto")
        if choice and choice.type == "required" and not self._tools:
            raise WireError("'tool_choice' demands a call, but there are no tools")
        if choice and choice.name and choice.name not in self._tools:
            raise WireError(
                f"'tool_choice' names no declared tool: {choice.name[:_MAX_NAME_LENGTH]}"
            )
        if self._tools and choice is None:
            self.leave_out("tools (tool_choice is none)")
        tools = list(self._tools.values()) if choice else []
        return ModelInvocationRequest(
            messages=self.messages,
            tools=tools or None,
            tool_choice=choice if tools else None,
            max_output_tokens=limit,
            sampling=sampling,
        )

    def warnings(self) -> list[str]:
        names = list(self._left_out)
        listed = ", ".join(names[:_MAX_NAMES]) + (", …" if len(names) > _MAX_NAMES else "")
        return [f"UNSUPPORTED_OPTION: not portable, so left out: {listed}"] if names else []


def read_sampling(body: JsonObject, names: Mapping[str, str]) -> Sampling | None:
    """Read the sampling options. `names` maps relay's names to the format's."""
    given = {ours: body[name] for ours, name in names.items() if body.get(name) not in (None, [])}
    stop = given.get("stop_sequences")
    if isinstance(stop, str):
        given["stop_sequences"] = [stop]
    try:
        return Sampling.model_validate(given, strict=True) if given else None
    except ValidationError as error:
        fault = error.errors()[0]
        raise WireError(f"'{names[str(fault['loc'][0])]}': {fault['msg']}") from None


def read_tool_choice(choice: object, reader: RequestReader) -> ModelToolChoice | None:
    """Read `tool_choice`, as either of OpenAI's formats has it."""
    match choice:
        case "none":
            return None
        case None | "auto":
            return ModelToolChoice(type="auto")
        case "required":
            return ModelToolChoice(type="required")
        case {"function": {"name": str(name)}} if name:
            return ModelToolChoice(type="tool", name=name)
        case {"type": "function" | "custom", "name": str(name)} if name:
            return ModelToolChoice(type="tool", name=name)
        case {"type": str(kind)} if reader.is_lenient:  # A list of tools, or one of the provider's.
            reader.reject("a tool_choice of type", kind)
            return ModelToolChoice(type="auto")
    raise WireError("'tool_choice' must be none, auto, required or one function")


def read_format(wanted: JsonObject, schema_holder: JsonObject) -> JsonSchema | None:
    """Read a response format, as either of OpenAI's formats has it."""
    match required_text(wanted, "type") if wanted else "text":
        case "text":
            return None
        case "json_object":
            return {"type": "object"}
        case "json_schema":
            return read_schema(schema_holder)
    raise WireError("'type' must be text, json_object or json_schema")


def read_schema(holder: JsonObject) -> JsonSchema:
    """Read and check the `schema` member of a response format."""
    schema = member(holder, "schema", dict)
    if fault := schema_fault(schema):
        raise WireError(f"the schema cannot be used: {fault}")
    return schema
