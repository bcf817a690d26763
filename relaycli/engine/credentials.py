"""Looking up each profile's key and address, so that a key goes only to its own host."""

from collections.abc import Iterable, Mapping
from urllib.parse import unquote, urlsplit

from relaycli.config.fields import FromVariable, Headers
from relaycli.config.schema import ModelProfile, Profile
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.redaction import Redactor, header_secrets, require_sendable, secrets_among
from relaycli.models.backends.registry import PROVIDERS

_OLLAMA_PORT = 11434


class Credentials:
    """Secrets by the name of their variable, such as `OPENAI_API_KEY`, or of their provider."""

    def __init__(self, secrets: Mapping[str, str | None]) -> None:
        given = {name: value.strip() for name, value in secrets.items() if value and value.strip()}
        self._values = {_variable_for(name): value for name, value in given.items()} | given
        self.other_secrets: list[str] = []
        """More for the redactor to mask, such as MCP servers' tokens."""

    def key(self, profile: ModelProfile) -> str | None:
        """The key to send: empty for none, and `None` where the back end finds its own."""
        if profile.api_key_env:
            variables: tuple[str, ...] = (profile.api_key_env,)
        elif profile.base_url:
            return ""
        elif not (variables := profile.provider_record.key_variables):
            return None
        # A provider from another package is not in the table of short names.
        names = variables if profile.api_key_env else (*variables, profile.provider)
        if key := next(filter(None, map(self._values.get, names)), None):
            return key
        raise ModelInvocationError(
            "AUTHENTICATION_FAILED",
            f"{profile.provider} needs an API key, and {' or '.join(variables)} is not set",
        )

    def headers(self, given: Headers) -> dict[str, str]:
        """Return the headers to send, with their secrets looked up."""
        return {name: self._header(name, value) for name, value in given.items()}

    def account_headers(self, profile: ModelProfile) -> dict[str, str]:
        """Return the headers that say which part of an account pays, where they are set."""
        variables = profile.provider_record.header_variables
        return {header: self._values[name] for header, name in variables if name in self._values}

    def _header(self, name: str, value: str | FromVariable) -> str:
        if isinstance(value, str):
            return value.strip()
        secret = self._values.get(value.env)
        if not secret:
            message = f"The header {name} needs a value, and {value.env} is not set"
            raise ModelInvocationError("AUTHENTICATION_FAILED", message)
        require_sendable(secret)
        return (value.prefix + secret).strip()

    def base_url(self, profile: ModelProfile) -> str | None:
        provider = profile.provider_record
        moved = self._values.get(provider.base_url_variable or "")
        url = profile.base_url or moved or provider.base_url
        if not url:
            if provider.needs_base_url:
                needs = advised(f"{profile.provider} ", Advice.GIVE_BASE_URL)
                raise UsageError(advised(needs, ", or a base_url in its profile"))
            return None
        try:
            return _local_server_url(url) if provider.is_local_server else url
        except ValueError:
            raise UsageError(f"{provider.base_url_variable} is not a valid address") from None

    def header_secrets(self, given: Headers) -> list[str]:
        """Return the values among `given` that must be masked. Unset variables are skipped."""
        named = {n: self._values.get(v.env, "") for n, v in given.items() if not isinstance(v, str)}
        written = {name: value for name, value in given.items() if isinstance(value, str)}
        return header_secrets(written | named, named)

    def redactor(self, profiles: Iterable[Profile]) -> Redactor:
        """Return a redactor for these profiles' keys, and every variable named like a key."""
        keys = [*secrets_among(self._values), *self.other_secrets]
        for profile in profiles:
            if isinstance(profile, ModelProfile):
                keys += [
                    self._values.get(profile.api_key_env or ""),
                    unquote(urlsplit(profile.base_url or "").password or ""),
                    *secrets_among(profile.environment),
                    *self.header_secrets(profile.headers),
                ]
        return Redactor(keys)


def _squashed(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


_VARIABLE_OF_SHORT_NAME = {
    _squashed(short_name): variable
    for name, provider in PROVIDERS.items()
    for short_name, variable in (
        (name, next(iter(provider.key_variables), None)),
        (f"{name}-base-url", provider.base_url_variable if provider.is_local_server else None),
    )
    if variable
}


def _variable_for(name: str) -> str:
    """Read `openAi` as `OPENAI_API_KEY`, and `lmStudioBaseUrl` as `LM_STUDIO_BASE_URL`."""
    return name if name.isupper() else _VARIABLE_OF_SHORT_NAME.get(_squashed(name), name)


def _local_server_url(address: str) -> str:
    """Complete a local server's address. It may lack `/v1`, or be a bare host."""
    if "://" not in address:
        bare = urlsplit(f"//{address}")
        host = bare.netloc if bare.hostname else f"127.0.0.1{bare.netloc}"
        address = f"http://{host}{'' if bare.port else f':{_OLLAMA_PORT}'}{bare.path}"
    return address if urlsplit(address).path.strip("/") else f"{address.rstrip('/')}/v1"
