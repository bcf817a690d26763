"""Examining one model: the contract checks, then the probes, on its bare runtime."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import anyio

from relaycli.config.schema import ModelProfile
from relaycli.conformance.contract import Check, check_runtime_conformance
from relaycli.conformance.findings import Finding, worst_first
from relaycli.conformance.probes.catalog import LONG_PROMPT, PROBES
from relaycli.conformance.probes.probe import Probe, ProbeResult, shortened
from relaycli.conformance.recording import record_exchange
from relaycli.conformance.replies.defects import WIRE_FORMAT
from relaycli.conformance.report import ModelReport
from relaycli.conformance.runaway import RunawayGuard
from relaycli.conformance.target import Target
from relaycli.conformance.trial import DEFAULT_LONG_PROMPT_TOKENS, Trial
from relaycli.conformance.witness import Witness, Witnessed
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.events import Events, Status
from relaycli.core.inspection import HttpExchange
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    close_runtime,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.runner import Runner
from relaycli.engine.servers import source_of
from relaycli.engine.stack import accepted_files, build_stack, create_backend
from relaycli.models.backends.http_runtime import HttpRuntime
from relaycli.models.backends.openai.runtime import OpenAIRuntime
from relaycli.runs.reporting import Reporting
from relaycli.store.layer import CassetteRuntime

# Enough for a reasoning model, while it stops one that loops.
_MAX_OUTPUT_TOKENS = 1024
# On a CPU, each loop of that length would take minutes.
_MAX_LOCAL_OUTPUT_TOKENS = 192
_TOKEN_PARAMETER = re.compile(r"max_\w*tokens")
# Just past the window that self-hosted servers most often start with.
_SELF_HOSTED_LONG_PROMPT_TOKENS = 5000


class Observer(Protocol):
    """Receives an examination's progress, and formats its errors."""

    def explain(self, error: Exception) -> str: ...
    def status(self, status: Status) -> None: ...
    def notice(self, text: str) -> None: ...
    def finished(self, name: str, finding: Finding) -> None: ...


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


@dataclass(frozen=True, slots=True, kw_only=True)
class ProbePlan:
    """Which probes to run, and how."""

    is_quick: bool = False
    only: Sequence[Probe] = ()
    """If there are none, all that suit the back end are run."""
    repeat: int = 1
    long_prompt_tokens: int | None = None
    is_strict: bool = False

    @property
    def contract_runs(self) -> int:
        return self.repeat if self.is_quick else 1

    def probes_for(self, trial: Trial) -> list[Probe]:
        """Return the probes to run on a back end, in order."""
        if self.is_quick:
            return []
        return [probe for probe in PROBES if self._includes(probe, trial)]

    def _includes(self, probe: Probe, trial: Trial) -> bool:
        if probe is LONG_PROMPT and self.long_prompt_tokens:
            return True
        if self.only:
            return probe in self.only and (probe.applies_to(trial) or not probe.emulated)
        if probe is LONG_PROMPT:  # Elsewhere it costs money, and would hardly find anything.
            return trial.is_self_hosted
        return probe.applies_to(trial)


