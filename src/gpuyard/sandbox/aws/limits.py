"""Quotas, offerings, shortages and reservations, as the sandbox's conditions set them."""

import json
from datetime import UTC, datetime
from typing import Any

from moto.autoscaling.models import FakeAutoScalingGroup
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instance_types import InstanceTypeOfferingBackend
from moto.ec2.models.instances import InstanceBackend
from moto.ec2.responses import EC2Response
from moto.servicequotas.models import ServiceQuotasBackend

from gpuyard.sandbox.aws.patch import Method, action, around, table, tag_list
from gpuyard.sandbox.conditions import CONDITIONS

_HELD = ("pending", "active")


class LaunchError(EC2ClientError):  # type: ignore[misc]
    def __init__(self, code: str, message: str, zone: str) -> None:
        super().__init__(code, message)
        self.zone = zone


class NoCapacity(LaunchError):
    code = 500


@around(ServiceQuotasBackend, "get_service_quota")
def _quota(original: Method, backend: Any, service_code: str, quota_code: str) -> Any:
    value = float(CONDITIONS.quota(quota_code))
    return {"ServiceCode": service_code, "QuotaCode": quota_code, "Value": value}


def find_zone(backend: Any, name_or_id: str) -> Any:
    zones = backend.describe_availability_zones()
    return next((zone for zone in zones if name_or_id in (zone.name, zone.zone_id)), None)


@around(InstanceTypeOfferingBackend, "describe_instance_type_offerings")
def _offerings(original: Method, backend: Any, *arguments: Any, **keywords: Any) -> Any:
    return [
        offer
        for offer in original(backend, *arguments, **keywords)
        if not (zone := find_zone(backend, offer["Location"]))
        or CONDITIONS.sells(zone.zone_id, offer["InstanceType"])
    ]


def _alive(backend: Any) -> list[Any]:
    return [one for one in backend.all_instances() if one.state in ("pending", "running")]


def market_of(lifecycle: str | None) -> str:
    return "spot" if lifecycle == "spot" else "on-demand"


def made_reservations(backend: Any) -> dict[str, dict[str, Any]]:
    """Those that were made through the API, brought up to date."""
    made = table(backend, "reservations")
    inside = [getattr(one, "capacity_reservation_id", None) for one in _alive(backend) if made]
    for id, one in made.items():
        if one["State"] in _HELD and one["EndDate"] and one["EndDate"] <= CONDITIONS.now():
            one["State"] = "expired"
        empty = one["TotalInstanceCount"] - inside.count(id)
        one["AvailableInstanceCount"] = empty if one["State"] in _HELD else 0
    return made


def occupied(backend: Any) -> list[tuple[str, str, str]]:
    """The zone's name, the machine and the market of each instance and empty reserved place."""
    places = [(i.placement.zone, i.instance_type, market_of(i.lifecycle)) for i in _alive(backend)]
    for one in made_reservations(backend).values():
        place = one["AvailabilityZone"], one["InstanceType"], "on-demand"
        places += [place] * one["AvailableInstanceCount"]
    return places


def room(backend: Any, zone: Any, machine: str, market: str) -> int | None:
    taken = [place[2] for place in occupied(backend) if place[:2] == (zone.name, machine)]
    return CONDITIONS.room(zone.zone_id, machine, market, taken)


def has_room(backend: Any, zone: Any, machine: str, market: str, count: int = 1) -> bool:
    return (left := room(backend, zone, machine, market)) is None or left >= count


def _open_reservation(backend: Any, zone: Any, machine: str) -> str | None:
    """For a Linux instance on a shared host, outside the reservations' placement groups."""
    for id, one in made_reservations(backend).items():
        offer = one["AvailabilityZone"], one["InstanceType"], one["InstanceMatchCriteria"]
        host = one["InstancePlatform"], one["Tenancy"], one["PlacementGroupArn"]
        fits = offer == (zone.name, machine, "open") and host == ("Linux/UNIX", "default", None)
        if fits and one["AvailableInstanceCount"]:
            return id
    return None


def _shortage(zone: str, machine: str, market: str) -> NoCapacity:
    message = (
        "There is no Spot capacity available that matches your request."
        if market == "spot"
        else f"We currently do not have sufficient {machine} capacity in the Availability Zone "
        f"you requested ({zone})."
    )
    return NoCapacity("InsufficientInstanceCapacity", message, zone)


@around(InstanceBackend, "run_instances")
def _within_capacity(original: Method, backend: Any, *arguments: Any, **request: Any) -> Any:
    source = request.get("launch_template")
    template = backend._get_template_from_args(source).data if source else {}
    [interface, *_] = request.get("nics") or template.get("NetworkInterfaces") or [{}]
    from_template = source and request["is_instance_type_default"]
    machine = template["InstanceType"] if from_template else request["instance_type"]
    subnet = request.get("subnet_id") or interface.get("SubnetId")
    if named := interface.get("NetworkInterfaceId"):
        subnet = backend.get_network_interface(named).subnet.id
    target = template.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget")
    reservation = (target or {}).get("CapacityReservationId")
    if subnet and (CONDITIONS.capacity or CONDITIONS.launch_errors):
        zone = find_zone(backend, backend.get_subnet(subnet).availability_zone)
        if error := CONDITIONS.next_launch_error(zone.zone_id, machine):
            raise LaunchError(*error, zone.name)
        options = template.get("InstanceMarketOptions", {})
        market = market_of(request.get("instance_market_options") or options.get("MarketType"))
        if (
            not reservation
            and market != "spot"
            and (id := _open_reservation(backend, zone, machine))
        ):
            reservation = id
        elif not has_room(backend, zone, machine, market):
            raise _shortage(zone.name, machine, market)
    launched = original(backend, *arguments, **request)
    for instance in launched.instances:
        instance.capacity_reservation_id = reservation
    return launched


