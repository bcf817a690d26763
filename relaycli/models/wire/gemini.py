"""Gemini's `generateContent`, as far as it takes to show a recorded exchange and to ask it anew."""

from collections import defaultdict, deque
from contextlib import suppress

from pydantic.alias_generators import to_camel

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.types import ModelToolChoice, ModelUsage, TextPart, ToolCallPart
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.extras import gemini_sources
from relaycli.models.wire.file_parts import inline_file
from relaycli.models.wire.members import WireError, count, member
from relaycli.models.wire.reading import CallDraft, ReplyReader
from relaycli.models.wire.serving import ApiError, ClientRequest, RequestReader, read_sampling

_SAMPLING_NAMES = {
    name: to_camel(name) for name in ("temperature", "top_p", "top_k", "seed", "stop_sequences")
}
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")


def read_request(body: object, reader: RequestReader) -> ClientRequest:
    """Read a request body. Raises `WireError`."""
    fields = _camel_cased(body)
    if fields.get("cachedContent"):
        reader.reject_stored_state("cachedContent")
    unanswered: defaultdict[str, deque[str]] = defaultdict(deque)
    if system := member(fields, "systemInstruction", dict):
        _read_content(system | {"role": "system"}, reader, unanswered)
    for content in member(fields, "contents", list):
        _read_content(content, reader, unanswered)
    for tool in map(_camel_cased, member(fields, "tools", list)):
        for kind in tool.keys() - {"functionDeclarations"}:
            reader.reject("a tool of type", kind)
        for function in map(_camel_cased, member(tool, "functionDeclarations", list)):
            reader.add_tool(function | {"schema": _schema(function, "parameters")}, "schema")
    config = _camel_cased(member(fields, "generationConfig", dict))
    return ClientRequest(
        model="",
        request=reader.request(
            _read_choice(_camel_cased(member(fields, "toolConfig", dict))),
            config.get("maxOutputTokens"),
            read_sampling(config, _SAMPLING_NAMES),
        ),
        schema=_schema(config, "response") or None,
        warnings=reader.warnings(),
        stream=False,
    )


def _camel_cased(fields: object) -> JsonObject:
    """Return an object with its keys in camelCase. The API takes either spelling."""
    if not isinstance(fields, dict):
        raise WireError("expected an object")
    return {to_camel(name): value for name, value in fields.items()}


def _read_content(
    content: JsonObject, reader: RequestReader, unanswered: defaultdict[str, deque[str]]
) -> None:
    """Add one message. Calls may lack ids, so a result goes to the first open call of its name."""
    parts: list[TextPart | FilePart] = []
    calls: list[ToolCallPart] = []
    for part in map(_camel_cased, member(content, "parts", list)):
        if call := member(part, "functionCall", dict):
            name, call_id = member(call, "name", str), f"call_{len(reader.messages)}_{len(calls)}"
            calls.append(ToolCallPart(id=call_id, name=name, input=member(call, "args", dict)))
            unanswered[name].append(call_id)
        elif result := member(part, "functionResponse", dict):
            waiting = unanswered[member(result, "name", str)]
            reader.add_result(
                waiting.popleft() if waiting else "", json_text(result.get("response"))
            )
        elif "text" not in part:
            parts.append(_file(part, reader, is_users=content.get("role") in (None, "user")))
        elif not part.get("thought"):
            parts.append(TextPart(text=member(part, "text", str)))
    texts = [part.text for part in parts if isinstance(part, TextPart)]
    role = content.get("role")
    if role == "model":
        reader.extend_reply("".join(texts), calls)
    elif parts and role == "system":
        reader.add_system("\n".join(texts))
    elif parts:
        reader.add_user(parts)


def _file(part: JsonObject, reader: RequestReader, *, is_users: bool) -> TextPart | FilePart:
    with suppress(WireError):
        if is_users:
            return inline_file(member(member(part, "inlineData", dict), "data", str))
    return TextPart(text=reader.placeholder(next(iter(part), "nothing"), part))


def _schema(holder: JsonObject, stem: str) -> JsonObject:
    own = member(holder, stem, dict) or member(holder, f"{stem}Schema", dict)
    return member(holder, f"{stem}JsonSchema", dict) or _as_json_schema(own)


