"""Applies an update, and deals with pools that do not get their nodes.

Only what this very command started is ever moved or ended, so nobody's work is lost.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from typing import NoReturn

from gpuyard.cluster.failover import zones as fallback
from gpuyard.cluster.failures import LaunchFailed
from gpuyard.cluster.operations.update import Update
from gpuyard.cluster.reconcile.sweep import Sweep
from gpuyard.cluster.status import Status
from gpuyard.diagnostics import SpecError, listed
from gpuyard.errors import CloudError, GpuyardError
from gpuyard.planning.blueprint import PoolPlan
from gpuyard.planning.quotas import NOT_IN_ZONE
from gpuyard.planning.record import Record
from gpuyard.provider import adoption, names
from gpuyard.provider.account import Node
from gpuyard.provider.inventory import CloudResource

Replan = Callable[[Record], Update]
BILLED = ("pending", "running")


def is_whole(pool: PoolPlan) -> bool:
    """Whether a part of it is of no use. Flex-start nodes are meant to be waited for."""
    return not (pool.autoscaled or pool.serve or pool.spec.capacity.kind == "flex-start")


class Launch:
    """With `replan`, a pool that finds no capacity may go to another zone."""

    def __init__(self, update: Update, replan: Replan | None = None) -> None:
        self.update = update
        self.replan = replan
        self.site, self.progress = update.site, update.progress
        self.pools = update.compiled.blueprint.pools
        self.earlier = {node.id for node in self._nodes()}
        self.agreed = update.plan
        self.exhausted: dict[str, set[str]] = defaultdict(set)

    def run(self) -> Status:
        while True:
            try:
                return self.update.apply()
            except LaunchFailed as failure:
                if not (moved := failure.shortage and self._elsewhere(failure)):
                    self._give_up(failure)
                self.update, self.pools = moved, moved.compiled.blueprint.pools

    def _nodes(self) -> list[Node]:
        found = self.site.account.nodes(self.site.record.id)
        return [node for node in found if node.state != "stopping"]

    def _new(self, nodes: Sequence[Node]) -> set[str]:
        """The pools, file systems and jump host that hold nothing from before this command."""
        old = {node.pool or names.JUMPHOST for node in nodes if node.id in self.earlier}
        made = (
            str(names.owner(change.address)[-1])
            for change in self.agreed.changes
            if change.action == "create" and change.type in self.site.cloud.data_types
        )
        return {*self.pools, names.JUMPHOST} - old | set(made)

    def _elsewhere(self, failure: LaunchFailed) -> Update | None:
        """The plan that puts the failed pools in other zones, if they can go."""
        try:
            nodes = self._nodes()
        except CloudError:  # `_give_up` asks again, and tells
            return None
        if not self.replan or not all(self._can_move(name, nodes) for name in failure.pools):
            return None
        for name, addresses in failure.pools.items():
            self.exhausted[name] |= fallback.failed_zones(self.pools[name], addresses)
        new, compiled = self._new(nodes), self.update.compiled
        while record := fallback.elsewhere(compiled, self.exhausted, new):
            zones = {name: fallback.zones_in(record, name) for name in self.pools}
            moves = [
                f"{name} in {listed(zones[name])}"
                for name, pool in self.pools.items()
                if zones[name] != pool.zones
            ]
            self.progress.note(f"{failure.message}\nTrying {listed(moves)}")
            try:
                update = self.replan(record)
            except GpuyardError as error:
                self.progress.note(str(error))
                if not self._rule_out(error, zones):
                    return None
            else:
                lost = update.plan.losses.keys() - new - self.agreed.losses.keys()
                return None if lost else update
        return None

    def _can_move(self, name: str, nodes: Sequence[Node]) -> bool:
        """Reserved capacity has its zone, and the nodes that a server did get are of use."""
        pool = self.pools.get(name)
        if not pool or pool.spec.capacity.kind not in ("on-demand", "spot"):
            return False
        return is_whole(pool) or not _count(nodes, name, *BILLED)

    def _rule_out(self, error: GpuyardError, zones: dict[str, tuple[str, ...]]) -> bool:
        """The preflight may know better than the catalog where a machine is sold."""
        found = error.diagnostics if isinstance(error, SpecError) else ()
        unsold = [
            one.at for one in found if one.code == NOT_IN_ZONE.name and one.severity == "error"
        ]
        before = sum(map(len, self.exhausted.values()))
        for name, pool in self.pools.items():
            if pool.at() in unsold:
                self.exhausted[name] |= set(zones[name])
        return sum(map(len, self.exhausted.values())) > before

    def _give_up(self, failure: LaunchFailed) -> NoReturn:
        """End the new pools that are of no use in part, and say what each pool now has."""
        tried = {name: sorted(zones) for name, zones in self.exhausted.items() if zones}
        lines = [f"{name} found no room in {listed(zones)}" for name, zones in tried.items()]
        with ExitStack() as stack:
            try:
                if doomed := self._doomed(failure):
                    # Left by an error, this keeps `status` from calling the command finished.
                    stack.enter_context(self.update.store.changing(self.agreed.command))
                    self.progress.note(f"{failure.message}\nEnding the rest of {listed(doomed)}")
                    lines += self._end(doomed)
                lines += self._standings(failure, doomed)
            except CloudError as error:
                lines.append(f"part of {listed(failure.pools)} may still run: {error.message}")
            name = self.site.record.name
            advice = f"`gpuyard up {name}` tries again; the rest bills until `gpuyard down {name}`"
            hint = "; ".join(filter(None, [advice, failure.log]))
            raise CloudError("\n".join([failure.message, *lines]), hint) from failure

    def _doomed(self, failure: LaunchFailed) -> list[str]:
        nodes = self._nodes()
        return [
            name
            for name in sorted(self._new(nodes) & failure.pools.keys() & self.pools.keys())
            if is_whole(pool := self.pools[name])
            if _count(nodes, name, "running") < pool.nodes.start
            # Machines that all failed cost nothing, and their faults are worth a look.
            if not pool.static or _count(nodes, name, *BILLED)
        ]

    def _standings(self, failure: LaunchFailed, doomed: Collection[str]) -> Iterator[str]:
        nodes = self._nodes()
        for name, pool in self.pools.items():
            count = _count(nodes, name, *BILLED)
            if name in doomed and not count:
                yield f"{name} is of no use in part, so it now has no nodes"
            elif name in failure.pools or 0 < count < pool.nodes.min:
                yield self._standing(pool, count)

    def _standing(self, pool: PoolPlan, count: int) -> str:
        share = f"{count} of {pool.nodes.start}" if not pool.autoscaled else str(count)
        line = f"{pool.name} has {share} nodes" + (", which are billed" if count else "")
        if pool.static or count >= pool.nodes.max:
            return line
        settle = f"; `gpuyard scale {self.site.record.name} {pool.name}={count}` stops that"
        possible = not pool.autoscaled or count >= pool.nodes.min
        return f"{line}, and its group keeps trying{settle if possible else ''}"

    def _end(self, pools: Collection[str]) -> list[str]:
        """A group goes too, since it would go on launching. Gives a line for what stays."""
        site, graph = self.site, self.update.graph
        ids = {node.id for node in self._nodes() if node.pool in pools}
        owners = [self.pools[name].at() for name in pools]

        def look() -> list[CloudResource]:
            found = site.account.leftovers(site.record.id).found
            machines = [one for one in found if one.type in site.cloud.machine_types]
            placed = adoption.match(graph, machines, ())
            ours = [one for at, one in placed.items() if names.owner(at) in owners]
            return [one for one in machines if one in ours or one.id in ids]

        sweep = Sweep(site, self.progress, look)
        return [f"could not end {sweep.refusals.get(str(one), one)}" for one in sweep.run()]


def _count(nodes: Sequence[Node], pool: str, *states: str) -> int:
    return sum(node.pool == pool and node.state in states for node in nodes)
