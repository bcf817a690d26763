"""The ordinary task: fill in a recipe's templates, and take one turn."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from copy import copy
from itertools import islice
from pathlib import Path

from relaycli.config.recipes import CheckSettings
from relaycli.core.advice import Advice, advised
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import CancelToken, ModelRuntime, PromptReuse
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.job import Job, OpenJob, Prompt
from relaycli.engine.pricing import Bill
from relaycli.engine.requests import all_tools
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner, derive_runner, live_stack
from relaycli.engine.windows import advise_splitting
from relaycli.runs.budget import Budget
from relaycli.runs.estimate import Estimate
from relaycli.runs.map import Map
from relaycli.runs.reporting import reporting_to
from relaycli.runs.row_cache import RowCache, RowKey
from relaycli.runs.tasks.shared_prefix import SharedPrefix
from relaycli.runs.tasks.task import OpenTask, Preview, Setting, Statement, Task, Variables
from relaycli.store.cache_v1 import first_cache_path

_NO_PROMPT = Prompt(None, "")


class PromptTask(Task[Prompt]):
    """A `Task` that sends each row's prompt to one target."""

    def __init__(self, job: Job) -> None:
        recipe = job.recipe
        self.name = recipe.name
        self.target = job.options.profile
        defaults = {**recipe.settings.vars, **recipe.variables}
        self.variables = Variables(recipe.settings.variables, recipe.missing, defaults)
        self.json_schema = job.json_schema
        self.checks: Sequence[CheckSettings] = recipe.settings.checks
        self.setting = Setting(job.cassette, job.front_end, job.reader, job.files)
        self.concurrency = job.runner.concurrency(self.target)
        self._job = job

    def require_support(self, budget: Budget, *, provider_batch: bool) -> None:
        job = self._job
        if job.cassette.mode != "replay":
            budget.require_prices(job.runner, self.target)
        if not provider_batch:
            return
        profile = job.runner.candidates(self.target).get(self.target)
        if profile is None or not profile.provider_record.batch_service:
            what = f"a model of {profile.provider}" if profile else "a composite"
            rule = f" is for the providers openai and anthropic, and '{self.target}' is {what}"
            raise UsageError(advised(Advice.PROVIDER_BATCH, rule))
        if job.tools:
            rule = " takes no tools: each step could take a day"
            raise UsageError(advised(Advice.PROVIDER_BATCH, rule))

    def bind(self, values: JsonObject, *files: FilePart) -> Prompt:
        return self._job.recipe.render(values, *files)

    def statement(self, given: Prompt) -> Statement:
        return Statement("\n\n".join(filter(None, [given.system, given.text])), given.files)

    @asynccontextmanager
    async def open(
        self, rows: Map, source: Path | None, *, keeps_shortfalls: bool
    ) -> AsyncIterator["OpenPromptTask"]:
        async with self._job.open() as opened:
            job = opened._replace(options=reporting_to(rows.events, opened.options))
            cache = self._cache(job, rows.live_stack, source, keeps_shortfalls=keeps_shortfalls)
            yield OpenPromptTask(job, rows, cache)

    @asynccontextmanager
    async def preview(
        self, source: Path | None, kept_in: CassetteChoice | None, *, provider_batch: bool
    ) -> AsyncIterator["PromptPreview"]:
        estimate = Estimate(self._job.runner.lead_profile(self.target), batched=provider_batch)
        async with self._job.open() as job:
            with (kept_in or CassetteChoice()).open(self._job.front_end) as cassette:
                reading = job._replace(runner=derive_runner(job.runner, cassette=cassette))
                cache = None
                with suppress(UsageError):  # A preview needs no server.
                    cache = self._cache(reading, live_stack, source) if kept_in else None
                caches_prompts = not provider_batch and _caches_prompts(job)
                yield PromptPreview(job, cache, estimate, caches_prompts=caches_prompts)

    def _cache(
        self,
        job: OpenJob,
        live: Callable[[Runner, str], ModelRuntime],
        source: Path | None,
        *,
        keeps_shortfalls: bool = False,
    ) -> RowCache:
        return RowCache(
            job.runner,
            self.target,
            live,
            tools=all_tools(job.options),
            first_cache=first_cache_path(job.recipe.settings.prompt, source),
            keeps_shortfalls=keeps_shortfalls,
            rerun_tools=self._job.cassette.rerun_tools,
            wording=self._job.front_end.wording,
        )


