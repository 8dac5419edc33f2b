"""What OpenTofu believes exists. It is read and restored through OpenTofu, wherever it is kept."""

import json
import time
from pathlib import Path

from gpuyard import files
from gpuyard.engine import StateEntry
from gpuyard.tofu.runner import Tofu

LOCAL_FILE = "terraform.tfstate"
BACKUP_FILE = "state-backup.json"


def read(tofu: Tofu) -> list[StateEntry]:
    """The state's resources. A state that has any also becomes the backup."""
    text = tofu.plain("state", "pull", private=True)
    document = json.JSONDecoder().raw_decode(text, text.index("{"))[0] if "{" in text else {}
    entries = [
        StateEntry(
            f"{resource['type']}.{resource['name']}",
            instance["attributes"].get("id", ""),
            instance.get("status") == "tainted",
            tuple(instance.get("dependencies", ())),
        )
        for resource in document.get("resources") or ()
        if resource["mode"] == "managed"
        for instance in resource["instances"]
    ]
    if entries:
        files.write_json(tofu.folder / BACKUP_FILE, document)
    return entries


def restore(tofu: Tofu) -> list[StateEntry]:
    """Fill an empty state from the backup, if there is a sound one. It may be out of date."""
    if not _sound(tofu.folder / BACKUP_FILE):
        return []
    tofu.plain("state", "push", "-force", BACKUP_FILE)
    return read(tofu)


def set_aside_if_damaged(folder: Path) -> Path | None:
    """OpenTofu rewrites a local state in place, and does nothing at all with half of one."""
    path = folder / LOCAL_FILE
    if not path.exists() or not path.stat().st_size or _sound(path):
        return None
    return path.rename(folder / f"{LOCAL_FILE}.damaged-{int(time.time())}")


def _sound(path: Path) -> bool:
    try:
        return "version" in json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, TypeError):
        return False
