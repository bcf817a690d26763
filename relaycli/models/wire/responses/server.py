"""The Responses API, as a server: replies out."""

import secrets
import time
from collections.abc import Iterator
from itertools import count

from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.types import ModelInvocationResult, ModelToolCall, ModelUsage
from relaycli.models.wire.chat import server as chat_server
from relaycli.models.wire.replies import (
    PieceKind,
    ReplyWriter,
    ending_of,
    provenance,
    server_sent_event,
)
from relaycli.models.wire.responses import ROUTE, requests
from relaycli.models.wire.serving import ClientRequest, ToolOrigin

PATH = f"/v1{ROUTE}"
STREAM_END = b""

read_request = requests.read_request
error_body = chat_server.error_body
model_list = chat_server.model_list

# For each kind of piece: its part's type, the part's field for the text, and its events' name.
_PARTS = {
    "text": ("output_text", "text", "output_text"),
    "refusal": ("refusal", "refusal", "refusal"),
    "reasoning": ("summary_text", "text", "reasoning_summary_text"),
}
_INCOMPLETE_REASONS = {"cut": "max_output_tokens", "refused": "content_filter"}


class ResponseWriter(ReplyWriter):
    """Writes a reply as a response, or as its events. `items` holds those that are finished."""

    def __init__(self, asked: ClientRequest, target: str) -> None:
        super().__init__(asked, target)
        self.items: list[JsonObject] = []
        self._head = {"id": _new_id("resp"), "object": "response", "created_at": int(time.time())}
        self._numbers = count()
        self._has_begun = False
        self._kind: PieceKind | None = None
        self._item_id = ""
        self._pieces: list[str] = []

    def whole(self, reply: ModelInvocationResult) -> JsonObject:
        if reply.reasoning:
            self.items.append(_text_item("reasoning", _new_id("rs"), reply.reasoning))
        if reply.output_text or not reply.tool_calls:
            kind: PieceKind = "refusal" if reply.text_is_refusal else "text"
            self.items.append(_text_item(kind, _new_id("msg"), reply.output_text))
        self.items += map(self._call_item, reply.tool_calls)
        return self._finished(reply)

    def piece(self, kind: PieceKind, text: str) -> Iterator[JsonObject]:
        if kind != self._kind:
            yield from self._close()
            self._kind, self._item_id = kind, _new_id("rs" if kind == "reasoning" else "msg")
            yield from self._add(_text_item(kind, self._item_id, None))
            yield self._part_event("added", "")
        self._pieces.append(text)
        yield self._text_event("delta", delta=text)

    def end(self, reply: ModelInvocationResult) -> Iterator[JsonObject]:
        if not reply.output_text and not reply.tool_calls:
            yield from self.piece("text", "")
        yield from self._close()
        for item in map(self._call_item, reply.tool_calls):
            field = "input" if "input" in item else "arguments"
            name, place = f"{item['type']}_{field}", self._place(item["id"])
            yield from self._add(item | {field: ""})
            yield self._event(f"{name}.delta", **place, delta=item[field])
            yield self._event(f"{name}.done", **place, name=item["name"], **{field: item[field]})
            yield self._finish_item(item)
        response = self._finished(reply)
        yield self._event(response["status"], response=response)

    def _add(self, item: JsonObject) -> Iterator[JsonObject]:
        if not self._has_begun:
            self._has_begun = True
            for name in ("created", "in_progress"):
                yield self._event(name, response=self._response("in_progress"))
        begun = item | {"status": "in_progress"}
        yield self._event("output_item.added", output_index=len(self.items), item=begun)

    def _close(self) -> Iterator[JsonObject]:
        if self._kind:
            text, self._pieces = "".join(self._pieces), []
            yield self._text_event("done", **{_PARTS[self._kind][1]: text})
            yield self._part_event("done", text)
            yield self._finish_item(_text_item(self._kind, self._item_id, text))

    def _finish_item(self, item: JsonObject) -> JsonObject:
        self.items.append(item)
        return self._event("output_item.done", output_index=len(self.items) - 1, item=item)

    def _part_event(self, stage: str, text: str) -> JsonObject:
        assert self._kind
        name = "reasoning_summary_part" if self._kind == "reasoning" else "content_part"
        return self._event(f"{name}.{stage}", **self._part_place(), part=_part(self._kind, text))

    def _text_event(self, stage: str, **fields: object) -> JsonObject:
        assert self._kind
        if self._kind == "text":
            fields["logprobs"] = []
        return self._event(f"{_PARTS[self._kind][2]}.{stage}", **self._part_place(), **fields)

    def _part_place(self) -> JsonObject:
        index = "summary_index" if self._kind == "reasoning" else "content_index"
        return self._place(self._item_id) | {index: 0}

    def _place(self, item_id: str) -> JsonObject:
        return {"item_id": item_id, "output_index": len(self.items)}

    def _event(self, kind: str, /, **fields: object) -> JsonObject:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _call_item(self, call: ModelToolCall) -> JsonObject:
        origin = self._asked.tool_origins.get(call.name) or ToolOrigin(call.name)
        item = {"call_id": call.id, "name": origin.name, "status": "completed"}
        if origin.namespace:
            item["namespace"] = origin.namespace
        if not origin.takes_text:
            arguments = as_text(call.input)
            return item | {"type": "function_call", "id": _new_id("fc"), "arguments": arguments}
        wrapped = call.input if isinstance(call.input, dict) else {}
        text = as_text(wrapped.get(requests.TEXT_ARGUMENT, call.input))
        return item | {"type": "custom_tool_call", "id": _new_id("ctc"), "input": text}

    def _response(self, status: str) -> JsonObject:
        return self._head | {
            "model": self._model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": list(self.items),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "store": False,
        }

    def _finished(self, reply: ModelInvocationResult) -> JsonObject:
        reason = None if reply.text_is_refusal else _INCOMPLETE_REASONS.get(ending_of(reply))
        return self._response("incomplete" if reason else "completed") | {
            "model": reply.model,
            "incomplete_details": {"reason": reason} if reason else None,
            "usage": _write_usage(reply.usage),
            "relay": provenance(reply),
        }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _part(kind: PieceKind, text: str) -> JsonObject:
    part_type, field, _ = _PARTS[kind]
    return {"type": part_type, field: text} | ({"annotations": []} if kind == "text" else {})


def _text_item(kind: PieceKind, item_id: str, text: str | None) -> JsonObject:
    parts = [] if text is None else [_part(kind, text)]
    if kind == "reasoning":
        return {"type": "reasoning", "id": item_id, "summary": parts}
    message = {"type": "message", "id": item_id, "role": "assistant", "status": "completed"}
    return message | {"content": parts}


def _write_usage(usage: ModelUsage) -> JsonObject:
    # Clients demand every one of these, so the format has no way to say that one is unknown.
    sent, received = usage.input_tokens or 0, usage.output_tokens or 0
    return {
        "input_tokens": sent,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": received,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.total_tokens or sent + received,
    }


writer = ResponseWriter


def frame(event: JsonObject) -> bytes:
    """Encode one event of a stream. An error's body becomes the event that ends a response."""
    if "type" not in event:
        # The SDKs raise on an `error` member, and codex reads only the failed response.
        failed = {"id": "", "object": "response", "status": "failed", "output": [], **event}
        event = {"type": "response.failed", "sequence_number": 0, "response": failed, **event}
    return server_sent_event(event, event["type"])
