"""Chooses the machine that takes the place of a pool's own in a trial."""

from collections.abc import Sequence
from dataclasses import replace

from gpuyard.catalog import Machine
from gpuyard.compiler import Compiled
from gpuyard.planning.blueprint import PoolPlan


def cheapest(real: Compiled, pool: PoolPlan, zones: Sequence[str]) -> Machine | None:
    """Of those sold on demand in one of `zones`, or with none in the region."""
    catalog, spec, today = real.cloud.catalog, real.blueprint.spec, real.blueprint.context.today
    small = filter(None, map(catalog.find, real.cloud.jumphost_machines))
    found = [
        machine
        for machine in (*catalog.machines(), *small)
        if _alike(real, pool.machine, machine)
        if not (end := catalog.ends(machine)) or today < end
    ]
    found = [
        machine
        for machine in (*found, pool.machine)
        if "on-demand" in machine.capacity or not machine.known
        if catalog.sells(machine, spec.region, zones)
    ]
    return next(iter(catalog.cheapest_first(found, spec.region)), None)


def _alike(real: Compiled, own: Machine, other: Machine) -> bool:
    """The default image follows the architecture and the driver, so equal ones show a fit."""
    cloud, spec = real.cloud, real.blueprint.spec
    # An image that is there for the fabric also boots without one.
    if cloud.default_image(spec, replace(own, fabric=None)) != cloud.default_image(spec, other):
        return False
    if cloud.catalog.image_lacks(own) != cloud.catalog.image_lacks(other):
        return False
    # A slice of a GPU has a driver of its own.
    if own.known or own.gpu:
        return (bool(own.gpu), bool(own.gpus)) == (bool(other.gpu), bool(other.gpus))
    return bool(other.gpus) or not other.gpu


def smallest_offered(pool: PoolPlan, offered: Sequence[Machine]) -> Machine:
    """With no catalog there is no price or architecture, so it keeps to the same model of GPU."""
    own = next((one for one in offered if one.name == pool.machine.name and one.gpus), None)
    if not own:
        return pool.machine
    alike = [
        machine
        for machine in (own, *offered)
        if machine.gpu == own.gpu and machine.gpus
        if not pool.spec.disk.ephemeral or machine.local_disk_gb >= own.local_disk_gb
    ]
    least = min(alike, key=lambda one: (one.gpus, one.vcpus, one.memory_mib))
    # The account's name for a GPU may be only the operator's alias.
    return replace(pool.machine, name=least.name, gpus=least.gpus if pool.machine.gpus else 0)
