"""Managed instance groups, zonal and regional, with their members and autoscalers."""

import hashlib
import re
from collections import Counter

from gpuyard.sandbox.conditions import CONDITIONS
from gpuyard.sandbox.gcp import compute, instances, limits, machines, mixing, tags
from gpuyard.sandbox.gcp.api import Call, Json, Refusal, Store, handles, invalid, last
from gpuyard.sandbox.gcp.compute import KINDS, Kind, every, find, operation, relative, scope_of
from gpuyard.sandbox.gcp.listing import page


def both(method: str) -> tuple[str, str]:
    return (
        f"compute.instanceGroupManagers.{method}",
        f"compute.regionInstanceGroupManagers.{method}",
    )


def zones_of(path: str, group: Json) -> list[str]:
    """The paths of the zones that the group uses."""
    if "zone" in group:
        return [scope_of(path)]
    zones = group.get("distributionPolicy", {}).get("zones")
    names = [last(zone["zone"]) for zone in zones or ()]
    default = [f"{compute.region_of(path)}-{letter}" for letter in "abc"]
    return [f"{scope_of(scope_of(path))}/zones/{name}" for name in names or default]


def members(store: Store, path: str) -> list[tuple[str, Json]]:
    found = every(store, "instances")
    return [item for item in found if instances.metadata(item[1], "created-by") == path]


def admit_group(store: Store, path: str, group: Json) -> None:
    if not re.fullmatch(r"[a-z][-a-z0-9]{0,57}", base := group.get("baseInstanceName", "")):
        raise invalid("resource.baseInstanceName", base, "Must be a name of at most 58 characters.")
    if "versions" not in group:
        group["versions"] = [{"instanceTemplate": group["instanceTemplate"]}]
    template = find(store, group["versions"][0]["instanceTemplate"])
    group["versions"][0]["instanceTemplate"] = template["selfLink"]
    group.update(
        instanceTemplate=template["selfLink"],
        instanceGroup=group["selfLink"].replace("/instanceGroupManagers/", "/instanceGroups/"),
        fingerprint=instances.FINGERPRINT,
        status={
            "isStable": True,
            "versionTarget": {"isReached": True},
            "stateful": {"perInstanceConfigs": {}},
            "allInstancesConfig": {},
        },
    )
    group.setdefault("targetSize", 0)
    group.setdefault("listManagedInstancesResults", "PAGELESS")
    group.setdefault("instanceLifecyclePolicy", {}).setdefault("defaultActionOnFailure", "REPAIR")
    group["instanceLifecyclePolicy"].setdefault("forceUpdateOnRepair", "NO")
    if not group.get("resourcePolicies"):
        group.pop("resourcePolicies", None)
    _check_update_policy(path, group)
    _check_template(store, group, template["properties"])
    mixing.check(group, template)
    for zone in zones_of(path, group):
        if compute.region_of(zone) != compute.region_of(path):
            raise invalid("resource.distributionPolicy.zones", zone, "It is in another region.")
        for machine in mixing.machine_types(group, template):
            body = compute.canonical(instances.from_template(template, zone, machine))
            instances.check_instance(store, last(zone), body)


def _check_update_policy(path: str, group: Json) -> None:
    zones = len(zones_of(path, group))
    policy = group.setdefault("updatePolicy", {})
    policy.setdefault("type", "OPPORTUNISTIC")
    policy.setdefault("minimalAction", "REPLACE")
    limits = [policy.setdefault(key, {"fixed": zones}) for key in ("maxSurge", "maxUnavailable")]
    if not any(limit.get("fixed") or limit.get("percent") for limit in limits):
        raise Refusal("maxSurge and maxUnavailable cannot both be 0.")
    if any(0 < limit.get("fixed", 0) < zones for limit in limits):
        raise Refusal(
            "Fixed updatePolicy.maxSurge and maxUnavailable for a regional managed instance group "
            "have to be either 0 or at least equal to the number of zones."
        )
    if "region" in group:
        shape = group.setdefault("distributionPolicy", {}).setdefault("targetShape", "EVEN")
        moves = policy.setdefault("instanceRedistributionType", "PROACTIVE") == "PROACTIVE"
        if moves and shape != "EVEN":
            raise Refusal(f"The target shape {shape} needs instance redistribution type NONE.")


