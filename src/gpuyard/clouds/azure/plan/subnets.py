"""A subnet for one service, which admits only what its rules name."""

from collections.abc import Sequence

from gpuyard.clouds.azure.plan import network as networks
from gpuyard.clouds.azure.plan.firewall import Rule, admitting, inbound, only
from gpuyard.clouds.azure.plan.network import Network
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.graph import Resource, Text, Value


def guarded(
    site: Site,
    network: Network,
    label: str,
    parts: Sequence[str],
    block: str,
    rules: Sequence[Rule],
    delegation: Value = None,
) -> Resource:
    """Gives the link to its security group. What takes that link's `subnet_id` waits for both."""
    subnet = site.graph.add(
        "azurerm_subnet",
        label,
        name=site.blueprint.name(*parts, varies_with=[block]),
        resource_group_name=network.group,
        virtual_network_name=network.name,
        address_prefixes=[block],
        # The service's own machines must reach Azure's storage and control plane.
        default_outbound_access_enabled=True,
        delegation=delegation,
    )
    allowed = [
        inbound("inside", "Allow", source_address_prefix=block),
        inbound("probes", "Allow", source_address_prefix="AzureLoadBalancer"),
        *admitting(rules),
    ]
    group = site.add(
        "azurerm_network_security_group",
        label,
        name=site.blueprint.name(*parts),
        security_rule=only(allowed),
    )
    return site.graph.add(
        "azurerm_subnet_network_security_group_association",
        label,
        subnet_id=subnet["id"],
        network_security_group_id=group["id"],
    )


def node_range(site: Site, network: Network) -> Text:
    """An application security group would do only for interfaces, and a service shows none."""
    if not site.blueprint.spec.network.id:
        return site.blueprint.subnets[networks.NODES]
    *_, name = networks.moved_by(site.blueprint)
    found = site.graph.lookup(
        "azurerm_subnet",
        networks.NODES,
        name=str(name),
        resource_group_name=network.group,
        virtual_network_name=network.name,
    )
    return found["address_prefixes"][0]
