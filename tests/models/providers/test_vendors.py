"""What one vendor demands, directly and through litellm."""

import json
from pathlib import Path

import pytest

from relaycli import FilePart, ModelInvocationError, ModelInvocationRequest, ModelMessage
from relaycli.core.tokens import request_tokens
from relaycli.models.backends.registry import PROVIDERS, file_limits
from relaycli.models.backends.settings import ProviderSettings
from relaycli.models.backends.windows import served_window
from relaycli.models.wire.errors import provider_error
from tests.support.chunks import PRICE, add
from tests.support.command import relay
from tests.support.documents import write_image, write_pdf
from tests.support.upstream import ROUTES, Exchange, Failure, Reply

pytestmark = pytest.mark.filterwarnings("ignore:::pydantic.*", "ignore:::litellm.*")

RULES = "Be brief with the customer, and kind. " * 200


def asking_about(path):
    return [ModelMessage.from_user("What is it?", [FilePart.from_bytes(Path(path).read_bytes())])]


@pytest.mark.parametrize(
    "words",
    [
        "the input length exceeds the context length",
        "prompt too long; exceeded max context length by 212 tokens",
        "Trying to keep the first 9000 tokens when context the overflows. However, the model is "
        "loaded with context length of only 4096 tokens, which is not enough.",
        "The number of tokens to keep from the initial prompt is greater than the context length.",
        "Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)",
        "request (9000 tokens) exceeds the available context size (4096 tokens)",
        "Context size has been exceeded.",
        "Requested tokens (9000) exceed context window of 4096",
        "The decoder prompt (length 9000) is longer than the maximum model length of 4096.",
        "The input (9000 tokens) is longer than the model's context length (4096 tokens).",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
        "Prompt sequence length is greater than 4096, perhaps consider using `truncate_sequence`?",
    ],
)
@pytest.mark.parametrize("status", [400, 500, None])
def test_each_local_server_says_too_long_in_its_own_words(words, status):
    error = provider_error({"error": words}, status)
    assert (error.provider_code, error.retryable) == ("context_length_exceeded", False)


async def test_lm_studio_is_asked_for_the_window_that_it_loaded(upstream, monkeypatch):
    def listing(exchange):
        assert exchange.path == "/api/v0/models"
        model = {"id": "m", "max_context_length": 131_072, "loaded_context_length": 8192}
        exchange.send_json({"data": [model]})

    monkeypatch.setattr(Exchange, "do_GET", listing)
    settings = ProviderSettings(provider="lm-studio", model="m", base_url=upstream.url)
    assert await served_window(settings) == 8192


@pytest.mark.parametrize("target", ["openai:gpt-5.6", "litellm:openai/gpt-5.6"])
async def test_a_lone_call_pays_for_no_cache_write(ask, upstream, target):
    await ask(target, [RULES])
    assert upstream.requests[0].body["prompt_cache_options"] == {"mode": "explicit"}


async def test_a_gateway_may_refuse_the_cache_mode(ask, upstream):
    upstream.script(Failure(400, "Unknown parameter: 'prompt_cache_options'."), Reply("ok"))
    assert (await ask("openai:gpt-5.6")).text == "ok"
    assert "prompt_cache_options" not in upstream.requests[1].body


def run_rows(system):
    Path("rows.txt").write_text("one\ntwo\nthree\n")
    return relay("run", "ask", "--each", "rows.txt", "--system", system)


@pytest.mark.parametrize(
    ("provider", "model"), [("open-router", "qwen/qwen3"), ("litellm", "openrouter/qwen/qwen3")]
)
def test_rows_that_begin_alike_stay_with_one_of_openrouters_upstreams(
    upstream, configure, provider, model
):
    configure({"provider": provider, "model": model})
    run_rows(RULES)
    assert len({request.body["session_id"] for request in upstream.requests}) == 1


