"""Examining one model: the contract checks, then the probes, on its bare runtime."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import anyio

from relaycli.config.schema import ModelProfile
from relaycli.conformance.contract import Check, RuntimeConformanceReport, check_runtime_conformance
from relaycli.conformance.probes import Probe, ProbeResult
from relaycli.conformance.trial import Finding, Trial
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.events import Events, Status
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    close_runtime,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.credentials import Credentials
from relaycli.engine.pricing import Bill
from relaycli.engine.runner import Runner
from relaycli.engine.stack import accepted_files, build_stack, create_backend
from relaycli.runs.reporting import Reporting

# Enough for a reasoning model, while it stops one that loops.
_MAX_OUTPUT_TOKENS = 1024
# On a CPU, each loop of that length would take minutes.
_MAX_LOCAL_OUTPUT_TOKENS = 192
_TOKEN_PARAMETER = re.compile(r"max_\w*tokens")


class Observer(Protocol):
    """Receives an examination's progress, and formats its errors."""

    def explain(self, error: Exception) -> str: ...
    def status(self, status: Status) -> None: ...
    def notice(self, text: str) -> None: ...
    def finished(self, name: str, finding: Finding) -> None: ...


@dataclass(slots=True)
class ModelReport:
    """What the checks and probes found for one model, and what they cost."""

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


class _Observed(Layer):
    """Counts each call on the report, and passes its status to the observer."""

    def __init__(self, inner: ModelRuntime, report: ModelReport, observer: Observer) -> None:
        super().__init__(inner)
        self.last_error: ModelInvocationError | None = None
        self._report = report
        self._observer = observer

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        options = replace(options, on_status=self._observer.status, on_notice=self._observer.notice)
        self._report.calls += 1
        self.last_error = None
        try:
            return await self.inner.invoke(request, options)
        except ModelInvocationError as error:
            self.last_error = error
            raise


@dataclass(frozen=True, slots=True)
class ProbePlan:
    """Which probes to run, and how often."""

    probes: Sequence[Probe]
    repeat: int
    long_prompt_tokens: int

    @property
    def contract_runs(self) -> int:
        return 1 if self.probes else self.repeat


class Examination:
    """Runs a plan on one model, with no retries, fallback, queue or cassette to hide its faults."""

    def __init__(
        self,
        name: str,
        profile: ModelProfile,
        credentials: Credentials,
        plan: ProbePlan,
        observer: Observer,
        events: Events,
    ) -> None:
        self._report = ModelReport(name, f"{profile.provider}:{profile.model}")
        self._events = Events(self._report.bill.note, events.emit)
        self._profile = profile
        self._credentials = credentials
        self._plan = plan
        self._observer = observer
        self._backends: list[ModelRuntime] = []
        self._ready: tuple[_Observed, Trial] | None = None
        try:
            self._ready = self._prepare()
        except ModelInvocationError as error:
            # Only the lack of a usable key keeps a runtime from being built.
            self._give_up(UsageError(advised(f"{error}.\n", Advice.NAME_KEY_VARIABLE)))

    @property
    def most_calls(self) -> int:
        if not self._ready:
            return 0
        trial = self._ready[1]
        asked = [probe for probe in self._probes(trial) if not probe.unsupported(trial)]
        return self._plan.contract_runs + self._plan.repeat * sum(p.most_calls for p in asked)

    async def run(self) -> ModelReport:
        try:
            if self._ready and await self._check_contract(self._ready[0]):
                await self._run_probes(self._ready[1])
        except ModelInvocationError as error:
            self._give_up(error)
        finally:
            with anyio.CancelScope(shield=True):
                for backend in self._backends:
                    await close_runtime(backend)
        return self._report

    async def _check_contract(self, runtime: _Observed) -> bool:
        """Run the contract checks, and return whether the probes are worth running."""
        self._observer.status(Status("contract"))
        for _ in range(self._plan.contract_runs):
            report = await check_runtime_conformance(runtime)
            if not report.passed:
                break
        self._report.checks = list(report.checks)
        if error := runtime.last_error:
            self._give_up(error)
            # A reasoning model may refuse the limit of one token, and nothing else.
            return error.status == 400 and bool(_TOKEN_PARAMETER.search(str(error)))
        return all(check.name != "invoke" for check in report.checks)

    async def _run_probes(self, trial: Trial) -> None:
        for probe in self._probes(trial):
            findings: list[Finding] = []
            try:
                for _ in range(1 if probe.unsupported(trial) else self._plan.repeat):
                    self._observer.status(Status(probe.name))
                    findings.append(await probe.run(trial))
                    self._observer.finished(probe.name, findings[-1])
            finally:
                if findings:
                    self._report.probes.append(ProbeResult(probe.name, findings))

    def _probes(self, trial: Trial) -> list[Probe]:
        return [probe for probe in self._plan.probes if probe.applies_to(trial)]

    def _give_up(self, error: Exception) -> None:
        others = [check for check in self._report.checks if check.name != "invoke"]
        self._report.checks = [*others, Check("invoke", False, self._observer.explain(error))]

    def _prepare(self) -> tuple[_Observed, Trial]:
        backend = self._open(self._profile)
        runtime = self._wrap(backend)
        needs_emulation = self._profile.provider_record.forced_tool_only
        return runtime, Trial(
            runtime=runtime,
            emulated=self._wrap(backend, emulate=True) if needs_emulation else None,
            with_model=self._with_model,
            accepted_files=partial(accepted_files, backend, self._profile, DEFAULT_OPTIONS),
            claims_files=self._profile.accepts is not None,
            long_prompt_tokens=self._plan.long_prompt_tokens,
        )

    def _with_model(self, name: str) -> ModelRuntime:
        route, slash, _ = self._profile.model.partition("/")
        if self._profile.provider_record.is_embedded:
            name = f"./{name}"  # A folder, so that no hub is asked for it.
        elif slash:
            name = f"{route}/{name}"  # The first part says which service to ask.
        return self._wrap(self._open(self._profile.with_model(name)))

    def _open(self, profile: ModelProfile) -> ModelRuntime:
        self._backends.append(create_backend(profile, self._credentials))
        return self._backends[-1]

    def _wrap(self, backend: ModelRuntime, *, emulate: bool = False) -> _Observed:
        is_embedded = self._profile.provider_record.is_embedded
        default_cap = _MAX_LOCAL_OUTPUT_TOKENS if is_embedded else _MAX_OUTPUT_TOKENS
        cap = self._profile.max_output_tokens or default_cap
        profile = self._profile.model_copy(update={"max_output_tokens": cap})
        stack = build_stack(
            backend,
            self._report.name,
            profile,
            self._credentials,
            queue=None,
            emulate=emulate,
            mend=False,
        )
        return _Observed(Reporting(stack, self._events), self._report, self._observer)


def plan_examinations(
    runner: Runner, targets: Iterable[str], plan: ProbePlan, observer: Observer, events: Events
) -> dict[str, Examination]:
    """Set up each model behind `targets`, so that a mistake in the last one costs no call."""
    return {
        name: Examination(name, profile, runner.credentials, plan, observer, events)
        for target in targets
        for name, profile in runner.candidates(target).items()
    }
