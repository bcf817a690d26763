"""Verdicts, kinds of defect, and findings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self, get_args

from relaycli.core.inspection import HttpExchange
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import one_line

Verdict = Literal["fail", "worked-around", "pass", "inconclusive", "unsupported"]
"""In the order in which they outweigh each other."""

_QUOTE_LENGTH = 60


@dataclass(frozen=True, slots=True, eq=False)
class Defect:
    """One way in which servers go wrong. One whose verdict is `pass` is only worth a note."""

    title: str
    verdict: Verdict
    breaks: str
    """What it does to an application."""
    fix: str
    fix_on: Mapping[str, str] = field(default_factory=dict)
    """More exact fixes, by the server's program."""
    probe: str = ""
    """For a defect that any reply can show, the probe that reports it."""

    def found(self, evidence: str, *, subject: str = "") -> "Finding":
        """Return a finding of this defect. `subject` tells apart those that are listed together."""
        return Finding(self.verdict, evidence, self, subject, self.probe)


@dataclass(frozen=True, slots=True)
class Finding:
    """A verdict, and the evidence for it."""

    verdict: Verdict
    evidence: str
    defect: Defect | None = None
    subject: str = ""
    probe: str = ""
    """The probe that is to report it, if that is not the one whose call showed it."""
    exchange: HttpExchange | None = None
    settings: JsonObject = field(default_factory=dict)
    """What a profile should set because of it."""

    def worked_around(self, how: str) -> Self:
        """Return this finding as one that relay coped with."""
        return replace(self, verdict="worked-around", evidence=f"{self.evidence}; {how}")

    def suggesting(self, **settings: object) -> Self:
        """Return this finding with settings for the profile."""
        return replace(self, settings=settings)

    def seen_in(self, exchange: HttpExchange | None) -> Self:
        """Return this finding with the exchange that shows it, unless it has one."""
        return replace(self, exchange=self.exchange or exchange)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings by their verdicts. Equal ones keep their order."""
    return sorted(findings, key=lambda finding: get_args(Verdict).index(finding.verdict))


def quoted(text: str) -> str:
    """Shorten a model's text to one quoted line, for evidence."""
    line = one_line(text, _QUOTE_LENGTH)
    return f'"{line}"' if line else "no text"
