"""Places pools in zones, as close together as the catalog allows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuyard.catalog import Machine
from gpuyard.planning.blueprint import PoolPlan
from gpuyard.planning.record import Choices
from gpuyard.provider.cloud import Cloud
from gpuyard.spec import Spec

SPREAD = 2


def place(
    spec: Spec,
    cloud: Cloud,
    pools: Mapping[str, PoolPlan],
    jumphosts: Sequence[Machine],
    choices: Choices,
) -> tuple[str | None, dict[str, PoolPlan]]:
    """The home zone, and the pools with their zones."""
    catalog = cloud.catalog
    allowed = list(dict.fromkeys(spec.zone or catalog.regions().get(spec.region, ())))
    if not allowed or catalog.no_zone in allowed:
        return None, dict(pools)

    def sells(machine: Machine, zone: str) -> bool:
        return catalog.lists(machine, spec.region, [zone])

    def suits(pool: PoolPlan, zone: str) -> bool:
        return all(sells(machine, zone) for machine in pool.machines)

    def merit(zone: str) -> tuple[bool, bool, bool, int]:
        served = sum(suits(pool, zone) for pool in pools.values())
        reachable = not jumphosts or any(sells(machine, zone) for machine in jumphosts)
        equipped = not cloud.missing_services(spec, zone)
        return zone == choices.previous("zone"), equipped, reachable, served

    ranked = sorted(allowed, key=merit, reverse=True)
    home = choices.keep("zone", spec.zone, lambda: ranked[0])

    def choose(pool: PoolPlan) -> list[str]:
        earlier = choices.previous(f"pools.{pool.name}.zones") or ()
        order = sorted(ranked, key=lambda zone: (zone not in earlier, zone != home))
        selling = [zone for zone in order if suits(pool, zone)] or order
        return selling[: 1 if pool.one_zone else len(allowed) if spec.zone else SPREAD]

    def zones(pool: PoolPlan) -> tuple[str, ...]:
        # Storage is no input: adding a file system must not move the nodes that run.
        machine = [pool.machine.name, pool.machine.gpu]  # one type may take several GPUs
        inputs = [spec.zone, *machine, pool.fabric, pool.spec.capacity.kind]
        return tuple(choices.keep(f"pools.{pool.name}.zones", inputs, lambda: choose(pool)))

    return home, {name: replace(pool, zones=zones(pool)) for name, pool in pools.items()}


def as_given(
    spec: Spec, pools: Mapping[str, PoolPlan], choices: Choices
) -> tuple[str | None, dict[str, PoolPlan]]:
    """The same, where no catalog can tell: only the spec's own zones, if it has any."""
    if not (given := list(dict.fromkeys(spec.zone))):
        return None, dict(pools)
    home = choices.keep("zone", given, lambda: given[0])

    def zones(pool: PoolPlan) -> tuple[str, ...]:
        key, usual = f"pools.{pool.name}.zones", [home] if pool.one_zone else given
        return tuple(choices.keep(key, [given, pool.one_zone], lambda: usual))

    return home, {name: replace(pool, zones=zones(pool)) for name, pool in pools.items()}
