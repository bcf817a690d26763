"""What a profiles file may hold. The library takes the same profiles."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticKnownError

from relaycli.backends.provider import PROGRAM_KEYS, SERVER_KEYS, Provider
from relaycli.backends.registry import get_provider, provider_name, provider_names
from relaycli.config import templates
from relaycli.core.advice import Advice
from relaycli.core.errors import UsageError, suggest
from relaycli.core.types import ModelUsage
from relaycli.plumbing.jsontext import JsonObject
from relaycli.schemas.validation import schema_mistake

_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*|[A-Za-z_][A-Za-z0-9_]{0,27}")


def _known_provider(name: str) -> str:
    if known := provider_name(name):
        return known
    raise ValueError(f"there is no provider '{name}'. {suggest(name, provider_names())}")


def _require_key_applies(provider: str, key: str) -> None:
    if key not in get_provider(provider).profile_keys:
        raise ValueError(f"the {provider} provider has no use for this; remove it")


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("this must be a whole URL, such as http://127.0.0.1:8080/v1")
    return url


def _variable_name(name: str) -> str:
    if not _VARIABLE_NAME.fullmatch(name):
        # It may be a key, so it is not quoted.
        raise ValueError("this takes the name of a variable, such as MY_KEY, and never a key")
    return name


def _usable_schema(schema: JsonObject) -> JsonObject:
    if fault := schema_mistake(schema):
        raise ValueError(f"this is no usable JSON Schema: {fault}")
    return schema


def _template(text: str) -> str:
    templates.variables(text)
    return text


def _no_number(value: object) -> object:
    # The loader answers this error by taking the text as typed, so that 4.10 keeps its zero.
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise PydanticKnownError("string_type")
    return value


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise PydanticKnownError("int_type")
    return value


Text = Annotated[str, Field(min_length=1)]
Url = Annotated[str, AfterValidator(_http_url)]
Count = Annotated[int, Field(gt=0, lt=2**53), BeforeValidator(_no_boolean)]
CountOrZero = Annotated[int, Field(ge=0, lt=2**53), BeforeValidator(_no_boolean)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Command = Annotated[list[str], Field(min_length=1)]
Schema = Annotated[JsonObject, AfterValidator(_usable_schema)]
Template = Annotated[str, AfterValidator(_template)]


class Settings(BaseModel):
    """The base of every entry in a profiles file: frozen, strict about keys, in either spelling."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        defer_build=True,
        hide_input_in_errors=True,
    )

    _folder: Path = PrivateAttr(default=Path())

    def model_post_init(self, context: Path | None, /) -> None:
        if context:
            self._folder = context

    @property
    def folder(self) -> Path:
        """Where relative paths start: the folder of the file that this came from."""
        return self._folder

    def _require_one_of(self, first: str, second: str) -> Self:
        if (getattr(self, first) is None) == (getattr(self, second) is None):
            raise ValueError(f"give either '{first}' or '{second}'")
        return self


class QueueSettings(Settings):
    """Limits on how many calls a profile makes, at once and in a minute."""

    max_concurrent: Count | None = None
    requests_per_minute: Count | None = None
    affinity_mode: bool = False
    warmup: bool = False


class Costs(Settings):
    """US dollars for a million tokens."""

    input_per_1m: Price
    output_per_1m: Price

    def of(self, usage: ModelUsage) -> float | None:
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        millionths = (
            usage.input_tokens * self.input_per_1m + usage.output_tokens * self.output_per_1m
        )
        return millionths / 1_000_000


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
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    identity: Text | None = None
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
    provider_options: JsonObject = Field(default_factory=dict)
    executable: Text | None = None
    cwd: Text | None = None
    environment: dict[str, str | None] = Field(default_factory=dict)
    max_output_bytes: Count | None = None
    isolate: bool = True

    @field_validator(*SERVER_KEYS, *PROGRAM_KEYS)
    @classmethod
    def _check_provider_takes_key(cls, value: Any, info: ValidationInfo) -> Any:
        if (provider := info.data.get("provider")) and value not in (None, {}):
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
            ("base_url", base_url, _http_url, Advice.BASE_URL),
            ("api_key_env", api_key_env, _variable_name, Advice.API_KEY_ENV),
        ):
            if value:
                try:
                    changes[key] = check(value)
                    _require_key_applies(self.provider, key)
                except ValueError as error:
                    raise UsageError(f"{option}: {error}") from None
        return self.model_copy(update=changes)

    def with_model(self, model: str) -> Self:
        """Return a copy that asks for another model."""
        return self.model_copy(update={"model": model})

    @property
    def provider_record(self) -> Provider:
        """What this profile's provider declares about itself."""
        return get_provider(self.provider)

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


class RecipeSettings(Settings):
    """A prompt template, and how to run it."""

    prompt: Template
    description: str = ""
    profile: Text | None = None
    system: Template | None = None
    vars: dict[str, Annotated[Any, BeforeValidator(_no_number)]] = Field(default_factory=dict)
    answer_schema: Schema | None = Field(default=None, alias="schema")
    tools: list[Text] = Field(default_factory=list)
    max_output_tokens: Count | None = None

    @property
    def variables(self) -> frozenset[str]:
        return templates.variables(self.prompt) | templates.variables(self.system or "")


class _ToolPolicy(Settings):
    keywords: list[Text] = Field(default_factory=list)
    approval: Literal["ask", "auto"] = "ask"
    timeout_ms: Count = 60_000


class ToolSettings(_ToolPolicy):
    """A command, or a Python function as FILE:NAME, that a model may call."""

    description: str | None = None
    input_schema: Schema | None = None
    command: Command | None = None
    python: Annotated[str, Field(pattern=r"^.+\.py:\w+$")] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        return self._require_one_of("command", "python")


class McpServerSettings(_ToolPolicy):
    """An MCP server, over stdio or HTTP, whose tools a model may call."""

    command: Command | None = None
    url: Url | None = None
    environment: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        return self._require_one_of("command", "url")
