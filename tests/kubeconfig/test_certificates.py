"""Certificates of an authority from before Python 3.13's strict checks, and client certificates."""

import asyncio
import json
import ssl
from datetime import UTC, datetime

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from reminders.delivery.tls_contexts import TlsContexts
from reminders.kube.client import login as login_module
from reminders.kube.client.api import KubeClient, KubeError
from reminders.protocol.tls import client_context
from testbed import REPOSITORY

PEM = serialization.Encoding.PEM


@pytest.fixture
def authority(tmp_path):
    """It has no key usage, and its constraints are not critical. Its certificate is in ca.crt."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=kubernetes")
    life = datetime(2000, 1, 1, tzinfo=UTC), datetime(2999, 1, 1, tzinfo=UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *life)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(PEM)
    )
    (tmp_path / "ca.crt").write_bytes(certificate)
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return trustme.CA.from_pem(certificate, private)


@pytest.fixture
async def server(authority):
    """It answers with the name in the client's certificate, unless that is among its `revoked`."""

    async def answer(request):
        certificate = request.transport.get_extra_info("peercert")
        name = certificate["subjectAltName"][0][1] if certificate else None
        return web.json_response(name, status=401 if name in server.revoked else 200)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_OPTIONAL
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    server = RawTestServer(answer)
    server.revoked = set()
    await server.start_server(ssl=tls)
    yield server
    await server.close()


@pytest.fixture
def client(server, write):
    def client(user=(), **at):
        at = {"server": str(server.make_url("")), "certificate-authority": "ca.crt"} | at
        return KubeClient(kubeconfig=str(write(at=at, user=user)))

    return client


async def handshake(server, tls):
    _, writer = await asyncio.open_connection(server.host, server.port, ssl=tls)
    writer.close()


async def test_an_old_authority_is_trusted(server, client, tmp_path):
    strict = ssl.create_default_context(cafile=(file := tmp_path / "ca.crt"))
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with pytest.raises(ssl.SSLCertVerificationError):
        await handshake(server, strict)

    async with client() as kube:
        assert await kube.request("GET", "/") == b"null"
    await handshake(server, client_context(cafile=file))
    await handshake(server, await TlsContexts().trusting(file.read_text(), "shop"))


def test_no_other_context_verifies_a_server():
    sources = (REPOSITORY / "operator").rglob("*.py")
    makers = {file.name for file in sources if "ssl.create_default_context" in file.read_text()}
    assert makers == {"tls.py", "listener.py", "resource.py"}, "the last two serve, and check a bundle's form"


async def test_another_authority_is_refused_unless_the_kubeconfig_skips_the_check(client, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    async with client() as kube:
        with pytest.raises(KubeError, match="certificate verify failed"):
            await kube.request("GET", "/")
    async with client(**{"certificate-authority": None, "insecure-skip-tls-verify": True}) as kube:
        assert await kube.request("GET", "/") == b"null"


async def test_a_plugins_certificate_is_used_and_renewed(authority, server, client, tmp_path, monkeypatch):
    def issue(name):
        issued = authority.issue_cert(name)
        status = {
            "clientCertificateData": issued.cert_chain_pems[0].bytes().decode(),
            "clientKeyData": issued.private_key_pem.bytes().decode(),
        }
        reply.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    monkeypatch.setattr(login_module, "_LIFE_IF_STALE", 0)
    reply, version = tmp_path / "reply", "client.authentication.k8s.io/v1beta1"
    issue("first")
    async with client(
        {"token": None, "exec": {"apiVersion": version, "command": "cat", "args": [str(reply)]}}
    ) as kube:
        assert await asyncio.gather(*(kube.request("GET", "/") for _ in range(3))) == [b'"first"'] * 3
        issue("second")
        server.revoked.add("first")
        assert await kube.request("GET", "/") == b'"second"'
