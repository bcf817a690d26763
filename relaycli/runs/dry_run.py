"""A dry run: the real task, with every call that is not cached put off. It stores nothing."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from relaycli.core.errors import DeferredError, ModelInvocationError, UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import CancelToken
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.job import Job, OpenJob, Prompt
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.engine.runner import derive_runner
from relaycli.runs.ask import Ask, Claim
from relaycli.runs.asker import Asker, AskSettings
from relaycli.runs.dry_model import DryModel, DryPacks
from relaycli.runs.open_model import OpenModel
from relaycli.runs.run import Run
from relaycli.runs.tasks.task import BoundRow, Task
from relaycli.runs.trace import InputPart, SeenCall, Tally, Trace


class DryRun(Asker):
    """Describes each row's calls, and adds up what those that are not cached would cost.

    `kept_in` says where a real run would find earlier answers. It is `None` if it would use none.
    """

    def __init__(
        self,
        task: Task[Any],
        settings: AskSettings,
        kept_in: CassetteChoice | None,
        *,
        provider_batch: bool = False,
    ) -> None:
        super().__init__(task, Run().map(1), settings)
        self.cached = 0
        """How many rows have their answer already."""
        self.is_complete = True
        """False if there will be calls that cannot be known ahead."""
        self._kept_in = kept_in if settings.caches and not settings.fresh else None
        self._is_batched = provider_batch
        self._split: Counter[str] = Counter()
        self._steps: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._awaited: dict[str, list[str]] = {}

    async def describe(self, row: BoundRow) -> JsonObject:
        """Take one row as far as the cache allows, and return what it asked."""
        trace = Trace()
        try:
            trace.outcome = await self.answer(row, CancelToken(), trace)
            self.cached += 1
        except ModelInvocationError as error:
            trace.outcome = error
        self._count(trace)
        return _described(trace) or {}

    def bill(self, jobs: list[Job] | None = None) -> Bill:
        """Return what the calls that were put off would take."""
        total = Bill()
        for model in self._dry_models(jobs):
            total.add_bill(model.bill())
        return total

    def findings(self) -> Iterator[str]:
        """Once all rows are described, say what would go wrong or cost too much."""
        for model in self._dry_models():
            yield from model.findings()

    def tallies(self, jobs_of_steps: dict[str, list[Job]]) -> Iterator[Tally]:
        """Once all rows are described, say what the steps or the parts will take."""
        self.bill()  # It closes the packs that are not full.
        if self.packing and self.packing.savings.calls:
            yield Tally(self.packing.savings.describe("will go"))
        if self._split["inputs"]:
            inputs, parts = (
                counted(self._split["inputs"], "input"),
                counted(self._split["parts"], "part"),
            )
            more = (
                "; combining may take more" if self._split["cached"] < self._split["parts"] else ""
            )
            yield Tally(f"{inputs} will go in {parts} ({self._split['cached']:,} cached){more}")
        for name, counts in self._steps.items():
            said = []
            if counts["known"] or not counts["waiting"]:
                said.append(f"{counted(counts['known'], 'row')}, {counts['cached']:,} cached")
            if counts["waiting"]:
                rows = f"{counted(counts['waiting'], 'row')} " if said else ""
                reads = " and ".join(self._awaited[name])
                said.append(f"{rows}not known ahead, since it reads {reads}")
            yield Tally(f"{name}: {'; '.join(said)}", self.bill(jobs_of_steps[name]))

    def show_progress(self, text: str) -> None:
        pass

    async def _take_turn(
        self, ask: Ask, job: OpenJob, prompt: Prompt, part: InputPart | None
    ) -> SendResult:
        model = self._models[id(job.runner)]
        assert isinstance(model, DryModel)
        call = SeenCall(job.preview(prompt), part)
        if self.packing and not model.packs:
            model.packs = DryPacks(self.packing.terms_for(model), self.packing.savings)
        try:
            result = await model.take_kept_turn(job, prompt, ask.occurrence)
        except DeferredError:
            ask.trace.calls.append(call)
            raise
        ask.trace.calls.append(call._replace(is_cached=True))
        return result

    @asynccontextmanager
    async def claim(self, ask: Ask, shown: JsonObject, key: object) -> AsyncIterator[Claim]:
        ask.trace.calls.append(SeenCall(shown))
        self.is_complete = False
        raise DeferredError
        yield

    async def _start_task(self, resources: AsyncExitStack) -> None:
        pass

    async def _open_model(self, job: Job, resources: AsyncExitStack) -> OpenModel:
        opened, cache = await resources.enter_async_context(job.open()), None
        if self._kept_in:
            cassette = resources.enter_context(self._kept_in.open(job.front_end, job.config.masks))
            reading = opened._replace(runner=derive_runner(opened.runner, cassette=cassette))
            with suppress(UsageError):  # A dry run needs no server.
                cache = self._cache_for(job, reading)
        return DryModel(opened, cache, self._settings.sharing, is_batched=self._is_batched)

    def _dry_models(self, jobs: list[Job] | None = None) -> list[DryModel]:
        models = map(self.model, self.task.jobs if jobs is None else jobs)
        return [model for model in models if isinstance(model, DryModel)]

    def _count(self, trace: Trace) -> None:
        parts = [call for call in trace.calls if call.part]
        if parts:
            cached = sum(call.is_cached for call in parts)
            self._split.update(inputs=1, parts=len(parts), cached=cached)
        for name, step in trace.steps.items():
            counts = self._steps[name]
            counts.update(
                known=step.outcome is not None, cached=isinstance(step.outcome, SendResult)
            )
            if step.awaits:
                counts["waiting"] += 1
                self._awaited[name] = step.awaits
        if _has_waiting_step(trace) or any(each.has_unknown_calls for each in self._dry_models()):
            self.is_complete = False


def _has_waiting_step(trace: Trace) -> bool:
    return any(step.awaits or _has_waiting_step(step) for step in trace.steps.values())


def _described(trace: Trace) -> JsonObject | None:
    if trace.awaits:
        return {"awaits": trace.awaits}
    if trace.steps:
        return {"steps": {name: _described(step) for name, step in trace.steps.items()}}
    if not trace.calls:
        error = trace.outcome
        return {"error": error.to_json()} if isinstance(error, ModelInvocationError) else None
    parts = [(call.part, call) for call in trace.calls if call.part]
    parts.sort(key=lambda each: each[0].start)
    if not parts:
        return trace.calls[0].shown
    head = {name: trace.calls[0].shown[name] for name in ("target", "models")}

    def without_head(call: SeenCall) -> JsonObject:
        return {name: value for name, value in call.shown.items() if name not in head}

    described = head | {
        "parts": [
            {"of": part.describe(), "tokens": part.tokens} | without_head(call)
            for part, call in parts
        ]
    }
    if combining := [without_head(call) for call in trace.calls if not call.part]:
        described["combining"] = combining
    return described
