"""Capacity reservations: those made through the API, and those that the conditions name."""

from gpuyard.sandbox.azure import limits, owned
from gpuyard.sandbox.azure.api import (
    Call,
    Json,
    Kind,
    Refusal,
    Store,
    parent_of,
    same,
    ticks,
)
from gpuyard.sandbox.conditions import CONDITIONS


class ReservationGroups(Kind):
    type = "Microsoft.Compute/capacityReservationGroups"
    model = "compute.CapacityReservationGroup"
    patch_model = "compute.CapacityReservationGroupUpdate"
    in_use = "OperationNotAllowed"
    linked = "deploy/action"
    slow = False

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        held = store.under(f"{shown['id']}/capacityReservations")
        shown["properties"]["capacityReservations"] = [{"id": one["id"]} for one in held]

    def delete(self, store: Store, resource: Json) -> None:
        if store.under(f"{resource['id']}/capacityReservations"):
            message = "A capacity reservation group cannot be deleted while it has reservations."
            raise Refusal("CannotDeleteResource", message, 409)


class Reservations(Kind):
    type = limits.RESERVATIONS
    model, patch_model = "compute.CapacityReservation", "compute.CapacityReservationUpdate"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        demand = new["_demand"] = limits.demand_of(new, new["sku"]["name"], {})
        if not demand.size.reservable:
            message = f"Capacity reservation is not supported for the size {demand.size.name}."
            raise Refusal("SkuNotAvailable", message, 409)
        if demand.zone not in (store[parent_of(new["id"])].get("zones") or [None]):
            raise Refusal("BadRequest", "A reservation's zone must be one of its group's zones.")
        limits.admit(store, demand, new["sku"]["capacity"] - new.setdefault("_held", 0))

    def settle(self, store: Store, new: Json, old: Json | None) -> None:
        """It gets all its machines or none."""
        if (more := new["sku"]["capacity"] - new["_held"]) > 0:
            limits.allocate(store, new["_demand"], more)
        new["_held"] = new["sku"]["capacity"]

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        users = _users(store, store[shown["id"]])
        shown["properties"]["virtualMachinesAssociated"] = [{"id": one["id"]} for one in users]
        if call and call.expands("instanceView"):
            allocated = [{"id": one["id"]} for one in users if one["_power"] != "deallocated"]
            use = {"currentCapacity": store[shown["id"]]["_held"]}
            use["virtualMachinesAllocated"] = allocated
            shown["properties"]["instanceView"] = {"utilizationInfo": use}


def _users(store: Store, held: Json) -> list[Json]:
    machines = limits.machines(store)
    return [one for one in machines if limits.reservation_for(store, one["_demand"]) is held]


def require_match(store: Store, demand: limits.Demand) -> None:
    """A group that the sandbox does not know is accepted."""
    if demand.reservation_group and demand.spot:
        message = "Capacity reservations are not supported for Azure Spot virtual machines."
        raise Refusal("OperationNotAllowed", message, 409)
    if store.get(demand.reservation_group) and not limits.reservation_for(store, demand):
        raise Refusal(
            "OperationNotAllowed",
            f"The capacity reservation group {demand.reservation_group} has no capacity "
            f"reservation for the size {demand.size.name} in {demand.place}.",
            409,
        )


@ticks
def follow_conditions(store: Store) -> None:
    wanted = {id: one for id, one in CONDITIONS.reservations.items() if id.count("/") == 8}
    for group in store.of(ReservationGroups.type):
        if "_owned" in group and not any(same(id, group["id"]) for id in wanted):
            store.drop(group["id"])
    for id, about in wanted.items():
        region, _, zone = about["zone"].partition("-")
        where: Json = {"location": region, "zones": [zone] if zone else []}
        owned.assume(store, id, region).update(where)
        sku = {"name": about["machine"], "capacity": about["count"]}
        held = store.add(f"{id}/capacityReservations/reserved", where | {"sku": sku})
        held.update(
            _demand=limits.demand_of(held, sku["name"], {}), _held=sku["capacity"], _owned=True
        )
