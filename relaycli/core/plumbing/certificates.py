"""The certificate authorities that relay trusts: those that a variable names, or the system's."""

import os
import re
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from relaycli.core.plumbing.network import NetworkSettingsError

_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# Debian and Alpine; Fedora and RHEL; SUSE; the BSDs and macOS.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
MAC_SECURITY = "/usr/bin/security"
_MAC_SECONDS = 10
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def certificates() -> ssl.SSLContext:
    """Return the context that verifies servers. Loading it can take a tenth of a second."""
    if _names_authorities():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        add_usual_trust(context)
        return context
    return system_context()


def system_context() -> ssl.SSLContext:
    """Return a context that verifies by the system's store. More can be loaded into it."""
    context: ssl.SSLContext
    if sys.platform in ("win32", "darwin"):
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        # Here truststore would read only Python's own bundle, if it has one, as conda's does.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        _load_system_authorities(context)
    accept_company_authorities(context)
    return context


def add_usual_trust(context: ssl.SSLContext) -> None:
    """Have any context, such as a library's, accept the servers that relay accepts."""
    accept_company_authorities(context)
    if not _names_authorities():
        _load_system_authorities(context)
        return
    variable = next(filter(os.environ.get, _FILE_VARIABLES), "")
    file = os.environ.get(variable)
    try:
        context.load_verify_locations(file, os.environ.get("SSL_CERT_DIR") or None)
    except OSError as error:
        message = f"{variable} names no usable file of certificates: {error.strerror}"
        raise NetworkSettingsError(message) from None


def accept_company_authorities(context: ssl.SSLContext) -> None:
    """Verify as curl does. From 3.13 on, Python asks for extensions that many authorities lack."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN


def is_refused_certificate(error: BaseException | None) -> bool:
    """Whether an error comes from a certificate that is not trusted. Each system words it anew."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def system_authorities() -> list[str]:
    """Return the system's authorities and Python's own in PEM, for clients that need a list."""
    found = read_certificates(ssl.get_default_verify_paths().openssl_cafile)
    found += read_certificates(next(filter(os.path.isfile, SYSTEM_BUNDLES), None))
    if sys.platform == "win32":
        context = ssl.create_default_context()
        found += [ssl.DER_cert_to_PEM_cert(each).strip() for each in context.get_ca_certs(True)]
    if sys.platform == "darwin":
        found += keychain_authorities()
    return list(dict.fromkeys(found))


def keychain_authorities() -> list[str]:
    """Return what was added to a Mac's keychains, as far as macOS trusts it."""
    trusted = []
    with suppress(OSError, subprocess.TimeoutExpired), TemporaryDirectory() as folder:
        path = Path(folder, "certificate.pem")
        for certificate in _PEM.findall(_security("find-certificate", "-a", "-p").stdout):
            path.write_text(f"{certificate}\n")
            # -l lets it be an authority. -L and -R keep the check off the network.
            check = _security("verify-cert", "-l", "-L", "-R", "offline", "-p", "ssl", "-c", path)
            if check.returncode == 0:
                trusted.append(certificate)
    return trusted


def read_certificates(path: str | None) -> list[str]:
    """Return the certificates in a PEM file, or none if it cannot be read."""
    if not path:
        return []
    try:
        return _PEM.findall(Path(path).read_text("latin-1"))
    except OSError:
        return []


def _names_authorities() -> bool:
    return any(map(os.environ.get, (*_FILE_VARIABLES, "SSL_CERT_DIR")))


def _load_system_authorities(context: ssl.SSLContext) -> None:
    context.load_verify_locations(capath=ssl.get_default_verify_paths().openssl_capath)
    for certificate in system_authorities():
        with suppress(ssl.SSLError):  # One that OpenSSL cannot read must not cost all the others.
            context.load_verify_locations(cadata=certificate)


def _security(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [MAC_SECURITY, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="latin-1",
        timeout=_MAC_SECONDS,
    )
