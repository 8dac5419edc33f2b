"""What Slurm's controller has beyond a static node: its address, settings and rights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuyard.clouds.azure.plan import agent, compute, groups, roles
from gpuyard.clouds.azure.plan.network import Network
from gpuyard.clouds.azure.plan.roles import Identity
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.graph import Json, Value
from gpuyard.node.boot import SlurmLinks
from gpuyard.node.slurm.settings import KEY
from gpuyard.planning import slurm
from gpuyard.planning.blueprint import PoolPlan


@dataclass(frozen=True)
class Controller:
    site: Site
    pool: PoolPlan
    interface: compute.Interface

    @property
    def links(self) -> SlurmLinks:
        return SlurmLinks(self.interface.private_ip, agent.bucket_name(self.site.blueprint.id))

    def add_settings(self, identity: Identity, pools: Mapping[str, Mapping[str, Any]]) -> None:
        """`pools` has each pool's outputs. The machine comes after these, and goes before."""
        graph, blueprint = self.site.graph, self.site.blueprint
        targets: dict[str, Value] = {}
        before = [agent.may_read(identity, KEY)]
        for name, pool in blueprint.pools.items():
            if pool.partition and not pool.static:
                group = groups.of(graph, pool)
                targets[name] = {"group": group["name"]}
                part = f"partition_{name}"
                before.append(identity.grant(part, group["id"], roles.MACHINE_CONTRIBUTOR))
        content = Json(slurm.settings(blueprint, targets, slurm.addresses(blueprint, pools)))
        before.append(agent.put_settings(self.site, self.pool, KEY, content))
        for machine in compute.machines_of(graph, self.pool):
            machine.depends_on += tuple(resource.address for resource in before)


def build(site: Site, net: Network) -> Controller | None:
    if not (pool := site.blueprint.controller):
        return None
    return Controller(site, pool, compute.node_interface(site, net, pool, pool.numbers[0]))
