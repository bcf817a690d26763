"""A reply as the server wrote it, in terms that all formats share."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from relaycli.conformance.findings import Defect, Finding
from relaycli.conformance.replies import defects
from relaycli.core.plumbing.jsontext import JsonObject


class NamedEvent(NamedTuple):
    """An event of a stream. Its name is empty if the server gave none."""

    name: str
    data: JsonObject


class Stream(NamedTuple):
    """The events of a stream, as far as they were read."""

    events: list[NamedEvent]
    is_whole: bool
    has_end_marker: bool


@dataclass(slots=True)
class RawCall:
    """A tool call, with its arguments as text."""

    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass(slots=True)
class RawReply:
    """What a reply holds, with nothing repaired, and what is wrong with it."""

    text: str = ""
    has_other_output: bool = False
    """Whether it holds reasoning, a refusal, or anything else besides text and calls."""
    calls: list[RawCall] = field(default_factory=list)
    stop_reason: str = ""
    output_tokens: int | None = None
    findings: list[Finding] = field(default_factory=list)

    def note(self, defect: Defect, evidence: str, *, subject: str = "") -> None:
        """Add a finding."""
        self.findings.append(defect.found(evidence, subject=subject))

    def note_disorder(self, evidence: str) -> None:
        """Add a finding about the order of a stream's events."""
        self.note(defects.EVENTS_OUT_OF_ORDER, evidence, subject=evidence)


# The shapes are checked elsewhere, so these three take anything, and never raise.


def part(holder: Any, name: str) -> JsonObject:
    """Return a member that is an object, or else an empty one."""
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}


def parts(holder: Any, name: str) -> list[JsonObject]:
    """Return the objects in a member that is a list."""
    value = holder.get(name) if isinstance(holder, dict) else None
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def string(holder: Any, name: str) -> str:
    """Return a member that is a string, or else an empty one."""
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if isinstance(value, str) else ""
