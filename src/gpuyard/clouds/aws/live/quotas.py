"""EC2's quotas of vCPUs, VPCs and Elastic IPs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuyard.catalog import Machine
from gpuyard.clouds.aws.catalog import CATALOG
from gpuyard.clouds.aws.live import probes, reservations
from gpuyard.clouds.aws.live.kinds import Item, tags_of
from gpuyard.clouds.aws.live.usage import RegionUsage, Usage
from gpuyard.diagnostics import Diagnostic
from gpuyard.errors import CloudError
from gpuyard.planning.blueprint import POOL_TAG, Blueprint
from gpuyard.planning.quotas import NOT_CHECKED, Need, Quota, consumers, shortfall
from gpuyard.provider.offers import Headroom, QuotaUse


class Limit(NamedTuple):
    service: str
    code: str
    title: str
    unit: str = "vCPUs"

    @property
    def name(self) -> str:
        return f'"{self.title}" ({self.code})'

    def value(self, usage: RegionUsage) -> int:
        which = {"ServiceCode": self.service, "QuotaCode": self.code}
        [value] = usage.ask("service-quotas", "get_service_quota", "[Quota.Value]", **which)
        return int(value)


VPCS = Limit("vpc", "L-F678F1CE", "VPCs per Region", "VPC")
ADDRESSES = Limit("ec2", "L-0263D0A3", "EC2-VPC Elastic IPs", "Elastic IP")
# The letters before a type's generation; their title; the codes for on demand and for spot.
_FAMILIES = (
    ("p", "P", "L-417A185B", "L-7212CCBC"),
    ("g|gr|vt", "G and VT", "L-DB2E81BA", "L-3819A6DF"),
    ("[acdhimrtz]|im|is", "Standard", "L-1216C47A", "L-34B43A08"),
)


def limit_of(machine: str, spot: bool = False) -> Limit | None:
    for letters, title, on_demand, on_spot in _FAMILIES:
        if re.match(f"({letters})[0-9]", machine):
            if spot:
                return Limit("ec2", on_spot, f"All {title} Spot Instance Requests")
            return Limit("ec2", on_demand, f"Running On-Demand {title} instances")
    return None


def vcpus(blueprint: Blueprint, usage: Usage) -> Iterator[Diagnostic]:
    needs: dict[Limit, list[Need]] = defaultdict(list)
    for consumer in consumers(blueprint):
        # A reservation has taken its quota already, and a block takes none.
        if consumer.capacity in ("block", "reservation"):
            continue
        limit = limit_of(consumer.machine.name, consumer.capacity == "spot")
        if limit and consumer.machine.vcpus:
            needs[limit].append(consumer.needs(consumer.machine.vcpus))
        else:
            yield NOT_CHECKED.warning(
                consumer.at, f"did not check the quota of {consumer.machine.name}"
            )
    if not needs:
        return
    reserved = {name for name, pool in blueprint.pools.items() if pool.spec.capacity.reserved}
    ours = filter(usage.owns, usage.instances)
    own = _running(one for one in ours if tags_of(one).get(POOL_TAG) not in reserved)
    filling = {one.machine.name for one in consumers(blueprint) if one.capacity == "on-demand"}
    used = _running(usage.instances) + _held(usage, blueprint.record.identity, filling)
    for limit, wanted in needs.items():
        yield from _compare(usage, limit, wanted, used[limit], own[limit])


def headroom(
    usage: RegionUsage, identity: str, machines: Sequence[Machine], spot: bool
) -> list[Headroom]:
    by_limit: dict[Limit, list[Machine]] = defaultdict(list)
    for machine in machines:
        if limit := limit_of(machine.name, spot):
            by_limit[limit].append(machine)
    found: dict[Machine, Headroom] = {}
    for limit, sharing in by_limit.items():
        try:
            value, running = limit.value(usage), _running(usage.instances)[limit]
            for machine in sharing:
                used = running + (0 if spot else _held(usage, identity, {machine.name})[limit])
                use = QuotaUse(limit.name, limit.unit, value, used, machine.vcpus)
                found[machine] = Headroom([use])
        except CloudError as error:
            found |= dict.fromkeys(sharing, Headroom(unknown=error.message))
    unlisted = Headroom(unknown="gpuyard does not know this family's quota")
    return [found.get(machine, unlisted) for machine in machines]


def _running(instances: Iterable[Item]) -> Counter[object]:
    """vCPUs by their limit."""
    used: Counter[object] = Counter()
    for instance in instances:
        if (market := instance.get("InstanceLifecycle")) != "capacity-block":
            used[limit_of(instance["InstanceType"], market == "spot")] += _size(instance)
    return used


def _held(usage: RegionUsage, identity: str | None, ours: Collection[str]) -> Counter[object]:
    """The empty places of reservations count too, but for those that our machines would fill."""
    held = Counter[object]()
    for one in usage.reservations:
        fills = probes.is_open_to(one, ours)
        shared = one["OwnerId"] != identity
        if not (fills or shared or usage.is_own_probe(one) or reservations.is_block(one)):
            held[limit_of(one["InstanceType"])] += one["AvailableInstanceCount"] * _size(one)
    return held


def _size(item: Item) -> int:
    if machine := CATALOG.find(item["InstanceType"]):
        return machine.vcpus
    cpu = item.get("CpuOptions", {})
    return int(cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 1))


def network(blueprint: Blueprint, usage: Usage) -> Iterator[Diagnostic]:
    listings = {} if blueprint.spec.network.id else {VPCS: ("describe_vpcs", "Vpcs")}
    # One at most: public nodes need no NAT.
    if blueprint.access.needs_nat or (blueprint.controller and blueprint.access.public_nodes):
        listings[ADDRESSES] = ("describe_addresses", "Addresses")
    for limit, listing in listings.items():
        # Addresses that the account brought, or that a service manages, are outside the quota.
        found = [
            one
            for one in usage.ask("ec2", *listing)
            if one.get("PublicIpv4Pool", "amazon") == "amazon"
            and not one.get("ServiceManaged")
            and one.get("OwnerId", blueprint.record.identity) == blueprint.record.identity
        ]
        own = sum(map(usage.owns, found))
        yield from _compare(usage, limit, [Need(("network",), 1, 1)], len(found), own)


def _compare(
    usage: Usage, limit: Limit, needs: Sequence[Need], used: int, own: int
) -> Iterator[Diagnostic]:
    command = (
        f"aws service-quotas request-service-quota-increase --region {usage.blueprint.spec.region} "
        f"--service-code {limit.service} --quota-code {limit.code} --desired-value"
    )
    quota = Quota(limit.name, limit.unit, limit.value(usage), used, own)
    return shortfall(quota, needs, lambda amount: f"{command} {amount}")
