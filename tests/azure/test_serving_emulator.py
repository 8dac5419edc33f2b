"""What the emulator refuses of file systems, gateways and autoscale settings."""

import pytest

from tests.azure.raw import GROUP, HERE, NETWORKS, SET, SUBNET, scale_set
from tests.azure.test_emulator import api, home, url  # noqa: F401

LUSTRE = f"{GROUP}/providers/Microsoft.StorageCache/amlFilesystems/data"
GATEWAY = f"{NETWORKS}/applicationGateways/front"
SETTING = f"{GROUP}/providers/Microsoft.Insights/autoscalesettings/grow"


def lustre(tib):
    window = {"dayOfWeek": "Sunday", "timeOfDayUTC": "03:00"}
    own = {"storageCapacityTiB": tib, "filesystemSubnet": SUBNET, "maintenanceWindow": window}
    return HERE | {"sku": {"name": "AMLFS-Durable-Premium-500"}, "zones": ["1"], "properties": own}


def setting(metric):
    trigger = {"metricName": metric, "metricResourceUri": SET, "threshold": 70}
    trigger |= {"timeGrain": "PT1M", "timeWindow": "PT5M", "operator": "GreaterThan"}
    trigger |= {"statistic": "Average", "timeAggregation": "Average"}
    action = {"direction": "Increase", "type": "ChangeCount", "cooldown": "PT5M"}
    profile = {
        "name": "default",
        "capacity": {"minimum": "3", "default": "3", "maximum": "4"},
        "rules": [{"metricTrigger": trigger, "scaleAction": action}],
    }
    return HERE | {"properties": {"enabled": True, "targetResourceUri": SET, "profiles": [profile]}}


def test_lustre_comes_in_steps_keeps_its_size_and_holds_its_subnet(api):  # noqa: F811
    assert "not offered" in api.error("PUT", LUSTRE, lustre(6))
    api.ok("PUT", LUSTRE, lustre(4))
    assert "cannot be changed" in api.error("PUT", LUSTRE, lustre(8))
    assert api.error("DELETE", SUBNET).startswith("InUseSubnet")


@pytest.mark.parametrize(
    ("delegated", "code"), [(False, "RequiresSubnetDelegation"), (True, "AllocationMethod")]
)
def test_a_gateway_needs_a_delegated_subnet_and_a_static_address(api, delegated, code):  # noqa: F811
    to = {"name": "g", "properties": {"serviceName": "Microsoft.Network/applicationGateways"}}
    own = {"addressPrefix": "10.0.0.0/24", "delegations": [to] * delegated}
    api.ok("PUT", SUBNET, {"properties": own})
    place = [{"name": "a", "properties": {"subnet": {"id": SUBNET}}}]
    parts = {"gatewayIPConfigurations": place, "frontendIPConfigurations": place}
    assert code in api.error("PUT", GATEWAY, HERE | {"properties": parts})


def test_autoscale_takes_only_known_metrics_and_brings_a_set_to_its_minimum(api):  # noqa: F811
    api.ok("PUT", SET, scale_set())
    assert api.error("PUT", SETTING, setting("GPU")).startswith("UnsupportedMetric")
    assert len(api.members()) < 3
    api.ok("PUT", SETTING, setting("Percentage CPU"))
    assert len(api.members()) == 3
