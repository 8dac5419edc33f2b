"""A cluster as the cloud reports it, and the wait for its nodes."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gpuyard.cluster import failures, timing
from gpuyard.cluster.progress import Progress
from gpuyard.cluster.site import Site
from gpuyard.planning.outputs import Outputs
from gpuyard.planning.record import Record
from gpuyard.provider.account import Node
from gpuyard.spec import Spec

LAUNCH_SECONDS = 20 * 60
POLL_SECONDS = 5


@dataclass(frozen=True)
class Status:
    record: Record
    outputs: Outputs | None
    """None until an `up` has finished."""
    nodes: Sequence[Node]
    jumphost: Node | None
    desired: Mapping[str, int]
    unfinished: str | None = None

    @property
    def state(self) -> str:
        """`running`, `starting`, `degraded`, or `incomplete` after an unfinished command.

        By the clock: `scheduled` while a pool waits for its capacity, `expired` after the deadline.
        """
        if self.unfinished or not self.outputs:
            return self.record.remains or "incomplete"
        if timing.expired(self.record):
            return "expired"
        if not self.short_pools() and not self.cut_off:
            return "scheduled" if timing.waiting(self.record) else "running"
        machines = (*self.nodes, *filter(None, [self.jumphost]))
        return "starting" if any(node.state == "pending" for node in machines) else "degraded"

    @property
    def cut_off(self) -> bool:
        """Whether the cluster should have a jump host, and none runs."""
        running = self.jumphost and self.jumphost.state == "running"
        return bool(self.outputs and self.outputs.jumphost and not running)

    def count(self, pool: str, *states: str) -> int:
        return sum(node.pool == pool and node.state in states for node in self.nodes)

    def short_pools(self) -> list[str]:
        return [pool for pool, want in self.desired.items() if self.count(pool, "running") < want]

    def remarks(self) -> list[str]:
        """What the clock holds for the cluster."""
        billed = sum(node.state in ("pending", "running") for node in self.nodes)
        return [] if self.record.remains else timing.remarks(self.record, billed)

    def outdated(self, node: Node) -> bool:
        """Whether the node was launched before the last change to its pool."""
        pool = self.outputs.pools.get(node.pool or "") if self.outputs else None
        return bool(pool and pool.revision and node.revision and pool.revision != node.revision)

    def to_json(self) -> dict[str, Any]:
        record, outputs = self.record, self.outputs
        pools = {
            name: {
                **pool.model_dump(mode="json", exclude={"nodes"}),
                "desired": self.desired[name],
                "running": self.count(name, "running"),
                "starts": timing.waiting(record).get(name),
            }
            for name, pool in (outputs.pools.items() if outputs else ())
        }
        return {
            "name": record.name,
            "state": self.state,
            "id": record.id,
            "cloud": record.cloud,
            "region": record.region,
            "deadline": record.deadline,
            "nodes": [{**asdict(node), "outdated": self.outdated(node)} for node in self.nodes],
            "jumphost": self.jumphost and asdict(self.jumphost),
            "pools": pools,
            "endpoints": outputs.model_dump(mode="json")["endpoints"] if outputs else {},
            "mounts": outputs.model_dump(mode="json")["mounts"] if outputs else {},
        }


def observe(site: Site, outputs: Outputs | None, unfinished: str | None = None) -> Status:
    machines = site.account.nodes(site.record.id)
    jumphosts = [node for node in machines if node.pool is None]
    pools = outputs.pools if outputs else {}
    return Status(
        site.record,
        outputs,
        nodes=[node for node in machines if node.pool is not None],
        jumphost=min(jumphosts, key=lambda node: node.state != "running", default=None),
        desired={name: site.account.desired(pool) for name, pool in pools.items()},
        unfinished=unfinished,
    )


def wait_for_nodes(
    site: Site, outputs: Outputs, spec: Spec | None, since: float, progress: Progress
) -> Status:
    """Return once every pool has its nodes; raise as soon as the cloud says why one will not."""
    deadline, told = time.monotonic() + LAUNCH_SECONDS, ""
    while short := (status := observe(site, outputs)).short_pools():
        counts = ", ".join(
            f"{pool} has {status.count(pool, 'running')} of {status.desired[pool]}"
            for pool in short
        )
        advice = f"{counts}. What runs is billed until `gpuyard down {outputs.name}`"
        reasons = {pool: why for pool in short if (why := _why_short(site, status, pool, since))}
        if reasons:
            lines = (failures.describe(site.cloud, spec, ("pools", p), reasons[p]) for p in reasons)
            shortage = all(failures.is_shortage(site.cloud, why) for why in reasons.values())
            failed = dict.fromkeys(reasons, ())
            raise failures.LaunchFailed("\n".join(lines), advice, failed, shortage)
        if time.monotonic() > deadline:
            message = f"nodes are still missing after {LAUNCH_SECONDS // 60} minutes"
            raise failures.LaunchFailed(message, advice, dict.fromkeys(short, ()))
        if counts != told:
            progress.note(f"Waiting for nodes: {counts}")
        told = counts
        time.sleep(POLL_SECONDS)
    return status


def _why_short(site: Site, status: Status, pool: str, since: float) -> str | None:
    assert status.outputs
    if reason := site.account.launch_failure(status.outputs, pool, since):
        return reason
    if status.outputs.pools[pool].group:
        return None
    if status.count(pool, "stopped", "failed"):
        return "a node is stopped or has failed"
    return None
