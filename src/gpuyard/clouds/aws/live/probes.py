"""Asks EC2 for on-demand machines with a Capacity Reservation, which is cancelled at once."""

import time
import uuid
from collections.abc import Container, Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from gpuyard.catalog import Machine, Price
from gpuyard.clouds.aws.catalog import CATALOG
from gpuyard.clouds.aws.live.kinds import Api, Item, Kind, owner_of, tags_of
from gpuyard.clouds.aws.plan.network import is_zone_id
from gpuyard.errors import CloudError
from gpuyard.planning.blueprint import Blueprint, PoolPlan
from gpuyard.provider.inventory import PART_TAG, CloudResource
from gpuyard.provider.probes import Answer, Outlook

LABEL = "probe"
# EC2 states no least lifetime. This one leaves room for a clock that is some minutes slow.
LIFETIME = timedelta(minutes=10)
PENDING_SECONDS = 120
# How long a new reservation may be missing from the listing. EC2 states no bound.
LAG_SECONDS = 30
POLL_SECONDS = 1.0
_MOST = 1000
_PLATFORM = "Linux/UNIX"
_HELD = ("pending", "active")
_FULL = "InsufficientInstanceCapacity"
_NOT_FOUND = "InvalidCapacityReservationId.NotFound"


class Reserver:
    def __init__(self, api: Api) -> None:
        self._api = api

    @cached_property
    def _ec2(self) -> Any:
        client = self._api.client("ec2")
        client.meta.events.register("needs-retry.ec2.CreateCapacityReservation", _full_is_final)
        return client

    @cached_property
    def _may_cancel(self) -> bool:
        """The id is made up. If EC2 looks at that first, it tells nothing of the permission."""
        try:
            self._ec2.cancel_capacity_reservation(CapacityReservationId=f"cr-{0:017}", DryRun=True)
        except ClientError as error:
            if (code := _code(error) or "") == "UnauthorizedOperation":
                return False
            if not code.startswith(("DryRunOperation", "InvalidCapacityReservationId")):
                raise
        return True

    def probe(self, blueprint: Blueprint, pool: PoolPlan, zone: str, count: int) -> Answer:
        try:
            # Nothing is made that these credentials could not find again and cancel.
            held = _held(self._api)
            if not self._may_cancel:
                return Answer(Outlook.UNKNOWN, "these credentials may not cancel a reservation")
        except (BotoCoreError, ClientError) as error:
            return failed(error)
        for one in _own(blueprint, held):  # what a kill left would take the room that is sought
            self._release(one)
        if (count := count - _open_places(held, pool.machine.name, zone)) <= 0:
            return Answer(Outlook.ROOM)
        made = None
        try:
            made = self._reserve(blueprint, pool, zone, min(count, _MOST))
            state = self._release(made)
        except (BotoCoreError, ClientError, KeyboardInterrupt) as error:
            if not made and _code(error) == _FULL:
                return Answer(Outlook.FULL, "EC2 has too few to reserve")
            # With no clear refusal, the request may have been carried out.
            if made or not _refused(error):
                for one in [made] if made else self._find_lost(blueprint):
                    self._release(one)
            if isinstance(error, KeyboardInterrupt):
                raise
            return failed(error)
        if state == "active":
            return Answer(Outlook.ROOM)
        # `failed` may stand for a shortage, a quota or a wrong argument.
        return Answer(Outlook.UNKNOWN, f"EC2 gave no reason why the reservation is {state}")

    def _reserve(self, blueprint: Blueprint, pool: PoolPlan, zone: str, count: int) -> Item:
        tags = [{"Key": k, "Value": v} for k, v in (blueprint.tags() | {PART_TAG: LABEL}).items()]
        answer = self._ec2.create_capacity_reservation(
            ClientToken=str(uuid.uuid4()),
            InstanceType=pool.machine.name,
            InstancePlatform=_PLATFORM,
            InstanceCount=count,
            InstanceMatchCriteria="targeted",
            EndDateType="limited",
            EndDate=datetime.now(UTC).replace(microsecond=0) + LIFETIME,
            TagSpecifications=[{"ResourceType": "capacity-reservation", "Tags": tags}],
            **{"AvailabilityZoneId" if is_zone_id(zone) else "AvailabilityZone": zone},
        )
        return {**answer["CapacityReservation"], "Tags": tags}

    def _find_lost(self, blueprint: Blueprint) -> list[Item]:
        deadline = time.monotonic() + LAG_SECONDS
        while not (found := _own(blueprint, _held(self._api))) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return found

    def _release(self, reservation: Item) -> str:
        """Gives the state that it had reached. One that is pending cannot be cancelled."""
        id, state = reservation["CapacityReservationId"], reservation["State"]
        deadline = time.monotonic() + PENDING_SECONDS
        while time.monotonic() < deadline:
            try:
                state = _state(self._api, id) if state == "pending" else state
                if state == "active":
                    _cancel(self._api, id)
                if state != "pending":
                    return str(state)
            except ClientError as error:
                if _code(error) != _NOT_FOUND:  # a new id takes a moment to reach all of EC2
                    raise
            time.sleep(POLL_SECONDS)
        hint = f"it ends by itself; `gpuyard leftovers --region {self._api.target.region}` shows it"
        raise CloudError(f"EC2 has not let the probe's reservation {id} be cancelled", hint)


