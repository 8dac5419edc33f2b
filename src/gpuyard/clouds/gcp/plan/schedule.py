"""The deadline of `ttl`, which Google holds for a machine but not for a group."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from gpuyard.diagnostics import OVER_LIMIT, UNSUPPORTED, Diagnostic
from gpuyard.graph import Value
from gpuyard.planning.blueprint import Blueprint

LONGEST = timedelta(days=120)


def limited(scheduling: Value, blueprint: Blueprint) -> Value:
    """A stopped machine would keep its disk, and one with local SSDs cannot simply stop."""
    if not (deadline := blueprint.record.deadline):
        return scheduling
    own = scheduling if isinstance(scheduling, Mapping) else {}
    return {**own, "termination_time": deadline, "instance_termination_action": "DELETE"}


def deadline_can_hold(blueprint: Blueprint) -> Iterator[Diagnostic]:
    if (ttl := blueprint.spec.ttl) is None:
        return
    if ttl > LONGEST.total_seconds():
        yield OVER_LIMIT.error(("ttl",), f"Google's time limits reach {LONGEST.days} days ahead")
    for pool in blueprint.pools.values():
        kind = pool.spec.capacity.kind
        if not pool.static:
            message = f"ttl cannot end {pool.name}: a group replaces machines that time out"
            hint = f"give {pool.name} group: static and one count, or remove ttl"
            yield UNSUPPORTED.error(("ttl",), message, hint, [pool.at("group")])
        elif kind == "flex-start" or (kind == "reservation" and pool.machine.fabric == "roce"):
            message = f"ttl cannot end {pool.name}: its {kind} sets how long the machines run"
            yield UNSUPPORTED.error(("ttl",), message, "remove ttl", [pool.at("capacity")])
