"""Keeping credentials out of a stored exchange, wherever they travel."""

import hashlib
import re
from base64 import b64decode
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

from relaycli.core.plumbing.jsontext import JsonObject

_SECRET = (
    r"(?:api|access|secret|secretaccess|private|subscription|license|app)[_-]?key(?:[_-]?id)?"
    r"|(?:access|refresh|id|identity|session|security|auth|authorization|api|bearer|subject|bot)[_-]?token"
    r"|secret|password|passwd|passphrase|assertion|authorization|credentials?|code[_-]?verifier"
)
_FIELD = rf"[\w.-]{{0,40}}(?:{_SECRET})|token|jwt|auth"
_SECRET_FIELD = re.compile(_FIELD, re.IGNORECASE)
_SECRET_PARAMETER = re.compile(rf"(?i){_FIELD}|key|appid|sig|[\w-]*signature|x-amz-date")
# As a JSON member, a form's field or an XML element.
_HANDED_OUT = re.compile(
    rf'(?i)"(?:{_FIELD})"\s*:\s*"([^"\\]+(?:\\.[^"\\]*)*)"'
    rf"|(?:^|&)(?:{_FIELD})=([^&\s]+)|<(?:{_FIELD})>([^<]+)<"
)
_DIGEST = re.compile(r"<sha256 [0-9a-f]{12}>")
_PATH_STEP = re.compile(r"[\w~=+:-]{16,}", re.ASCII)
# Letters mixed with digits, or a long run in both cases. Words and numbers are neither.
_RANDOM = re.compile(
    r"(?<![^\W_])(?:(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[^\W_]{8}|(?=[a-z]*+[A-Z])[^\W_]{20})"
)
_NAMED_PART = re.compile(r'\bname="([^"]*)"')
# Of a host that relay knows nothing of, only these are stored as they are.
_PLAIN_PARAMETERS = frozenset({
    "q", "query", "search", "term", "text", "name", "id", "type", "format", "fields", "filter",
    "page", "per_page", "limit", "offset", "count", "num", "after", "before", "sort", "order",
    "lang", "language", "country", "city", "location", "lat", "lon", "units", "date", "from", "to",
    "v", "version", "api-version", "alt", "beta", "model", "action", "grant_type", "scope",
})  # fmt: skip
_PLAIN_HEADERS = re.compile(
    r"accept.*|content-.*|user-agent|host|connection|referer|origin|x-stainless-.*|anthropic-.*"
)
_ACCOUNT_HEADER = r"(openai|anthropic|chatgpt)-(organization|project|workspace|account)(-id)?"
_PRIVATE_HEADER = re.compile(
    rf"{_ACCOUNT_HEADER}|.*(cookie2?|authentication-info|{_SECRET}|token|jwt)|(.*-)?(auth|key)"
)
_PAGING_HEADER = re.compile(r"page|next|continu|cursor|sync|idempotency|partition|cache|surrogate")
# What a model is told is the user's own text, whatever its fields are called.
_CONVERSATION_FIELDS = frozenset({
    "messages", "input", "contents", "system", "systemInstruction", "instructions", "prompt",
    "tools", "toolConfig", "functions", "response_format", "text", "format", "output_config",
    "generationConfig",
})  # fmt: skip


def take_parameters(parameters: dict[str, list[str]], known: Collection[str | None]) -> list[str]:
    """Remove the credentials from a query or a form, and return them. Some are `known`."""
    names = [
        n
        for n, values in parameters.items()
        if _SECRET_PARAMETER.fullmatch(n) or any(v and v in known for v in values)
    ]
    return [value for name in names for value in parameters.pop(name)]


