"""The jump host, static nodes, and what they have in common with a scale set's members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuyard.clouds.azure.plan import balancer, disks, images, login, machines, network
from gpuyard.clouds.azure.plan.firewall import Firewall
from gpuyard.clouds.azure.plan.network import Network
from gpuyard.clouds.azure.plan.roles import IDENTITY_TAG, Identity
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.graph import Base64, Digest, Graph, Ref, Resource, Text, Value, join
from gpuyard.node.boot import Boot, SlurmLinks
from gpuyard.node.userdata import UserData, jumphost_user_data
from gpuyard.planning.blueprint import NODE_TAG, Blueprint, PoolPlan
from gpuyard.planning.boot import boot_of
from gpuyard.provider import names
from gpuyard.provider.names import JUMPHOST
from gpuyard.spec import Disk

MACHINE = "azurerm_linux_virtual_machine"
JUMPHOST_DISK = Disk(size=30, type="standardssd_lrs")
REVISION_LENGTH = 12

Host = Mapping[str, Text | None]
"""The keys of `HostOutputs`."""


def boot(
    blueprint: Blueprint,
    pool: PoolPlan,
    client_id: Text | None = None,
    sources: Mapping[str, Text] | None = None,
    bucket: Text | None = None,
    slurm: SlurmLinks | None = None,
) -> Boot:
    facts = {"CLIENT_ID": client_id or Ref("placeholder", ())}
    limits = balancer.patience(pool)
    made = boot_of(blueprint, pool, "gpuyard.clouds.azure", facts, sources, bucket, slurm, limits)
    return replace(made, reports_health=pool.balanced)


@dataclass(frozen=True)
class Launch:
    """What all nodes of a pool start with."""

    pool: PoolPlan
    identity: Identity
    user_data: UserData
    security_group: Resource
    after: Sequence[Resource]

    @property
    def revision(self) -> Text:
        """It follows the settings that a running node cannot take, and never our scripts."""
        blueprint, first = self.identity.site.blueprint, self.pool.as_launched
        disk, capacity = boot_disk(first), first.spec.capacity
        hardware = [first.machine.name, disk.size, disk.type, first.image.name, capacity.reserved]
        own = names.digest([hardware, place(blueprint)], REVISION_LENGTH)
        return Digest(self.user_data.stamped(own), REVISION_LENGTH)

    @property
    def tags(self) -> dict[str, Value]:
        return {IDENTITY_TAG: self.identity.client_id}

    def attributes(self, on_eviction: str) -> dict[str, Value]:
        """Secure Boot stays off, since it would refuse NVIDIA's and Lustre's modules."""
        capacity = self.pool.spec.capacity
        spot = capacity.kind == "spot"
        return {
            **login.administrator(self.identity.site.blueprint),
            **images.source(self.pool.image),
            "identity": {"type": "UserAssigned", "identity_ids": [self.identity.resource["id"]]},
            "priority": "Spot" if spot else None,
            "eviction_policy": on_eviction if spot else None,
            "capacity_reservation_group_id": capacity.reservation,
        }


def boot_disk(pool: PoolPlan) -> Disk:
    return pool.spec.disk.model_copy(update={"type": pool.spec.disk.type or disks.DEFAULT})


def os_disk(disk: Disk) -> dict[str, Value]:
    return {
        "caching": "ReadWrite",
        "storage_account_type": disks.api_name(disk.type or disks.DEFAULT),
        "disk_size_gb": disk.size,
    }


def place(blueprint: Blueprint) -> tuple[object, ...]:
    """An interface holds on to its subnet and public address, so a change is a new interface."""
    return (*network.moved_by(blueprint), blueprint.access.public_nodes)


def machines_of(graph: Graph, pool: PoolPlan) -> list[Resource]:
    return [graph.resources[f"{MACHINE}.{pool.label}_{number}"] for number in pool.numbers]


@dataclass(frozen=True)
class Interface:
    """It outlives its machine, and so do its addresses."""

    resource: Resource
    public: Resource | None

    @classmethod
    def add(
        cls, site: Site, label: str, subnet: Text, public: bool, pool: PoolPlan | None = None
    ) -> "Interface":
        blueprint, parts = site.blueprint, label.removeprefix("pool_").split("_")
        address = None
        if public:
            address = network.public_address(site, label, blueprint.name(*parts), pool)
        configuration: Value = {
            "name": "main",
            "subnet_id": subnet,
            "private_ip_address_allocation": "Dynamic",
            "public_ip_address_id": address["id"] if address else None,
        }
        resource = site.add(
            "azurerm_network_interface",
            label,
            pool,
            name=blueprint.name(*parts, varies_with=[subnet, *place(blueprint)]),
            ip_configuration=[configuration],
            accelerated_networking_enabled=bool(pool and machines.accelerated(pool.machine)),
        )
        return cls(resource, address)

    @property
    def private_ip(self) -> Text:
        return self.resource["private_ip_address"]

    def join(self, graph: Graph, kind: str, group: Resource) -> Resource:
        """`kind` is `network` or `application`."""
        infix = "" if kind == "network" else f"{kind}_"
        return graph.put(
            f"azurerm_network_interface_{infix}security_group_association",
            self.resource.name,
            {"network_interface_id": self.resource["id"], f"{kind}_security_group_id": group["id"]},
        )

    def host(self, machine: Resource) -> Host:
        return {
            "name": machine["name"],
            "id": machine["virtual_machine_id"],
            "private_ip": self.private_ip,
            "public_ip": self.public["ip_address"] if self.public else None,
        }


def node_interface(site: Site, net: Network, pool: PoolPlan, number: int) -> Interface:
    public = site.blueprint.access.public_nodes
    return Interface.add(site, f"{pool.label}_{number}", net.nodes, public, pool)


def jumphost(site: Site, net: Network, firewall: Firewall) -> Host | None:
    """It has no identity."""
    blueprint = site.blueprint
    if not (plan := blueprint.jumphost):
        return None
    assert net.public
    interface = Interface.add(site, JUMPHOST, net.public, public=True)
    user, keys = blueprint.spec.access.user, blueprint.public_keys
    settings = [user, sorted(keys), plan.machine.name, interface.resource.attributes["name"]]
    machine = _machine(
        site,
        interface,
        names.digest(settings, REVISION_LENGTH),
        JUMPHOST_DISK,
        name=blueprint.name(JUMPHOST),
        size=plan.machine.name,
        zone=blueprint.home_zone,
        custom_data=Base64(jumphost_user_data(user, keys)),
        tags={NODE_TAG: JUMPHOST},
        depends_on=[interface.join(site.graph, "network", firewall.for_jumphost())],
        **login.administrator(blueprint),
        **images.source(plan.image),
    )
    return interface.host(machine)


def static_node(
    site: Site, launch: Launch, firewall: Firewall, number: int, interface: Interface
) -> Host:
    pool = launch.pool
    guards = [
        interface.join(site.graph, "network", launch.security_group),
        interface.join(site.graph, "application", firewall.members),
    ]
    machine = _machine(
        site,
        interface,
        launch.revision,
        boot_disk(pool),
        pool=pool,
        name=site.blueprint.name(pool.name, str(number)),
        size=pool.machine.name,
        zone=pool.zones[number % len(pool.zones)] if pool.zones else None,
        tags={NODE_TAG: f"{pool.name}-{number}", **launch.tags},
        custom_data=Base64(launch.user_data.text),
        depends_on=[*launch.after, *guards],
        # An evicted node keeps its disks, and `start` brings it back.
        **launch.attributes(on_eviction="Deallocate"),
    )
    disks.attach(site, pool, machine)
    return interface.host(machine)


def _machine(
    site: Site, interface: Interface, revision: Text, disk: Disk, /, **attributes: Any
) -> Resource:
    """Its user data is ignored, so the revision goes into the disk's name, which replaces it."""
    return site.add(
        MACHINE,
        interface.resource.name,
        network_interface_ids=[interface.resource["id"]],
        os_disk={"name": join(attributes["name"], "-", revision), **os_disk(disk)},
        ignore_changes=["custom_data"],
        long_timeouts=["create", "delete"],
        **attributes,
    )
