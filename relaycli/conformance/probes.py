"""The list of probes, and what each needs a back end to have declared."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from relaycli.conformance import protocol, recall, tools
from relaycli.conformance.cancellation import cancellation
from relaycli.conformance.trial import Finding, Trial
from relaycli.core.errors import ModelInvocationError
from relaycli.plumbing.jsontext import JsonObject

_EVIDENCE_LENGTH = 300
_TELLING_FIRST = ("fail", "pass", "inconclusive", "unsupported")


def _disclaimed(trial: Trial) -> dict[str, str]:
    """What the back end says that it cannot do, and how it says so."""
    declared = trial.runtime.capabilities()
    no_limit = declared.output_token_limit_fidelity == "unavailable"
    claims = [
        ("limit", no_limit, "it declares no token limit"),
        ("choice", bool(trial.emulated), "by itself it takes only a forced tool"),
        ("tools", not declared.structured_tools, "it declares no tools"),
        ("streaming", not declared.streaming, "it declares no streaming"),
        ("usage", not declared.usage, "it declares no usage"),
        ("abort", not declared.abort, "it declares no cancellation"),
    ]
    return {ability: reason for ability, lacking, reason in claims if lacking}


@dataclass(frozen=True, slots=True)
class Probe:
    name: str
    method: Callable[[Trial], Awaitable[Finding]]
    most_calls: int
    needs: tuple[str, ...] = ()
    emulated: bool = False

    def applies_to(self, trial: Trial) -> bool:
        return not self.emulated or trial.emulated is not None

    def unsupported(self, trial: Trial) -> Finding | None:
        lacking = _disclaimed(self._view_of(trial))
        return next((Finding("unsupported", lacking[n]) for n in self.needs if n in lacking), None)

    async def run(self, trial: Trial) -> Finding:
        """Raises only what says nothing of this probe, and would befall the next one too."""
        try:
            finding = self.unsupported(trial) or await self.method(self._view_of(trial))
        except ModelInvocationError as error:
            if error.code in ("AUTHENTICATION_FAILED", "RATE_LIMITED") or error.unreachable:
                raise
            finding = Finding("fail", f"{error.code}: {error}")
        line = " ".join(finding.evidence.split())
        if len(line) > _EVIDENCE_LENGTH:
            line = f"{line[: _EVIDENCE_LENGTH - 1]}…"
        return replace(finding, evidence=line)

    def _view_of(self, trial: Trial) -> Trial:
        if self.emulated and trial.emulated:
            return replace(trial, runtime=trial.emulated, emulated=None)
        return trial


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """The findings of all the runs of one probe."""

    name: str
    findings: Sequence[Finding]

    @property
    def finding(self) -> Finding:
        """One failure outweighs any number of passes, and one pass any number of doubts."""
        return min(self.findings, key=lambda finding: _TELLING_FIRST.index(finding.verdict))

    @property
    def passes(self) -> int:
        return sum(finding.verdict == "pass" for finding in self.findings)

    def to_json(self) -> JsonObject:
        return {
            "name": self.name,
            "verdict": self.finding.verdict,
            "evidence": self.finding.evidence,
            "runs": len(self.findings),
            "passes": self.passes,
        }


LONG_PROMPT = Probe("long-prompt", recall.long_prompt, 2)

PROBES = (
    Probe("text", recall.text, 2),
    Probe("system-prompt", recall.system_prompt, 4),
    Probe("earlier-turn", recall.earlier_turn, 4),
    Probe("non-ascii", recall.non_ascii, 2),
    Probe("token-limit", protocol.token_limit, 1, ("limit",)),
    Probe("forced-tool", tools.forced_tool, 1, ("tools",)),
    Probe("named-tool", tools.named_tool, 1, ("tools",)),
    Probe("auto-tool", tools.auto_tool, 2, ("tools", "choice")),
    Probe("tool-result", tools.tool_result, 5, ("tools",)),
    Probe("nested-schema", tools.nested_schema, 1, ("tools",)),
    Probe("emulated-auto-tool", tools.auto_tool, 2, ("tools",), emulated=True),
    Probe("emulated-tool-result", tools.tool_result, 5, ("tools",), emulated=True),
    Probe("streaming", protocol.streaming, 1, ("streaming",)),
    Probe("usage", protocol.usage, 2, ("usage",)),
    Probe("unknown-model", protocol.unknown_model, 1),
    LONG_PROMPT,
    # Last, since a server that writes on would hold up the others.
    Probe("cancellation", cancellation, 3, ("abort",)),
)
