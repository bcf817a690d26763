"""The proxies and the certificates that the environment names, read as other tools read them."""

import os
import re
import socket
import ssl
from contextlib import suppress
from ipaddress import ip_address
from urllib import request
from urllib.parse import SplitResult, urlsplit

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_CERTIFICATE_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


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
    if not address or _is_exempt(parts.netloc.rpartition("@")[2], proxies):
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


def _is_exempt(host: str, proxies: dict[str, str]) -> bool:
    return bool(request.proxy_bypass_environment(host, proxies))  # type: ignore[attr-defined]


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


def certificates() -> ssl.SSLContext:
    """Return the context that verifies servers. Loading it takes a tenth of a second."""
    variable = next(filter(os.environ.get, _CERTIFICATE_FILES), None)
    if not variable:
        import httpx2

        return httpx2.create_ssl_context()
    try:
        folder = os.environ.get("SSL_CERT_DIR") or None
        return ssl.create_default_context(cafile=os.environ[variable], capath=folder)
    except OSError as error:
        message = f"{variable} names no usable file of certificates: {error.strerror}"
        raise NetworkSettingsError(message) from None
