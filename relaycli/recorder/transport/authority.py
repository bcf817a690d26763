"""A certificate authority that lives for one run. Its key stays in memory."""

import secrets
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID

from relaycli.core.plumbing.certificates import (
    accept_company_authorities,
    read_certificates,
    system_authorities,
    system_context,
)

# Each of these replaces a client's list of authorities. Node's adds to its own.
_REPLACING = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "HTTPLIB2_CA_CERTS"),
)
_ADDING = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "relay, for one run")])
_LIFETIME = timedelta(days=90)


class Authority:
    """Vouches for the hosts that are recorded."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._host_key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: dict[str, ssl.SSLContext] = {}
        signs_certificates = x509.KeyUsage(
            False, False, False, False, False, True, True, False, False
        )
        self._pem = self._signed(
            _NAME, self._key, (x509.BasicConstraints(True, 0), True), (signs_certificates, True)
        ).decode()

    def context_for(self, host: str) -> ssl.SSLContext:
        """Return the server's side of TLS for a host."""
        if host not in self._contexts:
            name: x509.GeneralName = x509.DNSName(host)
            with suppress(ValueError):
                name = x509.IPAddress(ip_address(host))
            certificate = self._signed(
                x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host[:64])]),
                self._host_key,
                (x509.SubjectAlternativeName([name]), False),
                (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
            )
            context = self._contexts[host] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            _load(context, certificate, self._host_key)
        return self._contexts[host]

    def trust_variables(self, folder: Path, environment: Mapping[str, str]) -> dict[str, str]:
        """Write files that add this authority to those that clients trust now, and name them."""
        variables, paths = {}, dict[str, Path]()
        usual = _read(environment.get("SSL_CERT_FILE")) or _usual_authorities()
        for name in (*_REPLACING, *_ADDING):
            trusted = _read(environment.get(name)) or (usual if name in _REPLACING else "")
            if trusted not in paths:
                paths[trusted] = folder / f"authorities-{len(paths)}.pem"
                paths[trusted].write_text(f"{self._pem}{trusted}\n")
            variables[name] = str(paths[trusted])
        return variables

    def _signed(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        *extensions: tuple[x509.ExtensionType, bool],
    ) -> bytes:
        # A test may set the clock back.
        start, now = datetime(2000, 1, 1, tzinfo=UTC), datetime.now(UTC)
        builder = x509.CertificateBuilder(
            _NAME, subject, key.public_key(), x509.random_serial_number(), start, now + _LIFETIME
        )
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuers = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension, is_critical in (*extensions, (own, False), (issuers, False)):
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def clients_trust(environment: Mapping[str, str]) -> ssl.SSLContext:
    """Return what verifies a real server: by all that the program's clients were told to trust."""
    trusted = [_read(environment.get(name)) for name in (*_REPLACING, *_ADDING)]
    # A client whose own variable is unset goes by SSL_CERT_FILE, or else by certifi or the system.
    if _read(environment.get("SSL_CERT_FILE")):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        accept_company_authorities(context)
    else:
        context = system_context()
        trusted.append(_read(certifi.where()))
    folder = environment.get("SSL_CERT_DIR") or None
    context.load_verify_locations(capath=folder, cadata="\n".join(dict.fromkeys(trusted)))
    return context


def _usual_authorities() -> str:
    """Return certifi's certificates, which Python's clients use, and the system's."""
    return "\n".join(dict.fromkeys(read_certificates(certifi.where()) + system_authorities()))


def _read(path: str | None) -> str:
    return "\n".join(read_certificates(path))


def _load(context: ssl.SSLContext, certificate: bytes, key: ec.EllipticCurvePrivateKey) -> None:
    """OpenSSL takes a key only from a file. So it gets there under a password that stays here."""
    password = secrets.token_hex(32).encode()
    sealed = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password))
    with TemporaryDirectory(prefix="relay-") as folder:
        path = Path(folder, "host.pem")
        path.write_bytes(certificate + sealed)
        context.load_cert_chain(path, password=password)
