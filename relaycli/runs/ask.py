"""`Ask`: all that a task gets from its run."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from relaycli.core.errors import ModelInvocationError
from relaycli.core.events import Events
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import CancelToken, ModelInvocationOptions
from relaycli.engine.job import Job, OpenJob, Prompt
from relaycli.engine.results import SendResult
from relaycli.runs.budget import Budget
from relaycli.runs.open_model import OpenModel
from relaycli.runs.trace import InputPart, Trace


class Claim(NamedTuple):
    """A row's right to make calls that relay does not make itself, as a program does."""

    occurrence: int
    is_fresh: bool
    """Whether the calls that are cached for it have to be forgotten."""
    keeps_shortfalls: bool
    budget: Budget
    options: ModelInvocationOptions
    """What cancels or stops its calls."""


class Answerer(Protocol):
    """The side of the run. `Asker` is the real one, and a dry run has its own."""

    events: Events

    @property
    def sends_in_rounds(self) -> bool:
        """Whether calls go to a provider's batch, so that a reply may be paid for and waiting."""

    def model(self, job: Job) -> OpenModel: ...

    def show_progress(self, text: str) -> None: ...

    async def turn(
        self, ask: "Ask", job: OpenJob, prompt: Prompt, part: InputPart | None
    ) -> SendResult: ...

    def claim(
        self, ask: "Ask", shown: JsonObject, key: object
    ) -> AbstractAsyncContextManager[Claim]: ...


class Ask(NamedTuple):
    """Makes one row's calls. The run keeps the cache, the locks, equal rows and the budget.

    A call that is put off, for a provider's batch or in a dry run, raises `DeferredError`.
    """

    asker: Answerer
    occurrence: int
    """How many equal rows, or equal steps, came before this one."""
    step_occurrences: Mapping[str, int]
    stop: CancelToken
    trace: Trace
    packs: bool = False
    """Whether its calls may be shared with other rows."""

    async def __call__(
        self, job: OpenJob, prompt: Prompt, part: InputPart | None = None
    ) -> SendResult:
        """Take one turn. `job` is that of a `model`, or a variant of it."""
        return await self.asker.turn(self, job, prompt, part)

    def model(self, job: Job) -> OpenModel:
        """Return one of the task's jobs, opened."""
        return self.asker.model(job)

    def claim(self, shown: JsonObject, key: object) -> AbstractAsyncContextManager[Claim]:
        """Lock the row for calls of its own, kept under `key`. A dry run prints `shown`."""
        return self.asker.claim(self, shown, key)

    async def step(
        self, name: str, run: Callable[["Ask"], Awaitable[SendResult | None]]
    ) -> SendResult | None:
        """Run a step, which is counted by its name. It returns `None` if it is skipped."""
        trace = self.trace.steps[name] = Trace()
        occurrence = self.step_occurrences.get(name, self.occurrence)
        try:
            result = await run(
                self._replace(occurrence=occurrence, step_occurrences={}, trace=trace)
            )
            if result:
                result.raise_for_shortfall()
        except ModelInvocationError as error:
            trace.outcome = error
            raise
        trace.outcome = result
        self.trace.is_shared |= trace.is_shared
        return result

    def postpone(self, name: str, awaits: list[str]) -> None:
        """Note that a step needs the answers of steps that were put off."""
        self.trace.steps[name] = Trace(awaits=awaits)
