"""Where a map keeps each row's answers: in the cassette that was named, or else in the cache."""

import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from relaycli.config.schema import ModelProfile
from relaycli.core.advice import Advice, Wording, advised
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.storage import data_path
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.runner import Runner, sources_of, turn_context, with_cassette
from relaycli.engine.servers import source_of
from relaycli.engine.stack import fingerprint
from relaycli.engine.tools.base import DiscoverableTool
from relaycli.engine.turn import TurnContext
from relaycli.runs.row_key import RowKey
from relaycli.store.cache import (
    CachedRow,
    Successors,
    cache_root,
    forget,
    require_writable_cache,
    row_path,
    unwritable_cache,
)
from relaycli.store.cache_file import RowFile, claimed
from relaycli.store.cache_v1 import FirstCache
from relaycli.store.layer import CassetteRuntime
from relaycli.store.masks.masker import Masks
from relaycli.store.matcher import CassetteMode
from relaycli.store.protocol import Store
from relaycli.store.records import Plan, Source, recorded_result

_Plan = TypeVar("_Plan", bound=Plan)


class RowCache:
    """Opens and locks a row's cache entry.

    `live` builds the stack for what is not cached, on the first miss. `namespace` keeps one kind of
    run's entries apart from another's. `keeps_shortfalls` reuses a row's first answer even if it is
    incomplete, since retrying it would inflate an eval's score.
    """

    def __init__(
        self,
        runner: Runner,
        target: str,
        live: Callable[[Runner, str], ModelRuntime],
        *,
        namespace: str = "",
        tools: Iterable[DiscoverableTool] = (),
        first_cache: Path | None = None,
        keeps_shortfalls: bool = False,
        rerun_tools: bool = False,
        wording: Wording | None = None,
    ) -> None:
        self._runner, self._target = runner, target
        self._live = cache(lambda: live(runner, target))
        self._cassette = runner.cassette
        self._root, self._namespace = cache_root(), namespace
        self._keeps_shortfalls = keeps_shortfalls
        self._context = turn_context(runner, target)
        self._sources = sources_of(runner, target)
        self._fingerprints = plain = runner.fingerprints(target)
        self._masks = Masks(keys=runner.redactor.keys)
        self._origins = _tool_origins(tools)
        self._rerun_tools, self._wording = rerun_tools, wording
        self._first_cache: FirstCache | None = None
        self._successors: Successors = {}
        if self._cassette:
            self._namespace = str(self._cassette.path.resolve())
            runtime = with_cassette(runner, target, self._live, is_scored=keeps_shortfalls)
            self._context = self._context._replace(runtime=runtime)
            return
        self._fingerprints = {name: source.name for name, source in self._sources.items()}
        self._sources = {name: Source(each) for name, each in self._fingerprints.items()}
        self._successors = _successors(runner, target)
        if first_cache and os.access(first_cache, os.R_OK):
            renamed = {plain[name]: each for name, each in self._fingerprints.items()}
            self._first_cache = FirstCache(first_cache, renamed)

    def prepare(self, *, forget: Iterable[RowKey] = ()) -> None:
        """Fail now if answers could not be kept, and forget those of some rows.

        They are forgotten up front, so that a run that is interrupted goes on with new answers.
        """
        if self._cassette:
            return
        require_writable_cache()
        try:
            if self._first_cache:
                self._first_cache.bind()
            self.forget(forget)
        except OSError as error:
            raise unwritable_cache(error) from None

    def require_collected(self, keys: Iterable[RowKey], *, fresh: bool) -> None:
        """Raise `UsageError` if some of these rows are being paid for in a provider's batch."""
        mode = self._cassette.mode if self._cassette else "record" if fresh else "auto"
        has_service = self._context.profile.provider_record.batch_service
        if mode == "replay" or not has_service or not self.journal_folder.exists():
            return
        from relaycli.models.backends.batches.journal import Journal

        journal = Journal(self.journal_folder)
        batches = list(journal.submissions())
        requests = Counter(row for each in batches for row in each.rows())
        unanswered = set()
        for key in keys if requests else ():
            sent = requests[row_id := self.row_id(key)]
            # A second request is a repair, which the first reply does not make needless.
            if sent > 1 or (sent and (mode == "record" or not self.kept_reply(key))):
                unanswered.add(row_id)
        if holding := [b for b in batches if not unanswered.isdisjoint(b.rows())]:
            raise UsageError(
                advised(
                    f"A provider's batch has {counted(len(unanswered), 'row')} of these, which this"
                    " run would pay for again. ",
                    Advice.PROVIDER_BATCH,
                    f" collects it. {journal.how_to_give_up(*holding)}",
                )
            )

    def forget(self, keys: Iterable[RowKey]) -> None:
        """Drop this target's cached answers for these rows."""
        if self._cassette:
            return
        for key in keys:
            forget(
                self._path(key),
                self._fingerprints.values(),
                self._successors,
                marks=bool(self._first_cache),
            )

    def kept_reply(
        self, key: RowKey, request: ModelInvocationRequest | None = None
    ) -> ModelInvocationResult | None:
        """Return what is kept for one of a row's requests, by default its first."""
        kept: Store | None = self._cassette
        if kept is None:
            content = b""
            with suppress(OSError):
                content = self._path(key).read_bytes()
            kept = CachedRow(content, successors=self._successors, first_cache=self._first_cache)
        sources = self._sources.values()
        if request is None:
            record = kept.calls(key.digest, sources).at(key.occurrence)
            return recorded_result(record) if record else None
        call = kept.masked_call(request.to_json(), sources)
        record = kept.calls(call.digest, sources).at(call.variant + key.occurrence)
        return recorded_result(call.restored(record)) if record else None

    @property
    def mode(self) -> CassetteMode:
        return self._cassette.mode if self._cassette else "auto"

    def plan(self, kind: type[_Plan], piece: str) -> _Plan | None:
        """Return what an earlier run on this target chose for a piece of its input, if anything."""
        kept: Store | None = self._cassette
        name = piece if self._cassette and self._cassette.any_model else self._plan_name(piece)
        if kept is None:
            with suppress(OSError):
                kept = CachedRow(self._path(RowKey(name, 0)).read_bytes())
        plan = kept.find(kind.KIND, name) if kept and self.mode != "record" else None
        return plan if isinstance(plan, kind) else None

    def keep_plan(self, kind: type[Plan], piece: str, **choice: object) -> None:
        """Store a choice, so that later runs make the same calls."""
        name = self._plan_name(piece)
        plan = kind.encode(name, **choice)
        if self._cassette is None:
            with closing(RowFile(self._path(RowKey(name, 0)))) as file:
                file.append(plan)
        elif self.mode != "replay":
            self._cassette.append(plan)
            self._cassette.append(kind.encode(piece, **choice))  # For any other model.

    def _plan_name(self, piece: str) -> str:
        return invocation_digest([piece, next(iter(self._fingerprints.values()))])

    @asynccontextmanager
    async def row(self, key: RowKey, options: ModelInvocationOptions) -> AsyncIterator[TurnContext]:
        """Lock a row against other runs, and yield the context for its calls."""
        if self._cassette:
            async with AsyncExitStack() as claim:
                if self._cassette.mode != "replay":
                    with suppress(OSError):  # A cassette is the way round a read-only cache.
                        await claim.enter_async_context(claimed(self._path(key), options))
                yield self._context
            return
        async with claimed(self._path(key), options) as file:
            row = CachedRow(
                file.content,
                file,
                masks=self._masks,
                origins=self._origins,
                successors=self._successors,
                first_cache=self._first_cache,
                rerun_tools=self._rerun_tools,
                wording=self._wording,
            )
            runtime = CassetteRuntime(
                row, self._target, self._sources, self._live, is_scored=self._keeps_shortfalls
            )
            yield self._context._replace(runtime=runtime, cassette=row)

    def row_id(self, key: RowKey) -> str:
        """Return a short name for a row, wherever its answers are kept."""
        return row_path(self._root, "", *key).stem[:24]

    @property
    def journal_folder(self) -> Path:
        """Where the provider batches of this model and server are written down."""
        name = _fingerprint_with_server(self._context.profile, self._runner)
        return data_path("provider-batches") / name

    def _path(self, key: RowKey) -> Path:
        return row_path(self._root, self._namespace, *key)


def _fingerprint_with_server(profile: ModelProfile, runner: Runner) -> str:
    return source_of(profile, runner.credentials)._replace(routing=None).name


def _successors(runner: Runner, target: str) -> Successors:
    """Map fingerprints from before headers counted to today's.

    Other profiles are included, so that their old answers never go to a profile with no headers.
    """
    own = runner.candidates(target)
    older = {fingerprint(p): _fingerprint_with_server(p, runner) for p in own.values()}
    alike = {n: p for n, p in (runner.profiles | own).items() if isinstance(p, ModelProfile)}
    return {
        (name, old): old + routing
        for name, profile in alike.items()
        if (routing := source_of(profile, None).routing)
        and (old := older.get(fingerprint(profile)))
    }


def _tool_origins(tools: Iterable[DiscoverableTool]) -> dict[str, str]:
    """Return a digest of each tool whose runs may be kept, by name."""
    return {t.name: invocation_digest(t.origin)[-16:] for t in tools if t.origin is not None}
