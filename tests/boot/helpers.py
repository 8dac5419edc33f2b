"""A cluster for each cloud, and a gpuyard whose boot scripts have been edited."""

import base64
import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gpuyard
from tests.released import specs

ID = "0123456789ab"
EDIT = ": an edit that does nothing"
LONG_SETUP = "".join(f"echo {n} '${{x}} %{{y}} e\u0301' >~/last\n" for n in range(1000)) + "# END\n"


def cluster(cloud, **settings):
    """A static pool, a managed one where the cloud has those, and a file system."""
    pool = specs.MACHINES[cloud] | settings
    pools = {"dev": pool | specs.STATIC} | ({} if cloud == "openstack" else {"train": pool})
    return specs.spec(cloud, pools=pools, storage={"data": specs.NFS[cloud]})


def steps_in(user_data):
    packed = re.search(r"encoding: gz\+b64\n  content: (\S+)", user_data)[1]
    return gzip.decompress(base64.b64decode(packed)).decode()


def moved(script, root):
    """With the node's own folders under `root`."""
    return re.sub(r"/(etc|run|var/lib|var/log)/(?=gpuyard|systemd)", rf"{root}\g<0>", script)


def installed(installer, root):
    """The files that a boot object writes."""
    subprocess.run(["bash"], input=moved(installer, root).encode(), check=True)
    return {
        f"/{path.relative_to(root)}": path.read_text().replace(str(root), "")
        for path in root.rglob("*")
        if path.is_file()
    }


class Edited:
    """A copy of the package, with a line more in a step, in each cloud's hooks and in a unit."""

    def __init__(self, folder):
        self.folder = folder
        self.package = shutil.copytree(Path(gpuyard.__file__).parent, folder / "gpuyard")
        self.replace("node/steps/core.sh", "begin_boot() {\n", f"begin_boot() {{\n    {EDIT}\n")
        self.replace("node/files/gpuyard-boot.service", "[Service]\n", "[Service]\nNice=0\n")
        for hooks in self.package.glob("clouds/*/node.sh"):
            self.replace(hooks, "\nlocal_disks() {\n", f"\nlocal_disks() {{\n    {EDIT}\n")

    def replace(self, path, old, new):
        text = (self.package / path).read_text()
        assert old in text
        (self.package / path).write_text(text.replace(old, new))

    def python(self, *arguments, input=None):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(self.folder)},
            input=input or "",
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def gpuyard(self, *arguments):
        return self.python("-m", "gpuyard", *arguments)
