"""Ollama's own API: requests out, replies in, and the requests of recorded programs."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelMessage,
    ModelToolChoice,
    ModelUsage,
    TextPart,
    ToolCallPart,
)
from relaycli.models.wire.chat.client import SAMPLING_NAMES, result_text
from relaycli.models.wire.dialect import BaseDialect, tool_heading
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.members import count, member, object_arguments
from relaycli.models.wire.reading import CallDraft, ReplyReader
from relaycli.models.wire.serving import ClientRequest, RequestReader, read_sampling

ROUTE = "/api/chat"

_SAMPLING_NAMES = {name: name for name in ("temperature", "top_p", "top_k", "seed")}
# All other options are the model's, and go under `options`.
_FIELDS = ("think", "keep_alive", "format", "stream", "tools", "logprobs", "top_logprobs")
_CAPS = ("max_tokens", "max_completion_tokens")


def encode_request(
    request: ModelInvocationRequest, *, model: str, dialect: BaseDialect
) -> tuple[JsonObject, list[str]]:
    """The body for a request, and a warning for each option that it leaves out."""
    options, warnings = dialect.sampling(request, SAMPLING_NAMES | _SAMPLING_NAMES)
    if request.max_output_tokens is not None:
        options["num_predict"] = request.max_output_tokens
    body: JsonObject = {
        "model": model,
        "messages": [each for m in dialect.messages(request) for each in _encode_message(m)],
        "options": options,
        "stream": dialect.streams,
        # Left on, these drop what does not fit the window, and the reply does not say so.
        "truncate": False,
        "shift": False,
    }
    native = dialect.native_schema(request)
    if native:
        body["format"] = native.schema
    elif request.tools:
        functions = [
            tool_heading(tool) | {"parameters": tool.input_schema}
            for tool in dialect.tools(request)
        ]
        body["tools"] = [{"type": "function", "function": each} for each in functions]
    return body, warnings


def _encode_message(message: ModelMessage) -> Iterator[JsonObject]:
    for result in message.tool_results:
        call = {"tool_name": result.name, "tool_call_id": result.id}
        yield {"role": "tool", "content": result_text(result), **call}
    text = "\n".join(part.text for part in message.parts if isinstance(part, TextPart))
    if message.tool_results and not (text or message.files):
        return
    wire: JsonObject = {"role": "user" if message.role == "tool" else message.role, "content": text}
    if message.files:
        wire["images"] = [part.base64() for part in message.files]
    if message.tool_calls:
        wire["tool_calls"] = [
            {"id": c.id, "function": {"name": c.name, "arguments": object_arguments(c.input)}}
            for c in message.tool_calls
        ]
        # A thinking model goes on from the thoughts that led to its calls.
        wire |= message.state_for("ollama").get("thoughts", {})
    yield wire


def from_chat_options(given: Mapping[str, Any]) -> tuple[JsonObject, JsonObject]:
    """Sort `provider_options` into the request's fields and the model's options.

    They may be written for this API or for chat completions.
    """
    fields: JsonObject = {}
    options: JsonObject = {}
    for name, value in given.items():
        match name, value:
            case "options", dict():
                options |= value
            case ("reasoning_effort", effort) | ("reasoning", {"effort": effort}):
                fields["think"] = False if effort == "none" else effort
            case "response_format", {"json_schema": {"schema": schema}}:
                fields["format"] = schema
            case "response_format", {"type": "json_object"}:
                fields["format"] = "json"
            case "stop", str():
                options["stop"] = [value]
            case _ if name in _CAPS:
                options["num_predict"] = value
            case _ if name in _FIELDS:
                fields[name] = value
            case _:
                options[name] = value
    return fields, options


def read_request(body: object, reader: RequestReader) -> ClientRequest:
    """Read the body of `/api/chat` or `/api/generate`. Raises `WireError`."""
    if system := member(body, "system", str):
        reader.add_system(system)
    assert isinstance(body, dict)
    unanswered: deque[str] = deque()  # Calls have no ids, so results go by their order.
    for message in member(body, "messages", list) or [body | {"content": body.get("prompt")}]:
        text = member(message, "content", str)
        match message.get("role"):
            case "system":
                reader.add_system(text)
            case "assistant":
                calls = [
                    ToolCallPart(id=f"call_{len(reader.messages)}_{at}", name=name, input=arguments)
                    for at, (name, arguments) in enumerate(_calls_in(message))
                ]
                unanswered.extend(call.id for call in calls)
                reader.extend_reply(text, calls)
            case "tool":
                reader.add_result(unanswered.popleft() if unanswered else "", text)
            case _:
                images = (
                    reader.placeholder("image", each) for each in member(message, "images", list)
                )
                reader.add_user([TextPart(text=each) for each in (*images, text)])
    for tool in member(body, "tools", list):
        reader.add_tool(member(tool, "function", dict), "parameters")
    sampling = read_sampling(member(body, "options", dict), _SAMPLING_NAMES)
    return ClientRequest(
        model=member(body, "model", str),
        request=reader.request(ModelToolChoice(type="auto"), None, sampling),
        schema=body["format"] if isinstance(body.get("format"), dict) else None,
        warnings=[],
        stream=False,
    )


def _calls_in(message: JsonObject) -> list[tuple[str, object]]:
    functions = (member(call, "function", dict) for call in member(message, "tool_calls", list))
    return [(member(each, "name", str), each.get("arguments") or {}) for each in functions]


class OllamaReader(ReplyReader):
    """Reads a reply. Each line of a stream has the shape of a whole one."""

    def read_reply(self, reply: object) -> None:
        self.read_event(reply)

    def read_event(self, event: object) -> None:
        if error := member(event, "error", str):
            raise provider_error(error)
        assert isinstance(event, dict)
        message = member(event, "message", dict)
        self._note_model(member(event, "model", str))
        self._add_text(member(message, "content", str) or member(event, "response", str))
        self._add_reasoning(member(message or event, "thinking", str))
        for name, arguments in _calls_in(message):
            self._calls.append(CallDraft(f"call_{len(self._calls)}", name, [json_text(arguments)]))
            self._options.on_activity()
        if event.get("done"):
            self._stop_reason, self.ended = member(event, "done_reason", str), True
            self._note_usage(event)

    def _state(self) -> JsonObject:
        if not (self._calls and self._reasoning):
            return {}
        return {"thoughts": {"thinking": "".join(self._reasoning)}}

    def _usage(self) -> ModelUsage:
        read = count(self._reported_usage, "prompt_eval_count")
        written = count(self._reported_usage, "eval_count")
        total = None if read is None or written is None else read + written
        return ModelUsage(input_tokens=read, output_tokens=written, total_tokens=total)
