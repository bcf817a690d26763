"""Telling the kinds of cassette line apart."""

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.store.attachments import StoredFile
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.records import SCHEMA_VERSION, Invocation, Record, RoundPlan, SplitPlan
from relaycli.store.tool_records import ToolCatalog, ToolOutcome, ToolStart

_RELAY_FIELD_TYPES = {
    "profile": str,
    "fingerprint": str,
    "routing": str,
    "server": str,
    "occurrence": int,
    "refusalStatus": int,
    "reasoning": str,
    "files": dict,
    "numberedBy": list,
}
_CLASS_OF_KIND: dict[str, type[Record]] = {
    ToolStart.KIND: ToolStart,
    ToolOutcome.KIND: ToolOutcome,
    ToolCatalog.KIND: ToolCatalog,
    SplitPlan.KIND: SplitPlan,
    RoundPlan.KIND: RoundPlan,
    StoredFile.KIND: StoredFile,
    RecordedExchange.KIND: RecordedExchange,
}


def typed_record(data: JsonObject, number: int, offset: int) -> Record:
    """Wrap JSON that has passed `shape_fault` in the class of its kind."""
    if "requestDigest" in data:
        return Invocation(data, number, offset)
    return _CLASS_OF_KIND.get(str(data["kind"]), Record)(data, number, offset)


def shape_fault(data: object) -> str | None:
    """Return why a line's JSON is no record, if so. It runs on every line, and must stay cheap."""
    if not isinstance(data, dict) or not ("requestDigest" in data or "kind" in data):
        return "the line is JSON, but no cassette record"
    version = data.get("schemaVersion", SCHEMA_VERSION)
    if version != SCHEMA_VERSION:
        return f"schemaVersion is {version!r}, and this relay reads {SCHEMA_VERSION}; upgrade it"
    if "requestDigest" in data and not (
        isinstance(data["requestDigest"], str)
        and isinstance(data.get("request"), dict)
        and isinstance(data.get("result"), dict)
    ):
        return "its digest, request or result is missing or malformed"
    if "relay" in data and not _is_valid_relay_key(data["relay"]):
        return "its 'relay' key is malformed"
    return None


def _is_valid_relay_key(relay: object) -> bool:
    if not isinstance(relay, dict):
        return False
    for name, value in relay.items():
        if not isinstance(value, _RELAY_FIELD_TYPES.get(name, object)):
            return False
    if "files" in relay and not all(isinstance(facts, dict) for facts in relay["files"].values()):
        return False
    match relay.get("providerState"):
        case None | {"provider": str(), "data": dict()}:
            return True
    return False
