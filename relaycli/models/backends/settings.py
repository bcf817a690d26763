"""What a provider is given to build a runtime."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES
from relaycli.core.redaction import header_secrets

Api = Literal["chat", "responses"]


@dataclass(frozen=True, kw_only=True, eq=False)
class ProviderSettings:
    """What `Provider.create` gets: one profile, with its key and address looked up."""

    provider: str
    model: str
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    """Empty if no key may be sent, and `None` if the back end may look for its own."""
    provider_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    overriding_options: frozenset[str] = frozenset()
    """Those that were given for this run, and so win over what a request says."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """To send with each request."""
    secret_headers: frozenset[str] = frozenset()
    """The names of those whose values came from variables."""
    api: Api | None = None
    default_max_output_tokens: int | None = None
    """For an API that demands a cap."""
    caches_only_where_marked: bool = False
    """Whether a layer above marks all that is worth a provider's prompt cache."""
    folder: Path = Path()
    """Where relative paths start."""

    answer_from: Callable[[str, JsonObject], object] | None = field(default=None, repr=False)
    """For a provider with a batch service: gets each route and body in the server's place."""

    # For back ends that run a program.
    executable: str | None = None
    cwd: str | Path | None = None
    environment: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    max_output_bytes: int = MAX_PROCESS_OUTPUT_BYTES
    isolate: bool = True
    allow_prompted_structured_output: bool = True

    @property
    def secrets(self) -> list[str | None]:
        """What no message or file may hold."""
        return [self.api_key, *header_secrets(self.headers, self.secret_headers)]
