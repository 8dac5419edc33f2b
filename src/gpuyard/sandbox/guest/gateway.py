"""Passes nodes' requests to the emulator, each marked with the machine that sent it.

It decides nothing: the emulator holds a marked request to that machine's identity.
"""

import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from socket import socket
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from gpuyard import log
from gpuyard.sandbox.guest import names, tls
from gpuyard.sandbox.guest.places import (
    DNS_PORT,
    GOOGLE_HOSTS,
    METADATA_PORT,
    REGISTRY_PORT,
    TLS_PORT,
)
from gpuyard.sandbox.guest.registry_proxy import RegistryProxy
from gpuyard.sandbox.machines import MACHINE_HEADER, METADATA_HEADER

POLL_SECONDS = 0.25
_NOT_PASSED_ON = re.compile(r"connection|expect|transfer-encoding|x.gpuyard.*", re.IGNORECASE)


@dataclass(frozen=True)
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes


def _refusal(status: int, why: str) -> Answer:
    body = f"the sandbox's gateway: {why}\n".encode()
    return Answer(status, {"Content-Length": str(len(body))}, body)


class Gateway:
    def __init__(
        self,
        cloud: str,
        url: str,
        machine_at: Callable[[str], str | None],
        registry_for: Callable[[str], int | None],
    ) -> None:
        self._cloud = cloud
        self._emulator_port = int(url.rpartition(":")[2])
        self._machine_at = machine_at
        self._stopped = threading.Event()
        self.registries = RegistryProxy(self._emulator_port, machine_at, registry_for)

    def start(self, listeners: Mapping[int, socket]) -> Callable[[], None]:
        servers = [_Server(self, port, listener) for port, listener in listeners.items()]
        for server in servers:
            threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()

        def stop() -> None:
            self._stopped.set()
            for server in servers:
                server.shutdown()

        return stop

    def answer(self, port: int, call: BaseHTTPRequestHandler) -> Answer:
        if not (machine := self._machine_at(call.client_address[0])):
            return _refusal(403, "no machine has this address")
        if not call.path.startswith("/"):
            return _refusal(403, "it is no proxy")
        length = call.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in call.headers or not length.isdecimal():
            return _refusal(411, "a request needs a Content-Length")
        body, path = call.rfile.read(int(length)), call.path
        headers = {k: v for k, v in call.headers.items() if not _NOT_PASSED_ON.fullmatch(k)}
        headers[MACHINE_HEADER] = machine
        if port == METADATA_PORT:
            headers[METADATA_HEADER] = "1"
        elif (host := call.headers.get("Host", "")) in GOOGLE_HOSTS and re.match(r"/v\d+/", path):
            path = f"/{host.partition('.')[0]}{path}"  # the emulator has all APIs on one host

        def ask() -> Answer:
            return self._ask(call.command, path, headers, body)

        query = dict(parse_qsl(urlsplit(path).query))
        waits = self._cloud == "gcp" and query.get("wait_for_change", "").lower() == "true"
        return self._after_change(ask, query) if port == METADATA_PORT and waits else ask()

    def _ask(self, verb: str, path: str, headers: dict[str, str], body: bytes) -> Answer:
        try:
            with closing(HTTPConnection("127.0.0.1", self._emulator_port, timeout=120)) as link:
                link.request(verb, path, body or None, headers)
                got = link.getresponse()
                kept = {k: v for k, v in got.getheaders() if not _NOT_PASSED_ON.fullmatch(k)}
                return Answer(got.status, kept, got.read())
        except (OSError, HTTPException) as error:
            return _refusal(502, f"the emulator does not answer ({error})")

    def _after_change(self, ask: Callable[[], Answer], query: Mapping[str, str]) -> Answer:
        """Google's long poll. It waits here, since the emulator serves one call at a time."""
        answer, limit = ask(), query.get("timeout_sec", "")
        known = query.get("last_etag") or answer.headers.get("ETag")
        end = time.monotonic() + (int(limit) if limit.isdecimal() else float("inf"))
        while answer.status == 200 and answer.headers.get("ETag") == known:
            if time.monotonic() >= end or self._stopped.wait(POLL_SECONDS):
                break
            answer = ask()
        return answer


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, gateway: Gateway, port: int, listener: socket) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.gateway, self.port = listener, gateway, port
        self._tls = tls.server_context() if port == TLS_PORT else None

    def finish_request(self, request: Any, client_address: Any) -> None:
        with (
            log.ignoring(OSError, why="a node may lose power at any time"),
            self._tls.wrap_socket(request, server_side=True) if self._tls else request as link,
        ):
            others: dict[int, Callable[..., object]] = {
                REGISTRY_PORT: self.gateway.registries.serve,
                DNS_PORT: names.Connection,
            }
            others.get(self.port, _Handler)(link, client_address, self)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"  # which answers an upload's `Expect: 100-continue`
    timeout = 120

    def do_GET(self) -> None:
        answer = self.server.gateway.answer(self.server.port, self)
        self.send_response_only(answer.status)
        for name, value in (answer.headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    do_DELETE = do_HEAD = do_PATCH = do_POST = do_PUT = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A node's bad request is told to the node."""
