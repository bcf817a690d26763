"""Reading the cassettes of vcrpy, in the shapes that its versions and its clients' stubs write."""

from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import yaml

from relaycli.core.errors import CassetteError
from relaycli.core.plumbing.connecting import Origin
from relaycli.core.plumbing.jsontext import json_bytes
from relaycli.core.plumbing.limits import MAX_REPLY_BYTES
from relaycli.core.plumbing.text import one_line
from relaycli.recorder.encodings import EncodingError, decoded

# These described a body as it was sent, and it is kept decoded.
_STALE_HEADERS = ("content-encoding", "content-length", "transfer-encoding", "connection")


@dataclass(slots=True)
class Message:
    """A request or a response."""

    headers: list[tuple[str, str]]
    body: bytes


@dataclass(slots=True)
class Interaction:
    """A request, and its response."""

    method: str
    url: SplitResult
    origin: Origin
    request: Message
    status: int
    response: Message
    is_used: bool = False


class _Loader(yaml.SafeLoader):
    """Reads the Python objects of older cassettes as plain values, and makes none of them."""

    def construct_python_object(self, _tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.construct_python_object)


def read_interactions(path: Path, loaded: list[Any] | None = None) -> list[Interaction]:
    """Read a cassette in YAML or JSON, unless vcrpy has `loaded` it. Raises `CassetteError`."""
    try:
        if loaded is None:
            loaded = yaml.load(path.read_bytes(), _Loader)["interactions"]
        return list(map(_interaction, loaded))
    except KeyError as error:
        cause = f"it has no {error}"
    except (OSError, yaml.YAMLError, TypeError, ValueError, AttributeError) as error:
        cause = one_line(str(error), 200)
    raise CassetteError(f"Cannot read the vcrpy cassette {path}: {cause}")


def _interaction(data: dict[str, Any]) -> Interaction:
    request, response = data["request"], data["response"]
    if "status_code" in response:  # httpx, before vcrpy 6.
        status, body = response["status_code"], response["content"]
    else:
        status, body = response["status"]["code"], response["body"]["string"]
    return Interaction(
        request["method"].upper(),
        urlsplit(request["uri"]),
        Origin.of(request["uri"]),
        _message(request.get("headers"), request.get("body")),
        int(status),
        _message(response.get("headers"), body),
    )


def _message(headers: dict[str, Any] | None, body: object) -> Message:
    lines = []
    for name, values in (headers or {}).items():
        listed = values if isinstance(values, list) else [values]
        lines += [(name.lower(), _as_bytes(each).decode("latin-1")) for each in listed]
    content = _decoded(_as_bytes(body), dict(lines).get("content-encoding", ""))
    return Message([line for line in lines if line[0] not in _STALE_HEADERS], content)


def _as_bytes(value: object) -> bytes:
    match value:
        case None:
            return b""
        case bytes():
            return value
        case str():
            return value.encode(errors="replace")
        case {"base64": str(encoded)}:  # As pytest's plugin sends bytes.
            return b64decode(encoded)
    return json_bytes(value)


def _decoded(body: bytes, content_encoding: str) -> bytes:
    """Some stubs store a body decoded, and keep the header that says it is not."""
    with suppress(UnicodeDecodeError):
        if "".join(body.decode().split()).isprintable():
            return body
    with suppress(EncodingError):
        return decoded(body, content_encoding, MAX_REPLY_BYTES) or body
    return body
