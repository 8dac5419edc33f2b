"""Azure for the property tests: specs to try, and what is true of its resources."""

from hypothesis import strategies as st

from gpuyard.clouds.azure.catalog import CATALOG
from tests.azure.helpers import IMAGE, NETWORK, RESERVATION, SUBSCRIPTION
from tests.strategies import disks, names, node_counts, pool_names, serving, sometimes_with_slurm
from tests.support import KEY

RESERVED_ADDRESSES = 5


def _name(longest):
    return rf"[a-z0-9][a-z0-9-]{{0,{longest - 2}}}[a-z0-9]"


# From Microsoft's page "Naming rules and restrictions for Azure resources".
_LONGEST = {
    "application_gateway": 80,
    "application_security_group": 80,
    "linux_virtual_machine": 64,
    "linux_virtual_machine_scale_set": 64,
    "managed_disk": 80,
    "managed_lustre_file_system": 80,
    "nat_gateway": 80,
    "network_interface": 80,
    "network_security_group": 80,
    "public_ip": 80,
    "resource_group": 90,
    "subnet": 80,
    "user_assigned_identity": 128,
    "virtual_network": 64,
}
NAMES = {
    **{f"azurerm_{kind}": ("name", _name(longest)) for kind, longest in _LONGEST.items()},
    "azurerm_storage_account": ("name", r"[a-z0-9]{3,24}"),
    "azurerm_role_assignment": ("name", r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
}

FREE = {
    "terraform_data",
    *(
        f"azurerm_{kind}"
        for kind in (
            "application_security_group",
            "monitor_autoscale_setting",
            "nat_gateway_public_ip_association",
            "network_interface",
            "network_interface_application_security_group_association",
            "network_interface_security_group_association",
            "network_security_group",
            "resource_group",
            "role_assignment",
            "storage_account",
            "storage_container",
            "subnet",
            "subnet_nat_gateway_association",
            "subnet_network_security_group_association",
            "user_assigned_identity",
            "virtual_machine_data_disk_attachment",
            "virtual_network",
        )
    ),
}
BILLED = {
    "azurerm_application_gateway": {"balancer"},
    "azurerm_linux_virtual_machine": {"machine", "disk"},
    "azurerm_linux_virtual_machine_scale_set": {"machine", "disk"},
    "azurerm_managed_disk": {"storage"},
    "azurerm_managed_lustre_file_system": {"storage"},
    "azurerm_nat_gateway": {"nat"},
    "azurerm_public_ip": {"address"},
    "azurerm_storage_blob": {"metric"},  # an agent's settings stand for its reports
    "azurerm_storage_share": {"storage"},
}


def billed_as(resource, graph):
    """The kinds of line that a resource needs. A type in neither table fails the test."""
    if resource.type == "azurerm_public_ip" and resource.name.endswith("_balancer"):
        return {"balancer"}
    return set() if resource.type in FREE else BILLED[resource.type]


def subnet_loads(graph):
    """Each subnet of a new network, and the most addresses that are used in it."""
    if not graph.of_type("azurerm_virtual_network"):
        return []
    loads = {subnet["id"]: 0 for subnet in graph.of_type("azurerm_subnet")}
    for interface in graph.of_type("azurerm_network_interface"):
        loads[interface.attributes["ip_configuration"][0]["subnet_id"]] += 1
    settings = graph.resources.get("azurerm_storage_blob.pool_controller_settings")
    partitions = settings.attributes["source_content"].value["partitions"] if settings else {}
    for group in graph.of_type("azurerm_linux_virtual_machine_scale_set"):
        most = partitions.get(group.name.removeprefix("pool_"), {}).get("max", 0)
        if scaler := graph.resources.get(f"azurerm_monitor_autoscale_setting.{group.name}"):
            most = scaler.attributes["profile"][0]["capacity"]["maximum"]
        [interface] = group.attributes["network_interface"]
        subnet = interface["ip_configuration"][0]["subnet_id"]
        loads[subnet] += max(most, group.attributes["instances"])
    return [
        (graph.resources[id.address].attributes["address_prefixes"][0], load)
        for id, load in loads.items()
    ]


_STORAGE = {
    "fast0": {"type": "lustre", "size": "4 TiB"},
    "home0": {"type": "nfs", "size": 1024},
    "out0": {"type": "bucket", "url": "az://data/results/out", "access": "write", "mount": "/out"},
}
_OWN_NETWORK = {"id": NETWORK, "subnets": "nodes", "public_subnets": f"{NETWORK}/subnets/edge"}
_EXTRAS = [
    {},
    {"idle": "1h"},
    {"image": IMAGE},
    {"secrets": {"TOKEN": "https://team-vault.vault.azure.net/secrets/hf"}},
    {"container": "teamimages.azurecr.io/trainer:1"},
]


@st.composite
def _pools(draw, region, zones, may_balance, public):
    sold = [machine for machine in CATALOG.machines() if CATALOG.sells(machine, region)]
    machine = draw(st.sampled_from([*sold, CATALOG.find("D4s_v5")]))
    placed = len(zones) == 1 or not CATALOG.regions()[region]
    markets = [kind for kind in machine.capacity if kind != "reservation" or placed]
    market, static = draw(st.sampled_from(markets)), public or draw(st.booleans())
    nodes = draw(st.integers(0, 5) if static else node_counts)
    most = nodes["max"] if isinstance(nodes, dict) else nodes
    joined = most <= (1 if static else 300) and draw(st.booleans())
    return {
        "machine": draw(st.sampled_from([machine.name, machine.name.lower(), machine.name[9:]])),
        "group": "static" if static else "managed",
        "nodes": nodes,
        "fabric": "auto" if joined else "none",
        "capacity": {"reservation": RESERVATION} if market == "reservation" else market,
        **({"scale_on": {"cpu": 70}} if isinstance(nodes, dict) else {}),
        **({"image": IMAGE} if CATALOG.image_lacks(machine) else {}),
        **draw(st.sampled_from(_EXTRAS)),
        **(draw(serving("azure", region, static)) if static or may_balance else {}),
    }


def specs():
    return sometimes_with_slurm(_specs()).map(_sized_by_slurm)


def _sized_by_slurm(spec):
    for pool in spec["pools"].values():
        if "scheduler" in spec and "serve" not in pool:
            pool.pop("scale_on", None)
    return spec


@st.composite
def _specs(draw):
    region = draw(st.sampled_from(["eastus", "westus3", "westeurope", "northcentralus"]))
    known = CATALOG.regions()[region]
    zones = draw(st.lists(st.sampled_from(known), max_size=3, unique=True)) if known else []
    ranges = [{}, {"cidr": "172.20.0.0/19"}, {"cidr": "192.168.64.0/18"}]
    network = draw(st.sampled_from([*ranges, _OWN_NETWORK]))
    via = draw(st.sampled_from(["jumphost", "public", "direct"]))
    # The user's network has room for one gateway.
    pools = {
        name: draw(_pools(region, zones, "id" not in network or not index, via == "public"))
        for index, name in enumerate(draw(pool_names))
    }
    kinds = [key for key in _STORAGE if known or key != "fast0"]
    return {
        "name": draw(names),
        "cloud": "azure",
        "account": draw(st.sampled_from([None, SUBSCRIPTION])),
        "region": region,
        "zone": zones,
        "pools": pools,
        "storage": {key: _STORAGE[key] for key in draw(st.lists(st.sampled_from(kinds)))}
        | draw(disks(pools)),
        "network": network | ({"proxy_subnet": "10.1.9.0/27"} if "id" in network else {}),
        "access": {"via": via, "ssh_from": ["203.0.113.0/24", "198.51.100.7"], "ssh_key": KEY},
    }
