"""The demo model through a real Ollama server, in its own format and in those that it imitates."""

import json
from pathlib import Path

import pytest

from relaycli.core.errors import ModelInvocationError
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelInvocationRequest
from relaycli.models.backends.catalog import create_model_runtime_profile
from tests.support.command import relay

FRANCE = "What is the capital of France?"
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 20}, "age": {"enum": [35, 36]}},
    "required": ["name", "age"],
    "additionalProperties": False,
}

either_format = pytest.mark.parametrize("provider", ["ollama", "anthropic"])


def base_url(ollama, provider):
    return ollama.origin if provider == "anthropic" else ollama.url


def runtime_for(ollama, provider, model=None):
    return create_model_runtime_profile(
        profile=provider,
        model=model or ollama.model,
        base_url=base_url(ollama, provider),
        api_key="",
    )


def target(ollama, provider="ollama"):
    return ["-m", f"{provider}:{ollama.model}", "--base-url", base_url(ollama, provider)]


def asking(prompt, **fields):
    return ModelInvocationRequest(messages=[{"role": "user", "content": prompt}], **fields)


@either_format
async def test_text_streaming_and_the_token_limit(ollama, provider):
    runtime, pieces = runtime_for(ollama, provider), []
    whole = await runtime.invoke(asking(FRANCE))
    streamed = await runtime.invoke(asking(FRANCE), ModelInvocationOptions(on_text=pieces.append))
    for result in (whole, streamed):
        assert "Paris" in result.output_text
        assert result.usage.input_tokens > 0
        assert result.usage.output_tokens > 0
        assert not result.cut
    assert len(pieces) > 1
    assert "".join(pieces) == streamed.output_text
    assert (await runtime.invoke(asking(FRANCE, max_output_tokens=2))).cut


async def test_a_forced_tool_is_enforced(ollama):
    tools = [{"name": "answer", "inputSchema": PERSON}]
    request = asking("Ada is 36 years old.", tools=tools, tool_choice={"type": "required"})
    (call,) = (await runtime_for(ollama, "ollama").invoke(request)).tool_calls
    assert call.name == "answer"
    assert set(call.input) == {"name", "age"}


@either_format
async def test_a_model_that_was_never_pulled_is_named(ollama, provider):
    with pytest.raises(ModelInvocationError, match="never-pulled") as caught:
        await runtime_for(ollama, provider, "never-pulled").invoke(asking(FRANCE))
    assert caught.value.code == "INVALID_REQUEST"


async def test_litellm_streams_from_a_real_server(ollama):
    runtime = create_model_runtime_profile(
        "litellm", f"ollama_chat/{ollama.model}", base_url=ollama.origin
    )
    result = await runtime.invoke(asking(FRANCE), ModelInvocationOptions(on_text=len))
    assert "Paris" in result.output_text
    assert result.usage.output_tokens > 0


@pytest.mark.quick
def test_the_command_answers_records_and_replays_with_no_server(ollama, closed_url):
    ask = ["run", "ask", FRANCE, "-m", f"ollama:{ollama.model}"]
    live = relay(*ask, "--record", "tape.jsonl", env={"OLLAMA_HOST": ollama.origin})
    assert "Paris" in live.stdout
    replayed = relay(*ask, "--replay", "tape.jsonl", env={"OLLAMA_HOST": closed_url})
    assert replayed.stdout == live.stdout


@either_format
@pytest.mark.parametrize("streaming", ["--stream", "--no-stream"])
def test_the_command_answers(ollama, provider, streaming):
    assert "Paris" in relay("run", "ask", FRANCE, *target(ollama, provider), streaming).stdout


def test_neither_a_long_prompt_nor_a_long_history_is_cut(ollama):
    def run(text, *examples):
        Path("r.yaml").write_text(json.dumps({"prompt": "{{ input }}", "examples": examples}))
        limit = ["--max-output-tokens", 1, "--json"]
        return relay("run", "r.yaml", text, *target(ollama), *limit, exits=5)

    # Digits take a token each, so these are far longer than they look. The window starts at 4,096.
    example = {"input": "7" * 4200, "output": "Seven."}
    assert json.loads(run(example["input"]).stdout)["usage"]["inputTokens"] > 4200
    assert json.loads(run("And now?", example).stdout)["usage"]["inputTokens"] > 4200
    assert "context window of 8,192" in run("And now?", example, example).stderr


async def test_nothing_is_cut_through_litellm(ollama):
    runtime = create_model_runtime_profile(
        "litellm", f"ollama_chat/{ollama.model}", base_url=ollama.origin
    )
    with pytest.raises(ModelInvocationError) as caught:
        await runtime.invoke(asking("7" * 9000))
    assert caught.value.provider_code == "context_length_exceeded"


def test_the_responses_api(ollama):
    profile = {
        "provider": "ollama",
        "model": ollama.model,
        "base_url": ollama.url,
        "api": "responses",
    }
    Path("p.yaml").write_text(json.dumps({"default": "p", "profiles": {"p": profile}}))
    ask = ["run", "ask", "--profiles", "p.yaml"]
    assert json.loads(relay(*ask, FRANCE, "--json").stdout)["stopReason"] == "completed"
    assert "Paris" in relay(*ask, FRANCE, "--stream").stdout
    filled = relay(*ask, "Ada is 36 years old.", "--schema", json.dumps(PERSON))
    assert set(json.loads(filled.stdout)) == {"name", "age"}
    assert "cut short" in relay(*ask, FRANCE, "--max-output-tokens", 2, exits=5).stderr


def test_the_model_is_shown_a_schemas_descriptions(ollama):
    def tokens_read(description):
        schema = json.dumps(PERSON | {"description": description})
        done = relay("run", "ask", "Ada is 36.", *target(ollama), "--schema", schema, "--json")
        return json.loads(done.stdout)["usage"]["inputTokens"]

    assert tokens_read("A person. " * 10) > tokens_read("A person.") + 20


def test_the_command_fills_a_schema(ollama):
    schema = ["--schema", json.dumps(PERSON)]
    done = relay("run", "ask", "Ada is 36 years old.", *target(ollama), *schema)
    assert set(json.loads(done.stdout)) == {"name", "age"}


@either_format
def test_the_command_fails_on_a_cut_answer(ollama, provider):
    limit = ["--max-output-tokens", 2]
    assert relay("run", "ask", FRANCE, *target(ollama, provider), *limit, exits=5).stdout.strip()


def test_a_mistyped_model_gets_the_nearest_suggested(ollama):
    mistyped = f"ollama:{ollama.model.replace('demo', 'dmeo')}"
    done = relay("Name a prime.", "-m", mistyped, "--base-url", ollama.url, exits=5)
    assert f"Did you mean '{ollama.model}" in done.stderr
