"""Masks for relay's own calls and tool runs."""

from typing import Any

from relaycli.core.digest import canonical_json
from relaycli.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.store.masks.masker import Masker, Masks
from relaycli.store.records import Invocation

_REPLY_EXTRAS = ("reasoning", "providerState")


class MaskedCall:
    """A masked request. It masks its reply for storing, and restores a stored one."""

    def __init__(self, masks: Masks, request: JsonObject) -> None:
        self._masker = Masker(masks, ())
        self.request: JsonObject = parse_json(self._masker.mask_request(canonical_json(request)))

    def masked(self, record: JsonObject) -> JsonObject:
        """Mask the reply in a new record."""
        masked = _with_reply(record, self._masker.mask_reply(_reply_of(record)))
        if tags := self._masker.tags():
            masked["relay"]["tags"] = tags
        return masked

    def restored(self, record: Invocation) -> Invocation:
        """Put this request's values into a record's reply."""
        if isinstance(tags := record.data.get("relay", {}).get("tags"), dict):
            self._masker.learn(tags)
        data = _with_reply(record.data, self._masker.restore(_reply_of(record.data)))
        return Invocation(data, record.number, record.offset)


def masked_output(masks: Masks, output: Any) -> Any:
    """Mask what a tool returned."""
    return parse_json(Masker(masks, (), "everything").mask_reply(json_text([output])))[0]


def restored_output(masks: Masks, output: Any) -> Any:
    """Put the run's values, or stand-ins, into what a tool returned."""
    return parse_json(Masker(masks, (), "everything").restore(json_text([output])))[0]


def _reply_of(record: JsonObject) -> str:
    own = record.get("relay", {})
    return json_text([record["result"], {name: own[name] for name in _REPLY_EXTRAS if name in own}])


def _with_reply(record: JsonObject, reply: str) -> JsonObject:
    result, extras = parse_json(reply)
    return record | {"result": result, "relay": record.get("relay", {}) | extras}
