"""The deadline of `ttl`: a Logic App that deletes the scale sets and deallocates static nodes.

It needs no healthy node. Autoscale's fixed dates would miss static and protected nodes, and end
after a year, and a machine's own shutdown schedule is for a time of day.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from gpuyard.clouds.azure.plan import roles
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.graph import Json, Text, Value, join
from gpuyard.provider import names

LABEL = "deadline"
ARM = "https://management.azure.com"
API = "?api-version=2024-07-01"
DEALLOCATE, CANCEL = "/deallocate", "/rollingUpgrades/cancel"
# A run is tried again this often, until `down` or a new deadline.
REPEAT_MINUTES = 30
# For each type in the graph: Azure's name for it, and the method and path that end its bill.
_ENDINGS = {
    "azurerm_linux_virtual_machine_scale_set": ("virtualMachineScaleSets", "DELETE", ""),
    # Deleting one would leave its boot disk behind, and in the way of its successor.
    "azurerm_linux_virtual_machine": ("virtualMachines", "POST", DEALLOCATE),
}


def build(site: Site) -> None:
    """It names the machines, and does not wait for them, so it also ends those of a failed `up`."""
    graph, blueprint = site.graph, site.blueprint
    if not (deadline := blueprint.record.deadline):
        return
    calls: list[Value] = []
    for type, (kind, method, path) in _ENDINGS.items():
        for one in graph.of_type(type):
            if names.owner(one.address)[:1] == ("pools",):
                name: Text = one.attributes["name"]  # type: ignore[assignment]
                folder = f"/providers/Microsoft.Compute/{kind}/"
                uri = join(ARM, site.group["id"], folder, name, path, API)
                if one.attributes.get("upgrade_mode") == "Rolling":
                    # If the roll is still in the way of this run's deletion, the next one works.
                    cancel = join(ARM, site.group["id"], folder, name, CANCEL, API)
                    calls.append({"method": "POST", "uri": cancel})
                calls.append({"method": method, "uri": uri})
    identity = roles.Identity(site, LABEL)
    identity.grant("machines", site.group["id"], roles.MACHINE_CONTRIBUTOR)
    workflow = site.add(
        "azurerm_logic_app_workflow",
        LABEL,
        name=blueprint.name(LABEL),
        identity={"type": "UserAssigned", "identity_ids": [identity.resource["id"]]},
    )
    trigger = graph.add(
        "azurerm_logic_app_trigger_recurrence",
        LABEL,
        name=LABEL,
        logic_app_id=workflow["id"],
        start_time=deadline,
        frequency="Minute",
        interval=REPEAT_MINUTES,
    )
    login: Value = {
        "type": "ManagedServiceIdentity",
        "identity": identity.resource["id"],
        "audience": f"{ARM}/",
    }
    call: Value = {
        "type": "Http",
        "inputs": {"method": "@item().method", "uri": "@item().uri", "authentication": login},
        "operationOptions": "DisableAsyncPattern",
        "runAfter": {},
    }
    graph.add(
        "azurerm_logic_app_action_custom",
        LABEL,
        name="end",
        logic_app_id=workflow["id"],
        # A call that fails does not stop the others.
        body=Json({"type": "Foreach", "foreach": calls, "actions": {"call": call}, "runAfter": {}}),
        # The provider drops the identity as it removes either, so what uses it must go first.
        depends_on=[trigger],
    )


def read(workflow: Mapping[str, Any]) -> list[tuple[datetime, str]]:
    """When the workflow, as Azure gives it, ends which resource ids."""
    properties = workflow.get("properties", {})
    definition = properties.get("definition", {})
    start = definition.get("triggers", {}).get(LABEL, {}).get("recurrence", {}).get("startTime")
    if not start or not workflow.get("identity") or properties.get("state") != "Enabled":
        return []
    calls = definition.get("actions", {}).get("end", {}).get("foreach", [])
    paths = (call["uri"].removeprefix(ARM).partition("?")[0] for call in calls)
    ended = (path.removesuffix(DEALLOCATE) for path in paths if not path.endswith(CANCEL))
    return [(datetime.fromisoformat(start), path) for path in ended]