def test_a_403_for_cache_marks_is_not_taken_for_a_bad_key(upstream, configure):
    refusal = Failure(
        403, "You invoked an unsupported model or your request did not allow prompt caching."
    )
    upstream.script(
        lambda asked: refusal if "cache_control" in json.dumps(asked.body) else Reply("ok")
    )
    configure({"provider": "anthropic", "model": "claude-sonnet-4-6"})
    assert run_rows(RULES).stdout.count('"ok"') == 3
    assert "cache_control" in json.dumps(upstream.requests[0].body)


async def test_a_pdf_that_chat_completions_refuse_goes_to_responses(ask, upstream):
    words = "Invalid Value: 'file'. This model does not support file content types."
    upstream.script(Failure(400, words), Reply("A letter."))
    write_pdf("letter.pdf", "Dear Ada")
    assert (await ask("openai:my-deployment", asking_about("letter.pdf"))).text == "A letter."
    assert upstream.requests[1].path.endswith("/responses")


async def test_only_some_of_deepseeks_models_see_images(ask, upstream):
    write_image("cat.png")
    await ask("deepseek:deepseek-flash", asking_about("cat.png"))
    assert "image_url" in json.dumps(upstream.requests[0].body)
    with pytest.raises(Exception, match="takes no images"):
        await ask("deepseek:deepseek-v4-pro", asking_about("cat.png"))


async def test_gemini_is_told_choices_that_have_no_type(ask, upstream):
    properties = {
        "label": {"enum": ["bug", "billing"]},
        "kind": {"const": "ticket"},
        "stars": {"enum": [1, 5]},
        "tags": {"items": {"enum": ["new"]}},
    }
    upstream.script(Reply(value={}))
    schema = {"type": "object", "properties": properties}
    await ask("google:gemini-flash-latest", schema=schema, tools=[add])
    (declared,) = upstream.requests[0].body["tools"][0].values()
    sent = declared[-1]["parameters"]["properties"]
    assert sent["label"] == {"type": "string", "enum": ["bug", "billing"]}
    assert sent["kind"]["enum"] == ["ticket"]
    assert (sent["stars"]["type"], sent["stars"]["description"]) == ("integer", "One of: [1,5].")
    assert sent["tags"] == {"type": "array", "items": {"type": "string", "enum": ["new"]}}


@pytest.fixture
def bedrock(upstream, monkeypatch):
    monkeypatch.setenv("AWS_REGION_NAME", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(ROUTES, "/converse-stream", print)  # Only failures are scripted.
    return upstream


async def test_claude_on_bedrock_gets_the_defaults_that_it_has_at_anthropic(ask, bedrock):
    model = "bedrock/us.anthropic.claude-sonnet-5-5"
    too_many = "The maximum tokens you requested exceeds the model limit of 8192."
    bedrock.script(Failure(400, too_many), Failure(403, "no further"))
    with pytest.raises(ModelInvocationError, match="no further"):
        await ask(f"litellm:{model}", schema=PRICE)
    first, second = (request.body for request in bedrock.requests)
    assert first["inferenceConfig"]["maxTokens"] == 32_000
    assert "toolChoice" not in first["toolConfig"]
    assert "maxTokens" not in second.get("inferenceConfig", {})
    assert file_limits(PROVIDERS["litellm"], model).image_size < 3_750_000


async def test_litellms_own_refusal_of_a_forced_tool_is_learnt_from(ask, bedrock, monkeypatch):
    monkeypatch.setattr("relaycli.models.backends.known_models._NEVER_FORCED_FROM", {})
    bedrock.script(Failure(403, "no further"))
    with pytest.raises(ModelInvocationError, match="no further"):
        await ask("litellm:bedrock/us.anthropic.claude-sonnet-5-5", schema=PRICE)


@pytest.mark.parametrize(
    ("model", "tokens"),
    [
        ("gpt-5.6", 1000),
        ("claude-sonnet-4-6", 1000),
        ("claude-3-5-sonnet-20240620", 1000),
        ("claude-opus-4-8", 1650),
        ("bedrock/us.anthropic.claude-sonnet-5-5", 1650),
    ],
)
def test_newer_claudes_count_more_tokens(model, tokens):
    request = ModelInvocationRequest(messages=[{"role": "user", "content": "word" * 1000}])
    assert request_tokens(request, model) == tokens
