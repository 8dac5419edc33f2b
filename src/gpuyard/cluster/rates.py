"""What a cluster costs with the machines that it has, rather than those that its spec allows."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from gpuyard import clouds, compiler, log
from gpuyard.catalog import Machine, Price
from gpuyard.cluster.workspace import Workspace
from gpuyard.compiler import Compiled
from gpuyard.errors import GpuyardError
from gpuyard.planning.bill import Bill, Billed, Item
from gpuyard.planning.blueprint import Counts, PoolPlan
from gpuyard.planning.record import Record
from gpuyard.provider.account import Node
from gpuyard.provider.names import JUMPHOST


@dataclass(frozen=True)
class Usage:
    """How many machines each pool, and the jump host, has."""

    running: Counter[str]
    existing: Counter[str]
    billed: list[Node]

    @classmethod
    def of(cls, machines: Iterable[Node]) -> Self:
        machines = list(machines)
        running = Counter(one.owner for one in machines if one.billed)
        return cls(
            running, Counter(one.owner for one in machines), [n for n in machines if n.billed]
        )

    def set(self, owner: str, running: int, existing: int) -> None:
        self.running[owner], self.existing[owner] = running, existing

    def count(self, item: Item) -> int:
        if item.billed == Billed.ALWAYS:
            return item.counts.max
        counts = self.running if item.billed == Billed.WHILE_RUNNING else self.existing
        if item.owner:
            return item.share(counts[str(item.owner[-1])])
        return min(counts.total() - counts[JUMPHOST], item.counts.max)

    def bill(self, compiled: Compiled, waiting: Container[str] = ()) -> Bill:
        """`waiting` has the pools whose reserved capacity has not begun."""
        items = (item for item in compiled.bill.items if reserved_by(item) not in waiting)
        counted = (pair for item in items for pair in self._lines(compiled, item))
        return Bill(tuple(replace(item, counts=Counts.fixed(n)) for item, n in counted if n))

    def _lines(self, compiled: Compiled, item: Item) -> Iterator[tuple[Item, int]]:
        """A group's older nodes may be of another machine than the spec now has."""
        count, older = self.count(item), Counter[Item]()
        pools = compiled.blueprint.pools.values()
        mixed = next((one for one in pools if one.mix and one.at() == item.owner), None)
        if mixed and item.kind == "machine" and mixed.spec.price is None:
            yield from self._mixed_lines(compiled, mixed, item)
            return
        for node in self.billed if item.kind == "machine" and count else ():
            if item.owner[-1] == node.owner and (prices := of_outdated(compiled, node)):
                older[replace(item, name=f"{node.owner}: {node.machine}", price=prices[0])] += 1
        yield item, count - older.total()
        yield from older.items()

    def _mixed_lines(
        self, compiled: Compiled, pool: PoolPlan, item: Item
    ) -> Iterator[tuple[Item, int]]:
        """Each node as what it is. Those that are yet to come may be the most expensive."""
        known = [node for node in self.billed if node.owner == pool.name][: self.running[pool.name]]
        yield item, self.count(item) - item.share(len(known))
        lines = Counter[Item]()
        for node in () if item.is_base else known:
            market, price = _in_mix(compiled, pool, node)
            lines[replace(item, name=f"{pool.name}: {node.machine} {market}", price=price)] += 1
        yield from lines.items()


def _in_mix(compiled: Compiled, pool: PoolPlan, node: Node) -> tuple[str, Price]:
    """The market and the price of a mixed group's node."""
    catalog, market = compiled.cloud.catalog, node.market or pool.spec.capacity.kind
    known = next((one for one in pool.mix if one.name == node.machine), None)
    machine = known or catalog.find(node.machine) or Machine(node.machine, known=False)
    return market, catalog.price(machine, compiled.blueprint.spec.region, market)


def reserved_by(item: Item) -> str:
    """The pool whose reserved capacity this line is for, or else nothing."""
    return str(item.owner[-1]) if item.kind == "machine" and item.billed == Billed.ALWAYS else ""


def of_outdated(compiled: Compiled, node: Node) -> tuple[Price, Price] | None:
    """The price of its machine and that of its pool's, if the two may differ."""
    blueprint = compiled.blueprint
    pool, catalog = blueprint.pools.get(node.pool or ""), clouds.get(blueprint.spec.cloud).catalog
    if not pool or pool.static or (pool.machine.name == node.machine and not pool.mix):
        return None
    lines = (item for item in compiled.bill.items if item.kind == "machine" and not item.is_base)
    line = next(item for item in lines if item.owner == pool.at())
    if pool.mix:
        return (_in_mix(compiled, pool, node)[1], line.price) if pool.spec.price is None else None
    if line.billed != Billed.WHILE_RUNNING:
        return None
    machine = catalog.find(node.machine) or Machine(node.machine, known=False)
    return catalog.price(machine, blueprint.spec.region, pool.spec.capacity.kind), line.price


def as_applied(workspace: Workspace, record: Record) -> Compiled | None:
    """None for an attached cluster, whose spec is not here."""
    with log.ignoring(GpuyardError, why="a bill that is unknown must not stop a command"):
        if not workspace.store.attached:
            return compiler.check(workspace.applied_spec(), record, fetch=False).compiled
    return None
