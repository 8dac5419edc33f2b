"""Finds the rules, router interfaces and floating IPs that exist, by what they are attached to."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from gpuyard.clouds.openstack.live.inventory import owner_of
from gpuyard.graph import Graph, Ref
from gpuyard.provider import adoption

Wanted = Mapping[str, Any]


def find(sdk: Any, graph: Graph, ids: Mapping[str, str]) -> dict[str, str]:
    """A share's rule may name a floating IP, so those are found first."""
    found = adoption.attached(graph, ids, network_finders(sdk))
    known = {**ids, **found}
    access = {"openstack_sharedfilesystem_share_access_v2": partial(_access, sdk, known)}
    return found | adoption.attached(graph, known, access)


def network_finders(sdk: Any) -> dict[str, adoption.Finder]:
    return {
        "openstack_networking_secgroup_rule_v2": partial(_rule, sdk),
        "openstack_networking_router_interface_v2": partial(_interface, sdk),
        "openstack_networking_floatingip_v2": partial(_floating_ip, sdk),
    }


def _first(items: Iterable[Any]) -> str | None:
    return next((item.id for item in items), None)


def _rule(sdk: Any, wanted: Wanted) -> str | None:
    keys = ("direction", "remote_ip_prefix", "remote_group_id", "protocol", "port_range_min")
    rules = sdk.network.security_group_rules(security_group_id=wanted["security_group_id"])
    return _first(one for one in rules if all(getattr(one, k) == wanted.get(k) for k in keys))


def _interface(sdk: Any, wanted: Wanted) -> str | None:
    ports, subnet = sdk.network.ports(device_id=wanted["router_id"]), wanted["subnet_id"]
    return _first(one for one in ports if any(ip["subnet_id"] == subnet for ip in one.fixed_ips))


def _floating_ip(sdk: Any, wanted: Wanted) -> str | None:
    return _first(filter(owner_of, sdk.network.ips(port_id=wanted["port_id"])))


def _access(sdk: Any, ids: Mapping[str, str], wanted: Wanted) -> str | None:
    share, client = wanted["share_id"], wanted["access_to"]
    if isinstance(client, Ref):
        client = _address(sdk, client.address, ids[client.address])
    rules = sdk.shared_file_system.access_rules(share)
    rule = _first(one for one in rules if one.access_to == client)
    return rule and f"{share}/{rule}"


def _address(sdk: Any, resource: str, id: str) -> Any:
    if "floatingip" in resource.partition(".")[0]:
        return sdk.network.get_ip(id).floating_ip_address
    if "router" in resource.partition(".")[0]:
        gateway = sdk.network.get_router(id).external_gateway_info
        return gateway and gateway["external_fixed_ips"][0]["ip_address"]
    return sdk.network.get_port(id).fixed_ips[0]["ip_address"]
