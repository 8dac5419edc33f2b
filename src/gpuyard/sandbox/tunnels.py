"""TLS on an emulator's own port, for clients that speak nothing else.

A client may start TLS at once, or use the port as its proxy and CONNECT to one of the cloud's real
names. The emulator answers both itself. The key is new for each server, and signs nothing else.
"""

import socket
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from ipaddress import IPv4Address
from pathlib import Path
from tempfile import NamedTemporaryFile
from wsgiref.types import WSGIEnvironment

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from werkzeug.serving import WSGIRequestHandler

from gpuyard import files, log

_HANDSHAKE = b"\x16"


def handler(hosts: Sequence[str], trusted: Path) -> type[WSGIRequestHandler]:
    """Writes the certificates that a client must trust to `trusted`."""
    context = _context(hosts, trusted)

    class Handler(WSGIRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with log.ignoring(OSError, why="a client may hang up, or distrust the certificate"):
                if self.request.recv(1, socket.MSG_PEEK) == _HANDSHAKE:
                    self._handle_tls()
                else:
                    super().handle()

        def do_CONNECT(self) -> None:
            host = self.path.lower().removesuffix(":443")
            if not any(fnmatchcase(host, pattern) for pattern in hosts):
                self.run_wsgi()  # which refuses it
                return
            self.send_response_only(200)
            self.end_headers()
            self._handle_tls()

        def make_environ(self) -> WSGIEnvironment:
            scheme = "https" if isinstance(self.request, ssl.SSLSocket) else "http"
            return super().make_environ() | {"wsgi.url_scheme": scheme}

        def _handle_tls(self) -> None:
            self.finish()
            with context.wrap_socket(self.request, server_side=True) as self.request:
                self.setup()
                self.handle_one_request()
            self.close_connection = True

    return Handler


def _context(hosts: Sequence[str], trusted: Path) -> ssl.SSLContext:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=gpuyard sandbox emulator")
    names = [x509.IPAddress(IPv4Address("127.0.0.1")), *map(x509.DNSName, hosts)]
    span = now - timedelta(days=1), now + timedelta(days=365)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *span)
        .add_extension(x509.SubjectAlternativeName(names), False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
        .sign(key, SHA256())
        .public_bytes(Encoding.PEM)
    )
    # With this machine's own, or a shell after `sandbox env` could download nothing.
    usual = ssl.get_default_verify_paths().cafile
    others = Path(usual).read_text("utf-8", "replace") if usual else ""
    files.write_text(trusted, certificate.decode() + others, 0o644)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with NamedTemporaryFile(buffering=0) as file:  # `ssl` reads only files
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(certificate)
        context.load_cert_chain(file.name)
    return context
