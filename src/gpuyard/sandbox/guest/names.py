"""The gateway's name server, for a cloud whose hosts are too many for /etc/hosts.

It speaks DNS over TCP. It gives its own address for the cloud's names, and knows no others.
"""

import struct
from fnmatch import fnmatchcase
from socket import inet_aton
from socketserver import StreamRequestHandler

from gpuyard.sandbox.azure import HOSTS

_HEADER = struct.Struct("!2s5H")
_ANSWERED, _NO_SUCH_NAME = 0x8580, 0x8583
_ADDRESS = b"\x00\x01"


def answer(query: bytes, address: str) -> bytes:
    labels, at = [], _HEADER.size
    while at < len(query) and (length := query[at]):
        labels.append(query[at + 1 : at + 1 + length].decode("ascii", "replace").lower())
        at += 1 + length
    question, record = query[_HEADER.size : at + 5], b""
    known = any(fnmatchcase(".".join(labels), pattern) for pattern in HOSTS)
    if known and question[-4:-2] == _ADDRESS:
        # A pointer to the question's name, its type and class, its seconds, and its length.
        record = b"\xc0\x0c" + question[-4:] + struct.pack("!IH", 60, 4) + inet_aton(address)
    flags = _ANSWERED if known else _NO_SUCH_NAME
    return _HEADER.pack(query[:2], flags, 1, bool(record), 0, 0) + question + record


class Connection(StreamRequestHandler):
    timeout = 120
    disable_nagle_algorithm = True

    def handle(self) -> None:
        while length := int.from_bytes(self.rfile.read(2)):
            reply = answer(self.rfile.read(length), self.request.getsockname()[0])
            self.wfile.write(len(reply).to_bytes(2) + reply)
