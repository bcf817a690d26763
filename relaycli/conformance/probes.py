"""The list of probes, and what each needs a back end to have declared."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from relaycli.conformance import file_probes, protocol, recall, tools
from relaycli.conformance.cancellation import cancellation
from relaycli.conformance.trial import Finding, Trial
from relaycli.core.errors import ModelInvocationError, UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import one_line

_EVIDENCE_LENGTH = 300
_VERDICT_PRIORITY = ("fail", "pass", "inconclusive", "unsupported")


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
        return not self.emulated or trial.emulated is not None

    def unsupported(self, trial: Trial) -> Finding | None:
        lacking = _declared_gaps(self._view_of(trial))
        return next((Finding("unsupported", lacking[n]) for n in self.needs if n in lacking), None)

    async def run(self, trial: Trial) -> Finding:
        """Run the probe. Raise only errors that would hit every probe, such as a bad key."""
        try:
            finding = self.unsupported(trial) or await self.method(self._view_of(trial))
        except ModelInvocationError as error:
            if error.code in ("AUTHENTICATION_FAILED", "RATE_LIMITED") or error.unreachable:
                raise
            finding = Finding("fail", error.summary)
        return replace(finding, evidence=one_line(finding.evidence, _EVIDENCE_LENGTH))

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
        """The finding that counts: a failure if there is one, otherwise a pass if there is one."""
        return min(self.findings, key=lambda finding: _VERDICT_PRIORITY.index(finding.verdict))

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
    Probe("schema-descriptions", tools.schema_descriptions, 2, ("tools",)),
    Probe("emulated-auto-tool", tools.auto_tool, 2, ("tools",), emulated=True),
    Probe("emulated-tool-result", tools.tool_result, 5, ("tools",), emulated=True),
    Probe("image", file_probes.image, 2),
    Probe("pdf", file_probes.pdf, 2),
    Probe("streaming", protocol.streaming, 1, ("streaming",)),
    Probe("usage", protocol.usage, 2, ("usage",)),
    Probe("unknown-model", protocol.unknown_model, 1),
    LONG_PROMPT,
    # Last, since a server that keeps generating would hold up the others.
    Probe("cancellation", cancellation, 3, ("abort",)),
)


def choose_probes(names: Sequence[str], *, long_prompt: bool) -> list[Probe]:
    """Return the named probes, or else the usual ones. `long_prompt` adds that costly one."""
    known = [probe.name for probe in PROBES]
    for name in names:
        if name not in known:
            raise UsageError(f"There is no probe '{name}'. {suggest(name, known)}")
    chosen = set(names) or set(known) - {LONG_PROMPT.name}
    if long_prompt:
        chosen.add(LONG_PROMPT.name)
    return [probe for probe in PROBES if probe.name in chosen]
