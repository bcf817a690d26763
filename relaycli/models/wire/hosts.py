"""The hosts of model providers, and the routes on which any server is asked for a model."""

import re
from functools import lru_cache
from typing import NamedTuple


class ModelHost(NamedTuple):
    """A provider. Its name is that of its prices, if they are listed."""

    name: str
    pattern: str
    key_variables: tuple[str, ...] = ()


_HOSTS = (
    ModelHost("openai", r"(\w+\.)?api\.openai\.com"),
    ModelHost("codex", r"chatgpt\.com"),
    ModelHost("anthropic", r"api\.anthropic\.com"),
    ModelHost(
        "google",
        r"(generativelanguage|cloudcode-pa|([\w-]+-)?aiplatform(\.\w+\.rep)?)\.googleapis\.com",
    ),
    ModelHost(
        "azure",
        r".+\.(openai|cognitiveservices|(services|models|inference)\.ai)\.azure\.(com|us|cn)|.+\.api\.cognitive\.microsoft\.com",
        ("AZURE_OPENAI_API_KEY",),
    ),
    ModelHost(
        "aws",
        r"bedrock-(agent-)?runtime(-fips)?\.[\w-]+\.(amazonaws\.com|api\.aws)|bedrock-mantle\.[\w-]+\.api\.aws",
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    ),
    ModelHost("open-router", r"(\w+\.)?openrouter\.ai", ("OPENROUTER_API_KEY",)),
    ModelHost("deepseek", r"api\.deepseek\.com", ("DEEPSEEK_API_KEY",)),
    ModelHost("groq", r"api\.groq\.com", ("GROQ_API_KEY",)),
    ModelHost("mistral", r"(api|codestral)\.mistral\.ai", ("MISTRAL_API_KEY",)),
    ModelHost("cohere", r"api\.cohere\.(com|ai)", ("CO_API_KEY", "COHERE_API_KEY")),
    ModelHost("x-ai", r"api\.x\.ai", ("XAI_API_KEY",)),
    ModelHost("together", r"api\.together\.(xyz|ai)", ("TOGETHER_API_KEY",)),
    ModelHost("fireworks", r"api\.fireworks\.ai", ("FIREWORKS_API_KEY",)),
    ModelHost("cerebras", r"api\.cerebras\.ai", ("CEREBRAS_API_KEY",)),
    ModelHost("perplexity", r"api\.perplexity\.ai", ("PERPLEXITY_API_KEY",)),
    ModelHost("moonshotai", r"api\.moonshot\.(ai|cn)", ("MOONSHOT_API_KEY",)),
    ModelHost("zai", r"api\.z\.ai"),
    ModelHost("zhipuai", r"open\.bigmodel\.cn"),
    ModelHost("minimax", r"api\.minimax\.io"),
    ModelHost("novita", r"api\.novita\.ai"),
    ModelHost("voyageai", r"api\.voyageai\.com", ("VOYAGE_API_KEY",)),
    ModelHost(
        "huggingface", r"(router|api-inference)\.huggingface\.co|.+\.endpoints\.huggingface\.cloud"
    ),
    ModelHost("ollama-cloud", r"ollama\.com"),
    ModelHost("github", r"models\.github\.ai|api\.(\w+\.)?githubcopilot\.com"),
    ModelHost("deepinfra", r"api\.deepinfra\.com"),
    ModelHost("sambanova", r"api\.sambanova\.ai"),
    ModelHost("nvidia", r"integrate\.api\.nvidia\.com"),
    ModelHost("alibaba", r"dashscope(-\w+)?\.aliyuncs\.com"),
    ModelHost("nebius", r"api\.(studio|tokenfactory)\.nebius\.(com|ai)"),
    ModelHost("crusoe", r"api\.inference\.crusoecloud\.com"),
    ModelHost("heroku", r"\w+\.inference\.heroku\.com"),
    ModelHost("writer", r"api\.writer\.com"),
    ModelHost("replicate", r"api\.replicate\.com"),
    ModelHost("vercel", r"ai-gateway\.vercel\.sh"),
    ModelHost("cloudflare", r"gateway\.ai\.cloudflare\.com"),
)
_MODEL_ROUTE = re.compile(
    r"(/completions|/embeddings|/v\d+/(responses|messages|messages/count_tokens|rerank)|/v2/(chat|embed)"
    r"|/api/(chat|generate|embed)|:(\w*enerateContent|\w*mbedContents?|countTokens|\w*awPredict)"
    r"|/v1/(audio|images)/\w+|/model/[^/]+/(converse|invoke)[\w-]*)$"
)


@lru_cache(maxsize=256)  # The recorder asks several times for each request.
def model_host(host: str) -> ModelHost | None:
    """Return the provider that a host belongs to, if relay knows it."""
    name = host.partition(":")[0]
    return next((each for each in _HOSTS if re.fullmatch(each.pattern, name)), None)


def is_telemetry(path: str) -> bool:
    """Whether a path takes a client's telemetry, which differs on each run."""
    return re.search(r"/traces/ingest$|^/api/(event_logging|claude_code/metrics)", path) is not None


def is_model_route(method: str, path: str) -> bool:
    """Whether a request is one that model servers take."""
    return method == "POST" and _MODEL_ROUTE.search(path) is not None
