"""Managed instance groups and their autoscalers."""

from dataclasses import replace

from gpuyard.clouds.gcp.plan import balancer, fabric, machines, mixing
from gpuyard.clouds.gcp.plan.network import bound_name, moved_by
from gpuyard.graph import Graph, Resource, Value
from gpuyard.planning.blueprint import GPU_LOAD, QUEUE, Blueprint, PoolPlan

METRICS = {
    GPU_LOAD: "custom.googleapis.com/gpuyard/gpu_utilization",
    QUEUE: "custom.googleapis.com/gpuyard/request_queue",
}
# The load of a node that is still booting says nothing.
WARM_UP_SECONDS = 300
FLEX_START_SECONDS = 7 * 24 * 3600


def build(
    graph: Graph,
    blueprint: Blueprint,
    pool: PoolPlan,
    template: Resource,
    ready: list[Resource],
    front: balancer.Balancer | None,
) -> dict[str, Value]:
    """Add the group, and return the pool's outputs."""
    # `up` asks for queued nodes through the account. An export has none, so its graph asks.
    asks = pool.queued and not blueprint.record.identity
    if asks:
        pool = replace(pool, zones=pool.zones[:1])  # the provider has no regional request
    regional, flex = is_regional(pool), pool.spec.capacity.kind == "flex-start"
    # Old nodes would hold on to their networks and policy, so a change of those is a new group.
    fixed_at_birth = (
        pool.zones,
        fabric.key(pool),
        machines.placement(pool),
        *(["balanced"] if front else []),
        *([pool.generation] if pool.generation else []),
        *(["mixed"] if pool.mix else []),
        *(["queued"] if pool.queued else []),
        # Old nodes could never join Slurm, nor follow its controller to another subnet.
        *(["slurm", *moved_by(blueprint)] if pool.partition else []),
        # A request adds to its group, so a second one would leave too many nodes.
        *([pool.nodes.start] if asks else []),
    )
    group = graph.add(
        _type("instance_group_manager", pool),
        pool.label,
        name=bound_name(blueprint, pool.name, varies_with=fixed_at_birth),
        base_instance_name=blueprint.name(pool.name, limit=58),
        version=[{"instance_template": template["self_link"]}],
        target_size=0 if pool.queued else pool.sizes.start,
        update_policy={
            "type": "OPPORTUNISTIC",  # running nodes are never replaced unasked
            "minimal_action": "REPLACE",
            "max_surge_fixed": 0,
            "max_unavailable_fixed": len(pool.zones),
            "instance_redistribution_type": "NONE" if regional else None,
        },
        instance_lifecycle_policy={
            "default_action_on_failure": "DO_NOTHING" if flex else "REPAIR",
            "force_update_on_repair": "NO" if flex else "YES",
        },
        resource_policies=_workload_policy(graph, blueprint, pool),
        depends_on=ready,
        long_timeouts=["delete"],
        ignore_changes=["target_size"] if pool.autoscaled or pool.elastic or pool.queued else [],
    )
    group.attributes |= _place(blueprint, pool)
    if regional:
        group.attributes["distribution_policy_zones"] = pool.zones
        # All take nodes where there are GPUs to be had; the default, EVEN, would wait.
        together = pool.queued or pool.partition
        shape = "BALANCED" if pool.autoscaled else "ANY_SINGLE_ZONE" if together else "ANY"
        group.attributes["distribution_policy_target_shape"] = shape
    if pool.mix:
        group.attributes["instance_flexibility_policy"] = mixing.policy(pool)
    outputs: dict[str, Value] = {
        "group": group["name"],
        "link": group["self_link"],
        "revision": template["name"],
        "zones": pool.zones,
    }
    if front:
        group.attributes |= front.group_settings()
        outputs["balancer"] = front.build(group)
    if pool.autoscaled:
        _autoscaler(graph, blueprint, pool, group)
    if asks and pool.nodes.start:
        _resize_request(graph, pool, group)
    return outputs


def of(graph: Graph, pool: PoolPlan) -> Resource:
    return next(one for one in graph if one.name == pool.label and one.type.endswith("_manager"))


def scope(group: Resource) -> str:
    """Where it is, as the API's paths have it."""
    kind = "zone" if "zone" in group.attributes else "region"
    return f"{kind}s/{group.attributes[kind]}"


def target(group: Resource, pool: PoolPlan) -> dict[str, Value]:
    """How an agent, or Slurm's controller, is told of it."""
    path = f"{scope(group)}/instanceGroupManagers/{group.attributes['name']}"
    return {"group": path, "queued": pool.queued}


def floor(pool: PoolPlan) -> int:
    """The fewest nodes that scaling leaves: each of our signals needs a node to read it from."""
    return max(pool.nodes.min, 1) if pool.autoscaled else pool.nodes.min


def is_regional(pool: PoolPlan) -> bool:
    """Only a regional group can mix, and it may have one zone."""
    return len(pool.zones) > 1 or bool(pool.mix)


def _type(kind: str, pool: PoolPlan) -> str:
    return f"google_compute_{'region_' if is_regional(pool) else ''}{kind}"


def _place(blueprint: Blueprint, pool: PoolPlan) -> dict[str, Value]:
    return {"region": blueprint.spec.region} if is_regional(pool) else {"zone": pool.zones[0]}


def _workload_policy(graph: Graph, blueprint: Blueprint, pool: PoolPlan) -> Value:
    if machines.placement(pool) != "workload":
        return None
    policy = graph.add(
        "google_compute_resource_policy",
        f"{pool.label}_workload",
        name=blueprint.name(pool.name, "workload"),
        region=blueprint.spec.region,
        workload_policy={"type": "HIGH_THROUGHPUT"},
    )
    return {"workload_policy": policy["self_link"]}


def _resize_request(graph: Graph, pool: PoolPlan, group: Resource) -> None:
    graph.add(
        "google_compute_resize_request",
        pool.label,
        name=group["name"],
        instance_group_manager=group["name"],
        zone=pool.zones[0],
        resize_by=pool.nodes.start,
        requested_run_duration={"seconds": str(FLEX_START_SECONDS)},
    )


def _autoscaler(graph: Graph, blueprint: Blueprint, pool: PoolPlan, group: Resource) -> None:
    target = pool.scale_on
    assert target
    scaler = graph.add(
        _type("autoscaler", pool),
        pool.label,
        # The same name, which is how `Account.resize` finds it.
        name=group["name"],
        target=group["self_link"],
        autoscaling_policy={
            "mode": "OFF" if pool.stopped else None,
            "min_replicas": pool.nodes.min,
            "max_replicas": pool.nodes.max,
            "cooldown_period": pool.serve.server.startup if pool.serve else WARM_UP_SECONDS,
            "load_balancing_utilization": {"target": balancer.UTILISATION}
            if target.requests
            else None,
            "cpu_utilization": {"target": target.cpu / 100} if target.cpu else None,
            "metric": [
                {
                    "name": METRICS[pool.metric],
                    "type": "GAUGE",
                    "target": target.gpu or target.queue,
                }
            ]
            if pool.metric
            else None,
        },
        # `Account.protect` holds the mode at ONLY_SCALE_OUT while a job runs; a stop, at OFF.
        ignore_changes=["autoscaling_policy[0].mode"],
    )
    scaler.attributes |= _place(blueprint, pool)
