"""Rules about mixed groups. Candidates are put together by the same ones."""

from collections.abc import Iterator

from gpuyard.catalog import Machine
from gpuyard.diagnostics import Code, Diagnostic, listed
from gpuyard.planning import mixes
from gpuyard.planning.blueprint import Blueprint, PoolPlan
from gpuyard.planning.serving import disk_needed
from gpuyard.provider.cloud import Cloud
from gpuyard.sizing import gpus

CANNOT_MIX = Code("cannot-mix", "One group cannot launch all of those machines or markets.")
# The preflight runs once for each.
MOST_MACHINES = 10


def mixes_can_work(blueprint: Blueprint, cloud: Cloud) -> Iterator[Diagnostic]:
    for pool in blueprint.pools.values():
        plain_true = pool.spec.given("mix") and not pool.spec.mix.model_fields_set
        if (pool.mix or plain_true) and (why := pool_obstacle(pool, cloud)):
            reads = [pool.at(key) for key in ("nodes", "capacity", "fabric", "gpus", "machine")]
            yield CANNOT_MIX.error(pool.at("mix"), why, "remove mix", reads)
            continue
        for machine in pool.mix[1:]:
            if why := machine_obstacle(blueprint, cloud, pool, machine):
                message = f"{machine.name} cannot share a group with {pool.machine.name}: {why}"
                hint = "take it out of the list, or give it a pool of its own"
                yield CANNOT_MIX.error(pool.at("mix", "machines"), message, hint)


def pool_obstacle(pool: PoolPlan, cloud: Cloud) -> str | None:
    """Why it cannot have the mix that it asks for, or any."""
    kind = pool.spec.capacity.kind
    if why := cloud.cannot_mix(pool):
        return why
    if pool.static or not pool.autoscaled:
        return "only a pool that the cloud's autoscaler sizes can mix"
    if pool.fabric:
        return f"a pool with a fabric ({pool.fabric}) cannot mix"
    if kind not in ("on-demand", "spot"):
        return f"a pool with {kind} capacity cannot mix"
    if len(pool.mix) > MOST_MACHINES:
        return f"a group mixes at most {MOST_MACHINES} machines"
    if pool.spec.mix.on_demand and not cloud.mixes_markets:
        return f"a group on {cloud.title} has one market"
    if pool.spec.mix.on_demand and kind != "spot":
        return "on_demand is for a pool with capacity: spot"
    if pool.spec.mix.on_demand > pool.spec.nodes.max:
        return f"on_demand is more than the pool's most nodes, {pool.spec.nodes.max}"
    return None


def machine_obstacle(
    blueprint: Blueprint, cloud: Cloud, pool: PoolPlan, other: Machine
) -> str | None:
    """Why `other` cannot run from the template and the boot that are made for the pool's own."""
    own, spec = pool.machine, blueprint.spec
    if not (own.known and other.known):
        return "the catalog does not know both"
    if own.arch != other.arch:
        return f"it is {other.arch}"
    if (own.gpus, bool(own.gpu)) != (other.gpus, bool(other.gpu)):
        return f"it has {other.accelerators}"
    # GPUs before Turing cannot run NVIDIA's open kernel module.
    if gpus.has_capability(own, 7.5) != gpus.has_capability(other, 7.5):
        return "it needs another driver"
    if not pool.spec.image and cloud.default_image(spec, own) != cloud.default_image(spec, other):
        return "it needs another image"
    for market in (pool.spec.capacity.kind, *(["on-demand"] if pool.spec.mix.on_demand else [])):
        if other.capacity and market not in other.capacity:
            return f"it is not sold as {market}"
    if why := cloud.cannot_share_template(pool, other):
        return why
    # A newer catalog must not lock its owner out of a cluster that runs.
    record = blueprint.context.record
    ran = other.name in mixes.recorded_machines(record, pool.name)
    unsold = [zone for zone in pool.zones if not cloud.catalog.sells(other, spec.region, [zone])]
    settled = ran and record.zones_of(pool.name) == pool.zones
    if not settled and (unsold or not cloud.catalog.sells(other, spec.region)):
        return f"it is not sold in {listed(unsold) or spec.region}"
    if not pool.serve:
        return None
    # Else the longest request, and how many fit, would depend on the node that the balancer picks.
    if (own.gpu, gpus.memory(own)) != (other.gpu, gpus.memory(other)):
        return f"a pool's servers must have the same GPUs, and it has {other.accelerators}"
    needed, held = (disk_needed(pool.serve.shape, one) for one in (other, own))
    if needed > max(held, pool.spec.disk.size) and not (ran and pool.serve.settled):
        return f"it needs a disk of {needed} GiB for the weights"
    return None
