"""The cancellation probe: the call must end at once, and leave nothing running."""

import math
import os

import anyio

from relaycli.conformance.defects import NOT_CANCELLED
from relaycli.conformance.findings import Finding
from relaycli.conformance.probes.limits import TOKEN_LIMIT
from relaycli.conformance.prompts import counting, fresh_numbers
from relaycli.conformance.trial import Trial
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.tasks import background_tasks
from relaycli.core.runtime import CancelToken, ModelInvocationOptions
from relaycli.core.system.processes import process_parents

_SECONDS_TO_END = 5
_BUSY_MS = 10_000
_SHORT_PROMPT = "Say hello."


async def cancellation(trial: Trial) -> Finding:
    """Check that a cancelled call ends promptly, and leaves no process or busy server behind."""
    usual = await trial.ask(_SHORT_PROMPT, max_output_tokens=TOKEN_LIMIT)
    try:
        known = _descendants(await process_parents())
    except OSError:
        return Finding("inconclusive", "it takes the ps program to see what is left running")
    call = _CancelledCall(trial, wait=1 + 1.5 * usual.latency_ms / 1000)
    if finding := await call.run():
        return finding
    left = (call.processes - known) & (await process_parents()).keys()
    if left:
        return NOT_CANCELLED.found(
            f"processes were left running: {', '.join(map(str, sorted(left)))}"
        )
    # A server that keeps generating shows only in that the next call has to wait.
    after = await trial.ask(_SHORT_PROMPT, max_output_tokens=TOKEN_LIMIT)
    if after.latency_ms > 3 * usual.latency_ms + _BUSY_MS:
        times = f"{after.latency_ms:,.0f} ms, against {usual.latency_ms:,.0f} ms before"
        return NOT_CANCELLED.found(f"the server stayed busy: the next call took {times}")
    return Finding("pass", f"ended in {call.ending_ms:,.0f} ms, and left nothing running")


class _CancelledCall:
    """A long call, cancelled at its first text or, with none, after `wait` seconds."""

    def __init__(self, trial: Trial, wait: float) -> None:
        self.processes: set[int] = set()
        self.ending_ms = 0.0
        self._trial = trial
        self._wait = wait
        self._token = CancelToken()
        self._under_way = anyio.Event()
        self._cancelled_at = math.inf

    async def run(self) -> Finding | None:
        """Make the call. Return a finding, unless it ended promptly when it was cancelled."""
        async with background_tasks() as group:
            group.start_soon(self._cancel, group.cancel_scope)
            return await self._call()
        return NOT_CANCELLED.found(
            f"it was still running {_SECONDS_TO_END} s after it was cancelled"
        )

    async def _call(self) -> Finding | None:
        def begun(_: str) -> None:
            self._under_way.set()

        options = ModelInvocationOptions(cancel=self._token, on_text=begun, on_reasoning=begun)
        try:
            await self._trial.ask(counting(fresh_numbers(2000)), options)
        except ModelInvocationError as error:
            if error.code != "ABORTED" or not self._token.cancelled:
                raise
            self.ending_ms = (anyio.current_time() - self._cancelled_at) * 1000
            return None
        return Finding("inconclusive", "the reply was whole before it could be cancelled")

    async def _cancel(self, scope: anyio.CancelScope) -> None:
        with anyio.move_on_after(self._wait):
            await self._under_way.wait()
        # Afterwards, an orphan could no longer be traced to us.
        self.processes = _descendants(await process_parents())
        self._cancelled_at = anyio.current_time()
        self._token.cancel()
        scope.deadline = self._cancelled_at + _SECONDS_TO_END


def _descendants(parents: dict[int, int]) -> set[int]:
    found = {os.getpid()}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found
