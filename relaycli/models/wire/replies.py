"""What the formats share when relay is the server: replies out."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal, Protocol

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelInvocationResult
from relaycli.models.wire.serving import ApiError, ClientRequest, RequestReader

PieceKind = Literal["text", "reasoning", "refusal"]
Ending = Literal["whole", "calls", "cut", "refused"]


def ending_of(reply: ModelInvocationResult) -> Ending:
    """Classify how a reply ended, which decides its finish reason."""
    if reply.refused:
        return "refused"
    if reply.cut or reply.has_dropped_media:
        return "cut"
    return "calls" if reply.tool_calls else "whole"


def provenance(reply: ModelInvocationResult) -> JsonObject:
    """Return the `relay` field of a response: who answered, any warnings and any sources."""
    field: JsonObject = {
        "profile": reply.profile,
        "provider": reply.provider,
        "model": reply.model,
        "replayed": reply.replayed,
        "warnings": reply.warnings or [],
    }
    if reply.citations:
        field["citations"] = [citation.to_json() for citation in reply.citations]
    return field


def server_sent_event(event: JsonObject, name: str = "") -> bytes:
    """Encode a server-sent event, with a name if the format uses them."""
    # In ASCII, since some clients also split lines at U+2028.
    text = json.dumps(event, separators=(",", ":"))
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {text}\n\n".encode()


class ReplyWriter(ABC):
    """Writes one reply: `whole`, or as the events of each `piece` and then of its `end`.

    A stream goes by the `target`'s name until `name_model` says who answers.
    """

    def __init__(self, asked: ClientRequest, target: str) -> None:
        self._asked = asked
        self._model = target

    def name_model(self, model: str) -> None:
        self._model = model

    @abstractmethod
    def whole(self, reply: ModelInvocationResult) -> JsonObject: ...

    @abstractmethod
    def piece(self, kind: PieceKind, text: str) -> Iterator[JsonObject]: ...

    @abstractmethod
    def end(self, reply: ModelInvocationResult) -> Iterator[JsonObject]: ...


class ServerFormat(Protocol):
    """What the `server` module of each format provides."""

    PATH: str
    STREAM_END: bytes

    def read_request(self, body: object, reader: RequestReader | None = None) -> ClientRequest: ...

    def writer(self, asked: ClientRequest, target: str) -> ReplyWriter: ...

    def frame(self, event: JsonObject) -> bytes: ...

    def error_body(self, error: ApiError) -> JsonObject: ...

    def model_list(self, names: list[str]) -> JsonObject: ...
