"""Uniform scale sets: their size, upgrade policies, repairs and actions on members."""

import re
from collections.abc import Callable, Iterable

from gpuyard import log
from gpuyard.sandbox.azure import identities, limits, machines, members, reserving, rolls
from gpuyard.sandbox.azure.api import (
    Call,
    Failure,
    Json,
    Kind,
    Refusal,
    Store,
    dig,
    guid,
    handles,
    invalid,
    last,
    not_emulated,
    same,
    ticks,
    timestamp,
)
from gpuyard.sandbox.azure.limits import SETS
from gpuyard.sandbox.conditions import CONDITIONS

_PROFILE = "properties.virtualMachineProfile"


class ScaleSets(Kind):
    type = SETS
    model, patch_model = "compute.VirtualMachineScaleSet", "compute.VirtualMachineScaleSetUpdate"
    linked = "write"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        properties = new["properties"]
        if not same(properties.setdefault("orchestrationMode", "Uniform"), "Uniform"):
            raise not_emulated("Flexible scale sets")
        profile = properties["virtualMachineProfile"]
        machines.drop_empty(properties)
        machines.take_custom_data(profile, new)
        machines.require_unchanged(
            new, old, f"{_PROFILE}.priority", f"{_PROFILE}.osProfile.computerNamePrefix"
        )
        demand = members.demand_of(new)
        machines.check_profile(profile, demand.spot)
        if not re.fullmatch(
            r"[A-Za-z0-9][A-Za-z0-9.-]{0,57}", profile["osProfile"]["computerNamePrefix"]
        ):
            raise invalid(
                "Linux host name prefix cannot exceed 58 characters or have special ones."
            )
        _check_health(properties)
        new["sku"].setdefault("tier", "Standard")
        _admit(store, new, new["sku"]["capacity"])
        identities.attach(store, new)
        new.setdefault("_next", 0)
        properties["uniqueId"] = dig(old, "properties", "uniqueId") or guid()
        properties["timeCreated"] = dig(old, "properties", "timeCreated") or timestamp()

    def settle(self, store: Store, new: Json, old: Json | None) -> None:
        new["_evicted"] = 0  # the capacity that is written is spot restore's new target
        _fill(store, new)
        if not same(dig(new, "properties", "upgradePolicy", "mode") or "Manual", "Manual"):
            rolls.run(store, new)

    def delete(self, store: Store, resource: Json) -> None:
        rolls.require_none(resource)

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        profile = shown["properties"]["virtualMachineProfile"]
        if not (call and call.expands("userData")):
            profile.pop("userData", None)
        for extension in dig(profile, "extensionProfile", "extensions") or ():
            extension["properties"].pop("protectedSettings", None)


def _check_health(properties: Json) -> None:
    profile = properties["virtualMachineProfile"]
    extensions = dig(profile, "extensionProfile", "extensions") or ()
    sources = [dig(one, "properties", "type") == "ApplicationHealthLinux" for one in extensions]
    sources.append(bool(dig(profile, "networkProfile", "healthProbe")))
    rolling = same(dig(properties, "upgradePolicy", "mode"), "Rolling")
    if sum(sources) > 1:
        raise Refusal(
            "BadRequest", "A scale set has a health probe or a health extension, not both."
        )
    if (rolling or dig(properties, "automaticRepairsPolicy", "enabled")) and not any(sources):
        raise Refusal(
            "BadRequest",
            "Rolling upgrades and automatic repairs are not supported for this Virtual Machine "
            "Scale Set because a health probe or health extension was not provided.",
        )


def _admit(store: Store, scale_set: Json, capacity: int) -> None:
    most = 100 if scale_set["properties"].get("singlePlacementGroup", True) else 1000
    if not 0 <= capacity <= most:
        raise invalid(f"The capacity {capacity} is not from 0 to {most}.")
    for zone in scale_set.get("zones") or [None]:
        demand = members.demand_of(scale_set, zone)
        reserving.require_match(store, demand)
        limits.admit(store, demand, capacity - len(members.of(store, scale_set)))


def resize(store: Store, scale_set: Json, capacity: int) -> None:
    """Raises a `Refusal`, or after its change a `Failure`."""
    _admit(store, scale_set, capacity)
    scale_set["sku"]["capacity"], scale_set["_evicted"] = capacity, 0
    _fill(store, scale_set)


def _fill(store: Store, scale_set: Json) -> None:
    """Members that get no hardware stay, as failed ones, and each change tries them again."""
    present, wanted = members.of(store, scale_set), scale_set["sku"]["capacity"]
    oldest = "OldestVM" in (dig(scale_set, "properties", "scaleInPolicy", "rules") or ())
    spare = [one for one in present if not members.protected(one, from_scale_in=True)]
    for member in (spare if oldest else spare[::-1])[: max(0, len(present) - wanted)]:
        store.drop(member["id"])
    for _ in range(wanted - len(present)):
        members.add(store, scale_set)
    present = members.of(store, scale_set)
    scale_set["sku"]["capacity"] = len(present)
    unborn = (one for one in present if not one["_boots"])
    _each(scale_set, unborn, lambda member: machines.start(store, member))


