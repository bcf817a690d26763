"""A reply that a test has made up, in the format of the request that gets it."""

from contextlib import suppress

from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelUsage,
)
from relaycli.models.wire import aws_events, converse, gemini, ollama
from relaycli.models.wire.chat import server as chat_server
from relaycli.models.wire.chat.reader import ChatCompletionReader
from relaycli.models.wire.exchanges import ConversationFormat, conversation_format
from relaycli.models.wire.messages import server as messages_server
from relaycli.models.wire.messages.reader import MessageReader
from relaycli.models.wire.replies import ServerFormat, server_sent_event
from relaycli.models.wire.responses import server as responses_server
from relaycli.models.wire.responses.reader import ResponseReader
from relaycli.models.wire.serving import ClientRequest, RequestReader
from relaycli.store.labels import model_of

_SERVED: dict[type, ServerFormat] = {
    ChatCompletionReader: chat_server,
    ResponseReader: responses_server,
    MessageReader: messages_server,
}
_NO_TOKENS = ModelUsage(input_tokens=0, output_tokens=0)


def made_up_response(request: JsonObject, reply: ModelInvocationResult) -> JsonObject | None:
    """Return a response in its stored form, unless the request asks for no model's message."""
    known = conversation_format(request)
    if not known:
        return None
    reply = reply.replace(model=model_of(request), usage=_NO_TOKENS)
    if known.reply_reader is gemini.ContentReader:
        return _for_gemini(request, reply)
    if known.reply_reader is ollama.OllamaReader:
        return _for_ollama(request, reply)
    if known.reply_reader is converse.ConverseReader:
        return _for_converse(request, reply)
    return _as_served(request, reply, known)


def _as_served(
    request: JsonObject, reply: ModelInvocationResult, known: ConversationFormat
) -> JsonObject:
    server = _SERVED[known.reply_reader]
    writer = server.writer(_as_asked(request, known), reply.model)
    has_frames = request["path"].endswith("/invoke-with-response-stream")
    if not (has_frames or request["json"].get("stream")):
        return _whole(writer.whole(reply))
    events: list[JsonObject] = []
    for piece in _pieces(reply):
        events += writer.piece("text", piece)
    events += writer.end(reply)
    if has_frames:
        return _frames([("chunk", event) for event in events])
    return _stream([*map(server.frame, events), server.STREAM_END])


def _as_asked(request: JsonObject, known: ConversationFormat) -> ClientRequest:
    """Read how a client wants its reply. One whose request relay cannot read gets a plain one."""
    with suppress(ValueError):
        return known.read_request(request["json"], RequestReader(lenient=True))
    blank = ModelInvocationRequest(messages=[ModelMessage(role="user", content="")])
    return ClientRequest(model="", request=blank, schema=None, warnings=[], stream=False)


def _for_gemini(request: JsonObject, reply: ModelInvocationResult) -> JsonObject:
    def event(parts: list[JsonObject], **ending: str) -> JsonObject:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        usage = {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": reply.model}

    calls = [{"functionCall": {"name": call.name, "args": call.input}} for call in reply.tool_calls]
    if not request["path"].endswith("streamGenerateContent"):
        texts = [{"text": reply.output_text}] if reply.output_text or not calls else []
        return _whole(event([*texts, *calls], finishReason="STOP"))
    events = [event([{"text": piece}]) for piece in _pieces(reply)]
    events.append(event([*calls] or [{"text": ""}], finishReason="STOP"))
    if request.get("query", {}).get("alt") != "sse":
        return _whole(events)
    return _stream(list(map(server_sent_event, events)))


def _for_ollama(request: JsonObject, reply: ModelInvocationResult) -> JsonObject:
    def line(text: str, **calls: object) -> JsonObject:
        said: JsonObject = {"message": {"role": "assistant", "content": text, **calls}}
        if request["path"].endswith("/generate"):
            said = {"response": text}
        return {"model": reply.model, "created_at": "1970-01-01T00:00:00Z", **said, "done": False}

    listed = [{"function": {"name": c.name, "arguments": c.input}} for c in reply.tool_calls]
    calls = {"tool_calls": listed} if listed else {}
    ending = {"done": True, "done_reason": "stop", "prompt_eval_count": 0, "eval_count": 0}
    if request["json"].get("stream") is False:
        return _whole(line(reply.output_text, **calls) | ending)
    lines = [*map(line, _pieces(reply)), line("", **calls) | ending]
    return _stream([f"{json_text(each)}\n".encode() for each in lines], "application/x-ndjson")


def _for_converse(request: JsonObject, reply: ModelInvocationResult) -> JsonObject:
    stop = {"stopReason": "tool_use" if reply.tool_calls else "end_turn"}
    usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
    metadata = {"usage": usage, "metrics": {"latencyMs": 0}}
    blocks: list[JsonObject] = []
    if reply.output_text or not reply.tool_calls:
        blocks.append({"text": reply.output_text})
    for call in reply.tool_calls:
        blocks.append({"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.input}})
    if not request["path"].endswith("-stream"):
        message = {"role": "assistant", "content": blocks}
        return _whole({"output": {"message": message}, **stop, **metadata})
    events: list[tuple[str, JsonObject]] = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(blocks):
        place = {"contentBlockIndex": index}
        deltas: list[JsonObject] = [{"text": piece} for piece in _pieces(reply)]
        if "toolUse" in block:
            deltas = [{"toolUse": {"input": json_text(block["toolUse"].pop("input"))}}]
            events.append(("contentBlockStart", {**place, "start": block}))
        events += [("contentBlockDelta", {**place, "delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", place))
    return _frames([*events, ("messageStop", stop), ("metadata", metadata)])


def _pieces(reply: ModelInvocationResult) -> list[str]:
    """Cut the text before each space, so that a client's handling of a stream is put to work."""
    first, *others = reply.output_text.split(" ")
    return list(filter(None, [first, *(f" {word}" for word in others)]))


def _whole(body: object) -> JsonObject:
    return {"status": 200, "headers": {"content-type": "application/json"}, "text": json_text(body)}


def _stream(events: list[bytes], content_type: str = "text/event-stream") -> JsonObject:
    texts = [event.decode() for event in events if event]
    return {"status": 200, "headers": {"content-type": content_type}, "events": texts}


def _frames(events: list[tuple[str, JsonObject]]) -> JsonObject:
    return _stream(
        [server_sent_event(body, name) for name, body in events], aws_events.CONTENT_TYPE
    )
