"""Checking a chat completion, whole or streamed."""

from relaycli.conformance.findings import quoted
from relaycli.conformance.replies import defects
from relaycli.conformance.replies.raw import RawCall, RawReply, Stream, part, parts, string
from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.models.wire.members import count

SHAPE = "chat"

_READ_MEMBERS = ("role", "content", "tool_calls")


def read_whole(body: JsonObject, reply: RawReply) -> None:
    """Fill in `reply` from a reply that was not streamed."""
    reply.output_tokens = count(body.get("usage"), "completion_tokens")
    choices = parts(body, "choices")
    if not choices:
        reply.note(defects.OFF_SHAPE, "choices is empty", subject="choices")
        return
    message = part(choices[0], "message")
    _read_text(message, reply)
    for call in parts(message, "tool_calls"):
        function = part(call, "function")
        reply.calls.append(RawCall(_id_of(call), string(function, "name"), _arguments(function)))
    reply.stop_reason = string(choices[0], "finish_reason")


def read_stream(stream: Stream, reply: RawReply) -> None:
    """Fill in `reply` from a stream."""
    calls = _StreamedCalls(reply)
    roles = 0
    for _, chunk in stream.events:
        if part(chunk, "usage"):
            reply.output_tokens = count(chunk["usage"], "completion_tokens")
        for choice in parts(chunk, "choices"):
            delta = part(choice, "delta")
            if reply.stop_reason and (delta.get("content") or delta.get("tool_calls")):
                reply.note_disorder("the reply goes on after its finish_reason")
            if delta.get("role"):
                roles += 1
            _read_text(delta, reply)
            for piece in parts(delta, "tool_calls"):
                calls.add(piece)
            reply.stop_reason = string(choice, "finish_reason") or reply.stop_reason
    if len({string(chunk, "id") for _, chunk in stream.events} - {""}) > 1:
        reply.note_disorder("the chunks of one reply have different ids")
    if roles > 1:
        reply.note(defects.ROLE_REPEATED, f"{roles} deltas of one reply give the role")
    if stream.is_whole and not roles:
        reply.note_disorder("no delta gives the role")
    if stream.is_whole and not stream.has_end_marker:
        reply.note_disorder("the stream ends without [DONE]")


class _StreamedCalls:
    """Joins the deltas of calls as they were meant, and notes where an SDK would not."""

    def __init__(self, reply: RawReply) -> None:
        self._reply = reply
        self._by_index: dict[int | None, RawCall] = {}

    def add(self, delta: JsonObject) -> None:
        function, index = part(delta, "function"), count(delta, "index")
        call_id, name = _id_of(delta), string(function, "name")
        call = self._by_index.get(index)
        if call is None or _starts_another(call, call_id, name):
            call = self._begin(delta, index)
        if call_id and call.id:
            self._reply.note(defects.CALL_HEAD_REPEATED, "a later delta of a call has an id again")
        call.id = call.id or call_id
        if name and name == call.name:
            self._reply.note(defects.CALL_HEAD_REPEATED, f"{quoted(name)} comes in several deltas")
        else:
            call.name += name
        call.arguments += _arguments(function)

    def _begin(self, delta: JsonObject, index: int | None) -> RawCall:
        reply = self._reply
        if index is not None and index != len(reply.calls):
            evidence = f"call {len(reply.calls) + 1} of a reply has index {index}"
            reply.note(defects.WRONG_CALL_INDEX, evidence)
        if not delta.get("type"):
            path = "choices[].delta.tool_calls[].type"
            reply.note(defects.OFF_SHAPE, f"{path} is missing", subject=path)
        call = self._by_index[index] = RawCall()
        reply.calls.append(call)
        return call


def _starts_another(call: RawCall, call_id: str, name: str) -> bool:
    if not (name and call.name):
        return False
    if call_id and call.id:
        return call_id != call.id
    return call.arguments.rstrip().endswith("}")


def _read_text(message: JsonObject, reply: RawReply) -> None:
    reply.text += string(message, "content")
    reply.text += "".join(string(each, "text") for each in parts(message, "content"))
    if part(message, "function_call").get("name") and not message.get("tool_calls"):
        evidence = "a call comes in the deprecated function_call, and not in tool_calls"
        reply.note(defects.OFF_SHAPE, evidence, subject="function_call")
    if any(value for name, value in message.items() if name not in _READ_MEMBERS):
        reply.has_other_output = True


def _id_of(call: JsonObject) -> str:
    return as_text(call.get("id") or "")


def _arguments(function: JsonObject) -> str:
    arguments = function.get("arguments")
    return "" if arguments is None else as_text(arguments)
