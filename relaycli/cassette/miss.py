"""Explaining a replay miss."""

from itertools import islice

from relaycli.cassette.diff import describe, differences
from relaycli.cassette.records import Invocation
from relaycli.cassette.store import Cassette
from relaycli.core.advice import Advice
from relaycli.plumbing.jsontext import JsonObject, json_text

_MAX_DIFFERENCES = 4
_PUNCTUATION_TO_SPACE = str.maketrans('{}[]",:\\', " " * 8)


def explain_miss(cassette: Cassette, request: JsonObject, digest: str, target: str) -> str:
    """Describe how `request` differs from the most similar record. Reads the whole cassette."""
    words = _words(request)

    def similarity(record: Invocation) -> tuple[bool, float, int]:
        others = _words(record.request_json)
        return record.digest == digest, len(words & others) / len(words | others), record.number

    invocations = (record for record in cassette.lines() if isinstance(record, Invocation))
    nearest = max(invocations, key=similarity, default=None)
    if nearest is None:
        return f"{cassette.path} holds no calls yet."
    where = f"{cassette.path}:{nearest.number}"
    if nearest.digest == digest:
        return (
            f"{where} has this very request, but for another model or other settings:\n"
            f"  model: [-{nearest.profile or nearest.provider}-]{{+{target}+}}\n"
            f"  It was answered by {nearest.model_id}. Provider, model,"
            " provider_options, token cap, isolate and a compatible server's base URL all count."
            f"\n  {Advice.ANY_MODEL}"
        )
    changes = islice(differences(*_aligned(nearest.request_json, request)), _MAX_DIFFERENCES)
    listed = "".join(f"\n  {describe(change)}" for change in changes)
    return f"The nearest record is {where}, which differs ([-recorded-]{{+now+}}) in:{listed}"


def _words(request: JsonObject) -> set[str]:
    return set(json_text(request).translate(_PUNCTUATION_TO_SPACE).split())


def _aligned(recorded: JsonObject, request: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Set a system prompt apart if only one side has it, or every later message would differ."""
    first, second = _split_system(recorded), _split_system(request)
    return (first, second) if ("system" in first) != ("system" in second) else (recorded, request)


def _split_system(request: JsonObject) -> JsonObject:
    match request.get("messages"):
        case [{"role": "system", "content": system}, *rest]:
            return request | {"system": system, "messages": rest}
    return request
