"""Explaining why no exchange fits a program's request."""

from relaycli.core.digest import canonical_json
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.store.cassette import Cassette
from relaycli.store.exchange_record import route_of
from relaycli.store.masks.masker import Masker, Masks
from relaycli.store.masks.rules import BUILT_IN_NAMES
from relaycli.store.miss import explain_difference, nearest_exchange


def explain_miss(cassette: Cassette, request: JsonObject) -> str:
    """Show how a request differs from the nearest record, and which masks would make it fit."""
    head = f"No recorded request matches {route_of(request)}."
    if not cassette.may_explain_miss():
        return head
    nearest = nearest_exchange(cassette, request)
    if not nearest:
        return f"{head} {cassette.path} has no recorded requests."
    lines = [head, explain_difference(cassette, nearest, request)]
    if names := _masks_that_help(nearest.request_json, request):
        lines.append(f"It would match with these masks: {', '.join(names)}")
    return "\n".join(lines)


def _masks_that_help(recorded: JsonObject, request: JsonObject) -> list[str]:
    texts = canonical_json(recorded), canonical_json(request)

    def suffice(names: list[str]) -> bool:
        masks = Masks(names)
        return len({Masker(masks, ()).mask_request(text) for text in texts}) == 1

    names = list(BUILT_IN_NAMES)
    if not suffice(names):
        return []
    for name in reversed(BUILT_IN_NAMES):
        fewer = [other for other in names if other != name]
        names = fewer if suffice(fewer) else names
    return names
