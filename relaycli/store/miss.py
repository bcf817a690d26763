"""Explaining a replay miss."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Protocol, TypeVar

from relaycli.core.advice import Advice, advised
from relaycli.core.digest import invocation_digest
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, json_text
from relaycli.core.types import ModelInvocationRequest, ModelMessage, TextPart
from relaycli.store.diff import describe, differences
from relaycli.store.exchange_record import RecordedExchange, route_of
from relaycli.store.records import Invocation, Record

_R = TypeVar("_R", Invocation, RecordedExchange)

_MAX_DIFFERENCES = 4
_PUNCTUATION_TO_SPACE = str.maketrans('{}[]",:\\', " " * 8)


class _Readable(Protocol):
    path: Path

    def lines(self) -> Iterator[Record]: ...


def explain_miss(cassette: _Readable, asked: ModelInvocationRequest, target: str) -> str:
    """Describe how a request differs from the most similar record. Reads the whole cassette."""
    request = asked.to_json()
    digest = invocation_digest(request)
    nearest = _nearest(cassette, Invocation, request, lambda record: record.digest == digest)
    if nearest is None:
        if any(isinstance(record, RecordedExchange) for record in cassette.lines()):
            return f"{cassette.path} has only a program's requests, which `relay exec` replays."
        return f"{cassette.path} has no calls yet."
    where = f"{cassette.path}:{nearest.number}"
    if nearest.digest == digest:
        return advised(
            f"{where} has this very request, but for another model or other settings:\n"
            f"  model: [-{nearest.profile or nearest.provider}-]{{+{target}+}}\n"
            f"  It was answered by {nearest.model_id}. The model and its profile's settings count."
            "\n  ",
            Advice.ANY_MODEL,
        )
    recorded = nearest.request_json
    if (asked.files or nearest.file_digests) and not nearest.fault(check_request=True):
        old = nearest.request()
        # A file that was only renamed is no difference.
        labels = {part: part.label for part in [*old.files, *asked.files]}
        recorded, request = _with_files_named(old, labels), _with_files_named(asked, labels)
    return _listed(where, *_aligned(recorded, request))


def _with_files_named(request: ModelInvocationRequest, labels: dict[FilePart, str]) -> JsonObject:
    def named(message: ModelMessage) -> ModelMessage:
        shown = message.with_files(lambda part: [TextPart(text=labels[part])])
        return shown.replace(content=shown.text) if message.role == "user" else shown

    return request.replace(messages=list(map(named, request.messages))).to_json()


def nearest_exchange(cassette: _Readable, request: JsonObject) -> RecordedExchange | None:
    """Find the most similar exchange, on the same route if there is one."""
    route = route_of(request)
    return _nearest(cassette, RecordedExchange, request, lambda record: record.route == route)


def explain_difference(cassette: _Readable, nearest: RecordedExchange, request: JsonObject) -> str:
    """Describe how a program's `request` differs from a recorded one."""
    where, recorded = f"{cassette.path}:{nearest.number}", nearest.request_json
    if "json" in recorded and "json" in request:
        # The body's own paths are the ones that its sender knows.
        recorded, request = _with_body_on_top(recorded), _with_body_on_top(request)
    return _listed(where, recorded, request)


def _with_body_on_top(request: JsonObject) -> JsonObject:
    others = {f"({name})": value for name, value in request.items() if name != "json"}
    return others | request["json"] if isinstance(request["json"], dict) else request


def _nearest(
    cassette: _Readable, kind: type[_R], request: JsonObject, is_preferred: Callable[[_R], bool]
) -> _R | None:
    words = _words(request)

    def similarity(record: _R) -> tuple[bool, float, int]:
        others = _words(record.request_json)
        return is_preferred(record), len(words & others) / len(words | others), record.number

    records = (record for record in cassette.lines() if isinstance(record, kind))
    return max(records, key=similarity, default=None)


def _listed(where: str, recorded: JsonObject, request: JsonObject) -> str:
    changes = islice(differences(recorded, request), _MAX_DIFFERENCES)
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
