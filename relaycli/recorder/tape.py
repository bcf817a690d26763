"""One run's use of a cassette: which record is next, and what became of the run's requests."""

import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from functools import cached_property, partial

import anyio

from relaycli.config.recording import RecorderSettings
from relaycli.core.errors import CassetteError, RelayError
from relaycli.core.events import Events
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import counted, timestamp
from relaycli.core.runtime import CancelToken
from relaycli.core.types import ModelInvocationResult
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.models.wire.exchanges import has_failed, provider_of
from relaycli.models.wire.hosts import model_host
from relaycli.recorder.connections import Connections
from relaycli.recorder.credentials import handed_out
from relaycli.recorder.hosting.first_miss import FirstMiss
from relaycli.recorder.locks import ProcessLocks
from relaycli.recorder.miss import explain_miss
from relaycli.recorder.remasking import remasked_exchange
from relaycli.recorder.requests import ProgramRequest, StoredRequest
from relaycli.recorder.responses import masked, restored
from relaycli.recorder.survey import Survey
from relaycli.recorder.upstream import Source
from relaycli.recorder.vendors import keys_in
from relaycli.store.cassette import Cassette
from relaycli.store.exchange_record import RecordedExchange, route_of
from relaycli.store.labels import model_of
from relaycli.store.loose_match import loose_form
from relaycli.store.masks.masker import Masks
from relaycli.store.masks.rules import compile_rules
from relaycli.store.masks.sealing import can_unseal
from relaycli.store.matcher import Matcher

_POLL_SECONDS = 0.005
_MAX_FAULTS_KEPT = 100


