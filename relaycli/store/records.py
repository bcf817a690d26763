"""A cassette's lines for calls and plans, each a typed view of its JSON.

The JSON stays whole, so fields that this version does not know survive `prune` and `merge`. It is
validated only where it is used, which keeps large cassettes quick to open.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import IntEnum
from typing import ClassVar, NamedTuple

from pydantic import ValidationError

from relaycli.core.digest import invocation_digest
from relaycli.core.file_part import FilePart
from relaycli.core.json_model import faults_of
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ProviderState,
)

SCHEMA_VERSION = 1

AFTER_TORN_LINE = "afterTornLine"
"""Marks the record after a torn line, so that the tear is not taken for damage later."""

CHANGED_REQUEST = "the request does not match its digest; it was changed after it was recorded"

RecordKey = tuple[Hashable, ...]

Numbering = tuple[tuple[str, ...], ...]
"""For each time that masks were added to a record, the placeholders that it gained."""


class Source(NamedTuple):
    """Who answered a call. What a record does not say is `None`, and fits anyone."""

    fingerprint: str | None
    """A digest of the model and its options."""
    routing: str | None = None
    """A digest of the profile's headers and of the kinds of file that it takes."""
    server: str | None = None
    """A digest of the address or the weights, where the fingerprint leaves that out."""

    @property
    def name(self) -> str:
        """All of it in one word, by which the cache knows it."""
        return f"{self.fingerprint}{self.server or ''}{self.routing or ''}"

    def fits(self, asked: "Source") -> bool:
        """Whether an answer from here may be given for `asked`, whose `None` takes any too."""
        pairs = zip(self, asked, strict=True)
        return all(own is None or wanted is None or own == wanted for own, wanted in pairs)


class Rank(IntEnum):
    """Of several records of one call, an eval takes the latest of the highest rank."""

    RETRY = 0
    """It was asked because the recorded answer was incomplete."""
    PLAIN = 1
    SCORED = 2
    """An eval asked it."""


class Record:
    """One line of a cassette. A kind that this version does not know stays a plain `Record`."""

    __slots__ = ("data", "number", "offset")
    KIND: ClassVar[str]

    def __init__(self, data: JsonObject, number: int = 0, offset: int = 0) -> None:
        self.data = data
        self.number = number
        self.offset = offset

    @property
    def kind(self) -> str:
        return str(self.data["kind"])

    @property
    def key(self) -> RecordKey:
        """What this is a record of. Of the records with one key, the last wins."""
        return self.kind, invocation_digest(self.data)

    @property
    def follows_torn_line(self) -> bool:
        return AFTER_TORN_LINE in self._relay

    @property
    def is_abandoned(self) -> bool:
        """Whether the client had given up before the response began."""
        return bool(self._relay.get("abandoned"))

    @property
    def masks(self) -> list[str]:
        """The names of the masks with which it was recorded."""
        names = self._relay.get("masks")
        return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []

    @property
    def tags(self) -> dict[str, int]:
        """Which value each of the request's placeholders stands for, among those of its run."""
        tags = self._relay.get("tags")
        return tags if isinstance(tags, dict) else {}

    def fault(self, *, check_request: bool = False) -> str | None:
        """Return why this record cannot be replayed, if it cannot."""
        return None

    def without_torn_line_mark(self) -> JsonObject:
        """The JSON to write to a new file, which will not have the torn line."""
        if not self.follows_torn_line:
            return self.data
        relay = {name: value for name, value in self._relay.items() if name != AFTER_TORN_LINE}
        return self.data | {"relay": relay}

    @classmethod
    def _encode(cls, **fields: object) -> JsonObject:
        return {"schemaVersion": SCHEMA_VERSION, "kind": cls.KIND, **fields}

    @property
    def _relay(self) -> JsonObject:
        return self.data.get("relay") or {}


