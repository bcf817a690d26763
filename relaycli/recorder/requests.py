"""A program's request: as it came, and in the form in which it is stored and matched."""

import hashlib
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

from starlette.datastructures import Headers

from relaycli.core.digest import canonical_digest, canonical_json, invocation_digest
from relaycli.core.redaction import header_secrets
from relaycli.plumbing.jsontext import JsonObject, parse_json
from relaycli.plumbing.limits import MAX_INPUT_BYTES
from relaycli.recorder import credentials
from relaycli.recorder.encodings import EncodingError, decoded
from relaycli.recorder.vendors import VENDORS, Vendor, VendorServer
from relaycli.store.labels import match_key, model_of, without_labels
from relaycli.store.masks.masker import Masker, Masks
from relaycli.store.masks.strings import Reach
from relaycli.wire.hosts import model_host
from relaycli.wire.serving import ApiError

_SHAPING_HEADERS = (
    *("anthropic-version", "anthropic-beta", "openai-beta"),
    *("range", "x-goog-upload-command", "x-goog-upload-offset"),
)
_ACCOUNT_HEADERS = (
    *("openai-organization", "openai-project", "chatgpt-account-id"),
    *("anthropic-workspace-id", "x-goog-user-project"),
)
_KEY_PARAMETERS = ("key", "api_key", "api-key", "apikey", "access_token")
_FORM = "application/x-www-form-urlencoded"
_BOUNDARY = re.compile(r'(?i)multipart/.*boundary="?([^";]+)')


@dataclass(frozen=True, slots=True)
class ProgramRequest:
    """A request as the program sent it. `path` is what follows the vendor's prefix."""

    vendor: Vendor
    method: str
    path: str
    query: str
    headers: Headers
    body: bytes
    server: VendorServer

    @property
    def is_to_unknown_host(self) -> bool:
        return self.vendor not in VENDORS and not model_host(self.vendor.name)


class StoredRequest(NamedTuple):
    """A request without its labels and keys, masked. `masker` goes on to mask the reply."""

    json: JsonObject
    digest: str
    match_key: str
    masker: Masker


def stored_request(
    request: ProgramRequest,
    masks: Masks,
    other_keys: Collection[str | None] = (),
    *,
    legacy: bool = False,
    repeat: int = 0,
) -> StoredRequest:
    """Reduce a request to what shapes its answer. Raises `ApiError` if its body is unreadable.

    `legacy` gives the less thoroughly masked form that records with no time have, to find those.
    """
    query, body = parse_qs(request.query, keep_blank_values=True), _body_fields(request)
    head = {"vendor": request.vendor.name, "method": request.method, "path": unquote(request.path)}
    is_for_model = bool(model_of(head | body))
    keys = [
        *(key for name in [*query] if name.lower() in _KEY_PARAMETERS for key in query.pop(name)),
        *sorted(header_secrets(request.headers, _ACCOUNT_HEADERS), key=len),
        *(credentials.take_mcp_secrets(body["json"]) if isinstance(body.get("json"), dict) else ()),
    ]
    if not legacy:
        keys += credentials.take_parameters(query, other_keys)
        keys += credentials.take_fields(body.get("json"), is_for_model=is_for_model)
        keys += credentials.take_parts(body.get("parts", []))
        if "text" in body and request.headers.get("content-type", "").startswith(_FORM):
            form = parse_qs(body.pop("text"), keep_blank_values=True)
            keys += credentials.take_parameters(form, other_keys)
            body["form"] = _flattened(credentials.only_plain(form))
    if request.is_to_unknown_host:
        keys += credentials.in_headers(request.headers)
        query = credentials.only_plain(query)
    optional = {
        "query": _flattened(query),
        "headers": _shaping_headers(request.headers),
        "repeat": repeat,
    }
    plain = without_labels(head | {name: v for name, v in optional.items() if v} | body)
    reach: Reach = "everything" if request.is_to_unknown_host and not is_for_model else "values"
    masker = Masker(masks, [*keys, *other_keys], "strings" if legacy else reach)
    # Values are numbered as they come, which must not depend on the order of a client's keys.
    text = canonical_json(plain)
    if (masked := masker.mask_request(text)) == text:
        digest = canonical_digest(text.encode())
    else:
        plain = _ordered_like(parse_json(masked), plain) | {"vendor": head["vendor"]}
        digest = invocation_digest(plain)
    return StoredRequest(plain, digest, match_key(plain, digest), masker)


def _flattened(parameters: dict[str, list[str]]) -> JsonObject:
    return {name: each[0] if len(each) == 1 else each for name, each in parameters.items()}


def _shaping_headers(headers: Headers) -> dict[str, str]:
    shaping = {}
    for name in _SHAPING_HEADERS:
        values = {value.strip() for line in headers.getlist(name) for value in line.split(",")}
        # That beta says only how the client logged in, and a replay has no login.
        if kept := sorted(value for value in values if value and not value.startswith("oauth-")):
            shaping[name] = ",".join(kept)
    return shaping


def _body_fields(request: ProgramRequest) -> JsonObject:
    try:
        body = decoded(request.body, request.headers.get("content-encoding", ""), MAX_INPUT_BYTES)
    except EncodingError as error:
        raise ApiError(400, "invalid_body", f"relay cannot record this request: {error}") from None
    if not body:
        return {}
    if boundary := _BOUNDARY.match(request.headers.get("content-type", "")):
        return {"parts": _parts(body, boundary[1].encode("latin-1"))}
    with suppress(ValueError):
        return {"json": parse_json(body)}
    return _content(body)


def _parts(body: bytes, boundary: bytes) -> list[JsonObject]:
    """The parts of a form, without the boundary between them, which is random."""
    sections = (b"\r\n" + body).split(b"\r\n--" + boundary)[1:]
    parts = (each.partition(b"\r\n\r\n") for each in sections if not each.startswith(b"--"))
    return [
        {"headers": headers.decode(errors="replace").strip(), **_content(content)}
        for headers, _, content in parts
    ]


def _content(content: bytes) -> JsonObject:
    with suppress(UnicodeDecodeError):
        return {"text": content.decode()}
    return {"sha256": hashlib.sha256(content).hexdigest()}


def _ordered_like(masked: Any, original: Any) -> Any:
    """Give a masked value the order of keys, and the very numbers, of the original."""
    if isinstance(masked, dict) and isinstance(original, dict):
        same = {n: _ordered_like(masked[n], each) for n, each in original.items() if n in masked}
        return same | {name: each for name, each in masked.items() if name not in same}
    if isinstance(masked, list) and isinstance(original, list):
        return list(map(_ordered_like, masked, original))
    return masked if isinstance(masked, str) else original
