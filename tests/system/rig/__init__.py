"""A sandbox of a test's own, whose nodes boot. Commands run as a user runs them.

    with Rig(tmp_path, "aws", python=True) as rig:
        rig.up(rig.spec(setup="touch ~/done"))
        [first, second] = rig.cloud.nodes()      # as the cloud's own API lists them
        rig.on(first, "hostname")                # over OpenSSH, through the jump host
        rig.gpuyard("run", "lab", "--", f"{PYTHON_BIN}/torchrun", "train.py")

With `registry=True`, nodes can pull what `rig.registry.publish(name)` has published.
`tests/system/rig/fixtures.py` has it as fixtures, for each cloud.
"""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tests.serving.helpers import SECRETS
from tests.support import ROOT
from tests.system.rig import clouds
from tests.system.rig.registry import Registry

PYTHON_BIN = Path(sys.executable).parent
"""With `python=True`, nodes have this folder's `python` and `torchrun`, at the same path."""
PLACES = {
    "aws": ("us-east-1", "g5.xlarge"),
    "azure": ("eastus", "Standard_NC4as_T4_v3"),
    "gcp": ("us-central1", "g2-standard-4"),
}


def eventually(check, seconds=240):
    """The first true result of `check`. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.5)
    return result


class Rig:
    def __init__(self, folder, cloud, python=False, prefix=(), registry=False):
        """`prefix` is a command that runs each of ours, such as one that changes the user."""
        self.folder, self.cloud_name, self.prefix = Path(folder), cloud, list(prefix)
        self.servers = self.folder / "servers"
        self.env = {
            "GPUYARD_HOME": str(self.folder / "home"),
            "GPUYARD_SANDBOX": "1",
            "GPUYARD_SANDBOX_SERVERS": str(self.servers),
            "PYTHONPATH": str(ROOT / "src"),
        }
        if python:
            # Debian's own Python is on the nodes already.
            self.env["GPUYARD_SANDBOX_FOLDERS"] = ":".join({sys.prefix, sys.base_prefix} - {"/usr"})
        self.cloud = clouds.BY_NAME[cloud](lambda: self.emulator()["url"])
        self.registry = Registry(self.folder / "registry", self.env) if registry else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.gpuyard("sandbox", "stop")
        finally:
            if self.registry:
                self.registry.close()

    def spec(self, name="lab", top=None, others=None, **pool):
        """Write a spec whose pool `train` has two nodes, unless `pool` says otherwise.

        `others` has more pools, by name.
        """
        region, machine = PLACES[self.cloud_name]
        pools = {"train": {"nodes": 2, **pool}, **(others or {})}
        pools = {name: {"machine": machine, **keys} for name, keys in pools.items()}
        document = {"name": name, "cloud": self.cloud_name, "region": region, "pools": pools}
        path = self.folder / f"{name}.yaml"
        path.write_text(json.dumps(document | (top or {})))
        return path

    def autoscaled(self, least, most):
        """The keys of such a pool. Azure has no default measure."""
        measure = {"scale_on": {"cpu": 70}} if self.cloud_name == "azure" else {}
        return {"nodes": {"min": least, "max": most}, **measure}

    def smallest(self, name="lab", top=None, **pool):
        """The spec that is the least work to boot: one static node, and no jump host."""
        access = {"via": "direct", "ssh_from": "10.0.0.0/8"}
        return self.spec(name, {"access": access, **(top or {})}, nodes=1, group="static", **pool)

    def secret(self, name, value):
        """Store it. Returns what a spec calls it."""
        reference = SECRETS[self.cloud_name].format(name)
        self.gpuyard("sandbox", "secret", reference, "--cloud", self.cloud_name, input=value)
        return reference

    def up(self, spec, *flags, code=0):
        return self.gpuyard("up", spec, "--boot", "--yes", *flags, code=code)

    def gpuyard(self, *arguments, code=0, person=None, input=""):
        """A `person` is a colleague: the same sandbox, and a store of their own."""
        home = {"GPUYARD_HOME": str(self.folder / person)} if person else {}
        done = self.run([sys.executable, "-m", "gpuyard", *arguments], input, **home)
        assert done.returncode == code, done.stdout + done.stderr + self._log()
        # A job's lines start with its node. torchrun may print one at its exit, and still succeed.
        assert not re.search(r"^(?!\[).*Traceback", done.stderr, re.MULTILINE), done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.gpuyard(*arguments, "--json", **options).stdout)

    def run(self, argv, input="", **env):
        return subprocess.run(
            [*self.prefix, *map(str, argv)],
            env=os.environ | self.env | env,
            cwd=self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=1200,
        )

    @contextmanager
    def in_process(self):
        """Meanwhile, the Python API works on this sandbox."""
        with mock.patch.dict(os.environ, self.env):
            yield

    def on(self, machine, command, cluster="lab", check=True, input=""):
        """What a shell line prints on a machine. Without `check`, None if it fails."""
        config = self.folder / f"{cluster}.ssh"
        if not config.exists() or f"HostKeyAlias {machine.id}\n" not in config.read_text():
            config.write_text(self.gpuyard("ssh-config", cluster).stdout)
        [block] = [
            one for one in config.read_text().split("\n\n") if f"Alias {machine.id}\n" in one
        ]
        options = ["-oBatchMode=yes", "-oConnectTimeout=20", "-oLogLevel=ERROR"]
        # By name, since ProxyJump passes the path on with no quotes.
        done = self.run(["ssh", "-F", config.name, *options, block.split()[1], command], input)
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return None if done.returncode else done.stdout.strip()

    def boot_id(self, machine):
        """It differs after each boot. None unless the node answers and is ready."""
        ready = """grep -q '"ready"' /run/gpuyard/status.json"""
        return self.on(machine, f"{ready} && cat /proc/sys/kernel/random/boot_id", check=False)

    def boot_result(self, machine):
        """The node's status, once it is ready or has failed."""
        ended = """grep -E '"state": "(ready|failed)"' /run/gpuyard/status.json"""
        return json.loads(eventually(lambda: self.on(machine, ended, check=False)))

    def rerun_boot(self, machine):
        """Our steps run again, with no reboot. Returns the node's status at their end."""
        self.on(machine, "sudo rm /run/gpuyard/status.json && sudo systemctl restart gpuyard-boot")
        return self.boot_result(machine)

    def reboot(self, machine, act=None):
        """Wait until it is ready in a new boot. By default the cloud's API reboots it."""
        before = self.boot_id(machine)
        assert before
        (act or self.cloud.reboot)(machine)
        eventually(lambda: self.boot_id(machine) not in (None, before))

    def emulator(self):
        return json.loads((self.servers / f"{self.cloud_name}.json").read_text())

    def supervisor(self):
        return json.loads((self.nodes_folder / "supervisor.json").read_text())

    @property
    def nodes_folder(self):
        return self.servers / f"{self.cloud_name}.nodes"

    def _log(self):
        log = self.nodes_folder / "supervisor.log"
        return f"\nThe supervisor's log:\n{log.read_text()[-3000:]}" if log.exists() else ""
