import pytest

from relaycli import (
    MODEL_RUNTIME_PROFILES,
    CancelToken,
    FakeModelRuntime,
    ModelInvocationError,
    ModelInvocationOptions,
    ModelInvocationRequest,
    RecordingModelRuntime,
    ReplayModelRuntime,
    create_model_runtime_profile,
    invocation_digest,
    parse_model_runtime_profile,
)

REQUEST = ModelInvocationRequest(messages=[{"role": "user", "content": "hi"}])
RESULT = {"provider": "p", "model": "m", "outputText": "hello"}
FAILURE = {"code": "RATE_LIMITED", "message": "slow down", "retryable": False}


async def failure_of(call):
    with pytest.raises(ModelInvocationError) as raised:
        await call
    return raised.value.code, str(raised.value), raised.value.retryable


async def test_the_fake_answers_from_its_queue():
    fake = FakeModelRuntime([RESULT, FAILURE])
    assert (await fake.invoke(REQUEST)).output_text == "hello"
    assert await failure_of(fake.invoke(REQUEST)) == tuple(FAILURE.values())
    assert await failure_of(fake.invoke(REQUEST)) == (
        "RUNTIME_FAILURE",
        "Fake runtime has no queued result",
        False,
    )
    assert fake.id == "fake"
    assert fake.requests == [REQUEST] * 3
    assert fake.physical_invocation_count == 3


async def test_the_fakes_physical_batch():
    fake = FakeModelRuntime([RESULT, FAILURE])
    for size in (0, 101):
        assert (await failure_of(fake.invoke_batch([REQUEST] * size)))[0] == "INVALID_REQUEST"
    good, bad, unqueued = await fake.invoke_batch([REQUEST] * 3)
    assert good.status == "fulfilled"
    assert bad.reason.code == "RATE_LIMITED"
    assert unqueued.reason.code == "RUNTIME_FAILURE"
    assert fake.batch_requests == [[REQUEST] * 3]
    assert fake.physical_invocation_count == 1


@pytest.mark.parametrize("runtime", [FakeModelRuntime([RESULT]), ReplayModelRuntime([])])
async def test_a_cancelled_token_aborts(runtime):
    token = CancelToken()
    token.cancel()
    call = runtime.invoke(REQUEST, ModelInvocationOptions(cancel=token))
    assert (await failure_of(call))[0] == "ABORTED"


async def test_recording_then_replay():
    recorder = RecordingModelRuntime(FakeModelRuntime([FAILURE, RESULT]))
    await failure_of(recorder.invoke(REQUEST))
    result = await recorder.invoke(REQUEST)
    [record] = recorder.records
    assert recorder.id == "recording:fake"
    assert record.request_digest == invocation_digest(REQUEST)
    assert "physicalBatch" not in recorder.capabilities().to_json()

    replay = ReplayModelRuntime(recorder.records)
    (await replay.invoke(REQUEST)).tool_calls.append("spoiled")
    assert await replay.invoke(REQUEST) == result
    assert await failure_of(replay.invoke(REQUEST.replace(metadata={}))) == (
        "INVALID_REQUEST",
        "No replay record matches this invocation",
        False,
    )


def test_a_profile_splits_at_the_first_colon():
    assert parse_model_runtime_profile("ollama:qwen3:8b") == ("ollama", "qwen3:8b")
    for text in ("codex", ":m", "codex:"):
        with pytest.raises(ValueError, match="must use PROFILE:MODEL"):
            parse_model_runtime_profile(text)
    with pytest.raises(ValueError, match="unknown runtime profile: x"):
        parse_model_runtime_profile("x:m")


@pytest.mark.parametrize("profile", MODEL_RUNTIME_PROFILES)
def test_every_profile_can_be_built(profile):
    settings = {
        "api_key": "k",
        "base_url": "http://127.0.0.1:1",
        "allow_prompted_structured_output": True,
    }
    assert create_model_runtime_profile(profile, "openai/m", **settings).id == f"{profile}:openai/m"


def test_the_resolver_needs_its_opt_ins(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "never read")
    with pytest.raises(ValueError, match="anthropic runtime requires an API key"):
        create_model_runtime_profile("anthropic", "m")
    with pytest.raises(ValueError, match="explicit prompted-output opt-in"):
        create_model_runtime_profile("opencode", "a/b")
