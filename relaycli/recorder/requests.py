"""A program's request: as it came, and in the form in which it is stored and matched."""

import hashlib
import re
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

from starlette.datastructures import Headers

from relaycli.core.digest import canonical_json, invocation_digest
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.plumbing.limits import MAX_INPUT_BYTES
from relaycli.core.redaction import header_secrets
from relaycli.models.wire.hosts import model_host
from relaycli.models.wire.serving import ApiError
from relaycli.recorder import credentials
from relaycli.recorder.encodings import EncodingError, decoded
from relaycli.recorder.vendors import VENDORS, Vendor, VendorServer
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.labels import match_key, model_of, without_labels
from relaycli.store.masks.masker import Masker, Masks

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
# The oldest records kept a form as its text.
_FORM_TEXT = re.compile(r"[\w.%-]+=[^&\s]*(?:&[\w.%-]+=[^&\s]*)*")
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
    connection: object = None
    """Tells the program's connections apart."""


class StoredRequest(NamedTuple):
    """A request without its labels and keys, masked. `masker` goes on to mask the reply."""

    json: JsonObject
    digest: str
    match_key: str
    masker: Masker


def stored_request(request: ProgramRequest, masks: Masks, *, repeat: int = 0) -> StoredRequest:
    """Reduce a request to what shapes its answer. Raises `ApiError` if its body is unreadable."""
    query, body = parse_qs(request.query, keep_blank_values=True), _body_fields(request)
    if "text" in body and request.headers.get("content-type", "").startswith(_FORM):
        body["form"] = parse_qs(body.pop("text"), keep_blank_values=True)
    keys = [
        *(key for name in [*query] if name.lower() in _KEY_PARAMETERS for key in query.pop(name)),
        *sorted(header_secrets(request.headers, _ACCOUNT_HEADERS), key=len),
    ]
    if _is_unknown_host(request.vendor.name):
        keys += credentials.in_headers(request.headers)
    head = {"vendor": request.vendor.name, "method": request.method, "path": unquote(request.path)}
    optional = {"query": query, "headers": _shaping_headers(request.headers), "repeat": repeat}
    return _masked(head | {name: v for name, v in optional.items() if v} | body, masks, keys)


def remasked_request(record: RecordedExchange, masks: Masks) -> StoredRequest:
    """Return a recorded request as it would be stored today."""
    request = deepcopy(record.request_json)
    if _FORM_TEXT.fullmatch(request.get("text", "")) and "at" not in record.data.get("relay", {}):
        request["form"] = parse_qs(request.pop("text"), keep_blank_values=True)
    return _masked(request, masks, [], record)


def _masked(
    request: JsonObject, masks: Masks, keys: list[str], earlier: RecordedExchange | None = None
) -> StoredRequest:
    """Take the credentials and labels out of a request, and mask the rest."""
    is_unknown, is_for_model = _is_unknown_host(request["vendor"]), bool(model_of(request))
    keys = [*keys, *credentials.take_from_body(request, is_for_model=is_for_model)]
    for place in request.keys() & {"query", "form"}:
        parameters = _listed(request[place])
        keys += credentials.take_parameters(parameters, masks.keys)
        if is_unknown or place == "form":
            parameters = credentials.only_plain(parameters)
        request[place] = _flattened(parameters)
    if request.get("query") == {}:
        del request["query"]
    if is_unknown:
        keys += credentials.take_from_path(request, Masker(masks, keys).mask_text(request["path"]))
    plain = without_labels(request)
    masker = Masker(masks, keys, "everything" if is_unknown and not is_for_model else "values")
    if earlier:
        masker.take_as_masked(earlier.tags)
    # Values are numbered as they come, which must not depend on the order of a client's keys.
    text = canonical_json(plain | {"vendor": ""})
    masked = masker.mask_request(text)
    if masked != text:
        plain = _ordered_like(parse_json(masked), plain) | {"vendor": request["vendor"]}
    digest = invocation_digest(plain)
    return StoredRequest(plain, digest, match_key(plain, digest), masker)


def _is_unknown_host(vendor: str) -> bool:
    return all(vendor != each.name for each in VENDORS) and not model_host(vendor)


def _listed(parameters: JsonObject) -> dict[str, list[str]]:
    return {name: each if isinstance(each, list) else [each] for name, each in parameters.items()}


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
