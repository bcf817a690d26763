"""One job over many rows."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from relaycli.core.digest import invocation_digest
from relaycli.core.errors import (
    AllCandidatesFailedError,
    IncompleteAnswerError,
    ModelInvocationError,
    ProviderUnavailableError,
    UsageError,
)
from relaycli.engine.job import Job
from relaycli.engine.options import SessionOptions
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult, StepResult
from relaycli.engine.runner import Runner
from relaycli.engine.turn import Turn
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.limits import LONGEST_WAIT_SECONDS
from relaycli.plumbing.tasks import map_in_order


@dataclass(frozen=True, slots=True)
class RowOutcome:
    number: int
    cells: JsonObject
    result: SendResult | ModelInvocationError


_Prepared = tuple[int, JsonObject, Turn | ModelInvocationError]


def dooms_the_rest(error: ModelInvocationError, *, any_answered: bool) -> bool:
    """Whether every other call would fail in the same way."""
    if isinstance(error, AllCandidatesFailedError):
        return all(dooms_the_rest(e, any_answered=any_answered) for e in error.causes.values())
    if error.status in (403, 404):  # A content filter may say this of one prompt alone.
        return not any_answered
    return (
        error.code == "AUTHENTICATION_FAILED"
        or error.unreachable
        or isinstance(error, ProviderUnavailableError)
        or (error.retry_after or 0) > LONGEST_WAIT_SECONDS
    )


class Batch:
    """Once it must stop, it starts no more rows, but finishes those that are being paid for."""

    def __init__(
        self, runner: Runner, job: Job, options: SessionOptions, max_cost: float | None = None
    ) -> None:
        self._runner = runner
        self._job = job
        self._options = replace(options, on_step_finish=self._count_step)
        self._max_cost = math.inf if max_cost is None else max_cost
        self.answered = self.replayed = self.failed = 0
        self.bill = Bill()
        """What this run paid for, which leaves out what it replayed."""
        self.doomed_by: ModelInvocationError | None = None

    @property
    def is_over_budget(self) -> bool:
        unknown = self.bill.unpriced_calls and math.isfinite(self._max_cost)
        return bool(unknown) or self.bill.usd >= self._max_cost

    async def run(
        self, rows: Iterable[JsonObject], emit: Callable[[RowOutcome], Awaitable[object]]
    ) -> None:
        def while_allowed() -> Iterator[_Prepared]:
            for prepared in self._prepare(rows):
                if self.doomed_by or self.is_over_budget:
                    return
                yield prepared

        concurrency = self._runner.concurrency(self._options.profile)
        await map_in_order(self._run_row, while_allowed(), emit, concurrency)

    def count_recorded(self, rows: Iterable[JsonObject]) -> int:
        """How many of these rows the runner's cassette already has a first reply for."""
        if not (cassette := self._runner.cassette) or not cassette.size:
            return 0
        fingerprints = self._runner.fingerprints(self._options.profile).values()
        turns = (turn for _, _, turn in self._prepare(rows) if isinstance(turn, Turn))
        keys = ((invocation_digest(turn.first_request()), turn.occurrence or 0) for turn in turns)
        return sum(bool(cassette.find_invocation(digest, fingerprints, n)) for digest, n in keys)

    def _prepare(self, rows: Iterable[JsonObject]) -> Iterator[_Prepared]:
        # Counted here, in input order, since equal rows may reach their later steps in any order.
        seen: Counter[int] = Counter()
        for number, cells in enumerate(rows, 1):
            try:
                options, prompt = self._job.render(self._options, cells)
            except UsageError as error:
                yield number, cells, ModelInvocationError("INVALID_REQUEST", str(error))
                continue
            key = hash((options.system_prompt, prompt))
            seen[key] += 1
            yield number, cells, Turn(self._runner, options, [prompt], seen[key] - 1)

    async def _run_row(self, prepared: _Prepared) -> RowOutcome:
        number, cells, turn = prepared
        result = await self._finish(turn) if isinstance(turn, Turn) else turn
        if isinstance(result, SendResult):
            self.answered += 1
            self.replayed += result.replayed
        else:
            self.failed += 1
            if dooms_the_rest(result, any_answered=self.answered > 0):
                self.doomed_by = self.doomed_by or result
        return RowOutcome(number, cells, result)

    async def _finish(self, turn: Turn) -> SendResult | ModelInvocationError:
        try:
            result = await turn.run()
        except ModelInvocationError as error:
            return error
        return IncompleteAnswerError(result.shortfall.message) if result.shortfall else result

    def _count_step(self, step: StepResult) -> None:
        if not step.reply.replayed:
            self.bill.add(step.reply)
