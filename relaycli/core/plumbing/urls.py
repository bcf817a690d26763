"""Small questions about URLs."""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit


@lru_cache(maxsize=16)  # A server asks it of each request.
def is_loopback_host(host: str) -> bool:
    """Whether a host name or address means this machine."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def plain_host(host: str) -> str:
    """Return one spelling for a host. This machine's usual names are all `localhost`."""
    name = host.lower().strip("[]").rstrip(".")
    return "localhost" if name in ("127.0.0.1", "::1") else name


def is_loopback_url(url: str) -> bool:
    """Whether a URL leads to this machine."""
    return is_loopback_host(urlsplit(url).hostname or "")


def url_for_display(url: str) -> str:
    """A URL without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
