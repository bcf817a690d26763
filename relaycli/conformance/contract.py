"""Whether a runtime keeps the protocol. Nothing that it returns is trusted to be well typed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.runtime import CancelToken, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelMessage


@dataclass(frozen=True, slots=True)
class Check:
    """One named check: whether it passed, and what was seen."""

    name: str
    passed: bool
    detail: str


@dataclass(frozen=True, slots=True)
class _Report:
    runtime_id: str
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)

    def to_json(self) -> JsonObject:
        """Return the report with camelCase keys."""
        checks = [asdict(check) for check in self.checks]
        return {"runtimeId": self.runtime_id, "passed": self.passed, "checks": checks}


@dataclass(frozen=True, slots=True)
class RuntimeConformanceReport(_Report):
    """What `check_runtime_conformance` found."""


@dataclass(frozen=True, slots=True)
class PhysicalBatchConformanceReport(_Report):
    """What `check_physical_batch_conformance` found. It holds no request, reply or message."""


async def check_runtime_conformance(runtime: ModelRuntime) -> RuntimeConformanceReport:
    """Check what `runtime` declares, and its result for one call with a limit of one token."""
    checks = list(_declaration_checks(runtime))
    request = ModelInvocationRequest(
        messages=[ModelMessage(role="user", content="relay-conformance")], max_output_tokens=1
    )
    try:
        result = await runtime.invoke(request)
    except Exception as error:
        checks.append(Check("invoke", False, str(error) or type(error).__name__))
    else:
        checks += _result_checks(result)
    return RuntimeConformanceReport(runtime.id, tuple(checks))


async def check_physical_batch_conformance(
    runtime: ModelRuntime,
    requests: Sequence[ModelInvocationRequest],
    *,
    cancel: CancelToken | None = None,
    require_mixed_outcomes: bool = False,
) -> PhysicalBatchConformanceReport:
    """Send `requests` as one batch, if `runtime` declares that it takes so many."""
    declared = runtime.capabilities()
    most = _batch_size(declared)
    checks = [
        _batch_declaration(runtime, declared, required=True),
        Check("request-count", 0 < len(requests) <= most, f"{len(requests)} of at most {most}"),
    ]
    if all(check.passed for check in checks):
        try:
            options = ModelInvocationOptions(cancel=cancel)
            outcomes = list(await _field(runtime, "invoke_batch")(requests, options))
        except Exception as error:
            # The message may quote a request.
            checks.append(Check("invoke-batch", False, type(error).__name__))
        else:
            checks += _outcome_checks(outcomes, len(requests), require_mixed_outcomes)
    return PhysicalBatchConformanceReport(runtime.id, tuple(checks))


def _field(source: object, name: str) -> Any:
    """A key or an attribute, in either spelling. `None` if it is absent."""
    # A model that was constructed unchecked keeps the given value beside the field's default.
    given = (getattr(source, "model_extra", None) or {}).get(to_camel(name))
    found = (
        source.get(spelling) if isinstance(source, Mapping) else getattr(source, spelling, None)
        for spelling in (name, to_camel(name))
    )
    return next((value for value in (given, *found) if value is not None), None)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _batch_size(declared: object) -> int:
    """The declared size if it is a positive integer, and otherwise 0."""
    size = _field(declared, "max_batch_size")
    return int(size) if _is_number(size) and size > 0 and size % 1 == 0 else 0


def _batch_declaration(runtime: ModelRuntime, declared: object, *, required: bool) -> Check:
    claimed = _field(declared, "physical_batch") is True
    size, method = _field(declared, "max_batch_size"), _field(runtime, "invoke_batch")
    if claimed:
        passed = callable(method) and _batch_size(declared) > 0
    else:
        passed = not required and method is None and size is None
    presence = "absent" if method is None else "present"
    detail = f"physical_batch={claimed}, max_batch_size={size!r}, invoke_batch is {presence}"
    return Check("physical-batch-declaration", passed, detail)


def _declaration_checks(runtime: ModelRuntime) -> Iterator[Check]:
    declared = runtime.capabilities()
    abort = _field(declared, "abort")
    yield Check("capabilities", isinstance(abort, bool), f"abort={abort!r}")
    yield _batch_declaration(runtime, declared, required=False)

    tools = _field(declared, "structured_tools")
    fidelity = _field(declared, "structured_tools_fidelity")
    agrees = (
        fidelity is None
        or (fidelity in ("native", "prompted") and tools is True)
        or (fidelity == "unavailable" and tools is False)
    )
    detail = f"{fidelity or 'undeclared'}, with structured_tools={tools!r}"
    yield Check("structured-tools-fidelity", agrees, detail)

    limit = _field(declared, "output_token_limit_fidelity")
    known = limit in (None, "native", "approximated", "unavailable")
    yield Check("output-token-limit-fidelity", known, str(limit or "undeclared"))


def _result_checks(result: object) -> Iterator[Check]:
    provider, model = _field(result, "provider"), _field(result, "model")
    named = all(isinstance(name, str) and name for name in (provider, model))
    yield Check("identity", named, f"provider={provider!r}, model={model!r}")

    source = _field(result, "model_source")
    known = source in ("provider-reported", "configured")
    yield Check("model-source", known, str(source or "undeclared"))

    calls, latency = _field(result, "tool_calls"), _field(result, "latency_ms")
    sound = isinstance(calls, list | tuple) and _is_number(latency) and latency >= 0
    yield Check("shape", sound, f"tool_calls is a {type(calls).__name__}, latency_ms={latency!r}")


def _outcome_checks(outcomes: list[object], expected: int, mixed: bool) -> Iterator[Check]:
    statuses = [_field(outcome, "status") for outcome in outcomes]
    fulfilled, rejected = statuses.count("fulfilled"), statuses.count("rejected")
    untyped = len(outcomes) - fulfilled - rejected
    tally = f"{fulfilled} fulfilled, {rejected} rejected"
    counts = f"{len(outcomes)} outcomes for {expected} requests"
    yield Check("positional-correspondence", len(outcomes) == expected, counts)
    yield Check("typed-outcomes", not untyped, f"{tally}, {untyped} neither")
    if mixed:
        yield Check("partial-item-failure", fulfilled > 0 and rejected > 0, tally)
