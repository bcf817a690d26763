import dataclasses
import json
from types import SimpleNamespace

import pytest
from pydantic.alias_generators import to_snake

import relaycli
from relaycli.conformance.contract import (
    check_physical_batch_conformance,
    check_runtime_conformance,
)
from relaycli.core.runtime import CancelToken
from relaycli.core.types import (
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelRuntimeCapabilities,
)
from relaycli.models.backends.fake import FakeModelRuntime
from tests.support.command import DATA

REFERENCE = json.loads((DATA / "conformance-reports.json").read_text())
SECRET = "the-secret-prompt"
REQUEST = ModelInvocationRequest(messages=[{"role": "user", "content": SECRET}])
RESULT = {"provider": "p", "model": "m", "modelSource": "configured", "outputText": SECRET}


def snake(fields):
    return {to_snake(name): value for name, value in fields.items()}


SHAPES = {
    "camel dict": lambda kind, fields: fields,
    "snake dict": lambda kind, fields: snake(fields),
    "camel namespace": lambda kind, fields: SimpleNamespace(**fields),
    "snake namespace": lambda kind, fields: SimpleNamespace(**snake(fields)),
    "camel model": lambda kind, fields: kind.model_construct(**fields),
    "snake model": lambda kind, fields: kind.model_construct(**snake(fields)),
}


def runtime_for(setup, shape):
    match setup["kind"]:
        case "fake":
            return FakeModelRuntime(setup["queue"])
        case "recording-fake":
            return relaycli.RecordingModelRuntime(FakeModelRuntime(setup["queue"]))
        case "replay-empty":
            return relaycli.ReplayModelRuntime([])

    async def invoke(request):
        if "invokeThrows" in setup:
            raise RuntimeError(setup["invokeThrows"])
        return shape(ModelInvocationResult, setup["result"])

    async def invoke_batch(requests, options):
        if "batchThrows" in setup:
            raise KeyError(SECRET)
        return setup["outcomes"]

    return SimpleNamespace(
        id="stub",
        capabilities=lambda: shape(ModelRuntimeCapabilities, setup["capabilities"]),
        invoke=invoke,
        **({"invoke_batch": invoke_batch} if setup["hasInvokeBatch"] else {}),
    )


def verdicts(report):
    checks = [{"name": check["name"], "passed": check["passed"]} for check in report["checks"]]
    return {**report, "checks": checks}


def cases(kind):
    return pytest.mark.parametrize("case", REFERENCE[kind], ids=lambda case: case["name"])


@cases("runtime")
async def test_verdicts_agree_with_the_npm_package(case):
    expected = case["report"]
    if expected["checks"][-1]["name"] == "shape":  # Its release has no model-source check.
        sourced = {"name": "model-source", "passed": case["name"] != "model-source-missing"}
        checks = [*expected["checks"][:-1], sourced, expected["checks"][-1]]
        expected = {**expected, "checks": checks, "passed": all(c["passed"] for c in checks)}
    for name, shape in SHAPES.items():
        report = await check_runtime_conformance(runtime_for(case["setup"], shape))
        assert verdicts(report.to_json()) == expected, name


@cases("physicalBatch")
async def test_batch_verdicts_agree_with_the_npm_package(case):
    for name, shape in SHAPES.items():
        report = await check_physical_batch_conformance(
            runtime_for(case["setup"], shape),
            [REQUEST] * case["requestCount"],
            require_mixed_outcomes=case["requireMixedOutcomes"],
        )
        assert verdicts(report.to_json()) == case["report"], name
        assert SECRET not in repr(report)


async def test_one_call_and_a_frozen_report():
    fake = FakeModelRuntime([RESULT, RESULT])
    report = await check_runtime_conformance(fake)
    assert [request.to_json() for request in fake.requests] == [
        {"messages": [{"role": "user", "content": "relay-conformance"}], "maxOutputTokens": 1}
    ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.checks = ()


async def test_a_failed_call_gives_its_message():
    fake = FakeModelRuntime([{"code": "RATE_LIMITED", "message": "slow down", "retryable": True}])
    assert (await check_runtime_conformance(fake)).checks[-1].detail == "slow down"


@pytest.mark.parametrize("junk", [None, 7, "text", [], {"latencyMs": "1", "modelSource": []}])
async def test_junk_fails_checks_and_raises_nothing(junk):
    setup = {"kind": "stub", "capabilities": junk, "result": junk, "hasInvokeBatch": False}
    report = await check_runtime_conformance(runtime_for(setup, SHAPES["camel dict"]))
    failed = [check.name for check in report.checks if not check.passed]
    assert failed == ["capabilities", "identity", "model-source", "shape"]


async def test_a_batch_is_one_call_and_none_if_it_is_too_large_or_cancelled():
    fake, cancelled = FakeModelRuntime([RESULT, RESULT]), CancelToken()
    cancelled.cancel()
    await check_physical_batch_conformance(fake, [REQUEST] * 101)
    report = await check_physical_batch_conformance(fake, [REQUEST], cancel=cancelled)
    assert report.checks[-1].detail == "RequestCancelledError"
    assert fake.batch_requests == []
    assert (await check_physical_batch_conformance(fake, [REQUEST] * 2)).passed
    assert fake.physical_invocation_count == 1