def _each(scale_set: Json, chosen: Iterable[Json], act: Callable[[Json], None]) -> None:
    """The operation fails with its first member's failure, after all were tried."""
    failures = []
    for member in chosen:
        try:
            act(member)
        except Failure as failure:
            failures.append(failure)
    scale_set["_error"] = next(iter(failures), None)
    scale_set["_changed"] = timestamp()
    scale_set["properties"]["provisioningState"] = "Failed" if failures else "Succeeded"
    if failures:
        raise failures[0]


def evict(store: Store, scale_set: Json, member: Json) -> None:
    if same(member["_model"]["profile"].get("evictionPolicy"), "Delete"):
        members.remove(store, member)
        scale_set["_evicted"] += 1
    else:
        machines.power(store, member, "deallocate")


@ticks
def restore_and_repair(store: Store) -> None:
    for scale_set in store.of(SETS):
        if scale_set["_evicted"] and _restores(store, scale_set):
            for _ in range(
                min(scale_set["_evicted"], limits.room(store, members.demand_of(scale_set)))
            ):
                scale_set["_evicted"] -= 1
                scale_set["sku"]["capacity"] += 1
            with log.ignoring(Refusal, why="a failed member says why"):
                _fill(store, scale_set)
        if CONDITIONS.unhealthy and rolls.repairs(scale_set):
            for member in members.of(store, scale_set):
                if member["properties"]["vmId"] in CONDITIONS.unhealthy and not members.protected(
                    member
                ):
                    store.drop(member["id"])
                    with log.ignoring(Refusal, why="a failed member says why"):
                        _fill(store, scale_set)


def _restores(store: Store, scale_set: Json) -> bool:
    """Autoscale turns it off."""
    settings = (one["properties"] for one in store.of("Microsoft.Insights/autoscalesettings"))
    targets = (one["targetResourceUri"].lower() for one in settings if one.get("enabled"))
    wanted = dig(scale_set, "properties", "spotRestorePolicy", "enabled")
    return bool(wanted) and scale_set["id"].lower() not in targets


def _chosen(call: Call) -> list[Json]:
    """With no ids, all but those that are protected from the scale set's actions."""
    present = {one["instanceId"]: one for one in members.of(call.store, call.subject)}
    ids = call.body.get("instanceIds")
    if not ids or ids == ["*"]:
        return [one for one in present.values() if not members.protected(one)]
    for id in ids:
        if id not in present:
            raise invalid(f"The provided instanceId {id} is not an active VM instanceId.")
    return [present[id] for id in dict.fromkeys(ids)]


_SOME, _NAMED = (f"compute.VirtualMachineScaleSetVMInstance{one}IDs" for one in ("", "Required"))


@handles("POST", *(f"{SETS}/{one}" for one in machines.POWER_ACTIONS), model=_SOME, slow=True)
def change_power(call: Call) -> None:
    action = last(call.path)
    _each(call.subject, _chosen(call), lambda member: machines.power(call.store, member, action))


@handles("POST", f"{SETS}/delete", model=_NAMED, slow=True)
def delete_instances(call: Call) -> None:
    chosen = _chosen(call) if call.body["instanceIds"] else []
    _each(call.subject, chosen, lambda member: members.remove(call.store, member))


@handles("POST", f"{SETS}/manualUpgrade", model=_NAMED, slow=True)
def upgrade_instances(call: Call) -> None:
    _each(call.subject, _chosen(call), lambda member: members.upgrade(call.subject, member))


@handles(
    "POST",
    f"{SETS}/reimage",
    f"{SETS}/reimageAll",
    model="compute.VirtualMachineScaleSetReimageParameters",
    slow=True,
)
def reimage_instances(call: Call) -> None:
    _each(call.subject, _chosen(call), members.reimage)


@handles("GET", f"{SETS}/instanceView")
def instance_view(call: Call) -> Json:
    scale_set = call.subject
    states = [
        one["properties"]["provisioningState"].lower() for one in members.of(call.store, scale_set)
    ]
    summary = [
        {"code": f"ProvisioningState/{one}", "count": states.count(one)}
        for one in sorted({*states})
    ]
    statuses = [machines.provisioning_status(scale_set)]
    return {
        "virtualMachine": {"statusesSummary": summary},
        "statuses": statuses,
        "orchestrationServices": rolls.services(scale_set),
    }
