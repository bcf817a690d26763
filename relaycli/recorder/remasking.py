"""An exchange that was recorded under other masks, as today's would store it."""

from pathlib import Path

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.recorder.credentials import handed_out
from relaycli.recorder.requests import remasked_request
from relaycli.recorder.responses import masked
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.labels import model_of, without_labels
from relaycli.store.masks.calls import remasked_call
from relaycli.store.masks.masker import Masks
from relaycli.store.masks.rules import built_in_among
from relaycli.store.records import Record
from relaycli.store.remasking import remask_file


def mask_file(path: Path, masks: Masks) -> int:
    """Bring all of a cassette's records under these masks. Return how many have changed."""

    def remask(record: Record) -> JsonObject | None:
        return remasked_exchange(masks, record) or remasked_call(masks, record)

    return remask_file(path, remask)


def remasked_exchange(masks: Masks, record: Record) -> JsonObject | None:
    """Return an exchange as `masks` would store it, if that differs."""
    if not isinstance(record, RecordedExchange) or masks.were_applied_to(record) or record.fault():
        return None
    request = remasked_request(record, masks)
    if not model_of(request.json):
        request.masker.add_credentials(handed_out(record.response_json))
    response = masked(record.response_json, request.masker)
    is_same = (
        request.json == without_labels(record.request_json) and response == record.response_json
    )
    # A replay takes its built-in masks from the records, so each has to name a new one.
    if is_same and set(built_in_among(masks.names)) <= set(record.masks):
        return None
    own = {"masks": sorted({*record.masks, *masks.names}), "tags": request.masker.tags()}
    changes = {"digest": request.digest, "request": request.json, "response": response}
    return record.data | changes | {"relay": record.data.get("relay", {}) | own}
