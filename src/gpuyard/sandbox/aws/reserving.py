"""Capacity Reservations that are made through the API, and Spot placement scores."""

import secrets
from datetime import UTC, datetime
from typing import Any

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.responses import EC2Response

from gpuyard.sandbox.aws import limits
from gpuyard.sandbox.aws.patch import action, table, tag_list
from gpuyard.sandbox.conditions import CONDITIONS

_QUOTAS = {"p": "L-417A185B", "g": "L-DB2E81BA"}
_STANDARD_QUOTA = "L-1216C47A"


def _invalid(message: str) -> EC2ClientError:
    return EC2ClientError("InvalidParameterValue", message)


@action(EC2Response)
def create_capacity_reservation(call: Any) -> ActionResult:
    """It is pending until it is next listed."""
    call.error_on_dryrun()
    backend, token = call.ec2_backend, call._get_param("ClientToken")
    if earlier := table(backend, "reservation_tokens").get(token):
        return ActionResult({"CapacityReservation": earlier})
    machine, count = call._get_param("InstanceType"), int(call._get_param("InstanceCount"))
    place = call._get_param("AvailabilityZoneId") or call._get_param("AvailabilityZone")
    if not (zone := limits.find_zone(backend, place)):
        raise _invalid(f"Invalid availability zone: [{place}]")
    if not 1 <= count <= 1000:
        raise _invalid("InstanceCount must be between 1 and 1000.")
    end = _end(call)
    if not CONDITIONS.sells(zone.zone_id, machine):
        raise EC2ClientError("Unsupported", "The requested configuration is not supported.")
    _check_quota(backend, machine, count)
    if not limits.has_room(backend, zone, machine, "on-demand", count):
        raise limits.NoCapacity("InsufficientInstanceCapacity", "Insufficient capacity.", zone.name)
    id = f"cr-{secrets.token_hex(9)[:17]}"
    made = table(backend, "reservations")[id] = {
        "CapacityReservationId": id,
        "OwnerId": call.current_account,
        "ReservationType": "default",
        "InstanceType": machine,
        "InstancePlatform": call._get_param("InstancePlatform"),
        "Tenancy": call._get_param("Tenancy") or "default",
        "PlacementGroupArn": call._get_param("PlacementGroupArn"),
        "InstanceMatchCriteria": call._get_param("InstanceMatchCriteria") or "open",
        "AvailabilityZone": zone.name,
        "AvailabilityZoneId": zone.zone_id,
        "State": "pending",
        "StartDate": CONDITIONS.now(),
        "EndDate": end,
        "EndDateType": "limited" if end else "unlimited",
        "TotalInstanceCount": count,
        "AvailableInstanceCount": count,
        "Tags": tag_list(call._parse_tag_specification().get("capacity-reservation", {})),
    }
    if token:
        table(backend, "reservation_tokens")[token] = made
    return ActionResult({"CapacityReservation": made})


def _end(call: Any) -> datetime | None:
    given = call._get_param("EndDate")
    if bool(given) != (call._get_param("EndDateType") == "limited"):
        message = "EndDate is given if and only if EndDateType is limited."
        raise EC2ClientError("InvalidParameterCombination", message)
    if not given:
        return None
    end = datetime.fromisoformat(str(given))
    if (end := end.replace(tzinfo=end.tzinfo or UTC)) <= CONDITIONS.now():
        raise _invalid("The specified EndDate is in the past.")
    return end


def _check_quota(backend: Any, machine: str, count: int) -> None:
    def code(name: str) -> str:
        return _QUOTAS.get(name[0], _STANDARD_QUOTA)

    def vcpus(name: str) -> int:
        return int(INSTANCE_TYPES.get(name, {}).get("VCpuInfo", {}).get("DefaultVCpus", 0))

    places = [name for _, name, market in limits.occupied(backend) if market == "on-demand"]
    used = sum(vcpus(name) for name in places if code(name) == code(machine))
    if used + count * vcpus(machine) > (quota := CONDITIONS.quota(code(machine))):
        message = f"You have requested more vCPU capacity than your current vCPU limit of {quota}."
        raise EC2ClientError("InstanceLimitExceeded", message)


@action(EC2Response)
def cancel_capacity_reservation(call: Any) -> ActionResult:
    call.error_on_dryrun()
    id = call._get_param("CapacityReservationId")
    if not (found := limits.made_reservations(call.ec2_backend).get(id)):
        raise limits.no_reservation(id)
    if found["State"] != "active":
        message = f"The capacity reservation '{id}' is {found['State']}."
        raise EC2ClientError("IncorrectCapacityReservationState", message)
    found["State"] = "cancelled"
    return ActionResult({"Return": True})


@action(EC2Response)
def get_spot_placement_scores(call: Any) -> ActionResult:
    """As AWS documents, fewer than three types always score low."""
    types, count = set(call._get_param("InstanceTypes")), int(call._get_param("TargetCapacity"))
    if call._get_param("RegionNames") != [call.region]:
        raise _invalid("The sandbox scores only the region that is called.")
    if not call._get_bool_param("SingleAvailabilityZone"):
        raise _invalid("The sandbox scores only zones.")
    scores = []
    for zone in call.ec2_backend.describe_availability_zones():
        sold = (machine for machine in types if CONDITIONS.sells(zone.zone_id, machine))
        rooms = [limits.room(call.ec2_backend, zone, machine, "spot") for machine in sold]
        fits = sum(count if room is None else room for room in rooms) >= count
        score = 9 if fits and len(types) >= 3 else 1
        scores.append({"Region": call.region, "AvailabilityZoneId": zone.zone_id, "Score": score})
    return ActionResult({"SpotPlacementScores": scores})
