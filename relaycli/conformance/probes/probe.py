"""Running one probe, and what comes of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from relaycli.conformance.findings import Finding, worst_first
from relaycli.conformance.trial import Trial, UnusableReplyError
from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.text import one_line

_EVIDENCE_LENGTH = 300


def _declared_gaps(trial: Trial) -> dict[str, str]:
    """Map each ability that the back end says it lacks to a phrase that says so."""
    declared = trial.runtime.capabilities()
    no_limit = declared.output_token_limit_fidelity == "unavailable"
    claims = [
        ("limit", no_limit, "it declares no token limit"),
        ("choice", bool(trial.emulated), "by itself it takes only a forced tool"),
        ("tools", not declared.structured_tools, "it declares no tools"),
        ("streaming", not declared.streaming, "it declares no streaming"),
        ("usage", not declared.usage, "it declares no usage"),
        ("abort", not declared.abort, "it declares no cancellation"),
        ("http", not trial.speaks_http, "relay does not speak HTTP to it"),
    ]
    return {ability: reason for ability, lacking, reason in claims if lacking}


@dataclass(frozen=True, slots=True)
class Probe:
    """One test of a back end, with the abilities that it needs and the most calls that it makes."""

    name: str
    method: Callable[[Trial], Awaitable[Finding]]
    most_calls: int
    needs: tuple[str, ...] = ()
    emulated: bool = False

    def applies_to(self, trial: Trial) -> bool:
        """Whether the probe has a place in a full run on this kind of back end."""
        if self.emulated:
            return trial.emulated is not None
        return trial.speaks_http or "http" not in self.needs

    def unsupported(self, trial: Trial) -> Finding | None:
        lacking = _declared_gaps(self._view_of(trial))
        return next((Finding("unsupported", lacking[n]) for n in self.needs if n in lacking), None)

    async def run(self, trial: Trial) -> list[Finding]:
        """Run the probe, and return its findings and those of its calls, worst first.

        Raises only errors that would hit every probe, such as a bad key.
        """
        witness = trial.witness
        first = len(witness.calls)
        own = []
        try:
            own.append(self.unsupported(trial) or await self.method(self._view_of(trial)))
        except UnusableReplyError:
            pass
        except ModelInvocationError as error:
            own.append(trial.failure(error))
        calls = witness.calls[first:]
        if calls:
            own = [finding.seen_in(calls[0].exchange) for finding in own]
        seen = witness.findings_for(self.name, since=first)
        # What the witness saw is nearer to the cause, so among equals it goes first.
        faults = [finding for finding in seen if finding.verdict != "pass"]
        notes = [finding for finding in seen if finding.verdict == "pass"]
        witness.defects.update(finding.defect for finding in [*seen, *own])
        return worst_first(map(shortened, [*faults, *own, *notes]))

    def _view_of(self, trial: Trial) -> Trial:
        if self.emulated and trial.emulated:
            return replace(trial, runtime=trial.emulated, emulated=None)
        return trial


def shortened(finding: Finding) -> Finding:
    """Return a finding whose evidence is one line of a bounded length."""
    return replace(finding, evidence=one_line(finding.evidence, _EVIDENCE_LENGTH))


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """The findings of each run of one probe, worst first."""

    name: str
    runs: list[list[Finding]]

    @property
    def findings(self) -> list[Finding]:
        return worst_first(finding for run in self.runs for finding in run)

    @property
    def finding(self) -> Finding:
        """The finding that counts: a defect if there is one, otherwise a pass if there is one."""
        return self.findings[0]

    @property
    def passes(self) -> int:
        return sum(run[0].verdict == "pass" for run in self.runs)
