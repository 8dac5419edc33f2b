"""Where gpuyard keeps things on this machine, and how it writes them."""

import json
import os
import tempfile
from pathlib import Path

import platformdirs


def home() -> Path:
    """The store: records, state and generated keys."""
    return _folder("GPUYARD_HOME") or platformdirs.user_data_path("gpuyard")


CACHE_VARIABLES = ("GPUYARD_CACHE", "XDG_CACHE_HOME", "HOME")
"""All that `cache` reads, for those who remember its answer."""


def cache() -> Path:
    """Downloads that can be fetched again."""
    return _folder("GPUYARD_CACHE") or platformdirs.user_cache_path("gpuyard")


def sandbox_by_default() -> bool:
    """Anything but a clear no counts, since the mistake that costs money is the other one."""
    return os.environ.get("GPUYARD_SANDBOX", "").strip().lower() not in (
        "",
        "0",
        "false",
        "no",
        "off",
    )


def _folder(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def private_folder(path: Path) -> Path:
    """Make `path` and its missing parents, for this user alone."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_text(path: Path, text: str, mode: int = 0o600) -> None:
    """Replace `path` in one step, so that a crash leaves the old text or the new."""
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fchmod(handle, mode)
            os.fsync(handle)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def as_json(document: object) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def write_json(path: Path, document: object, mode: int = 0o600) -> None:
    write_text(path, as_json(document), mode)