def _check_template(store: Store, group: Json, properties: Json) -> None:
    scheduling = properties["scheduling"]
    model, action = scheduling["provisioningModel"], scheduling.get("instanceTerminationAction")
    if model == "SPOT" and action == "DELETE":
        raise Refusal(
            "Spot virtual machines with termination action set to DELETE cannot be used with "
            "Managed Instance Groups."
        )
    if model in ("FLEX_START", "RESERVATION_BOUND") and action != "DELETE":
        raise Refusal(f"{model} instances in a group must have termination action DELETE.")
    if model == "FLEX_START":
        shape = group.get("distributionPolicy", {}).get("targetShape", "ANY")
        if repairs(group) or not shape.startswith("ANY") or "resourcePolicies" in properties:
            raise Refusal(
                "A group of Flex-start VMs must have repairs off, the target shape ANY or "
                "ANY_SINGLE_ZONE, and no placement policy."
            )
    if group.get("resourcePolicies", {}).get("workloadPolicy"):
        machines.check_workload_policy(properties["machineType"], model)
        if "resourcePolicies" in properties:
            raise Refusal("A group cannot have both a workload policy and a placement policy.")


def repairs(group: Json) -> bool:
    return bool(group["instanceLifecyclePolicy"]["defaultActionOnFailure"] == "REPAIR")


def settle_group(store: Store, path: str, group: Json) -> None:
    """Make or delete members until there are as many as the target."""
    current = members(store, path)
    if group["updatePolicy"]["type"] == "PROACTIVE":
        for member, instance in current:
            if _made_from(instance) != group["instanceTemplate"]:
                _recreate(store, path, member)
    size = group["targetSize"] - _awaited(store, path)
    for member, _ in current[size:]:
        compute.discard(store, member)
    load = Counter(scope_of(member) for member, _ in current)
    zones = zones_of(path, group)
    together = group.get("distributionPolicy", {}).get("targetShape") == "ANY_SINGLE_ZONE"
    while load.total() < size:
        if not (usable := [zone for zone in zones if not (together and load) or load[zone]]):
            break
        zone = min(usable, key=lambda zone: load[zone])
        try:
            _add_member(store, path, zone, _new_name(store, zone, group["baseInstanceName"]))
            load[zone] += 1
        except limits.LaunchError as refusal:
            zones.remove(zone)
            limits.record_failure(group, refusal)


def _unfilled(store: Store, path: str) -> list[str]:
    """The paths of the members that the group has failed to create. Each keeps its name."""
    group, current = store.compute[path], members(store, path)
    missing = max(group["targetSize"] - _awaited(store, path) - len(current), 0)
    paths: list[str] = group["status"].setdefault("unfilled", [])
    del paths[missing:]
    zone = scope_of(current[0][0]) if current else zones_of(path, group)[0]
    while len(paths) < missing:
        paths.append(f"{zone}/instances/{_new_name(store, zone, group['baseInstanceName'])}")
    return paths


def _awaited(store: Store, path: str) -> int:
    """The members that the target size counts, and that resize requests still wait for."""
    requests = store.compute.under(f"{path}/resizeRequests")
    return sum(request["resizeBy"] for request in requests if request["state"] == "ACCEPTED")


def _check_resizable(call: Call) -> None:
    if _awaited(call.store, call.parent):
        raise Refusal("The target size cannot change while the group has accepted resize requests.")


