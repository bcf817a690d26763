"""What a profiles file may hold. The library takes the same profiles."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from relaycli.config.fields import (
    Command,
    Count,
    CountOrZero,
    FunctionReference,
    Headers,
    Price,
    Schema,
    Settings,
    Text,
    Url,
    http_url,
    variable_name,
)
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, suggest
from relaycli.core.json_model import empty
from relaycli.core.media import FileKind
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.rates import Rates
from relaycli.core.types import ModelUsage
from relaycli.models.backends.provider import PROGRAM_KEYS, SERVER_KEYS, Provider
from relaycli.models.backends.registry import (
    file_kinds,
    get_provider,
    provider_name,
    provider_names,
)


def _known_provider(name: str) -> str:
    if known := provider_name(name):
        return known
    raise ValueError(f"there is no provider '{name}'. {suggest(name, provider_names())}")


def _require_key_applies(provider: str, key: str) -> None:
    if key not in get_provider(provider).profile_keys:
        raise ValueError(f"the {provider} provider has no use for this; remove it")


def _tool_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,32}", prefix):
        raise ValueError("use at most 32 letters, digits, _ and -")
    return prefix


def _file_kinds(given: object) -> object:
    """Take the list as people type it: `image`, `image, pdf` or `[Images, PDF]`."""
    words = given.replace(",", " ").split() if isinstance(given, str) else given
    if not isinstance(words, list):
        return words
    return [word.lower().removesuffix("s") if isinstance(word, str) else word for word in words]


_FileKinds = Annotated[list[FileKind], BeforeValidator(_file_kinds)]


class QueueSettings(Settings):
    """Limits on how many calls a profile makes, at once and in a minute."""

    max_concurrent: Count | None = None
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None
    affinity_mode: bool = False
    warmup: bool = False


# Some readers and writers of YAML take `off` for false.
_PromptCache = Annotated[
    Literal["auto", "off"], BeforeValidator(lambda value: "off" if value is False else value)
]


class Costs(Settings):
    """US dollars for a million tokens."""

    input_per_1m: Price
    output_per_1m: Price
    cache_read_per_1m: Price | None = None
    cache_write_per_1m: Price | None = None

    @property
    def rates(self) -> Rates:
        """The same prices, in the form that works out a cost."""

        def flat(price: float | None) -> list[tuple[int, float]]:
            return [] if price is None else [(0, price)]

        cache = flat(self.cache_read_per_1m), flat(self.cache_write_per_1m)
        return Rates(flat(self.input_per_1m), flat(self.output_per_1m), *cache)

    def of(self, usage: ModelUsage, *, input_excludes_cache: bool = False) -> float | None:
        """Return what `usage` costs, or `None` if it lacks a count."""
        return self.rates.of(usage, input_excludes_cache=input_excludes_cache)


class AvailabilitySettings(Settings):
    """A URL that must answer with success, or a command that must exit 0."""

    url: Url | None = None
    command: Command | None = None
    ttl_ms: CountOrZero = 30_000

    @model_validator(mode="after")
    def _has_one_check(self) -> Self:
        return self._require_one_of("url", "command")


class ModelProfile(Settings):
    """One model, and how to reach it."""

    provider: Annotated[str, AfterValidator(_known_provider)]
    model: Text
    kind: Literal["model"] = "model"
    base_url: Url | None = None
    api_key_env: Annotated[str, AfterValidator(variable_name)] | None = None
    api: Literal["chat", "responses"] | None = None
    headers: Headers = empty(dict)
    identity: Text | None = None
    accepts: _FileKinds | None = None
    context_window_tokens: Count | None = None
    request_timeout_ms: Count | None = None
    max_retries: CountOrZero = 3
    max_steps: Count | None = None
    max_output_tokens: Count | None = None
    progressive_tool_discovery: bool | None = None
    available: AvailabilitySettings | None = None
    is_available: SkipJsonSchema[Callable[[], Awaitable[bool]] | None] = None
    queue: QueueSettings | None = None
    costs: Costs | None = None
    prompt_cache: _PromptCache = "auto"
    provider_options: JsonObject = empty(dict)
    executable: Text | None = None
    cwd: Text | None = None
    environment: dict[str, str | None] = empty(dict)
    max_output_bytes: Count | None = None
    isolate: bool = True

    _overriding_options: frozenset[str] = PrivateAttr(default=frozenset())

    @field_validator(*SERVER_KEYS, *PROGRAM_KEYS, "api")
    @classmethod
    def _check_provider_takes_key(cls, value: Any, info: ValidationInfo) -> Any:
        provider = info.data.get("provider")
        if provider and value not in (None, {}):
            _require_key_applies(provider, str(info.field_name))
        return value

    def with_concurrency(self, max_concurrent: int) -> Self:
        """Return a copy whose queue admits this many calls at once."""
        queue = (self.queue or QueueSettings()).model_copy(
            update={"max_concurrent": max_concurrent}
        )
        return self.model_copy(update={"queue": queue})

    def with_server(self, base_url: str | None = None, api_key_env: str | None = None) -> Self:
        """Return a copy with another server or key variable. Raises `UsageError`."""
        changes = {}
        for key, value, check, option in (
            ("base_url", base_url, http_url, Advice.BASE_URL),
            ("api_key_env", api_key_env, variable_name, Advice.API_KEY_ENV),
        ):
            if value:
                try:
                    changes[key] = check(value)
                    _require_key_applies(self.provider, key)
                except ValueError as error:
                    raise UsageError(advised(option, f": {error}")) from None
        return self.model_copy(update=changes)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Return a copy with more `provider_options`. Raises `UsageError`."""
        from relaycli.models.backends.provider_options import unwrapped

        if "provider_options" not in self.provider_record.profile_keys:
            raise UsageError(
                advised(Advice.PROVIDER_OPTIONS, f": the {self.provider} provider takes none")
            )
        added = unwrapped(options, self.provider)
        joined = unwrapped(self.provider_options, self.provider) | added
        profile = self.model_copy(update={"provider_options": joined})
        profile._overriding_options = self._overriding_options.union(added)
        return profile

    def with_model(self, model: str) -> Self:
        """Return a copy that asks for another model."""
        return self.model_copy(update={"model": model})

    @property
    def provider_record(self) -> Provider:
        """What this profile's provider declares about itself."""
        return get_provider(self.provider)

    @property
    def known_file_kinds(self) -> Sequence[FileKind]:
        """The kinds of file that the model takes, as far as is known with no back end to ask."""
        if self.accepts is not None:
            return self.accepts
        return file_kinds(self.provider_record, self.model)

    @property
    def caches_prompts(self) -> bool:
        """Whether relay is to make use of the provider's prompt cache."""
        return self.prompt_cache == "auto" and self.provider_record.caches_prompts

    @property
    def timeout_ms(self) -> int:
        """`request_timeout_ms`, or else the provider's default."""
        return self.request_timeout_ms or self.provider_record.request_timeout_ms

    @property
    def max_concurrent(self) -> int:
        """How many calls may run at once: the queue's limit, or else the provider's default."""
        return (self.queue and self.queue.max_concurrent) or self.provider_record.max_concurrent


