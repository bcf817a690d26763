"""Labels: the parts of a program's request that have no part in the answer.

Match keys are derived by these rules whenever a cassette is read. So a new rule applies to old
recordings too, and turns none of them into a miss.
"""

import re
from typing import Any

from relaycli.core.digest import invocation_digest
from relaycli.core.plumbing.jsontext import JsonObject

_LABELS = (
    *("user", "safety_identifier", "metadata", "labels"),
    *("client_metadata", "prompt_cache_key"),
)
# The provider looks these up by their ids. Clients make up the ids of other items.
_KNOWN_BY_ID = ("item_reference", "reasoning")
_CODEX_ITEM_LABEL = "internal_chat_message_metadata_passthrough"
# codex puts a random id and the time taken around each command's output.
_CODEX_OUTPUT_LABELS = re.compile(
    r"^(?:Chunk ID: \w+|Wall time:? [\d.]+ seconds)\n"
    r'|"(?:chunk_id":"\w+"|wall_time_seconds":[\d.e-]+),',
    re.MULTILINE,
)
_CLAUDE_BILLING = "x-anthropic-billing-header:"
_MODEL_IN_PATH = re.compile(r"[mM]odels/([^/:]+):|^/model/(.+)/(?:converse|invoke)[\w-]*$")
_MODEL_IN_FORM = re.compile(r'name="model"')


def model_of(request: JsonObject) -> str:
    """The model that a request puts to work, if any."""
    match request:
        case {"json": {"model": str(model)}}:
            return model
        case {"path": str(path)} if found := _MODEL_IN_PATH.search(path):
            return found[1] or found[2]
        case {"parts": list(parts)}:
            named = (p.get("text", "") for p in parts if _MODEL_IN_FORM.search(p["headers"]))
            return next(named, "")
    return ""


def without_labels(request: JsonObject) -> JsonObject:
    """Return a program's request without the fields that differ from run to run, and only label."""
    body = request.get("json")
    if not (isinstance(body, dict) and model_of(request)):
        return request
    body = {name: value for name, value in body.items() if name not in _LABELS}
    items = body.get("input")
    if isinstance(items, list):
        body["input"] = [_plain_item(item) if isinstance(item, dict) else item for item in items]
    match body.get("system"):
        case [{"text": str(first)}, *rest] if first.startswith(_CLAUDE_BILLING):
            body["system"] = rest
    return request | {"json": body}


def match_key(request: JsonObject, digest: str) -> str:
    """Return what a stored request, which has this digest, is looked up by."""
    plain = without_labels(request)
    return digest if plain == request else invocation_digest(plain)


def _plain_item(item: JsonObject) -> JsonObject:
    has_own_id = item.get("type", "item_reference") not in _KNOWN_BY_ID or "role" in item
    labels = (_CODEX_ITEM_LABEL, "id") if has_own_id else (_CODEX_ITEM_LABEL,)
    plain = {name: value for name, value in item.items() if name not in labels}
    output = item.get("output")
    if isinstance(output, str | list):
        plain["output"] = _plain_output(output)
    return plain


def _plain_output(output: str | list[Any]) -> str | list[Any]:
    if isinstance(output, str):
        return _CODEX_OUTPUT_LABELS.sub("", output)
    return [
        part | {"text": _plain_output(part["text"])}
        if isinstance(part, dict) and isinstance(part.get("text"), str)
        else part
        for part in output
    ]
