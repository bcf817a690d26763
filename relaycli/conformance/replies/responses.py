"""Checking a reply of the Responses API, whole or streamed."""

from collections import defaultdict
from itertools import pairwise

from relaycli.conformance.replies.raw import RawCall, RawReply, Stream, part, parts, string
from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.models.wire.members import count

SHAPE = "responses"

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def read_whole(body: JsonObject, reply: RawReply) -> None:
    """Fill in `reply` from a response."""
    for item in parts(body, "output"):
        _read_item(item, reply)
    reason = string(part(body, "incomplete_details"), "reason")
    reply.stop_reason = reason or string(body, "status")
    reply.output_tokens = count(body.get("usage"), "output_tokens")


def read_stream(stream: Stream, reply: RawReply) -> None:
    """Fill in `reply` from a stream."""
    events = [event for _, event in stream.events if string(event, "type").startswith("response.")]
    if events and events[0]["type"] != "response.created":
        reply.note_disorder("the stream does not begin with response.created")
    numbers = [count(event, "sequence_number") for event in events]
    if any(a >= b for a, b in pairwise(n for n in numbers if n is not None)):
        reply.note_disorder("sequence_number does not count up")
    items = _StreamedItems(reply)
    for event in events:
        items.read(event)
    ending = next((event for event in events if event["type"] in _ENDINGS), None)
    if ending is None:
        read_whole({"output": items.finished}, reply)
        if stream.is_whole:
            reply.note_disorder("the stream ends without response.completed")
        return
    response = {"status": ending["type"].removeprefix("response.")} | part(ending, "response")
    if len(parts(response, "output")) < len(items.finished):
        reply.note_disorder("the final response lacks items that were streamed")
        response["output"] = items.finished
    read_whole(response, reply)
    items.compare_with_whole()


class _StreamedItems:
    def __init__(self, reply: RawReply) -> None:
        self.finished: list[JsonObject] = []
        self._reply = reply
        self._added = 0
        self._added_parts: set[tuple[int | None, int | None]] = set()
        self._text = ""
        self._arguments: dict[tuple[int | None, str], str] = defaultdict(str)

    def read(self, event: JsonObject) -> None:
        kind, index = event["type"], count(event, "output_index")
        place = index, count(event, "content_index")
        if kind == "response.output_item.added":
            if index not in (self._added, None):  # A missing one is a fault of its shape.
                self._reply.note_disorder("the output_index of items does not count up from 0")
            self._added += 1
        elif index is not None and index >= self._added:
            self._reply.note_disorder("an event comes for an item that was not added")
        match kind.removeprefix("response."):
            case "content_part.added":
                self._added_parts.add(place)
            case "output_text.delta":
                self._text += string(event, "delta")
                if place not in self._added_parts:
                    self._reply.note_disorder("text comes for a content part that was not added")
            case "function_call_arguments.delta":
                self._arguments[index, string(event, "item_id")] += string(event, "delta")
            case "output_item.done":
                self.finished.append(part(event, "item"))

    def compare_with_whole(self) -> None:
        reply = self._reply
        if self._text != reply.text:
            reply.note_disorder("the deltas of the text do not add up to the final text")
        whole = [call.arguments for call in reply.calls]
        if any(each not in whole for each in self._arguments.values() if each):
            reply.note_disorder("the deltas of a call do not add up to its arguments")
        if len(self.finished) < self._added and reply.stop_reason == "completed":
            reply.note_disorder("an item has no response.output_item.done")


def _read_item(item: JsonObject, reply: RawReply) -> None:
    kind = string(item, "type")
    if kind == "message":
        for content in parts(item, "content"):
            reply.text += string(content, "text")
            reply.has_other_output |= "text" not in content
    elif kind == "function_call":
        arguments = as_text(item.get("arguments", ""))
        reply.calls.append(RawCall(string(item, "call_id"), string(item, "name"), arguments))
    else:
        reply.has_other_output = True
