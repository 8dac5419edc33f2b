"""Writes cloud-init's YAML so that each byte of a file arrives as it was given.

The document is ASCII whatever it carries, because OpenTofu normalises Unicode in its strings.
It is written here, not by a YAML library, because parts of it are not known until `apply`.
"""

import base64
import gzip
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from gpuyard.errors import GpuyardError
from gpuyard.graph import Text, join

INDENT = "    "
# What a literal block keeps: plain lines, the first of which sets the indentation.
FITS_BLOCK = re.compile(r"[!-~][ -~\t\n]*")
ESCAPES = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}


@dataclass(frozen=True)
class File:
    path: str
    content: str | tuple[Text, ...]
    """Any text; or plain lines, left as they are so that an engine can fill in their references."""
    executable: bool = False
    packed: bool = False
    """Compressed in user data, where people then cannot read it."""


def document(
    user: str, public_keys: Sequence[str], files: Sequence[File], commands: Sequence[str] = ()
) -> Text:
    lines = [
        "#cloud-config",
        "users:",
        "- default",
        f"- name: {quoted(user)}",
        "  shell: /bin/bash",
        "  sudo: ALL=(ALL) NOPASSWD:ALL",
    ]
    if public_keys:
        lines += ["  ssh_authorized_keys:", *(f"  - {quoted(key)}" for key in public_keys)]
    if commands:
        lines += ["runcmd:", *(f"- {quoted(command)}" for command in commands)]
    return join("\n".join(lines), "\nwrite_files:\n", *map(_entry, files))


def _entry(file: File) -> Text:
    head = f"- path: {file.path}\n" + ("  permissions: '0755'\n" if file.executable else "")
    if not isinstance(file.content, str):
        parts = (part for line in file.content for part in (INDENT, line, "\n"))
        return join(head, "  content: |\n", *parts)
    if file.packed:
        return f"{head}  encoding: gz+b64\n  content: {_packed(file.content)}\n"
    return f"{head}  content: {_block(file.content) or quoted(file.content)}\n"


@lru_cache(maxsize=32)
def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


def quoted(text: str) -> str:
    return '"' + re.sub(r'[^ -~]|["\\]', lambda found: _escape(found[0]), text) + '"'


def _escape(character: str) -> str:
    code = ord(character)
    if 0xD800 <= code <= 0xDFFF:
        raise GpuyardError(
            f"U+{code:04X} is half of a surrogate pair, so no file on a node can hold it",
            "write the character itself",
        )
    return ESCAPES.get(character) or (f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}")


def _block(text: str) -> str | None:
    # Blank space at the end would not survive a cloud or an engine that trims the document.
    body = text.removesuffix("\n")
    if not FITS_BLOCK.fullmatch(body) or body[-1].isspace():
        return None
    lines = (INDENT + line if line else "" for line in body.split("\n"))
    return "\n".join(["|-" if body == text else "|", *lines])
