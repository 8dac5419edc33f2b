"""A user of the test cloud: an ordinary member of a project that starts empty."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

import gpuyard
from gpuyard import files
from gpuyard.clouds.openstack.live.account import OpenStackAccount
from gpuyard.provider.account import Target
from tests.system.openstack import plane

SOURCE = Path(gpuyard.__file__).parents[1]
EXAMPLE = Path(__file__).parents[3] / "examples" / "openstack-training.yaml"


class Member:
    def __init__(self, cloud, folder):
        self.cloud, self.folder = cloud, folder
        self.name = cloud.add_member()
        self.sdk = plane.connect(self.name)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "PYTHONPATH": str(SOURCE),
            "GPUYARD_HOME": str(folder / "store"),
            "GPUYARD_CACHE": str(files.cache()),
            "COLUMNS": "200",
        }

    def use_clouds_yaml(self, **entry):
        """In the working directory, which is not the one that OpenTofu runs in."""
        entry = {"auth": plane.login(self.name), "region_name": "RegionOne"} | entry
        entry = {key: value for key, value in entry.items() if value}
        (self.folder / "clouds.yaml").write_text(json.dumps({"clouds": {"research": entry}}))

    def use_variables(self, auth=None, **more):
        settings = (auth or plane.login(self.name)) | more
        self.env |= {f"OS_{key.upper()}": value for key, value in settings.items()}

    def application_credential(self):
        """The `auth` part of the clouds.yaml that Horizon offers with a new credential."""
        made = self.sdk.identity.create_application_credential(self.sdk.current_user_id, "gpuyard")
        return {
            "auth_url": plane.services.IDENTITY,
            "application_credential_id": made.id,
            "application_credential_secret": made.secret,
        }

    def gpuyard(self, *arguments, expect=0):
        if arguments[0] in ("up", "replace"):  # this hypervisor boots nothing, so no SSH answers
            arguments = (*arguments, "--no-wait")
        done = subprocess.run(
            [sys.executable, "-m", "gpuyard", *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    def servers(self):
        return {server.metadata["gpuyard-node"]: server for server in self.sdk.compute.servers()}

    def gpus(self):
        return self.cloud.gpus_in_use(self.sdk.current_project_id)

    def belongings(self):
        """All that the project holds, whoever made it. Kinds of which it has none are left out."""
        compute, network, manila = self.sdk.compute, self.sdk.network, self.sdk.shared_file_system
        ours = {"project_id": self.sdk.current_project_id}
        found = {
            "server": compute.servers(),
            "key pair": compute.keypairs(),
            "server group": compute.server_groups(),
            "volume": self.sdk.block_storage.volumes(),
            "share": manila.shares(),
            "share network": manila.share_networks(),
            "floating IP": network.ips(**ours),
            "port": network.ports(**ours),
            "router": network.routers(**ours),
            "subnet": network.subnets(**ours),
            "network": network.networks(**ours),
            # Neutron itself makes the default group.
            "security group": (g for g in network.security_groups(**ours) if g.name != "default"),
        }
        return {kind: items for kind, listing in found.items() if (items := list(listing))}

    def write_spec(self, pool=None, **keys):
        """The example, with `pool` and `keys` laid over it. None removes a key."""
        spec = YAML(typ="safe").load(EXAMPLE) | keys
        spec["pools"]["train"] |= pool or {}
        (self.folder / "spec.yaml").write_text(json.dumps(spec, indent=1))
        return "spec.yaml"

    def json(self, *arguments, expect=0):
        return json.loads(self.gpuyard(*arguments, "--json", expect=expect).stdout)

    def leftovers(self, cluster_id):
        """What gpuyard itself finds, signed in as this member."""
        account = OpenStackAccount(Target("RegionOne"))
        account._sdk = self.sdk
        return account.leftovers(cluster_id)
