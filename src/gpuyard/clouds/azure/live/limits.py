"""What a subscription may launch in a region: its sizes, their zones, and its quotas of vCPUs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from gpuyard.catalog import Machine
from gpuyard.clouds.azure.catalog import CATALOG
from gpuyard.clouds.azure.live.rest import Client, same
from gpuyard.errors import CloudError
from gpuyard.planning.quotas import Quota
from gpuyard.provider.offers import Headroom, QuotaUse

REGIONAL, SPOT = "cores", "lowPriorityCores"


class Limits:
    def __init__(self, client: Client) -> None:
        self.client, self.region = client, client.region

    @cached_property
    def sizes(self) -> Mapping[str, Any]:
        """By their names, in lower case."""
        path = f"{self.client.subscription}/providers/Microsoft.Compute/skus"
        found = self.client.items(path, filter=f"location eq '{self.region}'")
        return {
            one["name"].lower(): one for one in found if one["resourceType"] == "virtualMachines"
        }

    @cached_property
    def _quotas(self) -> Mapping[str, Quota]:
        found = {}
        for one in self.client.items(f"{self.client.location}/usages"):
            code = one["name"]["value"]
            name = f"{one['name'].get('localizedValue') or code} in {self.region}"
            found[_key(code)] = Quota(name, "vCPUs", int(one["limit"]), int(one["currentValue"]), 0)
        return found

    def is_offered(self, machine: Machine) -> bool:
        size = self.sizes.get(machine.name.lower())
        return bool(size) and not any(one["type"] == "Location" for one in _restrictions(size))

    def zones(self, machine: Machine) -> list[str]:
        """By this subscription's own numbers."""
        if not self.is_offered(machine):
            return []
        size = self.sizes[machine.name.lower()]
        places = (one for one in size["locationInfo"] if same(one["location"], self.region))
        closed = (one.get("restrictionInfo", {}).get("zones") or () for one in _restrictions(size))
        return sorted({z for one in places for z in one.get("zones") or ()}.difference(*closed))

    def vcpus(self, machine: Machine) -> int:
        if machine.vcpus:
            return machine.vcpus
        abilities = self.sizes.get(machine.name.lower(), {}).get("capabilities") or ()
        return next((int(one["value"]) for one in abilities if one["name"] == "vCPUs"), 0)

    def quotas(self, machine: Machine, spot: bool) -> list[Quota | None]:
        """None for one that is not listed. Spot has one quota for all families, and no other."""
        if spot:
            return [self._quotas.get(_key(SPOT))]
        family = self.sizes.get(machine.name.lower(), {}).get("family")
        names = family or CATALOG.quota_family(machine) or "", REGIONAL
        return [self._quotas.get(_key(name)) for name in names]

    def headroom(self, machines: Sequence[Machine], spot: bool) -> list[Headroom]:
        try:
            return [self._headroom(machine, spot) for machine in machines]
        except CloudError as error:
            return [Headroom(unknown=error.message)] * len(machines)

    def _headroom(self, machine: Machine, spot: bool) -> Headroom:
        if self.sizes and not self.is_offered(machine):
            return Headroom([QuotaUse(self.refusal(machine), "machines", 0, 0, 1)])
        quotas, each = self.quotas(machine, spot), self.vcpus(machine)
        uses = [QuotaUse(q.name, q.unit, q.limit, q.used, each) for q in quotas if q and each]
        unlisted = f"a quota of {machine.name} is not listed; see Quotas in the Azure portal"
        return Headroom(uses, unlisted if len(uses) < len(quotas) else None)

    def refusal(self, machine: Machine) -> str:
        return f"this subscription is not offered {machine.name} in {self.region}"


def _restrictions(size: Any) -> list[Any]:
    return list(size.get("restrictions") or ())


def _key(name: str) -> str:
    """The names of families differ in their case and their spaces."""
    return name.replace(" ", "").lower()
