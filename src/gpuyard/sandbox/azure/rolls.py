"""A scale set's rolling upgrades, and the switch of its automatic repairs."""

from gpuyard.sandbox.azure import limits, machines, members
from gpuyard.sandbox.azure.api import Call, Failure, Json, Refusal, Store, dig, handles, same
from gpuyard.sandbox.azure.limits import SETS
from gpuyard.sandbox.conditions import CONDITIONS

_RUNNING = "RollingForward"


def run(store: Store, scale_set: Json) -> None:
    """It is part of the operation that changed the model, which fails with it."""
    model, policy = members.model_of(scale_set), scale_set["properties"]["upgradePolicy"]
    old = [one for one in members.of(store, scale_set) if one["_model"] != model]
    old = [one for one in old if not members.protected(one)]
    if not same(policy["mode"], "Rolling"):
        for member in old:
            members.upgrade(scale_set, member)
    elif old and CONDITIONS.rolls == "last":
        _mark(scale_set, _RUNNING)
    elif old:
        try:
            for member in old:
                _upgrade(store, scale_set, member)
        except Failure as failure:
            _mark(scale_set, "Faulted", **failure.body())
            raise
        _mark(scale_set, "Completed")


def _upgrade(store: Store, scale_set: Json, member: Json) -> None:
    """Short of quota, Azure upgrades in place. An old boot fails gpuyard's new health check."""
    surges = dig(scale_set, "properties", "upgradePolicy", "rollingUpgradePolicy", "maxSurge")
    if surges and _has_quota(store, scale_set):
        new = members.add(store, scale_set)
        try:
            machines.start(store, new)
            _require_health(True)
        except Failure:
            store.drop(new["id"])
            raise
        store.drop(member["id"])
    else:
        members.upgrade(scale_set, member)
        _require_health(not surges or member["_custom_data"] == scale_set["_custom_data"])


def _has_quota(store: Store, scale_set: Json) -> bool:
    try:
        limits.admit(store, members.demand_of(scale_set), 1)
    except Refusal:
        return False
    return True


def _require_health(healthy: bool) -> None:
    if not healthy or CONDITIONS.rolls == "fail":
        raise Failure(
            "MaxUnhealthyUpgradedInstancePercentExceededInRollingUpgrade",
            "Rolling Upgrade failed after exceeding the MaxUnhealthyUpgradedInstancePercent value "
            "defined in the RollingUpgradePolicy.",
        )


def _mark(scale_set: Json, code: str, **more: Json) -> None:
    scale_set["_roll"] = {"runningStatus": {"code": code}, **more}


def _runs(scale_set: Json) -> bool:
    return bool(dig(scale_set, "_roll", "runningStatus", "code") == _RUNNING)


def require_none(scale_set: Json) -> None:
    """The provider cancels a roll before it deletes a set. The wording is the sandbox's."""
    if _runs(scale_set):
        raise Refusal("OperationNotAllowed", "The scale set has an ongoing Rolling Upgrade.", 409)


def cancel(scale_set: Json) -> None:
    if not _runs(scale_set):
        raise Refusal("OperationNotAllowed", "There is no ongoing Rolling Upgrade to cancel.", 409)
    _mark(scale_set, "Cancelled")


def repairs(scale_set: Json) -> bool:
    enabled = dig(scale_set, "properties", "automaticRepairsPolicy", "enabled")
    return bool(enabled) and not scale_set.get("_suspended")


def services(scale_set: Json) -> list[Json]:
    if not dig(scale_set, "properties", "automaticRepairsPolicy", "enabled"):
        return []
    state = "Running" if repairs(scale_set) else "Suspended"
    return [{"serviceName": "AutomaticRepairs", "serviceState": state}]


def _set_of(call: Call) -> Json:
    return call.store[call.path.rsplit("/", 2)[0]]


@handles("POST", f"{SETS}/rollingUpgrades", slow=True)
def cancel_upgrade(call: Call) -> None:
    cancel(_set_of(call))


@handles("GET", f"{SETS}/rollingUpgrades")
def latest_upgrade(call: Call) -> Json:
    scale_set = _set_of(call)
    if "_roll" not in scale_set:
        raise Refusal("NotFound", "The entity was not found in this Azure location.", 404)
    return {"location": scale_set["location"], "properties": scale_set["_roll"]}


@handles("POST", f"{SETS}/osRollingUpgrade", slow=True)
def upgrade_systems(call: Call) -> None:
    """Each image has one version, so every member has the latest."""
    _mark(call.subject, "Completed")


@handles(
    "POST",
    f"{SETS}/setOrchestrationServiceState",
    model="compute.OrchestrationServiceStateInput",
    slow=True,
)
def switch_repairs(call: Call) -> None:
    call.subject["_suspended"] = call.body["action"] == "Suspend"