class OpenPromptTask(OpenTask[Prompt]):
    """Takes one turn for each prompt, in a map."""

    def __init__(self, job: OpenJob, rows: Map, cache: RowCache) -> None:
        self.job = job
        self._map = rows
        self.cache = cache
        self._shared = SharedPrefix()
        self._reuse: PromptReuse | None = None
        self._is_unprepared = False
        self._forgotten: set[int] | None = None

    def prepare(self, rows: Callable[[], Iterable[tuple[Prompt, int]]], *, fresh: bool) -> None:
        self._map.prepare(self.cache, lambda: (self._key(*row) for row in rows()), fresh=fresh)
        if self.cache.mode == "replay" or not (
            self._map.caches_prompts and _caches_prompts(self.job)
        ):
            return
        for prompt, _ in rows():
            self._shared.add(prompt)
        if self._shared.rows < 2:
            return
        self._reuse = self._shared.reuse(self.job.first_request(self._shared.first))
        # A write costs more than a plain call, so it takes two rows that are still to be paid for.
        unpaid = (row for row in rows() if not self.is_cached(*row))
        if self._reuse and len(list(islice(unpaid, 2))) < 2:
            self._reuse = None

    def is_cached(self, given: Prompt, occurrence: int) -> bool:
        """Whether this run would find a reply for an input."""
        if self.cache.mode == "record":
            return False
        return self.cache.first_reply(self._key(given, occurrence)) is not None

    def expect_inputs(self, count: int, *, fresh: bool) -> None:
        self._is_unprepared, self._forgotten = True, set() if fresh else None
        self._map.prepare(self.cache, tuple, fresh=False)
        if count < 2 or not (self._map.caches_prompts and _caches_prompts(self.job)):
            return
        recipe = self.job.recipe
        with suppress(UsageError):  # What two made-up rows share, the real ones will.
            for value in "ab":
                self._shared.add(recipe.render(dict.fromkeys({"input", *recipe.missing}, value)))
            self._reuse = self._shared.reuse(self.job.first_request(self._shared.first))

    @property
    def plans(self) -> RowCache | None:
        """Where to look for the way in which an input was cut before, unless the run is fresh."""
        return self.cache if self._forgotten is None else None

    def on(self, job: OpenJob) -> "OpenPromptTask":
        """Return this task for a variant of its job, such as one with another schema."""
        other = copy(self)
        other.job = job
        return other

    def warnings(self, rows: Iterable[tuple[Prompt, int]]) -> Iterator[str]:
        if notice := self.job.withheld_notice(_NO_PROMPT):
            yield notice
        if hint := self._shared.hint():
            yield hint
        cassette = self.job.runner.cassette
        if not (cassette and cassette.mode == "record" and cassette.size):
            return
        if held := sum(self.cache.first_reply(self._key(*row)) is not None for row in rows):
            holds = f"{cassette.path} already holds {counted(held, 'row')} of these, which "
            yield advised(holds, Advice.RECORD_PAYS_AGAIN)

    async def run(self, given: Prompt, occurrence: int, stop: CancelToken) -> SendResult:
        try:
            result = await self.take_turn(given, occurrence, stop)
        except ModelInvocationError as error:
            advise_splitting(error)
            raise
        result.raise_for_shortfall()
        return result

    async def take_turn(self, given: Prompt, occurrence: int, stop: CancelToken) -> SendResult:
        """Like `run`, but an answer that falls short is returned."""
        key, conversation = self._key(given, occurrence), self.job.conversation(given)
        if self._is_unprepared:
            seen = self._forgotten
            is_new = seen is not None and hash(key) not in seen
            self._map.prepare_row(self.cache, key, fresh=is_new)
            if seen is not None:
                seen.add(hash(key))
            stop = self._map.within_budget(stop)
        return await self._map.take_turn(self.cache, key, *conversation, stop, self._reuse)

    def _key(self, prompt: Prompt, occurrence: int) -> RowKey:
        return RowKey(invocation_digest(self.job.first_request(prompt)), occurrence)


class PromptPreview(Preview[Prompt]):
    """Describes each prompt's first request."""

    def __init__(
        self, job: OpenJob, cache: RowCache | None, estimate: Estimate, *, caches_prompts: bool
    ) -> None:
        self._estimate = estimate
        self.job = job
        self.cache = cache
        self._shared = SharedPrefix()
        self._caches_prompts = caches_prompts

    def describe(self, given: Prompt, occurrence: int) -> JsonObject:
        return self.describe_on(self.job, given, occurrence)

    def describe_on(self, job: OpenJob, given: Prompt, occurrence: int) -> JsonObject:
        """Like `describe`, for a variant of the job."""
        preview = job.preview(given)
        key = RowKey(preview["requestDigest"], occurrence)
        kept = self.cache.first_reply(key) if self.cache else None
        self._estimate.add(job.first_request(given), kept)
        if self._caches_prompts:
            self._shared.add(given)
        return preview

    @property
    def cached(self) -> int:
        return self._estimate.cached

    @property
    def too_long(self) -> int:
        """How many of the prompts are past the model's window."""
        return self._estimate.too_long

    def bill(self) -> Bill:
        if self._shared.rows:
            first = self.job.first_request(self._shared.first)
            self._estimate.shared_tokens = self._shared.tokens(first)
        return self._estimate.bill()

    def warnings(self) -> Iterator[str]:
        if hint := self._shared.hint():
            yield hint
        if too_long := self.too_long:
            yield advised(
                f"{counted(too_long, 'input')} will not fit the model's window. ", Advice.SPLIT
            )


def _caches_prompts(job: OpenJob) -> bool:
    return any(p.caches_prompts for p in job.runner.candidates(job.options.profile).values())
