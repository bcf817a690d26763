"""Which key goes to which host."""

from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from relaycli.config.schema import ModelProfile, Profile
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.providers import PROVIDERS
from relaycli.core.redaction import Redactor, secrets_among

_OLLAMA_PORT = 11434
_VARIABLE_OF_SHORT_NAME = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "google": "GOOGLE_API_KEY",
    "lmstudiobaseurl": "LM_STUDIO_BASE_URL",
}


class Credentials:
    """Secrets by the name of their variable, such as `OPENAI_API_KEY`, or of their provider."""

    def __init__(self, secrets: Mapping[str, str | None]) -> None:
        given = {name: value.strip() for name, value in secrets.items() if value and value.strip()}
        self._values = {_variable_for(name): value for name, value in given.items()} | given

    def key(self, profile: ModelProfile) -> str | None:
        """The key to send: empty for none, and `None` where the back end finds its own."""
        if profile.api_key_env:
            variables: tuple[str, ...] = (profile.api_key_env,)
        elif profile.base_url:
            return ""
        elif not (variables := PROVIDERS[profile.provider].key_variables):
            return None
        if key := next(filter(None, map(self._values.get, variables)), None):
            return key
        raise ModelInvocationError(
            "AUTHENTICATION_FAILED",
            f"{profile.provider} needs an API key, and {' or '.join(variables)} is not set",
        )

    def base_url(self, profile: ModelProfile) -> str | None:
        provider = PROVIDERS[profile.provider]
        moved = self._values.get(provider.base_url_variable or "")
        if not (url := profile.base_url or moved or provider.base_url):
            if profile.provider == "openai-compatible":
                raise UsageError("openai-compatible needs --base-url, or a base_url in its profile")
            return None
        try:
            return _local_server_url(url) if profile.provider in ("ollama", "lm-studio") else url
        except ValueError:
            raise UsageError(f"{provider.base_url_variable} holds no valid address") from None

    def redactor(self, profiles: Iterable[Profile]) -> Redactor:
        """Knows the keys that these profiles name or hold, and whatever is named like a key."""
        keys = secrets_among(self._values)
        for profile in profiles:
            if isinstance(profile, ModelProfile):
                keys += [
                    self._values.get(profile.api_key_env or ""),
                    *secrets_among(profile.environment),
                ]
        return Redactor(keys)


def _variable_for(name: str) -> str:
    short = name.lower().replace("_", "").replace("-", "")
    return name if name.isupper() else _VARIABLE_OF_SHORT_NAME.get(short, name)


def _local_server_url(address: str) -> str:
    """These servers show their address without `/v1`, and `OLLAMA_HOST` may be a bare host."""
    if "://" not in address:
        bare = urlsplit(f"//{address}")
        host = bare.netloc if bare.hostname else f"127.0.0.1{bare.netloc}"
        address = f"http://{host}{'' if bare.port else f':{_OLLAMA_PORT}'}{bare.path}"
    return address if urlsplit(address).path.strip("/") else f"{address.rstrip('/')}/v1"
