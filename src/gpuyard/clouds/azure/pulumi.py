"""The cloud's Pulumi SDK, and the keys of a spec that may be `Output`s there."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuyard.clouds.azure.plan.groups import HOLDER, SCALE_SET
from gpuyard.graph import Graph, Ref, Value
from gpuyard.provider.pulumi import Form, Sdk

_SUBNET = Form("a subnet's name or id", "n{hex}", r"(?:.*/)?(?P<name>[^/]+)", {"name": "n{hex}"})
_SUBSCRIPTION = "00000000-0000-0000-0000-{hex}"
_SECRET_URL = "https://v{hex}.vault.azure.net/secrets/n{hex}"
_SECRET = Form(
    "a secret's URL, https://VAULT.vault.azure.net/secrets/NAME",
    _SECRET_URL,
    r"(?P<url>https://(?P<vault>[^./]+)\.vault\.azure\.net/secrets/(?P<name>[^/]+)(?:/.*)?)",
    {"url": _SECRET_URL, "vault": "v{hex}", "name": "n{hex}"},
)


def _adapted(graph: Graph) -> Graph:
    """Pulumi has no `terraform_data`, and passes `features` on as JSON, whatever its spelling."""
    resources = {one.address: one for one in graph if one.type != HOLDER}
    for group in graph.of_type(SCALE_SET):
        held = group.attributes["custom_data"]
        assert isinstance(held, Ref)
        own = {"custom_data": graph.resources[held.address].attributes["input"]}
        resources[group.address] = replace(group, attributes=group.attributes | own)
    settings = graph.settings | {"features": _camel(graph.settings.get("features", {}))}
    return replace(graph, resources=resources, settings=settings)


def _camel(value: Value) -> Value:
    if not isinstance(value, Mapping):
        return value
    return {re.sub("_(.)", lambda at: at[1].upper(), key): _camel(value[key]) for key in value}


SDK = Sdk(
    "azure",
    provider="azurerm",
    account="subscription_id",
    table_file=Path(__file__).parent / "data" / "pulumi.json",
    forms={
        "network.id": Form(
            "a virtual network's id",
            f"/subscriptions/{_SUBSCRIPTION}/resourceGroups/g{{hex}}"
            "/providers/Microsoft.Network/virtualNetworks/n{hex}",
            r"(?i)/subscriptions/(?P<subscription>[^/]+)/resourceGroups/(?P<group>[^/]+)"
            r"/providers/Microsoft\.Network/virtualNetworks/(?P<name>[^/]+)",
            {"subscription": _SUBSCRIPTION, "group": "g{hex}", "name": "n{hex}"},
        ),
        "network.subnets": _SUBNET,
        "network.public_subnets": _SUBNET,
        "storage.*.url": Form(
            "a container's URL, az://ACCOUNT/CONTAINER",
            "az://a{hex}/c{hex}/p{hex}",
            r"az://(?P<location>(?P<account>[^/]+)/(?P<container>[^/]+)(?:/(?P<prefix>.*[^/]))?)/?",
            {
                "location": "a{hex}/c{hex}/p{hex}",
                "account": "a{hex}",
                "container": "c{hex}",
                "prefix": "p{hex}",
            },
        ),
        "pools.*.secrets.*": _SECRET,
        "pools.*.container.login": _SECRET,
        "pools.*.serve.api_key": _SECRET,
    },
    no_own_provider="its default features would reimage running nodes when `setup` changes",
    adapted=_adapted,
)
