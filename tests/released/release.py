"""The released commit's own code, and the files that it produced."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "bcee386"
ROOT = Path(__file__).parents[2]
PINS = Path(__file__).parent / "pins"


def pinned(name):
    return json.loads((PINS / name).read_text(encoding="utf-8"))


def in_git():
    """A source archive or a shallow clone lacks the commit."""
    command = ["git", "-C", ROOT, "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


class Release:
    """Unpacked into `folder`, with its own test helpers, which match its modules."""

    def __init__(self, folder):
        self.folder = folder
        command = ["git", "-C", ROOT, "archive", COMMIT, "src", "tests", "examples"]
        archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(folder, filter="data")
        found = self.python("-c", "import gpuyard; print(gpuyard.__file__)")
        assert found.startswith(str(folder)), f"{found} is not the release"

    def python(self, *arguments):
        path = os.pathsep.join(map(str, [self.folder / "src", self.folder, ROOT]))
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