def only_plain(parameters: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Put a digest in place of each value that might be a credential under a name of its own."""
    return {
        name: values if name.lower() in _PLAIN_PARAMETERS else list(map(_digest, values))
        for name, values in parameters.items()
    }


def take_from_path(request: JsonObject, masked_path: str) -> list[str]:
    """Return the steps of a path that may be tokens, and that no mask has covered.

    They may as well be ids, so the request gets their digests, which keep it apart from others.
    """
    tokens = [step for step in _PATH_STEP.findall(masked_path) if _RANDOM.search(step)]
    if tokens:
        request["pathTokens"] = list(map(_digest, tokens))
    return tokens


def _digest(value: str) -> str:
    if _DIGEST.fullmatch(value):
        return value
    return f"<sha256 {hashlib.sha256(value.encode(errors='replace')).hexdigest()[:12]}>"


def take_from_body(request: JsonObject, *, is_for_model: bool) -> list[str]:
    """Remove the credentials from a request's JSON or its multipart form, and return them."""
    body = request.get("json")
    taken = _take_mcp_secrets(body) if isinstance(body, dict) else []
    taken += _take_fields(body, is_for_model=is_for_model)
    return taken + _take_parts(request.get("parts", []))


def _take_fields(value: Any, *, is_for_model: bool) -> list[str]:
    """Remove the credentials from a JSON body, at any depth, and return them."""
    if isinstance(value, list):
        return [secret for item in value for secret in _take_fields(item, is_for_model=False)]
    if not isinstance(value, dict):
        return []
    taken = []
    for name in [n for n in value if not (is_for_model and n in _CONVERSATION_FIELDS)]:
        is_beside_a_kind = name == "key" and "key" in str(value.get("type"))  # As Azure has it.
        if isinstance(value[name], str) and (_SECRET_FIELD.fullmatch(name) or is_beside_a_kind):
            taken.append(value.pop(name))
        else:
            taken += _take_fields(value[name], is_for_model=False)
    return taken


def _take_parts(parts: list[JsonObject]) -> list[str]:
    """Remove the credentials from a multipart form, and return them."""
    named = ((part, _NAMED_PART.search(part["headers"])) for part in parts)
    secret = [part for part, name in named if name and _SECRET_FIELD.fullmatch(name[1])]
    parts[:] = [part for part in parts if part not in secret]
    return [part.get("text", "") for part in secret]


def _take_mcp_secrets(body: JsonObject) -> list[str]:
    """Remove the credentials that a provider is to show to an MCP server, and return them."""
    taken = [server.pop("authorization_token", "") for server in _objects(body.get("mcp_servers"))]
    for tool in _objects(body.get("tools")):
        if tool.get("type") == "mcp":
            headers = tool.pop("headers", None)
            taken += [tool.pop("authorization", "")]
            taken += headers.values() if isinstance(headers, dict) else ()
    return [secret.rpartition(" ")[2] for secret in taken if isinstance(secret, str)]


def in_headers(headers: Mapping[str, str]) -> Iterator[str]:
    """Yield what a server could echo of a request's headers, of which any may be a credential."""
    for name, value in headers.items():
        if not _PLAIN_HEADERS.fullmatch(name):
            yield from (
                each for each in re.findall(r"[\w.~+/-]{16,}=*", value) if re.search(r"\d", each)
            )
        if value.lower().startswith("basic "):
            with suppress(ValueError):
                yield b64decode(value[6:]).decode().partition(":")[2]


def is_private_header(name: str) -> bool:
    """Whether a response's header is a cookie or a credential, or names the account."""
    return bool(_PRIVATE_HEADER.fullmatch(name)) and not _PAGING_HEADER.search(name)


def handed_out(response: JsonObject) -> list[str]:
    """Return the credentials in a response that is no model's reply."""
    found = [each[each.lastindex or 0] for each in _HANDED_OUT.finditer(response.get("text", ""))]
    with suppress(ValueError):
        query = urlsplit(response["headers"].get("location", "")).query
        found += take_parameters(parse_qs(query), ())
        # The same values, still percent-encoded.
        found += re.findall(r"(?i)(?:signature|sig|token|credential)=([^&]+)", query)
    for link in re.findall(r"<([^>]*)>", response["headers"].get("link", "")):
        found += take_parameters(parse_qs(link.partition("?")[2]), ())
    return [secret.replace("\\/", "/") for secret in found]


def _objects(value: Any) -> list[JsonObject]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
