"""A regional group's instance flexibility policy."""

from dataclasses import replace

from gpuyard.catalog import Machine
from gpuyard.clouds.gcp.catalog import has_attached_gpus
from gpuyard.clouds.gcp.plan import machines
from gpuyard.graph import Value
from gpuyard.planning.blueprint import PoolPlan


def policy(pool: PoolPlan) -> Value:
    """The lowest rank comes first."""
    selections: list[Value] = [
        {"name": machine.name, "machine_types": [machine.name], "rank": rank}
        for rank, machine in enumerate(pool.mix, 1)
    ]
    return {"instance_selections": selections}


def pool_obstacle(pool: PoolPlan) -> str | None:
    if pool.balanced:
        return "Google does not roll a group that has several machines, as a serving pool needs"
    if machines.placement(pool) or pool.spec.capacity.placement_group:
        return "a pool with a placement policy cannot mix"
    return None


def template_obstacle(pool: PoolPlan, other: Machine) -> str | None:
    """The policy replaces the template's machine type, and nothing else of it."""
    own, asked = pool.machine, pool.spec.disk.type
    if (has_attached_gpus(own) and own.gpu) != (has_attached_gpus(other) and other.gpu):
        return "GPUs that are added to an N1 are the same for the whole group"
    if (disk := machines.disk_type(own, asked)) not in machines.disk_types(other):
        return f"it cannot boot from {disk}"
    if machines.nic_type(pool) != machines.nic_type(replace(pool, machine=other)):
        return "it takes another network interface"
    if own.local_disk_gb != other.local_disk_gb:
        return "it has other local SSDs"
    return None
