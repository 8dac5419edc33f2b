"""What a subscription may launch: restrictions, quotas and capacity, as the conditions set them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.sandbox.azure import sizes, subscriptions
from gpuyard.sandbox.azure.api import (
    Call,
    Failure,
    Json,
    Refusal,
    Store,
    dig,
    handles,
    same,
    subscription_of,
    within,
)
from gpuyard.sandbox.azure.sizes import Size
from gpuyard.sandbox.conditions import CONDITIONS, ROOMY

MACHINES = "Microsoft.Compute/virtualMachines"
SETS = "Microsoft.Compute/virtualMachineScaleSets"
MEMBERS = f"{SETS}/virtualMachines"
RESERVATIONS = "Microsoft.Compute/capacityReservationGroups/capacityReservations"
_TOTALS = {"cores": "Total Regional vCPUs", "lowPriorityCores": "Total Regional Low-priority vCPUs"}


@dataclass(frozen=True)
class Demand:
    """What one machine, or one place in a reservation, takes."""

    subscription: str
    region: str
    zone: str | None
    size: Size
    spot: bool = False
    reservation_group: str | None = None

    @property
    def place(self) -> str:
        return sizes.place(self.region, self.zone)

    @property
    def market(self) -> str:
        return "spot" if self.spot else "on-demand"

    @property
    def quotas(self) -> tuple[str, ...]:
        return ("lowPriorityCores",) if self.spot else (self.size.family, "cores")


def demand_of(resource: Json, size: str, profile: Json, zone: str | None = None) -> Demand:
    """`profile` has the machine's priority and reservation."""
    return Demand(
        subscription_of(resource["id"]).lower(),
        resource["location"],
        zone or next(iter(resource.get("zones", ())), None),
        sizes.named(size),
        profile.get("priority", "").lower() in ("spot", "low"),
        dig(profile, "capacityReservation", "capacityReservationGroup", "id"),
    )


def machines(store: Store) -> list[Json]:
    """Each has its `_demand`, and its `_power`: running, stopped or deallocated."""
    return [*store.of(MACHINES), *store.of(MEMBERS)]


def reservation_for(store: Store, demand: Demand) -> Json | None:
    for one in store.of(RESERVATIONS) if demand.reservation_group else ():
        held = one["_demand"]
        alike = (held.place, held.size) == (demand.place, demand.size)
        if alike and within(one["id"], demand.reservation_group or ""):
            return one
    return None


def _taken(store: Store, allocated: bool) -> Iterator[Demand]:
    """A reservation counts in full, and its machines only beyond it."""
    left = {}
    for one in store.of(RESERVATIONS):
        left[one["id"]] = one["_held"]
        yield from [one["_demand"]] * one["_held"]
    for machine in machines(store):
        if allocated and machine["_power"] == "deallocated":
            continue
        if (held := reservation_for(store, machine["_demand"])) and left[held["id"]]:
            left[held["id"]] -= 1
        else:
            yield machine["_demand"]


def _unused(store: Store, demand: Demand, allocated: bool) -> int:
    """Places in the demand's reservation."""
    if not (held := reservation_for(store, demand)):
        return 0
    users = [one for one in machines(store) if reservation_for(store, one["_demand"]) is held]
    count = sum(not allocated or one["_power"] != "deallocated" for one in users)
    return max(0, int(held["_held"]) - count)


def _used(store: Store, subscription: str, region: str) -> Counter[str]:
    """A deallocated machine still counts."""
    used = Counter[str]()
    for one in _taken(store, allocated=False):
        if (one.subscription, one.region) == (subscription.lower(), region):
            used.update(dict.fromkeys(one.quotas, one.size.cores))
    return used


def _limit(quota: str) -> int:
    return next((most for name, most in CONDITIONS.quotas.items() if same(name, quota)), ROOMY)


def _sold(region: str, zone: str | None, size: Size) -> bool:
    return all(CONDITIONS.sells(one, size.name) for one in (region, sizes.place(region, zone)))


def admit(store: Store, demand: Demand, count: int) -> None:
    """Refuse at once what the subscription may not have."""
    if demand.zone and demand.zone not in sizes.zones_of(demand.region):
        raise Refusal(
            "LocationNotSupportAvailabilityZones",
            f"The resource does not support the availability zone '{demand.zone}' "
            f"at location '{demand.region}'.",
        )
    if count > 0 and not _sold(demand.region, demand.zone, demand.size):
        raise Refusal(
            "SkuNotAvailable",
            "The requested VM size for resource 'Following SKUs have failed for Capacity "
            f"Restrictions: {demand.size.name}' is currently not available in location "
            f"'{demand.region}'. Please try another size or deploy to a different location or "
            "different zone.",
            409,
        )
    more = (count - _unused(store, demand, allocated=False)) * demand.size.cores
    used = _used(store, demand.subscription, demand.region)
    for quota in demand.quotas if more > 0 else ():
        if used[quota] + more > (limit := _limit(quota)):
            names = {"cores": "Total Regional Cores", "lowPriorityCores": "LowPriorityCores"}
            raise Refusal(
                "OperationNotAllowed",
                "Operation could not be completed as it results in exceeding approved "
                f"{names.get(quota, f'{quota} Cores')} quota. Additional details - Deployment "
                f"Model: Resource Manager, Location: {demand.region}, Current Limit: {limit}, "
                f"Current Usage: {used[quota]}, Additional Required: {more}, (Minimum) New Limit "
                f"Required: {used[quota] + more}.",
                409,
            )


