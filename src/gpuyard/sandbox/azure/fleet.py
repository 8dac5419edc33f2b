"""Virtual machines and scale sets' members as machines to boot."""

from collections.abc import Iterator
from datetime import datetime
from ipaddress import IPv4Address

from werkzeug.wrappers import Request, Response

from gpuyard.planning.blueprint import ID_TAG
from gpuyard.sandbox.azure import (
    access,
    limits,
    machines,
    metadata,
    networks,
    registry,
    resources,
    scalesets,
    vaults,
)
from gpuyard.sandbox.azure.api import Json, Refusal, Store, dig, parent_of, same
from gpuyard.sandbox.fleet import Fleet
from gpuyard.sandbox.machines import Machine, Volume


def _id(machine: Json) -> str:
    """A reimaged machine keeps its `vmId`, but must boot from a new disk."""
    return ".".join(map(str, filter(None, [machine["properties"]["vmId"], machine["_images"]])))


class AzureFleet(Fleet):
    notice_seconds = 30

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store = store
        self.caller: access.Token | None = None
        """The node whose request is being served, or None for the deployer's."""

    def machines(self) -> list[Machine]:
        return [self._machine(one) for one in limits.machines(self.store) if one["_boots"]]

    def reclaim(self, id: str) -> None:
        """It is deleted or deallocated, as its eviction policy says."""
        machine = self.running(id)
        assert machine
        if machine["type"] == limits.MEMBERS:
            scalesets.evict(self.store, self.store[parent_of(machine["id"])], machine)
        elif same(machine["properties"].get("evictionPolicy"), "Delete"):
            resources.delete(self.store, machine["id"])
        else:
            machines.power(self.store, machine, "deallocate")

    def put_secret(self, reference: str, value: str) -> None:
        vaults.put(self.store, reference, value)

    def running(self, id: str) -> Json | None:
        found = (one for one in limits.machines(self.store) if one["_power"] == "running")
        return next((one for one in found if _id(one) == id), None)

    def metadata(self, instance: Json, request: Request, ends: datetime | None) -> Response:
        address = self._address(instance)["privateIPAddress"]
        return metadata.answer(self.store, instance, address, request, ends)

    def judge_pull(self, instance: Json, host: str, request: Request) -> Response | None:
        return registry.judge(self.store, instance, host, request)

    def authenticate(self, instance: Json, request: Request) -> Response | None:
        if request.path == "/oauth2/exchange":
            return registry.exchange(self.store, request, instance)
        if "Authorization" not in request.headers and request.host.endswith(".vault.azure.net"):
            return vaults.challenge()
        given = request.headers.get("Authorization", "").removeprefix("Bearer ")
        self.caller = access.token_of(self.store, instance, given)
        if not self.caller:
            raise Refusal("InvalidAuthenticationToken", "The access token is invalid.", 401)
        return None

    def answer(self, request: Request) -> Response | None:
        self.caller = None
        return super().answer(request)

    def _address(self, machine: Json) -> Json:
        card = self.store[machine["properties"]["networkProfile"]["networkInterfaces"][0]["id"]]
        first: Json = card["properties"]["ipConfigurations"][0]["properties"]
        return first

    def _machine(self, machine: Json) -> Machine:
        address, demand = self._address(machine), machine["_demand"]
        network = self.store[parent_of(address["subnet"]["id"])]
        private = IPv4Address(address["privateIPAddress"])
        public = self.store.get(dig(address, "publicIPAddress", "id"))
        tagged = (
            self.store[parent_of(machine["id"])] if machine["type"] == limits.MEMBERS else machine
        )
        return Machine(
            id=_id(machine),
            hostname=machine["properties"]["osProfile"]["computerName"],
            cluster_id=tagged.get("tags", {}).get(ID_TAG),
            network=f"vnet-{network['properties']['resourceGuid']}",
            private_ip=str(private),
            prefix=next(str(one) for one in networks.space_of(network) if private in one),
            public_ip=dig(public, "properties", "ipAddress"),
            running=machine["_power"] == "running",
            user_data=machine["_custom_data"],
            gpu=demand.size.gpu,
            gpus=max(1, int(demand.size.gpus)) if demand.size.gpu else 0,
            reboots=machine["_boots"] - 1,
            spot=demand.spot,
            gpu_memory_mib=int(demand.size.gpu_gib * 1024 * min(1, demand.size.gpus)),
            volumes=tuple(self._volumes(machine)),
        )

    def _volumes(self, machine: Json) -> Iterator[Volume]:
        for attached in machine["properties"]["storageProfile"].get("dataDisks", ()):
            if disk := self.store.get(dig(attached, "managedDisk", "id")):
                about = disk["properties"]
                yield Volume(about["uniqueId"], f"lun{attached['lun']}", about["diskSizeGB"])