def _as_json_schema(schema: JsonObject) -> JsonObject:
    """Convert Gemini's schema dialect, which has types in capitals and `nullable`."""
    converted = _camel_cased(schema)
    converted.pop("propertyOrdering", None)
    if kind := member(converted, "type", str).lower():
        converted["type"] = [kind, "null"] if converted.pop("nullable", False) else kind
    if properties := member(converted, "properties", dict):
        converted["properties"] = {n: _as_json_schema(each) for n, each in properties.items()}
    if items := member(converted, "items", dict):
        converted["items"] = _as_json_schema(items)
    if options := member(converted, "anyOf", list):
        converted["anyOf"] = list(map(_as_json_schema, options))
    return converted


def _read_choice(config: JsonObject) -> ModelToolChoice | None:
    match _camel_cased(member(config, "functionCallingConfig", dict)):
        case {"mode": "NONE"}:
            return None
        case {"mode": "ANY", "allowedFunctionNames": [str(name)]}:
            return ModelToolChoice(type="tool", name=name)
        case {"mode": "ANY"}:
            return ModelToolChoice(type="required")
    return ModelToolChoice(type="auto")


class ContentReader(ReplyReader):
    """Reads a reply. Each event of a stream has the shape of a whole one."""

    def read_reply(self, reply: object) -> None:
        for event in reply if isinstance(reply, list) else [reply]:
            self.read_event(event)

    def read_event(self, event: object) -> None:
        if member(event, "error", dict):
            raise provider_error(event)
        self._note_model(member(event, "modelVersion", str))
        self._note_usage(member(event, "usageMetadata", dict))
        candidate: JsonObject = next(iter(member(event, "candidates", list)), {})
        for part in member(member(candidate, "content", dict), "parts", list):
            if call := member(part, "functionCall", dict):
                arguments = json_text(member(call, "args", dict))
                call_id = f"call_{len(self._calls)}"
                self._calls.append(CallDraft(call_id, member(call, "name", str), [arguments]))
            else:
                add = self._add_reasoning if part.get("thought") else self._add_text
                add(member(part, "text", str))
                self._extras.drop_unread(part, ("text", "thoughtSignature"))
        for name in ("groundingMetadata", "urlContextMetadata", "citationMetadata"):
            self._extras.add_sources(name, gemini_sources(member(candidate, name, dict)))
        is_blocked = member(member(event, "promptFeedback", dict), "blockReason", str)
        reason = member(candidate, "finishReason", str)
        if reason or is_blocked:
            self._stop_reason = "content_filter" if is_blocked or reason in _FILTERS else reason
            self.ended = True

    def _usage(self) -> ModelUsage:
        usage = self._reported_usage
        received, thought = count(usage, "candidatesTokenCount"), count(usage, "thoughtsTokenCount")
        sent, fetched = count(usage, "promptTokenCount"), count(usage, "toolUsePromptTokenCount")
        return ModelUsage(
            input_tokens=(sent or 0) + fetched if fetched else sent,
            output_tokens=(received or 0) + thought if thought else received,
            total_tokens=count(usage, "totalTokenCount"),
            cache_read_tokens=count(usage, "cachedContentTokenCount"),
            reasoning_tokens=thought,
            input_audio_tokens=_tokens_of("AUDIO", usage.get("promptTokensDetails")),
            output_audio_tokens=_tokens_of("AUDIO", usage.get("candidatesTokensDetails")),
            output_image_tokens=_tokens_of("IMAGE", usage.get("candidatesTokensDetails")),
        )


def _tokens_of(modality: str, details: object) -> int | None:
    listed = details if isinstance(details, list) else []
    own = (each for each in listed if isinstance(each, dict) and each.get("modality") == modality)
    return sum(count(each, "tokenCount") or 0 for each in own) or None


def error_body(error: ApiError) -> JsonObject:
    """Return the body of an error response."""
    status = _STATUS_NAMES.get(error.status, "UNKNOWN")
    return {"error": {"code": error.status, "message": str(error), "status": status}}
