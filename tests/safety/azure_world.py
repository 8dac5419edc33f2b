"""Azure, as `worlds.py` has the others. It is apart since the release's tests use all of those."""

from collections import Counter

from tests.azure.sdk import Subscription
from tests.safety.worlds import ACCESS, near


class Azure:
    name, region = "azure", "eastus"

    def __init__(self):
        self.azure = Subscription()
        # The emulator makes the user's own account when it is first looked for.
        query = "resourceType eq 'Microsoft.Storage/storageAccounts' and name eq 'results'"
        assert list(self.azure.resources.resources.list(filter=query))

    def spec(self, name="lab", **keys):
        pools = {
            "herd": {"machine": "NC4as_T4_v3", "nodes": 2},
            "pets": {"machine": "NC4as_T4_v3", "nodes": 1, "group": "static"},
        }
        storage = {
            "fast": {"type": "lustre", "size": 4096},
            "data": {"type": "nfs", "size": 1024},
            "out": {"type": "bucket", "url": "az://results/runs", "access": "write"},
        }
        place = {"name": name, "cloud": "azure", "region": self.region, "zone": "1"}
        return place | {"pools": pools, "storage": storage, "access": ACCESS} | keys

    def everything(self):
        return self.azure.everything() | self.azure.stored()

    def file_systems(self, ids):
        """With what tells one that is made anew, under the same name."""
        accounts = [one for one in self.azure.storage.storage_accounts.list() if one.id in ids]
        lustre = [one for one in self.azure.lustre.list() if one.id in ids]
        return {(one.id, one.creation_time) for one in accounts} | {
            (one.id, one.client_info.mgs_address) for one in lustre
        }

    def census(self, ids):
        counts = Counter(id.split("/")[-2] for id in ids)
        return {kind: counts[kind] for kind in self.expected(0)}

    def expected(self, nodes):
        network = {"virtualNetworks": 1, "subnets": 3, "natGateways": 1, "publicIPAddresses": 2}
        pools = {"virtualMachineScaleSets": 1, "userAssignedIdentities": 2, "roleAssignments": 2}
        machines = {"virtualMachines": nodes + 1, "networkInterfaces": nodes + 1}
        return network | pools | machines | {"resourceGroups": 1, "networkSecurityGroups": 4}

    def add_strangers(self, id):
        for other in near(id):
            tags = {"gpuyard-id": other, "gpuyard-cluster": "lab", "gpuyard-part": "main"}
            where = {"location": self.region, "tags": tags | {"copied-from": id}}
            group = self.azure.resources.resource_groups.create_or_update(f"gy-lab-{other}", where)
            space = {"properties": {"addressSpace": {"addressPrefixes": ["10.0.0.0/16"]}}}
            networks = self.azure.network.virtual_networks
            networks.begin_create_or_update(group.name, group.name, where | space).result()
