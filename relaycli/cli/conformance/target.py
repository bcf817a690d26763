"""One model under test: its bare runtime, the calls that are made of it, and what they show."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import anyio

from relaycli.cli.app import explain
from relaycli.config.schema import ModelProfile
from relaycli.conformance.contract import Check, RuntimeConformanceReport, check_runtime_conformance
from relaycli.conformance.probes import Probe, ProbeResult
from relaycli.conformance.trial import Finding, Trial
from relaycli.core.errors import ModelInvocationError, UnstructuredReplyError
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Closeable,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    Status,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.credentials import Credentials
from relaycli.engine.pricing import Bill
from relaycli.engine.stack import bare_runtime, request_timeout_ms, with_emulation
from relaycli.layers.defaults import Defaults
from relaycli.layers.redaction import Redaction
from relaycli.layers.timeout import Timeout
from relaycli.plumbing.jsontext import JsonObject

# Room to reason, and an end for a model that loops.
_MAX_OUTPUT_TOKENS = 1024
# On a processor, each loop of that length would take minutes.
_MAX_LOCAL_OUTPUT_TOKENS = 192
_TOKEN_PARAMETER = re.compile(r"max_\w*tokens")


class Progress(Protocol):
    def status(self, status: Status) -> None: ...
    def notice(self, text: str) -> None: ...
    def finished(self, name: str, finding: Finding) -> None: ...


@dataclass(slots=True)
class Outcome:
    """All that is known of one model."""

    name: str
    runtime_id: str
    checks: list[Check] = field(default_factory=list)
    probes: list[ProbeResult] = field(default_factory=list)
    calls: int = 0
    bill: Bill = field(default_factory=Bill)

    @property
    def passed(self) -> bool:
        failed = any(probe.finding.verdict == "fail" for probe in self.probes)
        return not failed and all(check.passed for check in self.checks)

    @property
    def mean_latency_ms(self) -> float | None:
        return round(self.bill.latency_ms / self.bill.calls, 1) if self.bill.calls else None

    def to_json(self) -> JsonObject:
        bill = self.bill
        priced = bill.calls and not bill.unpriced_calls
        return RuntimeConformanceReport(self.runtime_id, tuple(self.checks)).to_json() | {
            "passed": self.passed,
            "probes": [probe.to_json() for probe in self.probes],
            "profile": self.name,
            "calls": self.calls,
            "meanLatencyMs": self.mean_latency_ms,
            "costUsd": round(bill.usd, 9) if priced else None,
            "costIsEstimate": bill.is_estimate,
        }


class _Metered(Layer):
    """Puts each call on the bill, and passes on what it is busy with."""

    def __init__(self, inner: ModelRuntime, outcome: Outcome, progress: Progress) -> None:
        super().__init__(inner)
        self.last_error: ModelInvocationError | None = None
        self._outcome = outcome
        self._progress = progress

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        options = replace(options, on_status=self._progress.status, on_notice=self._progress.notice)
        self._outcome.calls += 1
        self.last_error = None
        try:
            result = await self.inner.invoke(request, options)
        except ModelInvocationError as error:
            self.last_error = error
            if isinstance(error, UnstructuredReplyError):
                self._outcome.bill.add(error.reply)
            raise
        self._outcome.bill.add(result)
        return result


@dataclass(frozen=True, slots=True)
class Plan:
    probes: Sequence[Probe]
    repeat: int
    long_prompt_tokens: int

    @property
    def contract_runs(self) -> int:
        return 1 if self.probes else self.repeat


class Target:
    """Has no retries, fallback, queue or cassette, any of which would hide what is being tested."""

    def __init__(
        self,
        name: str,
        profile: ModelProfile,
        credentials: Credentials,
        plan: Plan,
        progress: Progress,
    ) -> None:
        self._outcome = Outcome(name, f"{profile.provider}:{profile.model}")
        self._profile = profile
        self._credentials = credentials
        self._plan = plan
        self._progress = progress
        self._backends: list[ModelRuntime] = []
        self._ready: tuple[_Metered, Trial] | None = None
        try:
            self._ready = self._prepare()
        except ModelInvocationError as error:
            # Only the lack of a usable key keeps a runtime from being built.
            self._give_up(f"{error}.\nSet its variable, or name another with --api-key-env.")

    @property
    def most_calls(self) -> int:
        if not self._ready:
            return 0
        trial = self._ready[1]
        asked = [probe for probe in self._probes(trial) if not probe.unsupported(trial)]
        return self._plan.contract_runs + self._plan.repeat * sum(p.most_calls for p in asked)

    async def examine(self) -> Outcome:
        try:
            if self._ready and await self._check_contract(self._ready[0]):
                await self._run_probes(self._ready[1])
        except ModelInvocationError as error:
            self._give_up(explain(error))
        finally:
            with anyio.CancelScope(shield=True):
                for backend in self._backends:
                    if isinstance(backend, Closeable):
                        await backend.aclose()
        return self._outcome

    async def _check_contract(self, runtime: _Metered) -> bool:
        """Whether the probes are worth running."""
        self._progress.status(Status("contract"))
        for _ in range(self._plan.contract_runs):
            report = await check_runtime_conformance(runtime)
            if not report.passed:
                break
        self._outcome.checks = list(report.checks)
        if error := runtime.last_error:
            self._give_up(explain(error))
            # A reasoning model may refuse the limit of one token, and nothing else.
            return error.status == 400 and bool(_TOKEN_PARAMETER.search(str(error)))
        return all(check.name != "invoke" for check in report.checks)

    async def _run_probes(self, trial: Trial) -> None:
        for probe in self._probes(trial):
            findings: list[Finding] = []
            try:
                for _ in range(1 if probe.unsupported(trial) else self._plan.repeat):
                    self._progress.status(Status(probe.name))
                    findings.append(await probe.run(trial))
                    self._progress.finished(probe.name, findings[-1])
            finally:
                if findings:
                    self._outcome.probes.append(ProbeResult(probe.name, findings))

    def _probes(self, trial: Trial) -> list[Probe]:
        return [probe for probe in self._plan.probes if probe.applies_to(trial)]

    def _give_up(self, reason: str) -> None:
        others = [check for check in self._outcome.checks if check.name != "invoke"]
        self._outcome.checks = [*others, Check("invoke", False, reason)]

    def _prepare(self) -> tuple[_Metered, Trial]:
        backend = self._open(self._profile)
        runtime, emulation = self._wrap(backend), with_emulation(backend, self._profile)
        return runtime, Trial(
            runtime=runtime,
            emulated=None if emulation is backend else self._wrap(emulation),
            with_model=self._with_model,
            long_prompt_tokens=self._plan.long_prompt_tokens,
        )

    def _with_model(self, name: str) -> ModelRuntime:
        provider, (route, slash, _) = self._profile.provider, self._profile.model.partition("/")
        if provider == "local":
            name = f"./{name}"  # A folder, so that no hub is asked for it.
        elif slash:
            name = f"{route}/{name}"  # The first part says which service to ask.
        return self._wrap(self._open(self._profile.model_copy(update={"model": name})))

    def _open(self, profile: ModelProfile) -> ModelRuntime:
        self._backends.append(bare_runtime(profile, self._credentials))
        return self._backends[-1]

    def _wrap(self, runtime: ModelRuntime) -> _Metered:
        profile = self._profile
        if redactor := Redactor([self._credentials.key(profile)]):
            runtime = Redaction(runtime, redactor)
        cap = _MAX_LOCAL_OUTPUT_TOKENS if profile.provider == "local" else _MAX_OUTPUT_TOKENS
        runtime = Defaults(
            Timeout(runtime, request_timeout_ms(profile)),
            profile=self._outcome.name,
            model=profile.model,
            max_output_tokens=profile.max_output_tokens or cap,
            price=profile.costs.of if profile.costs else None,
        )
        return _Metered(runtime, self._outcome, self._progress)
