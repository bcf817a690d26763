"""Vendors: how a program is pointed at relay for three of them, and whose any request is."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from relaycli.config.fields import http_url
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.connecting import Origin
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.redaction import secrets_among
from relaycli.models.wire import gemini
from relaycli.models.wire.chat import server as openai_server
from relaycli.models.wire.hosts import ModelHost, model_host
from relaycli.models.wire.messages import server as anthropic_server
from relaycli.models.wire.serving import ApiError

PLACEHOLDER_KEY = "placeholder"

# The Vercel AI SDK expects Anthropic's base URL to end in /v1, and the official SDKs add that.
_LACKS_VERSION = re.compile(r"/(messages|models|files|skills)\b")


class Vendor(NamedTuple):
    """An API. `prefix` is its path on relay's own address."""

    name: str
    prefix: str
    own_url: str
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    error_body: Callable[[ApiError], JsonObject]


VENDORS = (
    Vendor(
        "openai",
        "/openai/v1",
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        ("OPENAI_API_KEY", "CODEX_API_KEY"),
        openai_server.error_body,
    ),
    Vendor(
        "anthropic",
        "/anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY",),
        anthropic_server.error_body,
    ),
    Vendor(
        "gemini",
        "/gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        gemini.error_body,
    ),
)


class VendorServer(NamedTuple):
    """The one server that a vendor's requests go to. It is fixed when relay starts."""

    vendor: Vendor
    url: str

    @classmethod
    def of(cls, vendor: Vendor, environment: Mapping[str, str]) -> "VendorServer":
        """Take what the vendor's variable holds, or else the vendor's own address."""
        for variable in vendor.url_variables:
            if url := environment.get(variable, "").strip():
                try:
                    return cls(vendor, http_url(url))
                except ValueError as error:
                    raise UsageError(f"{variable}: {error}") from None
        return cls(vendor, vendor.own_url)

    def target(self, path: str, query: str) -> str:
        """The path and the query to ask the server for."""
        base = urlsplit(self.url)
        start = base.path.rstrip("/")
        if self.vendor.name == "anthropic" and not start and _LACKS_VERSION.match(path):
            start = "/v1"
        whole_query = "&".join(filter(None, [base.query, query]))
        return f"{start + path or '/'}{'?' if whole_query else ''}{whole_query}"


def split_path(path: str) -> tuple[Vendor | None, str]:
    """Return the vendor whose prefix a path has, and the rest of the path."""
    for vendor in VENDORS:
        if f"{path}/".startswith(f"{vendor.prefix}/"):
            return vendor, path.removeprefix(vendor.prefix)
    return None, path


def proxied(origin: Origin, path: str) -> tuple[VendorServer, str]:
    """Return the server of a request that came through the proxy, and the rest of its path.

    A request to one of the three is stored alike whichever way it came. Others go by their host.
    """
    url = origin.url + path
    for vendor in VENDORS:
        if f"{url}/".startswith(f"{vendor.own_url}/"):
            return VendorServer(vendor, vendor.own_url), url.removeprefix(vendor.own_url)
    is_gemini, is_messages = "enerateContent" in path, path.endswith("/messages")
    like = VENDORS[2 if is_gemini else 1 if is_messages else 0]
    error_body = _aws_error_body if path.startswith("/model/") else like.error_body
    return VendorServer(Vendor(origin.name, "", origin.url, (), (), error_body), origin.url), path


def _aws_error_body(error: ApiError) -> JsonObject:
    return {"message": str(error)}


def keys_in(environment: Mapping[str, str]) -> list[str | None]:
    """The keys that a tool of the program could print, and so put into a request."""
    urls = (VendorServer.of(vendor, environment).url for vendor in VENDORS)
    passwords = (unquote(urlsplit(url).password or "") for url in urls)
    return [*secrets_among(environment), *passwords]


def url_variables(origin: str) -> dict[str, str]:
    """The variables that send a program's requests to relay."""
    return {name: origin + vendor.prefix for vendor in VENDORS for name in vendor.url_variables}


def placeholder_keys(environment: Mapping[str, str], hosts: Iterable[str] = ()) -> dict[str, str]:
    """Return made-up keys for a replay of these hosts, since SDKs do not start without one."""
    vendors: list[Vendor | ModelHost] = [*VENDORS, *filter(None, map(model_host, hosts))]
    names = (name for vendor in vendors for name in vendor.key_variables)
    return {name: PLACEHOLDER_KEY for name in names if not environment.get(name)}
