"""The Slurm controller's calls on Azure. A target has the name of a scale set.

A member for which Azure had no machine stays in the set as failed, and is never tried again.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from gpuyard.clouds.azure import agent
from gpuyard.node.agent.api import Refused
from gpuyard.node.slurm.groups import CloudGroup, Listing, Member

_SHOWS_SECONDS = 20
_DELETION_SECONDS = 300
_POLL_SECONDS = 5


class Group(CloudGroup):
    heals = False
    list_seconds = 8  # Azure allows 12 reads of a scale set a minute, and clients need some

    def __init__(self, config: Mapping[str, Any], target: Mapping[str, Any]) -> None:
        super().__init__(config, target)
        self._path = agent.scale_set(target)
        self._failed = True
        """Whether the set's last operation had failed at the last listing."""

    @staticmethod
    def has_notice() -> bool:
        """Each member is told of the events of its whole scale set."""
        events = agent.metadata("scheduledevents", "2020-07-01").get("Events", ())
        names = [name for e in events if e["EventType"] == "Preempt" for name in e["Resources"]]
        return bool(names) and agent.metadata("instance/compute", "2021-02-01")["name"] in names

    def listing(self) -> Listing:
        whole, found = agent.manage("GET", self._path), list(filter(_is_member, self._places()))
        self._failed = _provisioning(whole) == "Failed"
        addresses = self._addresses() if found else {}
        members = [
            Member(
                agent.vm_id(one),
                addresses.get(one["instanceId"]) if agent.power(one) in ("running", "") else None,
                dead=_is_dead(one),
            )
            for one in found
        ]
        return Listing(int(whole["sku"]["capacity"]), members)

    def grow(self, size: int) -> None:
        """Never to a lower size, at which Azure would pick members to end."""
        failed = [one for one in self._places() if _failures(one) and not _is_member(one)]
        if (now := agent.capacity(self._path)) - len(failed) < size:
            self._vacate(failed, now)
            self._raise_to(size)

    def give_up(self, least: int) -> None:
        """It deletes the empty places by name, so no member that was listed can end."""
        size, empty = agent.capacity(self._path), [p for p in self._places() if not _is_member(p)]
        empty.sort(key=lambda one: not _failures(one))
        self._delete(empty[: max(size - least, 0)])

    def remove(self, ids: Sequence[str]) -> None:
        self._delete([one for one in self._places() if agent.vm_id(one) in ids])

    def replace(self, ids: Sequence[str]) -> None:
        """A member that is reimaged would keep its id, and its hardware."""
        size = agent.capacity(self._path)
        self._vacate([one for one in self._places() if agent.vm_id(one) in ids], size)
        try:
            self._raise_to(size)
        except Refused as refusal:
            if refusal.status != 409:
                raise
            # A machine holds its quota until it is gone.
            listed = f"{self._path}/virtualMachines"
            self._wait(
                lambda: not any(agent.vm_id(one) in ids for one in agent.items(listed)),
                _DELETION_SECONDS,
            )
            self._raise_to(size)

    def failure(self, since: float) -> str | None:
        found = [one for place in self._places() for one in _failures(place)]
        if self._failed and not any(at >= int(since) for at, _ in found):
            view = agent.manage("GET", f"{self._path}/instanceView")
            found = _failures({"properties": {"instanceView": view}})
        # Azure's times may lack the fraction.
        return max((one for one in found if one[0] >= int(since)), default=(0, None))[1]

    def _places(self) -> list[Any]:
        return agent.places(self._path)

    def _addresses(self) -> dict[str, str]:
        found = {}
        for one in agent.items(f"{self._path}/networkInterfaces", "2018-10-01"):
            own = one["properties"]
            if own.get("primary", True) and own.get("virtualMachine"):
                address = own["ipConfigurations"][0]["properties"].get("privateIPAddress")
                found[own["virtualMachine"]["id"].rpartition("/")[2]] = address
        return found

    def _raise_to(self, size: int) -> None:
        if agent.capacity(self._path) < size:
            agent.manage("PATCH", self._path, {"sku": {"capacity": size}})

    def _delete(self, places: Sequence[Any]) -> None:
        """It waits until that shows, so that the next listing is not stale."""
        if places:
            agent.delete(self._path, places)
            numbers = {one["instanceId"] for one in places}
            self._wait(lambda: not numbers & {one["instanceId"] for one in self._places()})

    def _vacate(self, places: Sequence[Any], size: int) -> None:
        """The size may fall only after the deletion shows, and cannot be raised before that."""
        if places:
            self._delete(places)
            self._wait(lambda: agent.capacity(self._path) < size, _DELETION_SECONDS)

    def _wait(self, shows: Callable[[], bool], seconds: int = _SHOWS_SECONDS) -> None:
        for _ in range(seconds // _POLL_SECONDS):
            if shows():
                return
            time.sleep(_POLL_SECONDS)
        raise OSError(f"{self._path} did not change in {seconds} seconds")


def _provisioning(item: Any) -> str:
    return str(item["properties"].get("provisioningState"))


def _is_member(place: Any) -> bool:
    """A machine that was made stays one, even if its power cannot be read now."""
    without_hardware = agent.power(place) in ("", "deallocated")
    return not (without_hardware and _provisioning(place) in ("Creating", "Failed"))


def _is_dead(member: Any) -> bool:
    """During a restart or a redeployment it is off for a while."""
    off = agent.power(member) in ("stopped", "deallocating", "deallocated")
    return off and _provisioning(member) != "Updating"


def _failures(place: Any) -> list[tuple[float, str]]:
    return [
        (_seconds(one["time"]) if one.get("time") else time.time(), one.get("message") or code)
        for one in agent.statuses(place)
        if (code := one["code"]).startswith("ProvisioningState/failed")
    ]


def _seconds(stamp: str) -> float:
    """Python 3.8 reads neither a Z nor seven digits of fraction. Azure's times are in UTC."""
    whole = datetime.fromisoformat(stamp[:19])
    return whole.replace(tzinfo=timezone.utc).timestamp()  # noqa: UP017
