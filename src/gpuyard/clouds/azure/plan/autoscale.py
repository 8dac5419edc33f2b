"""Autoscaling, on what Azure measures by itself: CPU load, and a gateway's traffic."""

from collections.abc import Iterator

from gpuyard.clouds.azure.plan import balancer
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.diagnostics import MISSING_KEY, UNSUPPORTED, Code, Diagnostic
from gpuyard.graph import Resource, Value
from gpuyard.planning import scaling
from gpuyard.planning.blueprint import Blueprint, PoolPlan
from gpuyard.planning.scaling import OnConnections

SCALES_ON_CONNECTIONS = Code(
    "scales-on-connections", "Azure cannot read the queue, and idle connections count as load."
)

# Azure has thresholds, and no target. It removes a node only if the rest would not pass the upper.
SHRINK_BELOW = 0.8
WINDOW_MINUTES = 5
# Azure gives a longer time back in other words, which the provider takes for a change.
LONGEST_COOLDOWN = 59


def default(pool: PoolPlan) -> OnConnections | None:
    """The gateway speaks HTTP/1.1, so each request in flight has a connection of its own."""
    if not (plan := pool.serve):
        return None
    return OnConnections.model_construct(connections=scaling.in_flight(plan.spec, plan.server))


def build(site: Site, pool: PoolPlan, scale_set: Resource) -> Resource:
    target = pool.scale_on
    assert target
    metric: dict[str, Value]
    connections = target.connections if isinstance(target, OnConnections) else None
    if connections or target.requests:
        name = "CurrentConnections" if connections else "TotalRequests"
        gateway = site.graph.resources[f"{balancer.TYPE}.{pool.label}"]
        metric = {"metric_name": name, "metric_resource_id": gateway["id"]}
        # It is the only one that Azure lists for either.
        metric |= {"statistic": "Sum", "divide_by_instance_count": True}
    else:
        metric = {"metric_name": "Percentage CPU", "metric_resource_id": scale_set["id"]}
        metric |= {"statistic": "Average"}
    level = connections or target.requests or target.cpu or 0
    # A node takes no load until it has its model.
    loading = -(-pool.serve.server.startup // 60) if pool.serve else 0
    wait = min(max(WINDOW_MINUTES, loading), LONGEST_COOLDOWN)
    rules = [
        _rule(metric, "GreaterThan", level, _action("Increase", "ChangeCount", 1, wait)),
        # Of the rules that hold, Azure follows the one that adds the most.
        _rule(
            metric, "GreaterThan", level * 1.25, _action("Increase", "PercentChangeCount", 25, wait)
        ),
        _rule(
            metric, "LessThan", level * SHRINK_BELOW, _action("Decrease", "ChangeCount", 1, wait)
        ),
    ]
    # `default` is the least that it keeps while it has no metric.
    nodes = pool.nodes
    capacity = {"minimum": nodes.min, "maximum": nodes.max, "default": nodes.min}
    return site.add(
        "azurerm_monitor_autoscale_setting",
        pool.label,
        pool,
        name=scale_set["name"],
        target_resource_id=scale_set["id"],
        enabled=not pool.stopped,
        profile=[{"name": "default", "capacity": capacity, "rule": rules}],
    )


def _rule(metric: dict[str, Value], operator: str, threshold: float, action: Value) -> Value:
    trigger: Value = {
        **metric,
        "time_grain": "PT1M",
        "time_window": f"PT{WINDOW_MINUTES}M",
        "time_aggregation": "Average",
        "operator": operator,
        "threshold": round(threshold, 2),
    }
    return {"metric_trigger": trigger, "scale_action": action}


def _action(direction: str, type: str, value: int, minutes: int) -> Value:
    return {"direction": direction, "type": type, "value": value, "cooldown": f"PT{minutes}M"}


def azure_has_the_metric(blueprint: Blueprint) -> Iterator[Diagnostic]:
    for pool in blueprint.pools.values():
        if pool.balanced and isinstance(target := pool.scale_on, OnConnections):
            message = (
                f"Azure cannot read the queue of {pool.name}, so it scales on "
                f"{scaling.spoken(target)}, idle ones included"
            )
            hint = "if clients keep many open, set scale_on: {requests: N}, for a node and a minute"
            yield SCALES_ON_CONNECTIONS.warning(
                pool.at("nodes"), message, hint, [pool.at("scale_on")]
            )
        if not pool.metric or pool.static:
            continue
        reason = (
            f"Azure cannot scale on {'a ' * bool(pool.metric == 'queue')}{pool.metric}: "
            "it does not measure that, and its custom metrics are only a preview"
        )
        hint = (
            "remove the key, to follow the gateway's connections; or set scale_on: {requests: N}"
            if pool.serve
            else "set scale_on: {cpu: 70}; or use scheduler: slurm, which follows its queue"
        )
        if pool.spec.scale_on:
            yield UNSUPPORTED.error(pool.at("scale_on"), reason, hint)
        else:
            message = f"{pool.name} needs scale_on. {reason}"
            yield MISSING_KEY.error(pool.at("nodes"), message, hint, [pool.at("scale_on")])


CHECKS = (azure_has_the_metric,)