def failed(error: Exception) -> Answer:
    return Answer(Outlook.UNKNOWN, f"the probe failed: {_code(error) or error}")


def is_probe(reservation: Item) -> bool:
    return tags_of(reservation).get(PART_TAG) == LABEL


def is_open_to(reservation: Item, machines: Container[str]) -> bool:
    """Whether on-demand nodes of these types fall into it."""
    return (
        reservation["InstanceType"] in machines
        and reservation.get("InstanceMatchCriteria") == "open"
        and reservation.get("InstancePlatform") == _PLATFORM
        and reservation.get("Tenancy") != "dedicated"
        and not (reservation.get("PlacementGroupArn") or reservation.get("OutpostArn"))
    )


def _own(blueprint: Blueprint, held: Iterable[Item]) -> list[Item]:
    return [one for one in held if is_probe(one) and owner_of(one) == blueprint.id]


def _full_is_final(response: Any, **_: Any) -> bool | None:
    """A shortage comes as HTTP 500, which the SDK would retry for a minute."""
    return False if response and response[1].get("Error", {}).get("Code") == _FULL else None


def _code(error: BaseException) -> str | None:
    return error.response["Error"].get("Code") if isinstance(error, ClientError) else None


def _refused(error: BaseException) -> bool:
    if not isinstance(error, ClientError):
        return False
    about = error.response["ResponseMetadata"]
    return bool(about["HTTPStatusCode"] < 500 and not about.get("RetryAttempts"))


def _held(api: Api) -> list[Item]:
    """This listing has no documented filter for tags."""
    which = [{"Name": "state", "Values": _HELD}]
    return api.items("ec2", "describe_capacity_reservations", "CapacityReservations", Filters=which)


def _open_places(held: Iterable[Item], machine: str, zone: str) -> int:
    """Nodes fall into the account's open reservations, even in a zone that has no more."""
    return sum(
        one["AvailableInstanceCount"]
        for one in held
        if is_open_to(one, {machine})
        and zone in (one["AvailabilityZone"], one.get("AvailabilityZoneId"))
    )


def _state(api: Api, id: str) -> str:
    call, path = "describe_capacity_reservations", "CapacityReservations[].State"
    return str(next(iter(api.items("ec2", call, path, CapacityReservationIds=[id])), "pending"))


def _cancel(api: Api, id: str) -> None:
    try:
        api.client("ec2").cancel_capacity_reservation(CapacityReservationId=id)
    except ClientError:
        if _state(api, id) in _HELD:
            raise


def _listing(api: Api, cluster_id: str | None) -> Iterable[Item]:
    return filter(is_probe, _held(api))


def _remove(api: Api, reservation: CloudResource) -> None:
    _cancel(api, reservation.id)


def _price(reservation: Item, region: str) -> Price:
    each = CATALOG.price(Machine(reservation["InstanceType"]), region)
    return replace(each, hourly=each.hourly and each.hourly * reservation["TotalInstanceCount"])


KIND = Kind("probe reservation", None, _listing, "CapacityReservationId", _remove, _price)
