"""The proxies that the environment or the system names, read as other tools read them."""

import re
import socket
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib import request
from urllib.parse import SplitResult, urlsplit

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


class NetworkSettingsError(ValueError):
    """A variable for proxies or certificates cannot be used."""


proxies_before_capture: list[dict[str, str]] = []
"""The user's own proxies, while this process's variables name the recorder instead."""


def proxy_address(written: str) -> str:
    """Return a proxy's address with a scheme that HTTP clients know. GNOME writes `socks://`."""
    return re.sub(r"(?i)^socks://", "socks5://", written)


def proxy_for(url: str) -> SplitResult | None:
    """Return the proxy for a URL. A fault in a variable that does not apply stops nothing."""
    parts = urlsplit(url)
    proxies = proxies_before_capture[-1] if proxies_before_capture else request.getproxies()
    address = proxies.get(parts.scheme) or proxies.get("all")
    if not address or is_exempt(url, proxies):
        return None
    # A recorder's proxy is on this machine too, and has to see the calls of a local model.
    if is_this_machine(url) and not address.startswith("http://relay:"):
        return None
    with suppress(ValueError):  # Its text may quote the proxy's password.
        proxy = urlsplit(proxy_address(address if "://" in address else f"http://{address}"))
        if proxy.scheme in _PROXY_SCHEMES and proxy.hostname and proxy.port != 0:
            return proxy
    raise NetworkSettingsError(
        "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY or NO_PROXY is malformed. "
        "A proxy's address starts with http://, https://, socks5:// or socks5h://"
    )


def is_exempt(url: str, proxies: dict[str, str]) -> bool:
    """Whether `NO_PROXY`, or the system's list of exceptions, has a URL's host."""
    parts = urlsplit(url)
    host_and_port = parts.netloc.rpartition("@")[2]
    if not request.getproxies_environment():
        # The proxies come from the settings of Windows or macOS, and so do the exceptions.
        return bool(request.proxy_bypass(host_and_port))
    entries = proxies.get("no", "").replace(",", " ").split()
    if "*" in entries or any(_is_in_range(parts.hostname or "", entry) for entry in entries):
        return True
    names = {"no": ",".join(entry.removeprefix("*.") for entry in entries)}
    return bool(request.proxy_bypass_environment(host_and_port, names))  # type: ignore[attr-defined]


def _is_in_range(host: str, entry: str) -> bool:
    """A name is never in a range, since looking it up may be the proxy's job."""
    try:
        return ip_address(host) in ip_network(re.sub(r"[\[\]]", "", entry), strict=False)
    except ValueError:
        return False


def is_this_machine(url: str) -> bool:
    """Whether a URL names this machine, in any spelling. A proxy would reach its own instead."""
    host = (urlsplit(url).hostname or "").rstrip(".")
    if host.rpartition(".")[2] == "localhost" or host == socket.gethostname().lower():
        return True
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # Such as 127.1.
    try:
        address = ip_address(host)
    except ValueError:
        return host in ("localhost.localdomain", "ip6-localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
