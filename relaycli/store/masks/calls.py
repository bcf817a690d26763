"""Masks for relay's own calls and tool runs."""

from collections.abc import Mapping
from typing import Any

from relaycli.core.digest import canonical_digest, canonical_json, invocation_digest
from relaycli.core.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.store.masks.checks import OCCURRENCE_LIMIT, variant_of
from relaycli.store.masks.masker import PLACEHOLDER, Masker, Masks
from relaycli.store.records import Invocation, Numbering, Record
from relaycli.store.tool_records import ToolOutcome

_REPLY_EXTRAS = ("reasoning", "providerState", "files")
# No run repeats a request so often, so an occurrence from here on has a variant in it.
_MOST_REPEATS = 2**24


class MaskedCall:
    """A masked request. It masks its reply for storing, and restores a stored one.

    `earlier` is the record that the request is from. A request that `is_stored` only as its digest
    needs no mask.
    """

    def __init__(
        self,
        masks: Masks,
        request: JsonObject,
        *,
        earlier: Record | None = None,
        is_stored: bool = True,
    ) -> None:
        self._masks = masks
        self._masker = Masker(masks)
        if earlier:
            self._masker.take_as_masked(earlier.tags)
        plain = canonical_json(request)
        masked = self._masker.mask_request(plain) if is_stored else plain
        self.request = request
        self.digest = self.unmasked_digest = canonical_digest(plain.encode())
        self.variant = 0
        """The first occurrence of those that are kept for these very values."""
        if masked != plain:
            self.request = parse_json(masked)
            self.digest = invocation_digest(self.request)
            self.variant = variant_of(self.unmasked_digest)

    @property
    def values(self) -> Mapping[str, str]:
        """The masked values, by their placeholders."""
        return self._masker.values

    def variant_by(self, numbering: Numbering) -> int:
        """Return the variant that a record of these values got when masks were added to it."""
        parts = (json_text([self.values.get(name) for name in names]) for names in numbering)
        return sum(map(variant_of, parts)) % OCCURRENCE_LIMIT

    def masked(self, record: JsonObject) -> JsonObject:
        """Mask the reply in a new record."""
        reply = _reply_of(record)
        masked_reply = self._masker.mask_reply(reply)
        if masked_reply != reply:
            record = _with_reply(record, masked_reply)
        own = record.get("relay", {}) | {"masks": self._masks.names}
        if tags := self._masker.tags():
            own["tags"] = tags
        return record | {"relay": own}

    def restored(self, record: Invocation) -> Invocation:
        """Put this request's values into a record's reply."""
        self._masker.learn(record.tags)
        stored = _reply_of(record.data)
        restored = self._masker.restore(stored)
        if restored == stored:
            return record
        return Invocation(_with_reply(record.data, restored), record.number, record.offset)


def masked_output(masks: Masks, output: Any) -> Any:
    """Mask what a tool returned."""
    return parse_json(Masker(masks, (), "everything").mask_reply(json_text([output])))[0]


def restored_output(masks: Masks, output: Any) -> Any:
    """Put the run's values, or stand-ins, into what a tool returned."""
    return parse_json(Masker(masks, (), "everything").restore(json_text([output])))[0]


def remasked_call(masks: Masks, record: Record) -> JsonObject | None:
    """Return a call or a tool's outcome as `masks` would store it, if that differs."""
    if isinstance(record, ToolOutcome):
        masker = Masker(masks, (), "everything")
        masker.take_as_masked({})
        output = parse_json(masker.mask_reply(json_text([record.output])))[0]
        return None if output == record.output else record.data | {"output": output}
    if not isinstance(record, Invocation) or masks.were_applied_to(record):
        return None
    call = MaskedCall(masks, record.request_json, earlier=record)
    data = call.masked(record.data)
    if call.digest == record.digest and _reply_of(data) == _reply_of(record.data):
        return None
    data["relay"] |= _renumbered(record, call)
    if record.calls_tools:
        data["relay"]["id"] = record.id
    return data | {"request": call.request, "requestDigest": call.digest}


def _renumbered(record: Invocation, call: MaskedCall) -> JsonObject:
    """Number a record so that it keeps its answer, though other requests have become equal to it.

    Values that were masked before are gone. Then the record is numbered by the newly masked ones,
    and names their placeholders, so that a live request can work out the same number.
    """
    if not PLACEHOLDER.search(json_text(record.request_json)):
        return {"occurrence": call.variant + record.occurrence}
    if record.occurrence >= _MOST_REPEATS and not record.numbering:
        return {}
    new_names = {value: name for name, value in call.values.items()}
    numbering = [[new_names.get(name, name) for name in names] for names in record.numbering]
    added = tuple(name for name, value in call.values.items() if not PLACEHOLDER.search(value))
    if not added:
        return {}
    occurrence = (record.occurrence + call.variant_by((added,))) % OCCURRENCE_LIMIT
    return {"occurrence": occurrence, "numberedBy": [*numbering, list(added)]}


def _reply_of(record: JsonObject) -> str:
    own = record.get("relay", {})
    return json_text([record["result"], {name: own[name] for name in _REPLY_EXTRAS if name in own}])


def _with_reply(record: JsonObject, reply: str) -> JsonObject:
    result, extras = parse_json(reply)
    return record | {"result": result, "relay": record.get("relay", {}) | extras}
