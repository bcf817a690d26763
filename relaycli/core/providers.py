"""The built-in providers: where each lives, and which variables hold its key and address."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Provider:
    kind: Literal["harness", "anthropic", "openai", "litellm", "local"]
    base_url: str | None = None
    base_url_variable: str | None = None
    key_variables: tuple[str, ...] = ()

    @property
    def is_slow(self) -> bool:
        """Whether it runs on this machine's processor, and takes one forced tool at most."""
        return self.kind in ("harness", "local")


PROVIDERS = {
    "claude-code": Provider("harness"),
    "codex": Provider("harness"),
    "opencode": Provider("harness"),
    "anthropic": Provider(
        "anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",)
    ),
    "openai": Provider(
        "openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)
    ),
    "open-router": Provider(
        "openai", "https://openrouter.ai/api/v1", None, ("OPENROUTER_API_KEY",)
    ),
    "deepseek": Provider("openai", "https://api.deepseek.com", None, ("DEEPSEEK_API_KEY",)),
    "ollama": Provider("openai", "http://127.0.0.1:11434/v1", "OLLAMA_HOST"),
    "lm-studio": Provider("openai", "http://localhost:1234/v1", "LM_STUDIO_BASE_URL"),
    "openai-compatible": Provider("openai"),
    "google": Provider("litellm", key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY")),
    "litellm": Provider("litellm"),
    "local": Provider("local"),
}

DEMO_TARGET = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


def provider_name(name: str) -> str | None:
    """The built-in provider that `name` spells, if any."""
    name = name.lower()
    if name == "openrouter":
        return "open-router"
    return name if name in PROVIDERS else None
