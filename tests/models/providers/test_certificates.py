"""A company's own certificate authority, named in a variable or added to the system's store."""

import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from relaycli import ModelInvocationError, UsageError
from relaycli.core.plumbing import certificates
from relaycli.recorder.transport.authority import Authority, clients_trust
from tests.support.command import relay
from tests.support.upstream import Upstream

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


@pytest.fixture
def gateway():
    """A server whose authority, in `ca.pem`, lacks the extensions that Python 3.13 asks for."""
    Path("ca.cnf").write_text(
        "[req]\ndistinguished_name=d\nx509_extensions=e\n[d]\n[e]\nbasicConstraints=CA:TRUE\n"
    )
    Path("host.cnf").write_text("subjectAltName=DNS:localhost\n")
    for command in (
        f"req -x509 -config ca.cnf {NEW_KEY} -keyout ca.key -out ca.pem -subj /CN=Office",
        f"req -config ca.cnf {NEW_KEY} -keyout host.key -out host.csr -subj /CN=gateway",
        "x509 -req -in host.csr -CA ca.pem -CAkey ca.key -set_serial 2 -extfile host.cnf -out host",
    ):
        subprocess.run(["openssl", *command.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("host", "host.key")
    server = Upstream()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.profile = {"base_url": f"https://localhost:{server.server_port}/v1"}
    with server:
        yield server


@pytest.fixture
def in_the_systems_store(gateway, monkeypatch):
    """The store is not where Python's own is."""
    monkeypatch.setattr(certificates, "SYSTEM_BUNDLES", ("missing.pem", "ca.pem"))


def shake_hands(context, server):
    with socket.create_connection(server.server_address) as connection:
        context.wrap_socket(connection, server_hostname="localhost").close()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_an_authority_that_a_variable_names(ask, gateway, monkeypatch, variable):
    with pytest.raises(ModelInvocationError, match="name its certificate in SSL_CERT_FILE"):
        await ask("openai:a", profile=gateway.profile)
    monkeypatch.setenv(variable, "missing.pem")
    with pytest.raises(UsageError, match=f"{variable} names no usable file"):
        await ask("openai:b", profile=gateway.profile)
    monkeypatch.setenv(variable, "ca.pem")
    assert (await ask("openai:c", profile=gateway.profile)).text == "Hello."


@pytest.mark.parametrize("target", ["litellm:openai/m", "google:gemini-2.5-flash"])
def test_litellm_trusts_the_same(gateway, target):
    command = "run", "ask", "hi", "-m", target, "--base-url", gateway.profile["base_url"]
    assert relay(*command, env={"CURL_CA_BUNDLE": "ca.pem"}).stdout == "Hello.\n"


@pytest.mark.usefixtures("in_the_systems_store")
async def test_an_authority_in_the_systems_store(ask, gateway, monkeypatch):
    assert (await ask("openai:a", profile=gateway.profile)).text == "Hello."
    trustme.CA().cert_pem.write_to_path("other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "other.pem")
    with pytest.raises(ModelInvocationError, match="CERTIFICATE_VERIFY_FAILED"):
        await ask("openai:b", profile=gateway.profile)


@pytest.mark.usefixtures("in_the_systems_store")
def test_the_recorder_and_its_programs_trust_the_systems_store(gateway):
    shake_hands(clients_trust({}), gateway)
    programs = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    programs.load_verify_locations(Authority().trust_variables(Path(), {})["SSL_CERT_FILE"])
    shake_hands(programs, gateway)


def test_a_models_download_trusts_the_same(gateway):
    pytest.importorskip("huggingface_hub")
    hub = gateway.profile["base_url"].removesuffix("/v1")
    variables = {"HF_ENDPOINT": hub, "HF_HUB_OFFLINE": "0", "CURL_CA_BUNDLE": "ca.pem"}
    done = relay("run", "ask", "hi", "-m", "local:team/model", env=variables, exits=None)
    assert "Hugging Face answered" in done.stderr


def test_of_a_macs_keychains_only_what_it_trusts_is_taken(monkeypatch):
    trusted, distrusted = (trustme.CA().cert_pem.bytes().decode() for _ in range(2))
    Path("security").write_text(f"""#!{sys.executable}
import sys
if sys.argv[1] == "find-certificate":
    print({distrusted + trusted!r})
else:
    sys.exit(open(sys.argv[sys.argv.index("-c") + 1]).read() != {trusted!r})
""")
    Path("security").chmod(0o700)
    monkeypatch.setattr(certificates, "MAC_SECURITY", "./security")
    assert certificates.keychain_authorities() == [trusted.strip()]
