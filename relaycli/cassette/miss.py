"""Why no record fits a request."""

from itertools import islice

from relaycli.cassette.diff import describe, differences
from relaycli.cassette.file import Line
from relaycli.cassette.store import Cassette
from relaycli.plumbing.jsontext import JsonObject, json_text

_MOST_DIFFERENCES = 4
_PUNCTUATION_TO_SPACE = str.maketrans('{}[]",:\\', " " * 8)


def explain_miss(cassette: Cassette, request: JsonObject, digest: str, target: str) -> str:
    words = _words(request)

    def likeness(line: Line) -> tuple[bool, float, int]:
        others = _words(line.data["request"])
        overlap = len(words & others) / len(words | others)
        return line.data["requestDigest"] == digest, overlap, line.number

    invocations = (line for line in cassette.lines() if line.kind == "invocation")
    nearest = max(invocations, key=likeness, default=None)
    if nearest is None:
        return f"{cassette.path} holds no calls yet."
    where = f"{cassette.path}:{nearest.number}"
    if nearest.data["requestDigest"] == digest:
        result = nearest.data["result"]
        recorded = nearest.relay.get("profile") or result.get("provider")
        return (
            f"{where} has this very request, but for another model or other settings:\n"
            f"  model: [-{recorded}-]{{+{target}+}}\n"
            f"  It was answered by {result.get('provider')}:{result.get('model')}. Provider, model,"
            " provider_options, token cap, isolate and a compatible server's base URL all count."
            "\n  --any-model takes it all the same."
        )
    changes = islice(differences(*_aligned(nearest.data["request"], request)), _MOST_DIFFERENCES)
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
