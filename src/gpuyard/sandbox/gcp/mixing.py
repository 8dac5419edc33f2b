"""Instance flexibility: a regional group's machine types, by their rank."""

from gpuyard.sandbox.gcp.api import Json, Refusal

KEY = "instanceFlexibilityPolicy"


def machine_types(group: Json, template: Json) -> list[str]:
    """In the order in which the group tries them."""
    selections = group.get(KEY, {}).get("instanceSelections", {}).values()
    ranked = sorted(selections, key=lambda selection: selection.get("rank", 0))
    names = [name for selection in ranked for name in selection["machineTypes"]]
    return names or [template["properties"]["machineType"]]


def check(group: Json, template: Json) -> None:
    """The rules are Google's, and the words are not."""
    if not group.get(KEY, {}).get("instanceSelections"):
        return
    if "zone" in group or group["distributionPolicy"]["targetShape"] == "EVEN":
        raise Refusal("Instance flexibility needs a regional group whose shape is not EVEN.")
    if group["updatePolicy"]["type"] == "PROACTIVE":
        raise Refusal("Instance flexibility does not go with automatic updates.")
    if template["properties"]["scheduling"]["provisioningModel"] == "FLEX_START":
        raise Refusal("Flex-start VMs do not support instance flexibility.")