def room(store: Store, demand: Demand) -> int:
    if not CONDITIONS.capacity:
        return ROOMY
    there = (one for one in _taken(store, allocated=True) if one.place == demand.place)
    taken = [one.market for one in there if one.size == demand.size]
    free = CONDITIONS.room(demand.place, demand.size.name, demand.market, taken)
    return ROOMY if free is None else free + _unused(store, demand, allocated=True)


def allocate(store: Store, demand: Demand, count: int = 1) -> None:
    """Raises the `Failure` of an operation that finds no hardware."""
    if error := CONDITIONS.next_launch_error(demand.place, demand.size.name):
        raise Failure(*error)
    if room(store, demand) < count:
        raise Failure(
            "ZonalAllocationFailed" if demand.zone else "AllocationFailed",
            "Allocation failed. We do not have sufficient capacity for the requested VM size in "
            f"this {'zone' if demand.zone else 'region'}. Read more about improving likelihood of "
            "allocation success at http://aka.ms/allocation-guidance",
        )


@handles("GET", "Microsoft.Compute/locations/usages")
def usages(call: Call) -> list[Json]:
    used = _used(call.store, subscription_of(call.path), call.name_after("locations").lower())
    families = {size.family for size in sizes.SIZES.values()} | (used.keys() - _TOTALS.keys())
    return [
        {
            "name": {"value": name, "localizedValue": title},
            "unit": "Count",
            "currentValue": used[name],
            "limit": _limit(name),
        }
        for name, title in (_TOTALS | {one: f"{one} vCPUs" for one in sorted(families)}).items()
    ]


@handles("GET", "Microsoft.Compute/skus")
def skus(call: Call) -> Json:
    """In one page, as Azure sends them."""
    region = subscriptions.terms(call).get("location", "eastus").lower()
    return {"value": [_sku(region, size) for size in sizes.SIZES.values()]}


def _sku(region: str, size: Size) -> Json:
    zones, restrictions = sizes.zones_of(region), []
    about = {"values": [region], "reasonCode": "NotAvailableForSubscription"}
    if not _sold(region, None, size):
        restrictions.append(
            about | {"type": "Location", "restrictionInfo": {"locations": [region]}}
        )
    if closed := [zone for zone in zones if not _sold(region, zone, size)]:
        where = {"locations": [region], "zones": closed}
        restrictions.append(about | {"type": "Zone", "restrictionInfo": where})
    capabilities = {
        "vCPUs": size.cores,
        # Without it, the provider stops a machine to grow its data disk.
        "PremiumIO": True,
        "LowPriorityCapable": not size.name.startswith("Standard_B"),
        "CapacityReservationSupported": size.reservable,
        "RdmaEnabled": size.name.startswith("Standard_ND"),
        **({"GPUs": max(1, int(size.gpus))} if size.gpu else {}),
    }
    return {
        "resourceType": "virtualMachines",
        "name": size.name,
        "tier": "Standard",
        "size": size.name.removeprefix("Standard_"),
        "family": size.family,
        "locations": [region],
        "locationInfo": [{"location": region, "zones": zones, "zoneDetails": []}],
        "capabilities": [{"name": name, "value": str(one)} for name, one in capabilities.items()],
        "restrictions": restrictions,
    }


@handles("POST", "Microsoft.Compute/locations/placementScores/generate")
def placement_scores(call: Call) -> Json:
    count, scores = call.body["desiredCount"], []
    subscription = subscription_of(call.path).lower()
    for region in call.body["desiredLocations"]:
        zones = sizes.zones_of(region) if call.body.get("availabilityZones") else []
        spare = (
            _limit("lowPriorityCores") - _used(call.store, subscription, region)["lowPriorityCores"]
        )
        for size in (sizes.named(one["sku"]) for one in call.body["desiredSizes"]):
            for zone in zones or [""]:
                fit = room(call.store, Demand(subscription, region, zone, size, spot=True))
                score = "High" if fit >= count else "Medium" if fit else "Low"
                scores.append(
                    {
                        "sku": size.name,
                        "region": region,
                        **({"availabilityZone": zone} if zone else {}),
                        "score": score
                        if _sold(region, zone, size)
                        else "RestrictedSkuNotAvailable",
                        "isQuotaAvailable": count * size.cores <= spare,
                    }
                )
    return call.body | {"placementScores": scores}
