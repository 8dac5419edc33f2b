"""Quotas, enabled APIs, offerings, shortages and reservations, as the conditions set them."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from gpuyard.sandbox.conditions import CONDITIONS, ROOMY
from gpuyard.sandbox.gcp import compute
from gpuyard.sandbox.gcp.api import Call, Json, Refusal, Store, handles, last, not_found
from gpuyard.sandbox.gcp.compute import ROOT, every

GPU_METRICS = {
    "nvidia-a100-80gb": "NVIDIA_A100_80GB_GPUS",
    "nvidia-l4": "NVIDIA_L4_GPUS",
    "nvidia-tesla-a100": "NVIDIA_A100_GPUS",
    "nvidia-tesla-p4": "NVIDIA_P4_GPUS",
    "nvidia-tesla-t4": "NVIDIA_T4_GPUS",
    "nvidia-tesla-v100": "NVIDIA_V100_GPUS",
}
FAMILIES = ("NVIDIA_H100", "NVIDIA_H100_MEGA", "NVIDIA_L4", "NVIDIA_RTX_PRO_6000")
FAMILY_OF = {
    "nvidia-h100-80gb": "NVIDIA_H100",
    "nvidia-h100-mega-80gb": "NVIDIA_H100_MEGA",
    "nvidia-rtx-pro-6000": "NVIDIA_RTX_PRO_6000",
}
MARKETS = {"SPOT": "spot", "FLEX_START": "flex-start"}


class LaunchError(Refusal):
    """A group records it, where a single instance is refused."""


class Exhausted(LaunchError):
    def __init__(self, zone: str) -> None:
        message = f"The zone '{zone}' does not have enough resources available to fulfill the "
        super().__init__(f"{message}request.", 400, "ZONE_RESOURCE_POOL_EXHAUSTED")


def _running(store: Store) -> list[tuple[str, Json]]:
    return [item for item in every(store, "instances") if item[1]["status"] == "RUNNING"]


def _market(instance: Json) -> str:
    return MARKETS.get(instance["scheduling"]["provisioningModel"], "on-demand")


def _empty_places(store: Store) -> list[tuple[str, Json, bool]]:
    """Of each reserved place: its zone's path, its shape, and whether any such machine takes it."""
    if not (reservations := every(store, "reservations")):
        return []
    loose = Counter(
        (compute.scope_of(path), last(vm["machineType"]))
        for path, vm in _running(store)
        if _market(vm) == "on-demand"
    )
    places = []
    for path, reservation in reservations:
        sku, zone = reservation["specificReservation"], compute.scope_of(path)
        shape = sku["instanceProperties"]
        # No machine here attaches a local SSD that its type does not bring.
        unlike = shape["machineType"].startswith("n1-") and shape.get("localSsds")
        is_open = not (reservation.get("specificReservationRequired") or unlike)
        inside = min(int(sku["count"]), loose[zone, shape["machineType"]]) if is_open else 0
        loose[zone, shape["machineType"]] -= inside
        sku["inUseCount"] = str(inside)
        places += [(zone, shape, is_open)] * (int(sku["count"]) - inside)
    return places


def room(store: Store, zone: str, machine: str, market: str) -> int | None:
    """`zone` is its path."""
    if not CONDITIONS.capacity:
        return None
    there = [(compute.scope_of(path), vm, _market(vm)) for path, vm in _running(store)]
    there += [(place, shape, "on-demand") for place, shape, _ in _empty_places(store)]
    taken = [how for at, one, how in there if (at, last(one["machineType"])) == (zone, machine)]
    return CONDITIONS.room(last(zone), machine, market, taken)


def require_room(store: Store, zone: str, instance: Json) -> None:
    machine, market = last(instance["machineType"]), _market(instance)
    if error := CONDITIONS.next_launch_error(last(zone), machine):
        code, message = error
        raise LaunchError(message, 400, code)
    open_to_it = market == "on-demand" and any(
        (at, shape["machineType"], is_open) == (zone, machine, True)
        for at, shape, is_open in _empty_places(store)
    )
    if not open_to_it and room(store, zone, machine, market) == 0:
        raise Exhausted(zone)


def require_quota(store: Store, zone: str, shape: Json, count: int) -> None:
    """For a reservation, which always takes standard quota."""
    regional, whole = (
        _use(store, f"{zone.rpartition('-')[0]}-"),
        _use(store, zone.split("zones/")[0]),
    )
    for metric, amount in _amounts(shape).items():
        used = (whole if metric == "GPUS_ALL_REGIONS" else regional)[metric]
        if used + amount * count > (limit := CONDITIONS.quota(metric)):
            raise LaunchError(f"Quota '{metric}' exceeded. Limit: {limit}.0", 403, "QUOTA_EXCEEDED")


def record_failure(group: Json, refusal: Refusal) -> None:
    error = {"code": refusal.reason, "message": refusal.message}
    entry = {"error": error, "timestamp": datetime.now(UTC).isoformat()}
    group["status"].setdefault("errors", []).append(entry)


