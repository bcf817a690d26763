"""A provider's response: as it arrives, and in the form in which it is stored.

The stored form has a `status`, some `headers`, and the decoded body as `text`, `events` or
`base64`. It has `cut` if the connection broke before the body's end.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import MAX_REPLY_BYTES, in_mib
from relaycli.models.wire import aws_events
from relaycli.recorder.credentials import is_private_header
from relaycli.recorder.encodings import EncodingError, decoded
from relaycli.store.exchange_record import CONTROL_CHARACTER
from relaycli.store.masks.masker import Masker

BASE = "<base-url>"
"""Stands for relay's own address, which differs from run to run."""
ADDRESS_HEADERS = ("location", "x-goog-upload-url", "x-goog-upload-control-url")

# The body is stored decoded, and is framed anew on replay.
_FRAMING_HEADERS = ("content-length", "content-encoding")
# A client would refuse a body that is not, byte for byte, the one that these were made of.
_CHECKSUM_HEADERS = re.compile(r"content-md5|(.*-)?digest|x-goog-hash|x-amz-(crc32|checksum-.*)")
# The ids and times in these are the server's own, so masks leave them alone.
_SERVERS_OWN_HEADERS = re.compile(
    r"content-(type|range)|date|expires|last-modified|sunset|deprecation|etag|retry-after(-ms)?"
    r"|.*(request|trace|correlation|session|transaction)-?id|.*rate-?limit.*|.*-version"
    r"|x-amzn-.*|openai-.*|server|via|report-to"
)
_LINES = ("application/x-ndjson", "application/jsonl", "application/stream+json")
_STREAMS = ("text/event-stream", aws_events.CONTENT_TYPE, *_LINES)
_AFTER_EVENT = re.compile(r"(?<=\n\n)|(?<=\r\n\r\n)")
# The SDKs fetch this address as it stands, which would take them around relay.
_RESULTS_URL = re.compile(r'(?<="results_url":)(\s*")[^"]*?(?=/v1/messages/batches/)')


@dataclass(slots=True)
class Arrival:
    """A response as far as it has come, still encoded."""

    status: int
    headers: list[tuple[str, str]]
    chunks: list[bytes] = field(default_factory=list)
    size: int = 0
    is_whole: bool = False

    def header(self, name: str) -> str:
        return next((value for each, value in self.headers if each == name), "")

    @property
    def is_stream(self) -> bool:
        return self.header("content-type").lower().startswith(_STREAMS)

    @property
    def is_too_large(self) -> bool:
        return self.size > MAX_REPLY_BYTES

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if not self.is_too_large:
            self.chunks.append(chunk)

    def stored(self) -> JsonObject:
        """The stored form, not yet masked. Raises `EncodingError`."""
        if self.is_too_large:
            raise EncodingError(f"it is past the limit of {in_mib(MAX_REPLY_BYTES)}")
        body = decoded(b"".join(self.chunks), self.header("content-encoding"), MAX_REPLY_BYTES)
        response: JsonObject = {"status": self.status, "headers": self._stored_headers()}
        if _has_frames(response):
            try:
                response["events"] = aws_events.as_events(body)
            except ValueError:
                response["base64"] = b64encode(body).decode()
        elif self.is_stream:
            response["events"] = _events(body.decode(errors="surrogateescape"), response)
        elif b"\0" in body:
            response["base64"] = b64encode(body).decode()
        else:
            text = body.decode(errors="surrogateescape")
            response["text"] = _RESULTS_URL.sub(rf"\1{BASE}", text)
        return response if self.is_whole else response | {"cut": True}

    def _stored_headers(self) -> dict[str, str]:
        """All but cookies and credentials. Those that are repeated are joined, as clients do."""
        kept: dict[str, list[str]] = {}
        for name, value in self.headers:
            # With no body, as for HEAD, they tell of the resource.
            is_framing = name in _FRAMING_HEADERS and (self.size or value == "0")
            if not (is_framing or is_private_header(name) or CONTROL_CHARACTER.search(value)):
                kept.setdefault(name, []).append(value)
        headers = {name: ", ".join(values) for name, values in kept.items()}
        return _without_checksums(headers) if self.header("content-encoding") else headers


def relative_headers(headers: Iterable[tuple[str, str]], server: str) -> list[tuple[str, str]]:
    """Make the headers that lead back to `server` lead to `BASE`."""
    parts = urlsplit(server)
    origin, path = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", parts.path.rstrip("/")
    start = re.compile(rf"^(?:{re.escape(origin)})?{re.escape(path)}(?=/(?!/))")
    return [(n, start.sub(BASE, v) if n in ADDRESS_HEADERS else v) for n, v in headers]


def masked(response: JsonObject, masker: Masker) -> JsonObject:
    """Put placeholders in place of a response's values."""
    headers = {}
    for name, value in response["headers"].items():
        is_left_alone = _SERVERS_OWN_HEADERS.fullmatch(name) and not masker.has_secret(value)
        headers[name] = value if is_left_alone else masker.mask_reply(value)
    edited = _with_body_edited(response, masker.mask_reply)
    return edited | {"headers": headers if edited == response else _without_checksums(headers)}


def restored(response: JsonObject, masker: Masker) -> JsonObject:
    """Put the live request's values in place of a response's placeholders."""
    headers = {name: masker.restore(value) for name, value in response["headers"].items()}
    return _with_body_edited(response, masker.restore) | {"headers": headers}


def _without_checksums(headers: dict[str, str]) -> dict[str, str]:
    return {name: v for name, v in headers.items() if not _CHECKSUM_HEADERS.fullmatch(name)}


def _with_body_edited(response: JsonObject, edit: Callable[..., str]) -> JsonObject:
    edited = dict(response)
    if "events" in response:
        edited["events"] = _events(edit("".join(response["events"]), is_stream=True), response)
    elif "text" in response:
        edited["text"] = edit(response["text"])
    return edited


def body_chunks(response: JsonObject, base: str) -> list[bytes]:
    """The body of a stored response: each event by itself, or else all in one."""
    if "base64" in response:
        return [b64decode(response["base64"])]
    if "events" in response and _has_frames(response):
        return list(map(aws_events.as_frame, response["events"]))
    texts = response.get("events") or [response.get("text", "").replace(f'"{BASE}/', f'"{base}/')]
    return [text.encode(errors="surrogateescape") for text in texts]


def _events(stream: str, response: JsonObject) -> list[str]:
    is_lines = response["headers"].get("content-type", "").lower().startswith(_LINES)
    return list(
        filter(None, re.split("(?<=\n)", stream) if is_lines else _AFTER_EVENT.split(stream))
    )


def _has_frames(response: JsonObject) -> bool:
    return str(response["headers"].get("content-type")).startswith(aws_events.CONTENT_TYPE)