class Invocation(Record):
    """A request and the reply to it."""

    __slots__ = ()

    @staticmethod
    def encode(
        request: JsonObject,
        digest: str,
        result: ModelInvocationResult,
        source: Source,
        occurrence: int,
        files: Iterable[FilePart] = (),
    ) -> JsonObject:
        """The JSON of a new record. What the npm package has no field for goes under `relay`."""
        state = result.provider_state
        relay = {
            "profile": result.profile or "",
            "fingerprint": source.fingerprint,
            "occurrence": occurrence,
        }
        if source.routing is not None:
            relay["routing"] = source.routing
        optional = {
            "id": result.record_id,
            "server": source.server,
            "files": {part.sha256: part.facts for part in files},
            "batched": result.batched,
            "batchResultId": result.batch_result_id,
            "reasoning": result.reasoning,
            "textIsRefusal": result.text_is_refusal,
            "providerState": state and state.to_json(),
        }
        return {
            "schemaVersion": SCHEMA_VERSION,
            "requestDigest": digest,
            "request": request,
            "result": result.to_json(),
            "relay": relay | {name: value for name, value in optional.items() if value},
        }

    @property
    def kind(self) -> str:
        return "invocation"

    @property
    def key(self) -> tuple[str, str | None, int]:
        """The digest, the fingerprint with the routing, and the occurrence."""
        fingerprint, routing, _ = self.source
        if fingerprint and routing:
            fingerprint += routing
        return self.digest, fingerprint, self.occurrence

    @property
    def source(self) -> Source:
        relay = self._relay
        routing = relay.get("routing")
        server = relay.get("server", None if routing is None else "")
        return Source(relay.get("fingerprint"), routing, server)

    @property
    def id(self) -> str:
        """Ties tool runs to this record. Records that other programs wrote use their digest."""
        return str(self._relay.get("id") or invocation_digest(self.data))

    @property
    def digest(self) -> str:
        return str(self.data["requestDigest"])

    @property
    def occurrence(self) -> int:
        """How many equal requests came before this one in its run."""
        return int(self._relay.get("occurrence", 0))

    @property
    def numbering(self) -> Numbering:
        """The placeholders whose values are in the occurrence, if not all of them are."""
        stages = self._relay.get("numberedBy", ())
        return tuple(tuple(map(str, names)) for names in stages if isinstance(names, list))

    @property
    def profile(self) -> str | None:
        return self._relay.get("profile")

    @property
    def rank(self) -> Rank:
        if self._relay.get("scored"):
            return Rank.SCORED
        if self._relay.get("retry"):
            return Rank.RETRY
        return Rank.PLAIN

    @property
    def refusal_status(self) -> int | None:
        """The HTTP status, if the reply stands for a content filter's error."""
        return self._relay.get("refusalStatus")

    @property
    def batched(self) -> bool:
        return self._relay.get("batched") is True

    @property
    def batch_result_id(self) -> str | None:
        return self._relay.get("batchResultId")

    @property
    def reasoning(self) -> str:
        return str(self._relay.get("reasoning", ""))

    @property
    def text_is_refusal(self) -> bool:
        return self._relay.get("textIsRefusal") is True

    @property
    def provider_state(self) -> ProviderState | None:
        state = self._relay.get("providerState")
        return ProviderState(state["provider"], state["data"]) if state else None

    @property
    def provider(self) -> str | None:
        return self.result_json.get("provider")

    @property
    def model_id(self) -> str:
        """`PROVIDER:MODEL` of the model that answered."""
        return f"{self.provider}:{self.result_json.get('model')}"

    @property
    def calls_tools(self) -> bool:
        return bool(self.result_json.get("toolCalls"))

    @property
    def request_json(self) -> JsonObject:
        request: JsonObject = self.data["request"]
        return request

    @property
    def result_json(self) -> JsonObject:
        result: JsonObject = self.data["result"]
        return result

    @property
    def file_digests(self) -> list[str]:
        """The digests of the files that the request sends."""
        return list(self._relay.get("files", ()))

    def request(self, sources: Mapping[str, Callable[[], bytes]] = {}) -> ModelInvocationRequest:
        """Parse the request. `sources` read its files' bytes, by their digests."""
        request = ModelInvocationRequest.model_validate(self.request_json)
        facts = self._relay.get("files")
        if not facts:
            return request
        return request.replace(
            messages=[m.with_file_facts(facts, sources.get) for m in request.messages]
        )

    def summary(self) -> JsonObject:
        """The digest and the result, as they were recorded."""
        return {"requestDigest": self.data["requestDigest"], "result": self.data["result"]}

    def fault(self, *, check_request: bool = False) -> str | None:
        """Return why this record cannot be replayed, if it cannot.

        Replay needs only the request's digest, so its shape is checked only on demand.
        """
        if invocation_digest(self.data["request"]) != self.data["requestDigest"]:
            return CHANGED_REQUEST
        return self.shape_fault(check_request=check_request)

    def shape_fault(self, *, check_request: bool = False) -> str | None:
        """Return why the result, or on demand the request, cannot be parsed."""
        try:
            # Not model_validate, whose own overhead shows in a file of 100,000 records.
            ModelInvocationResult.__pydantic_validator__.validate_python(self.data["result"])
            if check_request:
                self.request()
        except ValidationError as error:
            return faults_of(error)[0]
        return None


def recorded_result(record: Invocation) -> ModelInvocationResult:
    """Parse a record's reply, with the reasoning and provider state that were kept beside it."""
    result = ModelInvocationResult.model_validate(record.result_json)
    return result.replace(
        replayed=True,
        batched=record.batched,
        batch_result_id=record.batch_result_id,
        profile=record.profile,
        reasoning=record.reasoning,
        text_is_refusal=record.text_is_refusal,
        provider_state=record.provider_state,
        record_id=record.id if result.tool_calls else None,
    )


class Plan(Record):
    """A choice that a run made about a `piece` of its input. Later runs and replays follow it."""

    __slots__ = ()

    @classmethod
    def encode(cls, piece: str, **choice: object) -> JsonObject:
        return cls._encode(piece=piece, **choice)

    @property
    def key(self) -> RecordKey:
        return self.KIND, str(self.data.get("piece"))


class RoundPlan(Plan):
    """Which rows of a table were asked about next, and to what end."""

    __slots__ = ()
    KIND = "round"


class SplitPlan(Plan):
    """That a piece of an input was too long, and into what size it was cut."""

    __slots__ = ()
    KIND = "split"

    @property
    def tokens(self) -> int | None:
        tokens = self.data.get("tokens")
        return tokens if isinstance(tokens, int) and tokens > 0 else None
