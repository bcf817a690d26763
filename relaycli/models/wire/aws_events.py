"""The binary frames in which Bedrock streams, to and from server-sent events.

As events, a stream can be masked and read like any other.
"""

import struct
from base64 import b64decode, b64encode
from zlib import crc32

from relaycli.core.plumbing.jsontext import json_bytes, parse_json

CONTENT_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_STRING = 7
_FAILURE = "exception:"
# A model's own event, which comes in base64.
_WRAPPED = "chunk"


def as_events(body: bytes) -> list[str]:
    """Read all whole frames. Raises `ValueError` for one that is no event of JSON."""
    events, at = [], 0
    while at + _PRELUDE.size <= len(body):
        size, headers_size, _ = _PRELUDE.unpack_from(body, at)
        if size < headers_size + _PRELUDE.size + 4:
            raise ValueError("a frame is shorter than its headers")
        if at + size > len(body):
            break
        start = at + _PRELUDE.size
        headers = _headers(body[start : start + headers_size])
        payload = body[start + headers_size : at + size - 4]
        name = headers.get(":event-type") or _FAILURE + headers.get(":exception-type", "")
        match parse_json(payload):
            case {"bytes": str(wrapped)} if name == _WRAPPED:
                payload = b64decode(wrapped)
        if b"\n" in payload or not name.isprintable():
            raise ValueError("a frame does not fit on a line")
        events.append(f"event: {name}\ndata: {payload.decode()}\n\n")
        at += size
    return events


def as_frame(event: str) -> bytes:
    """Write one of those events as its frame."""
    first, _, data = event.removesuffix("\n\n").partition("\ndata: ")
    name, payload = first.removeprefix("event: "), data.encode(errors="replace")
    if name == _WRAPPED:
        payload = json_bytes({"bytes": b64encode(payload).decode()})
    kind = "exception" if name.startswith(_FAILURE) else "event"
    fields = {
        f":{kind}-type": name.removeprefix(_FAILURE),
        ":content-type": "application/json",
        ":message-type": kind,
    }
    headers = b"".join(_header(key.encode(), value.encode()[:255]) for key, value in fields.items())
    sizes = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + 4, len(headers))
    frame = sizes + crc32(sizes).to_bytes(4) + headers + payload
    return frame + crc32(frame).to_bytes(4)


def _header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + bytes([_STRING]) + len(value).to_bytes(2) + value


def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        kind_at = at + 1 + data[at]
        if data[kind_at : kind_at + 1] != bytes([_STRING]):
            raise ValueError("a frame's header is no text")
        end = kind_at + 3 + int.from_bytes(data[kind_at + 1 : kind_at + 3])
        headers[data[at + 1 : kind_at].decode()] = data[kind_at + 3 : end].decode()
        at = end
    return headers
