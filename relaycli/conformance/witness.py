"""Watching every call of an examination, and checking each exchange at no cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from relaycli.conformance import defects
from relaycli.conformance.findings import Defect, Finding
from relaycli.conformance.replies.defects import WIRE_FORMAT
from relaycli.conformance.replies.exchange import check_exchange
from relaycli.conformance.replies.raw import RawReply
from relaycli.core.inspection import Adaptation, HttpExchange, Inspection
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.plumbing.text import one_line
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.wire import responses

_REASON_LENGTH = 150

# By the field of the dialect that changes: what was refused, and what relay does about it.
_REFUSALS = {
    "api": ("this format", "uses OpenAI's other one"),
    "streams": ("streaming", "asks for whole replies"),
    "stream_usage": ("stream_options", "leaves it out"),
    "token_limit": ("this token-limit field", "sends the other"),
    "has_system_role": ("the system role", "moves the text to the user's message"),
    "may_force_tools": ("tool_choice", "asks for the call in words"),
    "tool_schemas": ("a tool's schema", "simplifies it"),
    "native_output": ("the response format", "sends the schema as a tool"),
    "schema_shown": ("a system message", "moves the text to the user's message"),
    "rejected_options": ("a sampling option", "leaves it out"),
    "reasons_beside_tools": ("tools beside reasoning", "turns reasoning off"),
    "demands_reasoning": ("a history without its reasoning", "adds some"),
    "takes_reasoning_back": ("its own reasoning", "leaves it out"),
    "short_call_ids": ("a call's id", "sends short ids"),
    "asks_for_reasoning": ("include", "leaves it out"),
}
_PROBE_OF_SETTING = {"streams": "streaming", "stream_usage": "usage", "token_limit": "token-limit"}


@dataclass(frozen=True, slots=True)
class Call:
    """One call as it went over HTTP. For other back ends, it has only findings."""

    exchange: HttpExchange | None
    """The last one, if the server rejected others first."""
    raw: RawReply
    findings: list[Finding]


class Witness:
    """Keeps the calls that were made to one model, with what was found in each."""

    def __init__(
        self, redactor: Redactor, on_exchange: Callable[[HttpExchange], object] = ignore
    ) -> None:
        self.calls: list[Call] = []
        self.defects: set[Defect | None] = set()
        """Those that the probes have reported so far."""
        self.takes_strict_tools = True
        self._redactor = redactor
        self._on_exchange = on_exchange

    @property
    def last(self) -> Call:
        return self.calls[-1]

    @property
    def first_exchange(self) -> HttpExchange | None:
        """The contract's request, in the form that the server took."""
        return self.calls[0].exchange if self.calls else None

    def add(self, inspection: Inspection) -> None:
        """Check the exchanges of one call."""
        # The Responses API allows no limit as low as the contract's, so refusing it is no defect.
        adaptations = [each for each in inspection.adaptations if each.setting != "least_cap"]
        findings = [self._refusal(adaptation) for adaptation in adaptations]
        exchange, raw = None, RawReply()
        for exchange in inspection.exchanges:
            self._on_exchange(exchange)
            raw = check_exchange(exchange, self._redactor)
            findings += raw.findings
        self.calls.append(Call(exchange, raw, findings))

    def findings_for(self, probe: str, since: int) -> list[Finding]:
        """Return what a probe is to report, if its own calls began with the call `since`."""
        found = []
        for number, call in enumerate(self.calls):
            for finding in call.findings:
                if finding.probe == probe or (not finding.probe and number >= since):
                    found.append(finding)
        return found

    def _refusal(self, adaptation: Adaptation) -> Finding:
        setting, reason, rejected = adaptation
        what, remedy = _REFUSALS.get(setting, ("a request", "changes it"))
        said = one_line(self._redactor.text(reason), _REASON_LENGTH)
        finding = defects.REQUEST_REFUSED.found(f'it refused {what}: "{said}"', subject=setting)
        if setting == "streams":
            finding = finding.suggesting(provider_options={"stream": False})
        if setting == "api" and rejected:
            other = "chat" if rejected.route == responses.ROUTE else "responses"
            finding = finding.suggesting(api=other)
        if not self.calls:  # The first call is the contract's, and belongs to no probe.
            finding = replace(finding, probe=_PROBE_OF_SETTING.get(setting, WIRE_FORMAT))
        return finding.worked_around(f"relay {remedy}").seen_in(rejected)


class Witnessed(Layer):
    """Has the back end show each call to a witness."""

    def __init__(self, inner: ModelRuntime, witness: Witness) -> None:
        super().__init__(inner)
        self._witness = witness

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        inspection = options._context.inspection or Inspection()
        context = options._context._replace(inspection=inspection)
        try:
            return await self.inner.invoke(request, replace(options, _context=context))
        finally:
            self._witness.add(inspection)