@around(FakeAutoScalingGroup, "replace_autoscaling_group_instances")
def _fail_in_the_background(original: Method, group: Any, count: int, tags: Any) -> None:
    """A group takes any size, tries each of its zones, and tells of failure in its activity."""
    every = group.vpc_zone_identifier
    subnets = every.split(",") if every else []
    wanted = len(group.instance_states) + count
    try:
        for _ in subnets or [None]:
            try:
                return original(group, wanted - len(group.instance_states), tags)  # type: ignore[no-any-return]
            except LaunchError as error:
                _record(group, error)
                ec2 = group.autoscaling_backend.ec2_backend
                subnets = [
                    id for id in subnets if ec2.get_subnet(id).availability_zone != error.zone
                ]
                if not subnets:
                    return None
                group.vpc_zone_identifier = ",".join(subnets)
    finally:
        group.vpc_zone_identifier = every


def _record(group: Any, error: LaunchError) -> None:
    """An activity has the error's message. Only for spot does it have the code too."""
    now, said = datetime.now(UTC), error.message
    if "Spot capacity" in said:
        said = f"Could not launch Spot Instances. InsufficientInstanceCapacity - {said}"
    activity = {
        "StatusCode": "Failed",
        "StatusMessage": f"{said} Launching EC2 instance failed.",
        "Details": json.dumps({"Availability Zone": error.zone}),
        "StartTime": now,
        "EndTime": now,
    }
    table(group.autoscaling_backend, "activity").setdefault(group.name, []).insert(0, activity)


def _heal(group: Any) -> None:
    members = {state.instance.id for state in group.instance_states}
    if group.health_check_type != "ELB":
        return
    for id in sorted(members & {*CONDITIONS.unhealthy}):
        group.autoscaling_backend.terminate_instance(id, should_decrement=False)
        now = datetime.now(UTC)
        activity = {
            "StatusCode": "Successful",
            "Description": f"Terminating EC2 instance: {id}",
            "Cause": f"At {now:%FT%TZ} an instance was taken out of service in response to an ELB "
            "system health check failure.",
            "StartTime": now,
            "EndTime": now,
        }
        table(group.autoscaling_backend, "activity").setdefault(group.name, []).insert(0, activity)


@action(AutoScalingResponse)
def describe_scaling_activities(call: Any) -> ActionResult:
    """Nothing runs in the background here, so a group tries again once its failure is read."""
    name, backend = call._get_param("AutoScalingGroupName"), call.autoscaling_backend
    if group := backend.autoscaling_groups.get(name):
        _heal(group)
    activities = list(table(backend, "activity").get(name, ()))
    if activities and group and len(group.instance_states) < group.desired_capacity:
        group.set_desired_capacity(group.desired_capacity)
    return ActionResult({"Activities": activities})


def no_reservation(id: str) -> Exception:
    message = f"The capacity reservation ID '{id}' does not exist"
    return EC2ClientError("InvalidCapacityReservationId.NotFound", message)  # type: ignore[no-any-return]


@action(EC2Response)
def describe_capacity_reservations(call: Any) -> ActionResult:
    backend, everywhere = call.ec2_backend, CONDITIONS.reservations.items()
    given = {id: one for id, one in everywhere if find_zone(backend, one["zone"])}
    made = made_reservations(backend)
    for one in made.values():
        one["State"] = "active" if one["State"] == "pending" else one["State"]
    ids = call._get_param("CapacityReservationIds") or [*given, *made]
    for id in set(ids) - {*given, *made}:
        raise no_reservation(id)
    found = [made.get(id) or _reservation(call, id, given[id]) for id in ids]
    if states := call._filters_from_querystring().get("state"):
        found = [one for one in found if one["State"] in states]
    return ActionResult({"CapacityReservations": found})


def _reservation(call: Any, id: str, given: dict[str, Any]) -> dict[str, Any]:
    start, end = (given.get(key) and datetime.fromisoformat(given[key]) for key in ("start", "end"))
    now, backend = CONDITIONS.now(), call.ec2_backend
    state = "expired" if end and end <= now else "scheduled" if start and start > now else "active"
    count = given["count"] if state == "active" else 0
    taken = sum(getattr(one, "capacity_reservation_id", None) == id for one in _alive(backend))
    group = given.get("placement_group")
    promised = {"aws:ec2capacityreservation:incrementalRequestedQuantity": str(given["count"])}
    return {
        "CapacityReservationId": id,
        "OwnerId": call.current_account,
        "ReservationType": "capacity-block" if given.get("block") else "default",
        "Interruptible": bool(given.get("interruptible")),
        "InstanceMatchCriteria": "targeted",
        "InstanceType": given["machine"],
        "AvailabilityZone": find_zone(backend, given["zone"]).name,
        "AvailabilityZoneId": given["zone"],
        "State": state,
        "StartDate": start,
        "EndDate": end,
        "TotalInstanceCount": count,
        "AvailableInstanceCount": max(0, count - taken),
        "PlacementGroupArn": group
        and f"arn:aws:ec2:{call.region}:{call.current_account}:placement-group/{group}",
        "Tags": tag_list(promised if state == "scheduled" else {}),
    }
