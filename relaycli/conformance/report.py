"""What an examination found: by probe, by defect, and as a profile."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from relaycli.conformance import defects
from relaycli.conformance.contract import Check, RuntimeConformanceReport
from relaycli.conformance.findings import Defect, Finding, Verdict, worst_first
from relaycli.conformance.probes.probe import ProbeResult
from relaycli.conformance.replies import defects as reply_defects
from relaycli.conformance.target import Target
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.engine.pricing import Bill

_MAX_SUBJECTS = 10
# Many servers have these only when they stream.
_CURED_BY_NOT_STREAMING = (
    *(reply_defects.NO_USAGE, reply_defects.NO_STOP_REASON, reply_defects.CONTROL_TOKENS_IN_TEXT),
    *(reply_defects.CALL_AS_TEXT, reply_defects.CALL_LOST, reply_defects.DAMAGED_NAME),
    *(reply_defects.EMPTY_ARGUMENTS, reply_defects.BROKEN_ARGUMENTS, defects.STREAM_DIFFERS),
)
_STOP_STREAMING = "It did not happen unstreamed, so a client can turn streaming off."


@dataclass(frozen=True, slots=True)
class FoundDefect:
    """One defect, however many probes and replies showed it."""

    title: str
    verdict: Verdict
    breaks: str
    evidence: str
    fix: str
    probes: list[str]
    """Those that showed it, beginning with one that showed it at its worst."""
    reproduce: str | None
    """A curl command, if the back end is reached over HTTP."""

    def to_json(self) -> JsonObject:
        return {name: getattr(self, name) for name in self.__slots__}


@dataclass(slots=True)
class ModelReport:
    """What the checks and probes found for one model, and what they cost."""

    target: Target
    is_strict: bool = False
    server: str = ""
    """The server's program, if its replies show it."""
    checks: list[Check] = field(default_factory=list)
    probes: list[ProbeResult] = field(default_factory=list)
    calls: int = 0
    bill: Bill = field(default_factory=Bill)

    @property
    def name(self) -> str:
        return self.target.name

    def counts_as_failure(self, verdict: Verdict) -> bool:
        """Whether this verdict makes the exit code 1."""
        return verdict == "fail" or (self.is_strict and verdict == "worked-around")

    @property
    def passed(self) -> bool:
        failed = any(self.counts_as_failure(probe.finding.verdict) for probe in self.probes)
        return not failed and all(check.passed for check in self.checks)

    @property
    def mean_latency_ms(self) -> float | None:
        return round(self.bill.latency_ms / self.bill.calls, 1) if self.bill.calls else None

    @property
    def defects(self) -> list[FoundDefect]:
        """Each defect once, worst first."""
        ordered = dict.fromkeys(each.defect for each in worst_first(self._findings))
        return [self._found(defect) for defect in ordered if defect]

    @property
    def suggested_profile(self) -> JsonObject | None:
        """The profile that suits what was measured, if any probe was run."""
        if not self.probes or not self.bill.calls:
            return None
        changes = [finding.settings for finding in self._findings]
        failures = {each.defect for each in self._findings if each.verdict == "fail"}
        if any(map(self._is_only_in_streams, failures)):
            changes.append({"provider_options": {"stream": False}})
        suggested = self.target.profile_with(changes)
        if self.target.profile.provider == "ollama" and "api" not in suggested:
            # The window that was measured is that of `/v1`. On Ollama's own API, relay enlarges it.
            others = [each for each in changes if "context_window_tokens" not in each]
            return self.target.profile_with(others)
        return suggested

    def to_json(self) -> JsonObject:
        bill, profile = self.bill, self.target.profile
        priced = bill.calls and not bill.unpriced_calls
        runtime_id = f"{profile.provider}:{profile.model}"
        return RuntimeConformanceReport(runtime_id, tuple(self.checks)).to_json() | {
            "passed": self.passed,
            "probes": [self._probe_json(probe) for probe in self.probes],
            "findings": [defect.to_json() for defect in self.defects],
            "profile": self.name,
            "suggestedProfile": self.suggested_profile,
            "calls": self.calls,
            "meanLatencyMs": self.mean_latency_ms,
            "costUsd": round(bill.usd, 9) if priced else None,
            "costIsEstimate": bill.is_estimate,
        }

    @property
    def _findings(self) -> list[Finding]:
        return [finding for probe in self.probes for finding in probe.findings]

    def _probe_json(self, probe: ProbeResult) -> JsonObject:
        finding = probe.finding
        is_plain_pass = finding.verdict == "pass" and not finding.defect
        return {
            "name": probe.name,
            "verdict": finding.verdict,
            "evidence": summary(probe),
            "fix": self._fix(finding.defect) if finding.defect else None,
            "reproduce": None if is_plain_pass else self._curl(finding),
            "runs": len(probe.runs),
            "passes": probe.passes,
        }

    def _found(self, defect: Defect) -> FoundDefect:
        findings = worst_first(each for each in self._findings if each.defect is defect)
        names = (probe.name for each in findings for probe in self.probes if each in probe.findings)
        worst, probes = findings[0], list(dict.fromkeys(names))
        evidence, fix = _evidence(findings), self._fix(defect)
        return FoundDefect(
            defect.title, worst.verdict, defect.breaks, evidence, fix, probes, self._curl(worst)
        )

    def _fix(self, defect: Defect) -> str:
        fix = defect.fix_on.get(self.server, defect.fix)
        return f"{fix} {_STOP_STREAMING}" if self._is_only_in_streams(defect) else fix

    def _curl(self, finding: Finding) -> str | None:
        return self.target.curl(finding.exchange) if finding.exchange else None

    def _is_only_in_streams(self, defect: Defect | None) -> bool:
        verdicts = {probe.name: probe.finding.verdict for probe in self.probes}
        if defect not in _CURED_BY_NOT_STREAMING or verdicts.get("unstreamed-tool") != "pass":
            return False
        exchanges = [finding.exchange for finding in self._findings if finding.defect is defect]
        return all(exchange and exchange.body.get("stream") for exchange in exchanges)


def summary(probe: ProbeResult) -> str:
    """Return the evidence for a probe's verdict, with the title of each defect that it found."""
    finding = probe.finding
    if finding.verdict not in ("fail", "worked-around"):
        return finding.evidence
    faults = [each for each in probe.findings if each.verdict in ("fail", "worked-around")]
    sentences = []
    for defect in dict.fromkeys(each.defect for each in faults):
        assert defect
        evidence = _evidence([each for each in faults if each.defect is defect])
        sentences.append(f"{defect.title}: {evidence}")
    return ". ".join(sentences)


def _evidence(findings: Sequence[Finding]) -> str:
    """Join the first evidence of each subject."""
    by_subject: dict[str, str] = {}
    for finding in findings:
        by_subject.setdefault(finding.subject, finding.evidence)
    shown = list(by_subject.values())[:_MAX_SUBJECTS]
    if len(by_subject) > len(shown):
        shown.append(f"and {len(by_subject) - len(shown)} more")
    return "; ".join(shown)
