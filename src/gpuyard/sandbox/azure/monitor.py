"""Autoscale settings. They keep a scale set within its bounds, and follow no metric."""

from gpuyard import log
from gpuyard.sandbox.azure import resources, scalesets
from gpuyard.sandbox.azure.api import Call, Json, Kind, Refusal, Store, handles, same, ticks
from gpuyard.sandbox.azure.balancers import GATEWAYS
from gpuyard.sandbox.azure.limits import SETS

SETTINGS = "Microsoft.Insights/autoscalesettings"
_METRICS = {SETS: ("Percentage CPU",), GATEWAYS: ("TotalRequests", "CurrentConnections")}
"""Those that the sandbox knows."""


class AutoscaleSettings(Kind):
    """One outlives its scale set."""

    type = SETTINGS
    model = "monitor.AutoscaleSettingResource"
    patch_model = "monitor.AutoscaleSettingResourcePatch"
    refers = False
    slow = False

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        properties = new["properties"]
        if not (target := store.get(properties["targetResourceUri"])):
            message = f"The target resource id '{properties['targetResourceUri']}' was not found."
            raise Refusal("TargetResourceNotFound", message, 404)
        for other in store.of(SETTINGS):
            if other is not old and same(other["properties"]["targetResourceUri"], target["id"]):
                message = f"An autoscale setting already exists for target resource {target['id']}."
                raise Refusal("SettingAlreadyExists", message, 409)
        for profile in properties["profiles"]:
            least, default, most = _bounds(profile)
            if not 0 <= least <= default <= most:
                message = "The default capacity must be between the minimum and the maximum."
                raise Refusal("InvalidCapacity", message)
            for trigger in (rule["metricTrigger"] for rule in profile["rules"]):
                source, name = store[trigger["metricResourceUri"]], trigger["metricName"]
                if name not in _METRICS.get(source["type"], ()):
                    message = f"The metric '{name}' is not supported for {source['id']}."
                    raise Refusal("UnsupportedMetric", message)


@handles("PATCH", SETTINGS, model=AutoscaleSettings.patch_model)
def update(call: Call) -> Json:
    """The REST specification requires the profiles here too, which the SDK's model does not say."""
    if "properties" in call.body and not call.body["properties"].get("profiles"):
        raise Refusal("InvalidRequestContent", "properties.profiles is required.")
    return resources.view(call.store, resources.patch(call.store, call.path, call.body))


def _bounds(profile: Json) -> tuple[int, ...]:
    return tuple(int(profile["capacity"][key]) for key in ("minimum", "default", "maximum"))


@ticks
def keep_bounds(store: Store) -> None:
    for setting in store.of(SETTINGS):
        properties = setting["properties"]
        scale_set = store.get(properties["targetResourceUri"])
        if scale_set and properties.get("enabled"):
            least, _, most = _bounds(properties["profiles"][0])
            if not least <= (size := scale_set["sku"]["capacity"]) <= most:
                with log.ignoring(Refusal, why="autoscale tries again"):
                    scalesets.resize(store, scale_set, least if size < least else most)
