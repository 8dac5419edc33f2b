"""The gateway's certificates, so that a node's own URLs and names of images work unchanged.

Their keys are no secret. Only sandbox nodes trust the one for the clouds' names, which cannot sign
another, and only their Docker trusts the authority for registries.
They are always the same, so a node's disk and the gateway agree with nothing stored.
"""

import functools
import ssl
from collections.abc import Iterable
from datetime import UTC, datetime
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gpuyard.sandbox import azure
from gpuyard.sandbox.guest.places import GOOGLE_HOSTS

_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
_AUTHORITY_KEY = Ed25519PrivateKey.from_private_bytes(bytes([1] * 32))
_NAME = x509.Name.from_rfc4514_string("CN=gpuyard sandbox")
_AUTHORITY = x509.Name.from_rfc4514_string("CN=gpuyard sandbox registries")
_START, _END = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)


@functools.cache
def certificate() -> str:
    return _signed(_for_hosts(_NAME, (*GOOGLE_HOSTS, *azure.HOSTS)), _KEY)


@functools.cache
def registry_authority() -> str:
    key = _AUTHORITY_KEY.public_key()
    draft = x509.CertificateBuilder(_AUTHORITY, _AUTHORITY, key, 1, _START, _END)
    draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
    return _signed(draft, _AUTHORITY_KEY)


def server_context() -> ssl.SSLContext:
    return _context(certificate())


@functools.lru_cache
def registry_context(host: str) -> ssl.SSLContext:
    return _context(_signed(_for_hosts(_AUTHORITY, [host]), _AUTHORITY_KEY))


def _for_hosts(issuer: x509.Name, hosts: Iterable[str]) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder(issuer, _NAME, _KEY.public_key(), 1, _START, _END)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
    )


def _signed(draft: x509.CertificateBuilder, key: Ed25519PrivateKey) -> str:
    return draft.sign(key, None).public_bytes(Encoding.PEM).decode()


def _context(certificate: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    key = _KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    with NamedTemporaryFile(buffering=0) as file:  # `ssl` reads only files
        file.write(key + certificate.encode())
        context.load_cert_chain(file.name)
    return context
