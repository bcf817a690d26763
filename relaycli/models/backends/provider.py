"""What a provider declares about itself."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, NamedTuple

from relaycli.core.allowance import TokenCounting
from relaycli.core.media import FileKind, FileLimits

if TYPE_CHECKING:
    from relaycli.core.runtime import ModelRuntime
    from relaycli.models.backends.batches.service import BatchService
    from relaycli.models.backends.settings import ProviderSettings

SERVER_KEYS = frozenset({"base_url", "api_key_env", "provider_options", "headers"})
PROGRAM_KEYS = frozenset({"executable", "cwd", "environment", "max_output_bytes", "isolate"})


class Starter(NamedTuple):
    """The profile that `relay init` writes for a provider."""

    name: str
    model: str
    is_placeholder: bool = False
    """Whether the user has to fill in the model."""


class ListedModel(NamedTuple):
    """A model, with what its back end says of it. Prices are dollars for a million tokens."""

    name: str
    window: int | None = None
    prices: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Provider:
    """A back end's declaration: how to build it, where it lives and what it can do.

    A package adds one through the entry-point group `relaycli.providers`. Only `create` is
    required. relay adds retries, the queue, the timeout and the cassette around what it returns.
    """

    create: Callable[["ProviderSettings"], "ModelRuntime"]
    _: KW_ONLY

    base_url: str | None = None
    """The default server."""
    base_url_variable: str | None = None
    """An environment variable that overrides the default server."""
    needs_base_url: bool = False
    """Whether each profile names its own server, which then identifies its recordings."""
    key_variables: tuple[str, ...] = ()
    """The variables that may hold the key. If any is named, a key is required."""
    profile_keys: frozenset[str] = SERVER_KEYS
    """Which of `SERVER_KEYS`, `PROGRAM_KEYS` and `api` its profiles may set."""

    forced_tool_only: bool = False
    """Whether it can only fill in one forced tool. relay then emulates free choice."""
    strict_schemas: bool = False
    """With `forced_tool_only`: whether schemas must follow OpenAI's strict rules."""
    reports_cost: bool = False
    """Whether every result has `usage.cost_usd`, so that a budget needs no price list."""
    request_timeout_ms: int = 120_000
    max_concurrent: int = 4
    accepts: tuple[FileKind, ...] = ()
    """Which of `image` and `pdf` it takes as a `FilePart`. relay converts or refuses the rest."""

    # The rest is for built-in providers.
    file_limits: FileLimits = FileLimits()  # noqa: RUF009 (it is a tuple)
    header_variables: tuple[tuple[str, str], ...] = ()
    """Headers that its SDK fills from the environment, each with its variable."""
    caches_prompts: bool = False
    """Whether a prompt costs less where it begins like a recent one."""
    token_counting: TokenCounting = "input_and_cap"
    aliases: tuple[str, ...] = ()
    bare_timeout_ms: float | None = None
    """The default timeout of `create_model_runtime_profile`."""
    runs_locally: bool = False
    """Whether it needs no key or login and can stay on this machine. Trust depends on it."""
    is_local_server: bool = False
    """Whether it is a server that lists its models, and shows its address without `/v1`."""
    is_embedded: bool = False
    """Whether it runs weights on this machine's processor. `model` may then be a folder."""
    program: str | None = None
    """The CLI that it runs."""
    package: str | None = None
    """A package that it needs, and that some platforms lack."""
    price_list: str | None = None
    """Its id in the price library."""
    input_excludes_cache: bool = False
    """Whether its `input_tokens` leave out those read from or written to its cache."""
    first_token_timeout_ms: int | None = None
    """The default wait for a reply to begin: servers may not stream, and models think first."""
    default_max_output_tokens: int | None = None
    """The cap that profiles send if its API demands one."""
    reads_nested_options: bool = False
    """Whether it takes `provider_options` apart by itself."""
    batch_service: Callable[["ProviderSettings"], "BatchService"] | None = None
    """Builds the client of its batch service."""
    starter: Starter | None = None

    def __post_init__(self) -> None:
        if isinstance(self.key_variables, str):
            raise TypeError("key_variables is a tuple; put the name in one")
