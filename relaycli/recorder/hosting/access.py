"""Access control: the Host and Origin headers, and the token."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from relaycli.core.plumbing.urls import is_loopback_host
from relaycli.models.wire.serving import ApiError


@dataclass(frozen=True, slots=True)
class Access:
    """Rejects requests from other sites' web pages, and requests without the token."""

    host: str
    """The name or address that the server listens on."""
    token: str | None = field(repr=False)
    needs_token: bool = True

    def check(self, headers: Mapping[str, str]) -> None:
        if not self._is_allowed_host(_hostname(f"//{headers.get('host', '')}")):
            raise ApiError(403, "forbidden_host", "The Host header does not name this server")
        if "origin" in headers and not is_loopback_host(_hostname(headers["origin"])):
            raise ApiError(403, "forbidden_origin", "Web pages of that Origin may not call relay")
        if self.needs_token and not self.has_token(headers):
            raise ApiError(
                401,
                "invalid_api_key",
                "The API key must be this server's token: RELAY_SERVE_TOKEN, or the one that it "
                "printed. Send it as 'Authorization: Bearer' or 'x-api-key'.",
            )

    def has_token(self, headers: Mapping[str, str]) -> bool:
        return self.token is None or _has_token(headers, self.token)

    def _is_allowed_host(self, name: str) -> bool:
        """Whether a Host names this server. DNS rebinding needs a name, so addresses are safe."""
        if is_loopback_host(name) or name == self.host.lower():
            return True
        return not is_loopback_host(self.host) and _is_ip_address(name)


def _has_token(headers: Mapping[str, str], token: str) -> bool:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    offered = (bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
    return any(secrets.compare_digest(key.encode(), token.encode()) for key in offered)


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_ip_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
