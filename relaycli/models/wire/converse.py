"""Bedrock's Converse API, as far as it takes to show a recorded exchange and to ask it anew."""

from relaycli.core.plumbing.jsontext import JsonObject, as_text, json_text
from relaycli.core.types import ModelToolChoice, ModelUsage, TextPart, ToolCallPart
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.members import count, member
from relaycli.models.wire.reading import CallDraft, ReplyReader
from relaycli.models.wire.serving import ClientRequest, RequestReader, read_sampling

_SAMPLING_NAMES = {"temperature": "temperature", "top_p": "topP", "stop_sequences": "stopSequences"}
_KNOWN_BLOCKS = {"text", "toolUse", "toolResult", "cachePoint", "reasoningContent"}
_FILTERS = ("guardrail_intervened", "content_filtered")


def read_request(body: object, reader: RequestReader) -> ClientRequest:
    """Read a request body. Raises `WireError`."""
    if system := _texts(member(body, "system", list), reader):
        reader.add_system("\n".join(system))
    for message in member(body, "messages", list):
        _read_message(message, reader)
    tools, config = member(body, "toolConfig", dict), member(body, "inferenceConfig", dict)
    for tool in member(tools, "tools", list):
        if spec := member(tool, "toolSpec", dict):
            reader.add_tool(spec | member(spec, "inputSchema", dict), "json")
    choice = ModelToolChoice(type="auto")
    match member(tools, "toolChoice", dict):
        case {"tool": {"name": str(name)}}:
            choice = ModelToolChoice(type="tool", name=name)
        case {"any": _}:
            choice = ModelToolChoice(type="required")
    request = reader.request(
        choice, config.get("maxTokens"), read_sampling(config, _SAMPLING_NAMES)
    )
    return ClientRequest(model="", request=request, schema=None, warnings=[], stream=False)


def _read_message(message: JsonObject, reader: RequestReader) -> None:
    blocks, calls = member(message, "content", list), []
    for block in blocks:
        if call := member(block, "toolUse", dict):
            call_id, name = member(call, "toolUseId", str), member(call, "name", str)
            calls.append(ToolCallPart(id=call_id, name=name, input=call.get("input")))
        elif result := member(block, "toolResult", dict):
            output = "\n".join(_texts(member(result, "content", list), reader))
            is_error = result.get("status") == "error"
            reader.add_result(member(result, "toolUseId", str), output, is_error=is_error)
    texts = _texts(blocks, reader)
    if message.get("role") == "assistant":
        reader.extend_reply("".join(texts), calls)
    elif texts:
        reader.add_user([TextPart(text=text) for text in texts])


def _texts(blocks: list[JsonObject], reader: RequestReader) -> list[str]:
    texts = []
    for block in blocks:
        if member(block, "text", str) or "json" in block:
            texts.append(block.get("text") or as_text(block["json"]))
        elif kind := min(block.keys() - _KNOWN_BLOCKS, default=""):
            texts.append(reader.placeholder(kind, block))
    return texts


class ConverseReader(ReplyReader):
    """Reads a reply, whole or streamed. An event is known by its members."""

    def read_reply(self, reply: object) -> None:
        message = member(member(reply, "output", dict), "message", dict)
        for block in member(message, "content", list):
            self._read_block(block)
        self.read_event(reply)

    def read_event(self, event: object) -> None:
        if error := member(event, "message", str):
            raise provider_error(error)
        self._read_block(member(event, "start", dict) or member(event, "delta", dict))
        self._note_usage(member(event, "usage", dict))
        if reason := member(event, "stopReason", str):
            self._stop_reason = "content_filter" if reason in _FILTERS else reason
            self.ended = True

    def _read_block(self, block: JsonObject) -> None:
        self._add_text(member(block, "text", str))
        thought = member(block, "reasoningContent", dict)
        self._add_reasoning(member(member(thought, "reasoningText", dict) or thought, "text", str))
        call = member(block, "toolUse", dict)
        if name := member(call, "name", str):
            self._calls.append(CallDraft(member(call, "toolUseId", str), name))
        if self._calls and (piece := call.get("input")):
            self._add_arguments(self._calls[-1], json_text(piece) if name else as_text(piece))
        self._extras.drop_unread(block, ("text", "reasoningContent", "toolUse"))

    def _usage(self) -> ModelUsage:
        usage = self._reported_usage
        read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
        sent = count(usage, "inputTokens")
        return ModelUsage(
            input_tokens=None if sent is None else sent + (read or 0) + (written or 0),
            output_tokens=count(usage, "outputTokens"),
            total_tokens=count(usage, "totalTokens"),
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