class Examination:
    """Runs a plan on one model, with no retries, fallback, queue or replay to hide its faults."""

    def __init__(
        self,
        name: str,
        profile: ModelProfile,
        runner: Runner,
        plan: ProbePlan,
        observer: Observer,
        events: Events,
    ) -> None:
        self._credentials, self._cassette = runner.credentials, runner.cassette
        self._redactor = runner.credentials.redactor([profile])
        self._report = ModelReport(Target(name, profile, self._redactor), plan.is_strict)
        self._events = Events(self._report.bill.note, events.emit)
        self._witness = Witness(self._redactor, self._record)
        self._profile = profile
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
        asked = [probe for probe in self._plan.probes_for(trial) if not probe.unsupported(trial)]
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
        if not self._plan.is_quick:
            self._add_unreported()
        self._report.server = _server_program(self._profile, self._witness.first_exchange)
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
        for probe in self._plan.probes_for(trial):
            runs: list[list[Finding]] = []
            makes_calls = probe.most_calls and not probe.unsupported(trial)
            try:
                for _ in range(self._plan.repeat if makes_calls else 1):
                    self._observer.status(Status(probe.name))
                    runs.append(await probe.run(trial))
                    self._observer.finished(probe.name, runs[-1][0])
            finally:
                if runs:
                    self._report.probes.append(ProbeResult(probe.name, runs))

    def _add_unreported(self) -> None:
        """Report what the witness saw after its probe had run, or for a probe that did not run."""
        results = {result.name: result for result in self._report.probes}
        reported = {each.exchange for result in results.values() for each in result.findings}
        known = {(f.defect, f.subject) for result in results.values() for f in result.findings}
        for call in self._witness.calls:
            for finding in map(shortened, call.findings):
                is_repeat = (finding.defect, finding.subject) in known
                if is_repeat and (finding.exchange in reported or not finding.probe):
                    continue
                name = finding.probe if finding.probe in results else WIRE_FORMAT
                if name not in results and finding.verdict == "pass":
                    continue
                result = results.setdefault(name, ProbeResult(name, [[]]))
                result.runs[0] = worst_first([*result.runs[0], finding])
        self._report.probes = list(results.values())

    def _give_up(self, error: Exception) -> None:
        others = [check for check in self._report.checks if check.name != "invoke"]
        self._report.checks = [*others, Check("invoke", False, self._observer.explain(error))]

    def _record(self, exchange: HttpExchange) -> None:
        if self._cassette:
            record_exchange(self._cassette, self._redactor.keys, exchange)

    def _prepare(self) -> tuple[_Observed, Trial]:
        backend, provider = self._open(self._profile), self._profile.provider_record
        runtime = self._wrap(backend)
        is_self_hosted = provider.runs_locally and _speaks_http(backend)
        long_prompt_tokens = DEFAULT_LONG_PROMPT_TOKENS
        if is_self_hosted and not self._plan.only:
            long_prompt_tokens = _SELF_HOSTED_LONG_PROMPT_TOKENS
        return runtime, Trial(
            runtime=runtime,
            emulated=self._wrap(backend, emulate=True) if provider.forced_tool_only else None,
            with_model=self._with_model,
            witness=self._witness,
            speaks_http=_speaks_http(backend),
            is_self_hosted=is_self_hosted,
            accepted_files=partial(accepted_files, backend, self._profile, DEFAULT_OPTIONS),
            claims_files=self._profile.accepts is not None,
            long_prompt_tokens=self._plan.long_prompt_tokens or long_prompt_tokens,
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
        name, is_embedded = self._report.name, self._profile.provider_record.is_embedded
        default_cap = _MAX_LOCAL_OUTPUT_TOKENS if is_embedded else _MAX_OUTPUT_TOKENS
        cap = self._profile.max_output_tokens or default_cap
        profile = self._profile.model_copy(update={"max_output_tokens": cap})
        stack = build_stack(
            backend, name, profile, self._credentials, queue=None, emulate=emulate, mend=False
        )
        runtime = stack
        if _speaks_http(backend):
            runtime = RunawayGuard(stack, cap)
        elif self._cassette:
            self._cassette.masks.add_keys(self._redactor.keys)
            sources = {name: source_of(profile, self._credentials)}
            runtime = CassetteRuntime(self._cassette, name, sources, lambda: stack)
        witnessed = Witnessed(Reporting(runtime, self._events), self._witness)
        return _Observed(witnessed, self._report, self._observer)


def _speaks_http(backend: ModelRuntime) -> bool:
    while isinstance(backend, Layer):
        backend = backend.inner
    return isinstance(backend, HttpRuntime | OpenAIRuntime)


def _server_program(profile: ModelProfile, exchange: HttpExchange | None) -> str:
    """Name the server's program by the marks that it leaves, or else give the provider."""
    if exchange is None:
        return profile.provider
    if "llama.cpp" in exchange.response_headers.get("server", ""):
        return "llama.cpp"
    if b"fp_ollama" in exchange.content:
        return "ollama"
    if re.search(rb'"prompt_(logprobs|token_ids)"', exchange.content):
        return "vllm"
    return profile.provider


def plan_examinations(
    runner: Runner, targets: Iterable[str], plan: ProbePlan, observer: Observer, events: Events
) -> dict[str, Examination]:
    """Set up each model behind `targets`, so that a mistake in the last one costs no call."""
    return {
        name: Examination(name, profile, runner, plan, observer, events)
        for target in targets
        for name, profile in runner.candidates(target).items()
    }