def add_together(store: Store, path: str, count: int) -> bool:
    """Add that many members in one zone, which is that of any others, or else add none."""
    group, before = store.compute[path], dict(members(store, path))
    for zone in {scope_of(member) for member in before} or zones_of(path, group):
        try:
            for _ in range(count):
                _add_member(store, path, zone, _new_name(store, zone, group["baseInstanceName"]))
        except limits.Exhausted:
            for member in dict(members(store, path)).keys() - before.keys():
                compute.discard(store, member)
        else:
            return True
    return False


def _made_from(instance: Json) -> str:
    return f"{compute.ROOT}{instances.metadata(instance, 'instance-template')}"


def _new_name(store: Store, zone: str, base: str) -> str:
    while True:
        name = f"{base}-{hashlib.sha256(str(next(store.serial)).encode()).hexdigest()[:4]}"
        if f"{zone}/instances/{name}" not in store.compute:
            return name


def _add_member(store: Store, path: str, zone: str, name: str) -> None:
    group = store.compute[path]
    template = relative(group["instanceTemplate"])
    *preferred, machine = mixing.machine_types(group, source := find(store, template))
    model = source["properties"]["scheduling"]["provisioningModel"]
    market = limits.MARKETS.get(model, "on-demand")
    machine = next((m for m in preferred if limits.room(store, zone, m, market) != 0), machine)
    body: Json = instances.from_template(source, zone, machine) | {"name": name}
    body["metadata"]["items"] = [
        *(body["metadata"].get("items") or ()),
        {"key": "instance-template", "value": template},
        {"key": "created-by", "value": path},
    ]
    compute.create(store, f"{zone}/instances", body)


def _recreate(store: Store, path: str, member: str) -> None:
    compute.discard(store, member)
    _add_member(store, path, scope_of(member), last(member))


def release_group(store: Store, path: str, group: Json) -> None:
    for member, _ in members(store, path):
        compute.discard(store, member)
    for request in store.compute.under(f"{path}/resizeRequests"):
        del store.compute[relative(request["selfLink"])]
    tags.release(store, group)


def autoscaler_of(store: Store, group: Json) -> Json | None:
    found = (scaler for _, scaler in every(store, "autoscalers"))
    return next((scaler for scaler in found if scaler["target"] == group["selfLink"]), None)


@handles(*both("resize"))
def resize(call: Call) -> Json:
    group = call.table[call.parent]
    scaler = autoscaler_of(call.store, group)
    if scaler and scaler["autoscalingPolicy"]["mode"] == "ON":
        raise Refusal(
            "Resizing of autoscaled managed instance groups is not allowed. If you want to "
            "manually adjust target size remove the autoscaler or set its mode to OFF.",
            412,
            "conditionNotMet",
        )
    _check_resizable(call)
    if not call.query["size"].isdecimal():
        raise invalid("size", call.query["size"], "Must be greater than or equal to 0.")
    group["targetSize"] = int(call.query["size"])
    settle_group(call.store, call.parent, group)
    return operation(call, group)


@handles(*both("listManagedInstances"))
def list_members(call: Call) -> Json:
    path = relative(call.table[call.parent]["selfLink"])
    listed = [
        {
            "instance": instance["selfLink"],
            "id": instance["id"],
            "name": instance["name"],
            "instanceStatus": instance["status"],
            "currentAction": "NONE",
            "version": {"instanceTemplate": _made_from(instance)},
        }
        for _, instance in members(call.store, path)
    ]
    errors = [one["error"] for one in call.table[path]["status"].get("errors", ())[-1:]]
    listed += [
        {
            "instance": compute.ROOT + member,
            "name": last(member),
            "currentAction": "CREATING",
            "lastAttempt": {"errors": {"errors": errors}},
        }
        for member in _unfilled(call.store, path)
    ]
    return page(call, listed, "managedInstances")


@handles(*both("listErrors"))
def list_errors(call: Call) -> Json:
    """Nothing runs in the background here, so a group tries again once its failure is read."""
    group = call.table[call.parent]
    if errors := list(group["status"].get("errors", ())):
        settle_group(call.store, call.parent, group)
    return page(call, errors)


