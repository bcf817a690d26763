"""Sending recorded requests to another model. No tool runs: each request holds its history."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import anyio

from relaycli.analysis.calls import RecordedCall, recorded_calls
from relaycli.analysis.comparison import Comparison
from relaycli.batch.driver import Driver
from relaycli.batch.keeper import Keeper
from relaycli.batch.patience import Patience
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.runtime import CancelToken, ModelInvocationOptions
from relaycli.core.types import ModelInvocationResult
from relaycli.engine.runner import Runner
from relaycli.layers.retry import RETRY_TRANSIENT
from relaycli.plumbing.text import counted, one_line


def read_calls(paths: Iterable[Path], warn: Callable[[str], object]) -> list[RecordedCall]:
    """Read the cassettes whole, so that damage is found before anything is paid for."""
    recorded = [call for path in paths for call in recorded_calls(path)]
    calls = [call for call in recorded if not call.lost]
    if lost := dict.fromkeys(name for call in recorded for name in call.lost):
        warn(
            f"Left out {counted(len(recorded) - len(calls), 'exchange')} that relay cannot put to "
            f"another model whole: {one_line(', '.join(lost), 200)}"
        )
    if not calls:
        raise UsageError("There is no recorded call to compare")
    return calls


def recorded_model(calls: Iterable[RecordedCall]) -> str:
    """Name the model that answered these calls, or say "recorded" if several did."""
    models = {call.record.model_id for call in calls}
    return models.pop() if len(models) == 1 else "recorded"


async def compare_against(
    runner: Runner,
    target: str,
    calls: Sequence[RecordedCall],
    emit: Callable[[Comparison], Awaitable[object]],
    options: ModelInvocationOptions,
    driver: Driver,
    patience: Patience,
) -> None:
    """Ask `target` each call, and emit the comparisons in order. A fatal error is raised.

    With no cassette, answers are kept only until the comparison is whole: the next one may be
    looking for a change in the same model.
    """
    keeper = Keeper(runner, target, patience, shelf="against")
    keeper.prepare()
    patience.try_another = driver.start_another
    options = replace(options, retry=RETRY_TRANSIENT, on_abandoned=driver.bill.add_abandoned)
    # A request that was recorded several times over is paid for once.
    answers: dict[tuple[str, int], ModelInvocationResult | ModelInvocationError] = {}
    locks: defaultdict[tuple[str, int], anyio.Lock] = defaultdict(anyio.Lock)

    async def ask(call: RecordedCall, wind_down: CancelToken) -> ModelInvocationResult:
        own = replace(options, occurrence=call.record.occurrence, wind_down=wind_down)
        async with keeper.row(call.key, own) as context:
            reply = await context.runtime.invoke(call.request(), own)
        driver.charge(reply)
        if reply.replayed and not runner.cassette:
            options.on_notice("Going on with the answers of a comparison that was stopped")
        return reply

    async def ask_once(call: RecordedCall, wind_down: CancelToken) -> ModelInvocationResult:
        async with locks[call.key]:
            if call.key not in answers:
                try:
                    answers[call.key] = await ask(call, wind_down)
                except ModelInvocationError as error:
                    answers[call.key] = error
        if isinstance(answer := answers[call.key], ModelInvocationError):
            raise answer
        return answer

    async with driver.running():
        async for call, answer in driver.results(calls, ask_once):
            await emit(Comparison(call, answer))
    if driver.fatal_error:
        raise driver.fatal_error
    if driver.answered + driver.failed == len(calls):
        keeper.forget(answers)
