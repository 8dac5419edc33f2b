"""An Auto Scaling group's mixed instances policy."""

from gpuyard.graph import Resource, Value
from gpuyard.planning.blueprint import PoolPlan


def policy(pool: PoolPlan, template: Resource) -> Value:
    """Capacity rebalancing stays off, since it ends spot nodes that still run."""
    spot = pool.spec.capacity.kind == "spot"
    source: Value = {"launch_template_id": template["id"], "version": template["latest_version"]}
    return {
        "launch_template": {
            "launch_template_specification": source,
            "override": [{"instance_type": machine.name} for machine in pool.mix],
        },
        "instances_distribution": {
            "on_demand_allocation_strategy": "prioritized",
            "on_demand_base_capacity": pool.spec.mix.on_demand,
            "on_demand_percentage_above_base_capacity": 0 if spot else 100,
            "spot_allocation_strategy": "capacity-optimized-prioritized",
        },
    }


def fixed_at_birth(pool: PoolPlan) -> list[object]:
    """Given other markets in place, a group replaces its nodes, and no plan would say so.

    A serving pool rolls on any change of its policy, and the plan says that.
    """
    if not pool.mix:
        return []
    markets = [] if pool.balanced else [pool.spec.capacity.kind, pool.spec.mix.on_demand]
    return ["mixed", *markets]