class Tape:
    """The cassette and the masks of one command, server or test. It is opened on first use."""

    repeat = 0
    """Keeps its requests apart from the equal ones of an equal row, in the same cassette."""

    def __init__(
        self,
        choice: CassetteChoice,
        front_end: FrontEnd,
        settings: RecorderSettings,
        events: Events | None = None,
    ) -> None:
        self.events = events
        """Those of the run that live calls are charged to, if there is one."""
        self.path = choice.path
        self.mode = choice.mode
        self.wording = front_end.wording
        self.settings = settings
        self.outcomes: Counter[str] = Counter()
        self.misses: list[str] = []
        self.faults: list[str] = []
        """Why the cassette could not be read, or a response could not be recorded."""
        self.write_error: CassetteError | None = None
        """Why the cassette could not be written to. Every later response would be lost too."""
        self.first_miss = FirstMiss()
        self.to_inject: deque[int | ModelInvocationResult] = deque()
        """The HTTP statuses and the replies that a test wants its next calls to get."""
        self.cuts_to_inject: deque[int] = deque()
        self.in_flight = 0
        self.stopping = CancelToken()
        self._choice = choice
        self._front_end = front_end
        self._files = ExitStack()
        self.matcher = Matcher(choice.mode)
        self.connections = Connections(
            settings,
            self.wording,
            front_end.environment,
            self._hosts_if_readable,
            on_refusal=partial(self.keep, self.misses),
            on_fault=partial(self.keep, self.faults),
            is_replay=not self.may_go_live,
        )
        self.reused = 0
        """How many requests got a record that had been used before."""
        self.unused: list[str] = []
        """After a replay, the routes of the records that no request wanted."""
        self.exchanges: list[tuple[JsonObject, JsonObject]] | None = None
        """If it is set, each request that is answered is added, with its response."""
        self._used: set[int] = set()
        self._new_hosts: set[str] = set()
        self._loose_counts: Counter[str] = Counter()
        compile_rules(settings.masks)  # A mistake is reported before any request.

    @cached_property
    def cassette(self) -> Cassette:
        cassette = self._files.enter_context(self._choice.open(self._front_end))
        assert cassette
        return cassette

    @cached_property
    def masks(self) -> Masks:
        """The run's masks. A run that may record first applies them to the file's exchanges."""
        remembered = self._survey.masks if self.mode != "record" and self._survey else ()
        masks = Masks([*self.settings.masks, *remembered], keys_in(self._front_end.environment))
        if self._survey and not self.is_replay:
            self.cassette.remask(RecordedExchange, partial(remasked_exchange, masks))
        return masks

    @property
    def hosts(self) -> Collection[str]:
        """The hosts that the cassette holds."""
        return self._new_hosts.union(self._survey.vendors if self._survey else ())

    def open(self) -> None:
        """Raise now if the cassette cannot be used, and not after a call is paid for."""
        _ = self.cassette

    @asynccontextmanager
    async def live_request(self) -> AsyncIterator[None]:
        """Wait until a request may go to its server, or raise. The block sends it."""
        self.open()
        yield

    def source_for(
        self, request: ProgramRequest, stored: StoredRequest, live: Source
    ) -> Source | None:
        """Return where to get a response that is not recorded. With none, the request is a miss."""
        return live if self.may_go_live else None

    def is_good(self, record: RecordedExchange) -> bool:
        """Whether a run that may call anew can do with this record."""
        return not record.is_worth_asking_again and can_unseal(record.response_json)

    @property
    def is_replay(self) -> bool:
        return self.mode == "replay"

    @property
    def may_go_live(self) -> bool:
        return not self.is_replay

    @cached_property
    def has_records(self) -> bool:
        """Whether there is a file to answer from."""
        return self.mode == "auto" or (self.is_replay and bool(self.path and self.path.exists()))

    @property
    def stand_in_warning(self) -> str | None:
        """Says so if masks have taken a value out of a reply that no request can put back."""
        return self.masks.warning(is_replay=self.is_replay) if "masks" in vars(self) else None

    @property
    def skipped_step(self) -> str | None:
        """After a strict replay, says so if a record went unused."""
        if not (self.settings.strict and self.unused):
            return None
        records = counted(len(self.unused), "record")
        return f"{records} of {self.path} went unused, first {self.unused[0]}."

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Count a request as in flight. It is cancelled if the run ends."""
        self.in_flight += 1
        try:
            with self.stopping.guard():
                yield
        finally:
            self.in_flight -= 1

    async def finish(self, grace_seconds: float) -> None:
        """Give the calls in flight time to be recorded, end the rest, and close the cassette."""
        with anyio.move_on_after(grace_seconds):
            await self._idle()
        self.stopping.cancel()
        await self._idle()
        for fault in self.connections.take_distrust():
            self.keep(self.faults, fault)
        with suppress(RelayError):  # A damaged cassette has been reported, if it was asked.
            self.unused = self._unused()
        self.close()

    def close(self) -> None:
        self._files.close()

    @asynccontextmanager
    async def lock_request(self, request: StoredRequest) -> AsyncIterator[None]:
        """Make an equal request, of any run, wait for the answer that is being paid for."""
        key, locks = request.match_key, self._process_locks
        async with self.matcher.lock_request(key), locks.hold(key) if locks else nullcontext():
            yield

    def may_replay(self, request: StoredRequest) -> bool:
        """Whether to look in the cassette for this request."""
        return self.has_records

    def play(self, request: StoredRequest) -> JsonObject | None:
        """Return the response that is next for this request, with the live request's values."""
        if not self.may_replay(request):
            return None
        record = self._next_record(request) or self._loose_record(request)
        if not record:
            return None
        if record.offset in self._used:
            if self.is_replay and self.settings.strict:
                return None
            self.reused += 1
        self._used.add(record.offset)
        self.cassette.use(record)
        request.masker.learn(record.tags)
        self._count_loosely(request)
        response = restored(record.response_json, request.masker)
        self._note(request, response, record, is_replayed=True)
        return response

    def look_again(self, request: StoredRequest, masks: Masks | None = None) -> bool:
        """After a replay has missed, return whether the request may be found if masked anew."""
        if not (self.is_replay and self.has_records):
            return False
        masks = masks or self.masks
        if self.cassette.remask(RecordedExchange, partial(remasked_exchange, masks)):
            return True
        return self.cassette.learn_keys(masks, request.json)

    def explain_miss(self, request: StoredRequest) -> str:
        if not self.has_records:
            return f"{self.path} does not exist." if self.path else "No cassette is in use."
        if self.settings.strict and self.cassette.repeats_of(request.match_key):
            return f"{route_of(request.json)} was sent more often than it was recorded."
        return explain_miss(self.cassette, request.json)

    def rewind(self) -> None:
        """Start again from each request's first record."""
        self.matcher.rewind()
        self._used.clear()

    def record(
        self,
        request: StoredRequest,
        response: JsonObject,
        latency_ms: float,
        *,
        abandoned: bool,
        server: str,
    ) -> None:
        occurrence, ignored = self.matcher.count(request.match_key), sorted(self.settings.ignore)
        if not model_of(request.json):
            request.masker.add_credentials(handed_out(response))
        known = model_host(server)
        is_elsewhere = known and known.name != provider_of(request.json)
        line = RecordedExchange.encode(
            request.json,
            request.digest,
            masked(response, request.masker),
            occurrence,
            at=timestamp(time.time() - latency_ms / 1000),
            latencyMs=round(latency_ms),
            tags=request.masker.tags(),
            masks=self.masks.names,
            ignoring=ignored and {"fields": ignored, "occurrence": self._count_loosely(request)},
            host=is_elsewhere and server,
            abandoned=abandoned,
            failed=has_failed(request.json, response),
        )
        self.cassette.append(line)
        self._new_hosts.add(request.json["vendor"])
        self._note(request, response, RecordedExchange(line), is_replayed=False)
        self.matcher.set_count(request.match_key, occurrence + 1)
        if self.mode == "auto":
            self._used.update(self.cassette.repeats_of(request.match_key)[-1:])

    def keep(self, messages: list[str], message: str) -> None:
        """Add to `misses` or `faults`. A server that runs for days must not fill up with them."""
        if len(messages) < _MAX_FAULTS_KEPT and message not in messages:
            messages.append(message)

    def _note(
        self,
        request: StoredRequest,
        response: JsonObject,
        record: RecordedExchange,
        *,
        is_replayed: bool,
    ) -> None:
        if self.exchanges is not None:
            self.exchanges.append((request.json, response))

    def _hosts_if_readable(self) -> Collection[str]:
        try:
            return self.hosts
        except RelayError as error:
            self.keep(self.faults, str(error))
            return ()

    def _unused(self) -> list[str]:
        return self._survey.unused(self._used) if self.is_replay and self._survey else []

    def _next_record(self, request: StoredRequest) -> RecordedExchange | None:
        key, count = request.match_key, self.matcher.count(request.match_key)
        match = self.matcher.match(
            self.cassette.exchanges(key),
            count,
            self.is_good,
            # A program that polls for a job's state would otherwise wait for ever.
            repeats_last=self.mode == "auto" and bool(model_of(request.json)),
            skips_failures=True,
        )
        if match is None:
            return None
        self.matcher.set_count(key, max(count, match[0] + 1))
        self._used.update(self.cassette.repeats_of(key)[count : match[0]])  # Failures, passed over.
        return match[1]

    def _loose_record(self, request: StoredRequest) -> RecordedExchange | None:
        """The first unused record that differs only in what does not count."""
        if not self._survey or self.cassette.repeats_of(request.match_key):
            return None
        own = loose_form(request.json, self.settings.ignore)
        alike = [r for r in self._survey.loosely(own.key) if self.is_replay or self.is_good(r)]
        unused = (each for each in alike if each.offset not in self._used)
        if record := next(unused, alike[-1] if alike and self.is_replay else None):
            theirs = loose_form(record.request_json, self.settings.ignore).placeholders
            request.masker.rename(dict(zip(theirs[::-1], own.placeholders[::-1], strict=False)))
        return record

    def _count_loosely(self, request: StoredRequest) -> int:
        if self.is_replay or not self.settings.ignore:
            return 0
        key = loose_form(request.json, self.settings.ignore).key
        self._loose_counts[key] += 1
        return self._loose_counts[key] - 1

    @cached_property
    def _process_locks(self) -> ProcessLocks | None:
        return ProcessLocks(self.path) if self.mode == "auto" and self.path else None

    @cached_property
    def _survey(self) -> Survey | None:
        is_there = self.path and self.path.exists()
        return Survey(self.cassette, self.settings.ignore) if is_there else None

    async def _idle(self) -> None:
        while self.in_flight:  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS)
