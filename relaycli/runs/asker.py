"""The one path of every call that a task makes: key, lock, cache, budget, model."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import anyio

from relaycli.core.events import Progress
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import CancelToken, ModelRuntime
from relaycli.engine.job import Job, OpenJob, Prompt
from relaycli.engine.requests import all_tools
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner
from relaycli.runs.ask import Ask, Claim
from relaycli.runs.map import Map
from relaycli.runs.open_model import OpenModel, Sharing, shares_answers
from relaycli.runs.reporting import reporting_to
from relaycli.runs.row_key import RowKey
from relaycli.runs.tasks.task import BoundRow, Task
from relaycli.runs.trace import InputPart, Trace

if TYPE_CHECKING:
    from relaycli.runs.packing.asking import Packing
    from relaycli.runs.row_cache import RowCache

Inputs = Callable[[], Iterable[tuple[Any, int]]]
"""Yields the input of each row with its occurrence, as often as it is called."""

_MAX_SHORTFALLS_REMEMBERED = 10_000


@dataclass(frozen=True, kw_only=True)
class AskSettings:
    """How a run asks. The defaults are a batch's."""

    caches: bool = True
    """Off for a lone call, which is asked anew unless there is a cassette."""
    fresh: bool = False
    sharing: Sharing = "unless sampled"
    keeps_shortfalls: bool = False
    """Whether a row's first answer is reused even if it is incomplete, as an eval needs."""
    pack: int | None = None
    """The most rows that share a call."""
    source: Path | None = None
    """The file of rows, by which version 1 of the cache is found."""
    hooks: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `SessionOptions` for each turn, such as the one that streams its text."""


class Asker:
    """Runs a task's rows, and answers what they ask. Use it inside `opened`."""

    def __init__(self, task: Task[Any], row_map: Map, settings: AskSettings) -> None:
        self.task = task
        self.events = row_map.events
        self._map = row_map
        self._settings = settings
        # A job holds lists, so it is known by its identity. Its variants share its runner.
        self._models: dict[int, OpenModel] = {}
        self._is_prepared = False
        self._forgotten: set[int] = set()
        self._locks: WeakValueDictionary[object, anyio.Lock] = WeakValueDictionary()
        self._shortfalls: dict[object, SendResult] = {}
        self.packing = _packing(settings.pack) if settings.pack else None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Open the cassette, the tools and all else that the task needs, for the block."""
        async with AsyncExitStack() as resources:
            resources.callback(self._map.close)
            for job in self.task.jobs:
                model = await self._open_model(job, resources)
                self._models[id(job)] = self._models[id(model.job.runner)] = model
            await self._start_task(resources)
            yield

    def prepare(self, inputs: Inputs) -> None:
        """Fail now if these rows could not be run.

        Prompts that are known ahead are forgotten now for a fresh run. So if it is interrupted, a
        plain run goes on with new answers.
        """
        has_several = len(list(islice(inputs(), 2))) > 1
        self._is_prepared = any(self._known_prompts(inputs))
        for job in self.task.jobs:
            model = self.model(job)
            if model.cache and self._is_prepared:
                self._prepare_known(model, model.cache, inputs)
            elif model.cache:
                self._map.prepare(model.cache, keys=lambda: (), fresh=False)
                model.follows_plans = not self._settings.fresh
                if has_several:
                    model.expect_several()

    def warnings(self, inputs: Inputs) -> Iterator[str]:
        """Say what the user should know before these rows are run."""
        shown = Prompt(None, "")
        if not self._settings.caches:
            shown = next((prompt for prompt, _ in self._known_prompts(inputs)), shown)
        found = (
            warning
            for job in self.task.jobs
            for warning in self.model(job).warnings(self._known_prompts(inputs), shown)
        )
        return iter(dict.fromkeys(found))

    async def answer(self, row: BoundRow, stop: CancelToken, trace: Trace) -> SendResult:
        """Run the task on one row."""
        packs = self.packing is not None and not row.goes_alone
        ask = Ask(self, row.occurrence, row.step_occurrences, stop, trace, packs)
        return await self.task.run(row.input, ask)

    def model(self, job: Job) -> OpenModel:
        return self._models[id(job)]

    def shares_answers(self, job: Job) -> bool:
        """Whether equal rows share one answer of a job that has no tools."""
        return shares_answers(job.runner, job.options, self._settings.sharing)

    @property
    def sends_in_rounds(self) -> bool:
        return self._map.runs_items_again

    def show_progress(self, text: str) -> None:
        if not self.sends_in_rounds:
            self.events.emit(Progress(text))

    async def turn(
        self, ask: Ask, job: OpenJob, prompt: Prompt, part: InputPart | None
    ) -> SendResult:
        model = self._models[id(job.runner)]
        if not (self.packing and ask.packs and part is None and self.packing.takes(model, job)):
            return await self._take_turn(ask, job, prompt, part)
        if self._goes_alone(self.packing, model, job, prompt, ask):
            return await self._take_turn(ask, job, prompt, part)
        take = partial(self._take_turn, ask, prompt=prompt, part=None)
        return await self.packing.turn(model, job, take, ask.trace)

    def _goes_alone(
        self, packing: "Packing", model: OpenModel, job: OpenJob, prompt: Prompt, ask: Ask
    ) -> bool:
        if self._settings.keeps_shortfalls:  # An eval compares the two ways, whatever comes of it.
            return False
        is_given_up = packing.savings.is_failing and not self.sends_in_rounds
        if not (self._is_kept(model, job, prompt, ask) or is_given_up):
            return False
        # A packed answer goes first, so that a rerun gives what its first run gave.
        return model.kept_reply(packing.marked(job), prompt, ask.occurrence) is None

    def _is_kept(self, model: OpenModel, job: OpenJob, prompt: Prompt, ask: Ask) -> bool:
        """Whether a turn has been taken alone before."""
        key = model.key(job, prompt, ask.occurrence)
        if model.cache and not self._is_prepared and self._is_fresh((job.options.profile, key)):
            model.cache.forget([key])
        return model.kept_reply(job, prompt, ask.occurrence) is not None

    async def _take_turn(
        self, ask: Ask, job: OpenJob, prompt: Prompt, part: InputPart | None
    ) -> SendResult:
        model, stop = self._models[id(job.runner)], self._map.stop_token(ask.stop)
        options, messages = job.conversation(prompt)
        if model.cache is None:
            return await self._map.take_lone_turn(job.runner, options, messages, stop)
        key = model.key(job, prompt, ask.occurrence)
        ask.trace.is_shared |= key.occurrence != ask.occurrence
        name = options.profile, key
        async with self._locks.setdefault(name, anyio.Lock(fast_acquire=True)):
            # The cache would ask again, and so pay for each of many equal rows.
            if name in self._shortfalls:
                return self._shortfalls[name]
            if not self._is_prepared:
                self._map.prepare_row(model.cache, key, fresh=self._is_fresh(name))
            result = await self._map.take_turn(
                model.cache, key, options, messages, stop, model.reuse
            )
            if result.shortfall and len(self._shortfalls) < _MAX_SHORTFALLS_REMEMBERED:
                self._shortfalls[name] = result
        return result

    @asynccontextmanager
    async def claim(self, ask: Ask, shown: JsonObject, key: object) -> AsyncIterator[Claim]:
        from relaycli.store.cache import cache_root, row_path
        from relaycli.store.cache_file import claimed

        occurrence = 0 if self._settings.sharing == "always" else ask.occurrence
        ask.trace.is_shared |= occurrence != ask.occurrence
        path, options = row_path(cache_root(), key, occurrence), self._map.call_options(ask.stop)
        async with AsyncExitStack() as lock:
            if self.task.setting.cassette.mode != "replay":
                with suppress(OSError):  # A cassette is the way round a read-only cache.
                    await lock.enter_async_context(claimed(path, options))
            yield Claim(
                occurrence,
                self._is_fresh(path),
                self._settings.keeps_shortfalls,
                self._map.budget,
                options,
            )

    async def _start_task(self, resources: AsyncExitStack) -> None:
        await self.task.start(resources)

    async def _open_model(self, job: Job, resources: AsyncExitStack) -> OpenModel:
        opened = await resources.enter_async_context(job.open())
        options = replace(reporting_to(self.events, opened.options), **self._settings.hooks)
        opened = opened._replace(options=options)
        cache = self._cache_for(job, opened) if self._settings.caches else None
        return OpenModel(opened, cache, self._settings.sharing, marks_prefix=True)

    def _cache_for(self, job: Job, opened: OpenJob) -> "RowCache":
        from relaycli.runs.row_cache import RowCache
        from relaycli.store.cache_v1 import first_cache_path

        def live(runner: Runner, target: str) -> ModelRuntime:
            stack = self._map.live_stack(runner, target)
            if self.packing is None:
                return stack
            terms = self.packing.terms_for(self.model(job))
            return self._map.packer(stack, terms, self.packing.savings)

        return RowCache(
            opened.runner,
            opened.options.profile,
            live,
            tools=all_tools(opened.options),
            first_cache=first_cache_path(job.recipe.settings.prompt, self._settings.source),
            keeps_shortfalls=self._settings.keeps_shortfalls,
            rerun_tools=job.cassette.rerun_tools,
            wording=job.front_end.wording,
        )

    def _known_prompts(self, inputs: Inputs) -> Iterator[tuple[Prompt, int]]:
        for given, occurrence in inputs():
            prompt = self.task.first_prompt(given)
            if prompt is None:
                return
            yield prompt, occurrence

    def _prepare_known(self, model: OpenModel, cache: "RowCache", inputs: Inputs) -> None:
        def keys() -> Iterator[RowKey]:
            jobs = [model.job, self.packing.marked(model.job)] if self.packing else [model.job]
            return (model.key(job, *row) for row in self._known_prompts(inputs) for job in jobs)

        def unpaid() -> Iterator[Prompt]:
            for prompt, occurrence in self._known_prompts(inputs):
                is_shared = occurrence and model.shares_answers
                if not is_shared and not model.kept_reply(model.job, prompt, occurrence):
                    yield prompt

        self._map.prepare(cache, keys, fresh=self._settings.fresh)
        model.expect_prompts((prompt for prompt, _ in self._known_prompts(inputs)), unpaid())

    def _is_fresh(self, name: object) -> bool:
        """Whether something has to be forgotten now. A fresh run forgets each thing once."""
        if not self._settings.fresh or hash(name) in self._forgotten:
            return False
        self._forgotten.add(hash(name))
        return True


def _packing(size: int) -> "Packing":
    from relaycli.runs.packing.asking import Packing

    return Packing(size)
