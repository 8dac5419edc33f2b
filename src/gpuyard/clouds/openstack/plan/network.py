"""A network, its subnet and a router to the external network; or the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard.clouds.openstack.plan.tags import is_id
from gpuyard.graph import Graph, Resource, Text
from gpuyard.planning.addresses import Need
from gpuyard.planning.blueprint import Blueprint
from gpuyard.provider.names import digest

SUBNET = "main"
# The network's own two, the router, DHCP and metadata ports, and the jump host.
RESERVED_ADDRESSES = 8
SHARE_SERVER_ADDRESSES = 4


@dataclass(frozen=True)
class Network:
    id: Text
    subnet: Text | None
    """None leaves the choice to Neutron."""
    external: Text | None
    """The name of the network that floating IPs come from."""
    cidr: str | None = None
    router_address: Text | None = None
    """What traffic from private nodes looks like outside. Unknown for the user's own network."""
    routing: Sequence[Resource] = ()
    """What must exist before a server boots or gets a floating IP."""


def needs(blueprint: Blueprint) -> dict[str, Need]:
    if blueprint.spec.network.id:
        return {}
    nodes = sum(pool.nodes.max for pool in blueprint.pools.values())
    servers = sum(bool(store.spec.share_network) for store in blueprint.storage.values())
    return {SUBNET: Need(nodes + RESERVED_ADDRESSES + servers * SHARE_SERVER_ADDRESSES)}


def build(graph: Graph, blueprint: Blueprint) -> Network:
    return (_own if blueprint.spec.network.id else _new)(graph, blueprint)


def _new(graph: Graph, blueprint: Blueprint) -> Network:
    """Labels follow the range and the external network, which cannot change under a live port."""
    spec, name, cidr = blueprint.spec.network, blueprint.name(), blueprint.subnets[SUBNET]
    assert spec.external
    external = _external(graph, spec.external)
    inside, edge = f"main_{digest(cidr, 4)}", f"main_{digest([cidr, spec.external], 4)}"
    network = graph.add("openstack_networking_network_v2", inside, name=name, admin_state_up=True)
    subnet = graph.add(
        "openstack_networking_subnet_v2",
        inside,
        name=name,
        network_id=network["id"],
        cidr=cidr,
        ip_version=4,
        dns_nameservers=spec.dns or None,
    )
    router = graph.add(
        "openstack_networking_router_v2",
        edge,
        name=name,
        admin_state_up=True,
        external_network_id=external["id"],
    )
    interface = graph.add(
        "openstack_networking_router_interface_v2",
        "main",
        router_id=router["id"],
        subnet_id=subnet["id"],
    )
    address = router["external_fixed_ip"][0]["ip_address"]
    return Network(network["id"], subnet["id"], external["name"], cidr, address, [interface])


def _own(graph: Graph, blueprint: Blueprint) -> Network:
    spec = blueprint.spec.network
    assert spec.id
    network: Text = spec.id
    if not is_id(spec.id):
        network = graph.lookup("openstack_networking_network_v2", "main", name=spec.id)["id"]
    subnet: Text | None = next(iter(spec.subnets), None)
    if spec.subnets and not is_id(spec.subnets[0]):
        subnet = graph.lookup(
            "openstack_networking_subnet_v2", "main", name=subnet, network_id=network
        )["id"]
    external = _external(graph, spec.external)["name"] if spec.external else None
    return Network(network, subnet, external)


def _external(graph: Graph, reference: str) -> Resource:
    return graph.lookup(
        "openstack_networking_network_v2",
        "external",
        network_id=reference if is_id(reference) else None,
        name=None if is_id(reference) else reference,
        external=True,
    )