def end_what_is_due(call: Call) -> None:
    for path, reservation in every(call.store, "reservations"):
        end = reservation.get("deleteAtTime")
        if end and datetime.fromisoformat(end) <= CONDITIONS.now():
            compute.discard(call.store, path)
    _empty_places(call.store)  # brings each one's count of machines up to date
    for path, instance in _running(call.store):
        end = instance["scheduling"].get("terminationTime")
        if end and datetime.fromisoformat(end) <= CONDITIONS.now():
            if instance["scheduling"].get("instanceTerminationAction") == "DELETE":
                compute.discard(call.store, path)
            else:
                instance["status"] = "TERMINATED"


def _amounts(shape: Json) -> Counter[str]:
    """What one machine takes of each quota."""
    machine, amounts = last(shape["machineType"]), Counter[str]()
    if machine.startswith(("n1-", "e2-")):
        size = machine.rpartition("-")[2]
        amounts["CPUS"] = int(size) if size.isdecimal() else 2
    for gpus in shape.get("guestAccelerators", ()):
        kind = last(gpus["acceleratorType"])
        for metric in ("GPUS_ALL_REGIONS", GPU_METRICS.get(kind) or FAMILY_OF.get(kind, kind)):
            amounts[metric] += gpus["acceleratorCount"]
    return amounts


def _use(store: Store, prefix: str) -> Counter[str]:
    """Of all that lies under a path."""
    used: Counter[str] = Counter()
    for vm in (vm for path, vm in _running(store) if path.startswith(prefix)):
        for metric, amount in _amounts(vm).items():
            own = f"PREEMPTIBLE_{metric}{'_GPUS' * (metric in FAMILIES)}"
            used[own if _market(vm) == "spot" and CONDITIONS.quotas.get(own) else metric] += amount
    for zone, shape, _ in _empty_places(store):
        if zone.startswith(prefix):
            used += _amounts(shape)
    for path, disk in every(store, "disks"):
        if path.startswith(prefix) and last(disk.get("type", "")) in ("pd-balanced", "pd-ssd"):
            used["SSD_TOTAL_GB"] += int(disk["sizeGb"])
    used["NETWORKS"] = sum(path.startswith(prefix) for path, _ in every(store, "networks"))
    return used


def _with_quotas(call: Call, metrics: list[str], used: Counter[str]) -> Json:
    """A project has no preemptible quota until it asks for some."""
    limits = {m: 0 if m.startswith("PREEMPTIBLE") else ROOMY for m in metrics} | CONDITIONS.quotas
    quotas = [{"metric": m, "limit": float(limits[m]), "usage": float(used[m])} for m in metrics]
    return {"name": last(call.path), "selfLink": ROOT + call.path, "quotas": quotas}


@handles("compute.projects.get")
def get_project(call: Call) -> Json:
    return _with_quotas(call, ["GPUS_ALL_REGIONS", "NETWORKS"], _use(call.store, f"{call.path}/"))


@handles("compute.regions.get")
def get_region(call: Call) -> Json:
    standard = ["CPUS", *GPU_METRICS.values()]
    preemptible = [f"PREEMPTIBLE_{metric}" for metric in (*standard, "NVIDIA_H100_GPUS")]
    used = _use(call.store, call.path.replace("/regions/", "/zones/") + "-")
    return _with_quotas(call, [*standard, *preemptible, "SSD_TOTAL_GB"], used)


@handles("cloudquotas.projects.locations.services.quotaInfos.get")
def get_family_quota(call: Call) -> Json:
    rows = [
        {"dimensions": {"gpu_family": name}, "details": {"value": str(CONDITIONS.quota(name))}}
        for name in FAMILIES
    ]
    return {"quotaId": last(call.path), "dimensionsInfos": [*rows, {"details": {}}]}


@handles("serviceusage.services.batchGet")
def get_services(call: Call) -> Json:
    query: Any = call.query
    off = [f"{api}.googleapis.com" for api in CONDITIONS.disabled]
    names = query.getlist("names")
    return {
        "services": [
            {"name": n, "state": "DISABLED" if last(n) in off else "ENABLED"} for n in names
        ]
    }


@handles("compute.machineTypes.get", "compute.acceleratorTypes.get")
def get_offering(call: Call) -> Json:
    if not CONDITIONS.sells(last(compute.scope_of(call.path)), last(call.path)):
        raise not_found(call.path)
    return {"name": last(call.path), "selfLink": ROOT + call.path}


@handles("compute.reservations.get")
def get_reservation(call: Call) -> Json:
    if call.path in call.table:
        return call.table[call.path]
    name = last(call.path)
    given = CONDITIONS.reservations.get(name)
    if not given or given["zone"] != last(compute.scope_of(call.path)):
        raise not_found(call.path)
    affinities = (vm.get("reservationAffinity", {}) for _, vm in _running(call.store))
    return {
        "name": name,
        "status": "READY",
        "specificReservationRequired": True,
        "specificReservation": {
            "count": str(given["count"]),
            "inUseCount": str(sum(name in one.get("values", ()) for one in affinities)),
            "instanceProperties": {"machineType": given["machine"]},
        },
    }