class CompositeProfile(Settings):
    """Profiles or PROVIDER:MODEL targets, tried in order until one answers."""

    kind: Literal["composite"] = "composite"
    candidates: Annotated[list[Text], Field(min_length=1)]


Profile = ModelProfile | CompositeProfile


def profile_kind(fields: object) -> type[Profile]:
    """Tell from a profile's fields which class validates it."""
    composite = isinstance(fields, dict) and (
        fields.get("kind") == "composite" or "candidates" in fields
    )
    return CompositeProfile if composite else ModelProfile


class _ToolPolicy(Settings):
    keywords: list[Text] = empty(list)
    approval: Literal["ask", "auto"] = "ask"
    timeout_ms: Count = 60_000


class ToolSettings(_ToolPolicy):
    """A command, or a Python function as FILE:NAME, that a model may call."""

    description: str | None = None
    input_schema: Schema | None = None
    command: Command | None = None
    python: FunctionReference | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        return self._require_one_of("command", "python")


class McpServerSettings(_ToolPolicy):
    """An MCP server, over stdio or HTTP, whose tools a model may call."""

    command: Command | None = None
    url: Url | None = None
    sse: bool = False
    environment: dict[str, str] = empty(dict)
    headers: Headers = empty(dict)
    prefix: Annotated[str, AfterValidator(_tool_prefix)] = ""
    only: Annotated[list[Text], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if self.headers and self.command:
            raise ValueError("'headers' go with a 'url'; give a command its 'environment'")
        return self._require_one_of("command", "url")