@handles("compute.zoneOperations.list")
def list_operations(call: Call) -> Json:
    """A group heals its members only here, for the same reason."""
    for member, instance in every(call.store, "instances"):
        path = instances.metadata(instance, "created-by") or ""
        heals = call.table.get(path, {}).get("autoHealingPolicies")
        if heals and scope_of(member) == call.parent and instance["id"] in CONDITIONS.unhealthy:
            _recreate(call.store, path, member)
            operation(call, instance).update(
                operationType="compute.instances.repair.recreateInstance",
                statusMessage=f"Instance Group Manager '{path}' initiated recreateInstance on "
                f"instance '{member}'. Reason: Instance eligible for repair: instance unhealthy.",
            )
    return page(call, call.store.operations.under(call.path))


@handles(*both("recreateInstances"), *both("deleteInstances"))
def act_on_members(call: Call) -> Json:
    group, own = call.table[call.parent], dict(members(call.store, call.parent))
    named = {relative(compute.canonical(link)) for link in call.body.get("instances", ())}
    unfilled = _unfilled(call.store, call.parent)
    if call.body.get("skipInstancesOnValidationError"):
        named &= {*own, *unfilled}
    if strangers := named - {*own, *unfilled}:
        raise invalid("resource.instances", min(strangers), "It is not a member of the group.")
    for member in named:
        if member in unfilled:
            if last(call.path) == "deleteInstances":
                unfilled.remove(member)
                group["targetSize"] -= 1
        elif last(call.path) == "recreateInstances":
            if own[member]["scheduling"]["provisioningModel"] == "FLEX_START":
                raise Refusal("Flex-start VMs cannot be recreated.")
            try:
                _recreate(call.store, call.parent, member)
            except limits.LaunchError as refusal:
                limits.record_failure(group, refusal)
        else:
            _check_resizable(call)
            compute.discard(call.store, member)
            group["targetSize"] -= 1
    return operation(call, group)


@handles("compute.instances.delete")
def delete_instance(call: Call) -> Json:
    """A group makes up for a member that is deleted behind its back."""
    path = instances.metadata(find(call.store, call.path), "created-by") or ""
    answer = compute.delete(call)
    if group := call.table.get(path):
        if repairs(group):
            try:
                _add_member(call.store, path, scope_of(call.path), last(call.path))
            except limits.LaunchError as refusal:
                limits.record_failure(group, refusal)
        else:
            group["targetSize"] -= 1
    return answer


def admit_autoscaler(store: Store, path: str, scaler: Json) -> None:
    group, policy = find(store, scaler.get("target", "")), scaler.get("autoscalingPolicy", {})
    if not repairs(group):
        raise Refusal("A group whose repairs are off cannot have an autoscaler.")
    if policy.setdefault("minNumReplicas", 0) > policy.get("maxNumReplicas", 0):
        raise Refusal("maxNumReplicas must not be less than minNumReplicas.")
    if not 0 < policy.get("cpuUtilization", {}).get("utilizationTarget", 1) <= 1:
        raise Refusal("cpuUtilization.utilizationTarget must be in the range (0, 1].")
    policy.setdefault("mode", "ON")
    scaler["status"] = "ACTIVE"


def settle_autoscaler(store: Store, path: str, scaler: Json) -> None:
    """Nothing has load here, so an autoscaler only holds its group within the bounds."""
    group, policy = find(store, scaler["target"]), scaler["autoscalingPolicy"]
    if policy["mode"] != "OFF":
        least, most = policy["minNumReplicas"], policy["maxNumReplicas"]
        group["targetSize"] = min(max(group["targetSize"], least), most)
        settle_group(store, relative(scaler["target"]), group)


KINDS["instanceGroupManagers"] = Kind(
    "instance_group_manager", admit_group, settle_group, release_group
)
KINDS["autoscalers"] = Kind("autoscaler", admit_autoscaler, settle_autoscaler)
