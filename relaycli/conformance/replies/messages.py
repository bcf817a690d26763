"""Checking a reply of the Messages API, whole or streamed."""

from relaycli.conformance.replies import defects
from relaycli.conformance.replies.raw import RawCall, RawReply, Stream, part, parts, string
from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.models.wire.members import count

SHAPE = "messages"

_BLOCKS_OF_DELTA = {
    "text_delta": ("text",),
    "input_json_delta": ("tool_use", "server_tool_use", "mcp_tool_use"),
    "thinking_delta": ("thinking",),
    "signature_delta": ("thinking",),
}


def read_whole(body: JsonObject, reply: RawReply) -> None:
    """Fill in `reply` from a reply that was not streamed."""
    for block in parts(body, "content"):
        _read_block(block, reply)
    reply.stop_reason = string(body, "stop_reason")
    reply.output_tokens = count(body.get("usage"), "output_tokens")


def read_stream(stream: Stream, reply: RawReply) -> None:
    """Fill in `reply` from a stream."""
    blocks = _StreamedBlocks(reply)
    kinds = []
    for name, event in stream.events:
        kind = string(event, "type")
        if name != kind:
            evidence = "events lack an `event:` line that names their type"
            reply.note(defects.WRONG_FRAMING, evidence, subject=evidence)
        if kind != "ping":
            kinds.append(kind)
        if kind == "message_start":
            read_whole(part(event, "message") | {"usage": None}, reply)
        elif kind == "message_delta":
            reply.stop_reason = string(part(event, "delta"), "stop_reason") or reply.stop_reason
            reply.output_tokens = count(event.get("usage"), "output_tokens")
        elif kind.startswith("content_block_"):
            blocks.read(kind, event)
    if kinds and kinds[0] != "message_start":
        reply.note_disorder("the stream does not begin with message_start")
    if stream.is_whole and "message_stop" not in kinds:
        reply.note_disorder("the stream ends without message_stop")
    if stream.is_whole and blocks.open and reply.stop_reason != "max_tokens":
        reply.note_disorder("a block has no content_block_stop")


class _StreamedBlocks:
    def __init__(self, reply: RawReply) -> None:
        self.open: dict[int | None, str] = {}
        """The type of each block that has begun and not ended, by its index."""
        self._reply = reply
        self._begun = 0
        self._calls: dict[int | None, RawCall] = {}
        self._inputs: dict[int | None, str] = {}

    def read(self, kind: str, event: JsonObject) -> None:
        index = count(event, "index")
        if kind == "content_block_start":
            self._begin(index, part(event, "content_block"))
            return
        if index not in self.open:
            self._reply.note_disorder(f"{kind} comes for a block that is not open")
        if kind == "content_block_delta":
            self._extend(index, part(event, "delta"))
        else:
            self.open.pop(index, None)

    def _begin(self, index: int | None, block: JsonObject) -> None:
        if index != self._begun:
            self._reply.note_disorder("the indexes of blocks do not count up from 0")
        self._begun += 1
        self.open[index] = string(block, "type")
        _read_block(block, self._reply)
        if self.open[index] == "tool_use":
            self._calls[index], self._inputs[index] = self._reply.calls[-1], ""

    def _extend(self, index: int | None, delta: JsonObject) -> None:
        kind, block = string(delta, "type"), self.open.get(index)
        if block and block not in _BLOCKS_OF_DELTA.get(kind, (block,)):
            self._reply.note_disorder(f"{kind} comes for a block of the type {block}")
        self._reply.text += string(delta, "text")
        if index in self._calls and string(delta, "partial_json"):
            self._inputs[index] += delta["partial_json"]
            self._calls[index].arguments = self._inputs[index]


def _read_block(block: JsonObject, reply: RawReply) -> None:
    kind = string(block, "type")
    if kind == "text":
        reply.text += string(block, "text")
    elif kind == "tool_use":
        arguments = json_text(block.get("input", {}))
        reply.calls.append(RawCall(string(block, "id"), string(block, "name"), arguments))
    else:
        reply.has_other_output = True
