"""Finds the associations and children that exist on what a killed command has made."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gpuyard.clouds.azure.live import grants
from gpuyard.clouds.azure.live.rest import Client, same, short
from gpuyard.graph import Graph
from gpuyard.provider import adoption

Known = Mapping[str, Any]


def existing(client: Client, graph: Graph, ids: Mapping[str, str]) -> dict[str, str]:
    link, child = partial(_link, client), partial(_child, client)
    finders: dict[str, adoption.Finder] = {
        "subnet_nat_gateway_association": partial(link, "subnet_id", "nat_gateway_id"),
        "subnet_network_security_group_association": partial(
            link, "subnet_id", "network_security_group_id"
        ),
        "nat_gateway_public_ip_association": partial(
            link, "nat_gateway_id", "public_ip_address_id"
        ),
        "network_interface_security_group_association": partial(
            link, "network_interface_id", "network_security_group_id"
        ),
        "network_interface_application_security_group_association": partial(
            link, "network_interface_id", "application_security_group_id"
        ),
        "virtual_machine_data_disk_attachment": partial(
            link, "virtual_machine_id", "managed_disk_id"
        ),
        "storage_container": partial(child, "blobServices/default/containers"),
        "storage_share": partial(child, "fileServices/default/shares"),
        "role_assignment": lambda one: grants.named_elsewhere(client, one["scope"], one["name"]),
        "storage_blob": partial(_blob, client),
        "logic_app_trigger_recurrence": partial(_step, client, "triggers"),
        "logic_app_action_custom": partial(_step, client, "actions"),
    }
    return adoption.attached(graph, ids, {f"azurerm_{type}": one for type, one in finders.items()})


def _link(client: Client, holder: str, held: str, known: Known) -> str | None:
    """The provider has three ways to name an association."""
    first, second = known[holder], known[held]
    if not (isinstance(first, str) and _mentions(client.find(first), second)):
        return None
    if held == "managed_disk_id":
        return f"{first}/dataDisks/{short(second)}"
    return first if holder == "subnet_id" else f"{first}|{second}"


def _mentions(value: Any, id: str) -> bool:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return any(_mentions(one, id) for one in parts)
    return isinstance(value, str) and same(value, id)


def _child(client: Client, collection: str, known: Known) -> str | None:
    id = f"{known['storage_account_id']}/{collection}/{known['name']}"
    return id if client.find(id) else None


def _blob(client: Client, known: Known) -> str | None:
    from gpuyard.clouds.azure.live.bucket import BlobBucket  # slow to import

    account, container = known["storage_account_name"], known["storage_container_name"]
    name = known["name"]
    found = BlobBucket(f"{account}/{container}", client).get(name)
    return f"https://{account}.blob.core.windows.net/{container}/{name}" if found else None


def _step(client: Client, collection: str, known: Known) -> str | None:
    workflow, name = known["logic_app_id"], known["name"]
    definition = (client.find(workflow) or {}).get("properties", {}).get("definition") or {}
    return f"{workflow}/{collection}/{name}" if name in (definition.get(collection) or ()) else None
