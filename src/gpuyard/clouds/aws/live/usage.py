"""What an account uses now, read once for all of a preflight's checks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuyard.clouds.aws.live import probes
from gpuyard.clouds.aws.live.kinds import Item, tags_of
from gpuyard.planning.blueprint import ID_TAG, POOL_TAG, Blueprint
from gpuyard.planning.quotas import QuotaConsumer

Ask = Callable[..., list[Any]]
"""`AwsAccount.ask`."""


@dataclass
class RegionUsage:
    ask: Ask

    @cached_property
    def instances(self) -> list[Item]:
        """Stopped ones count against no quota."""
        alive = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]
        path = "Reservations[].Instances[]"
        return self.ask("ec2", "describe_instances", path, Filters=alive)

    @cached_property
    def reservations(self) -> list[Item]:
        active = [{"Name": "state", "Values": ["active"]}]
        call = "describe_capacity_reservations"
        return self.ask("ec2", call, "CapacityReservations", Filters=active)

    def is_own_probe(self, reservation: Item) -> bool:
        return False


@dataclass
class Usage(RegionUsage):
    blueprint: Blueprint

    def owns(self, item: Item) -> bool:
        return tags_of(item).get(ID_TAG) == self.blueprint.id

    def is_own_probe(self, reservation: Item) -> bool:
        """One that a kill left. It goes before any launch."""
        return probes.is_probe(reservation) and self.owns(reservation)

    def runs(self, consumer: QuotaConsumer) -> bool:
        pool = consumer.pool
        machines = pool.machines if pool else [consumer.machine]
        wanted = {(pool and pool.name, machine.name) for machine in machines}
        own = filter(self.owns, self.instances)
        return any((tags_of(one).get(POOL_TAG), one["InstanceType"]) in wanted for one in own)
