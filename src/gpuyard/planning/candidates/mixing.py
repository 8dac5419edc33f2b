"""Makes one candidate of those that differ only in what an autoscaled group can mix.

Each was first checked alone, so a machine that is over the budget, or too small for the model,
is dropped with its reason and costs the others nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar

from gpuyard.planning import mixes
from gpuyard.planning.blueprint import PoolPlan
from gpuyard.planning.candidates.options import PoolOptions
from gpuyard.planning.candidates.ranking import Candidate
from gpuyard.planning.checks.mixes import MOST_MACHINES, machine_obstacle, pool_obstacle
from gpuyard.planning.record import Record
from gpuyard.provider.names import digest
from gpuyard.spec import Pool, Spec


class Checked(Protocol):
    @property
    def candidates(self) -> Sequence[Candidate]:
        """Its one candidate, or none if it has an error."""


R = TypeVar("R", bound=Checked)


def may_mix(spec: Spec, name: str) -> bool:
    """As far as the written spec tells."""
    pool, listed = spec.pools[name], spec.listed.pools.get(name)
    scaled = not pool.nodes.fixed and pool.group != "static" and (pool.serve or not spec.scheduler)
    several = listed and (listed.gpus or listed.machines)
    return bool(several and scaled) and not pool.mix.given("machines")


def new(own: PoolOptions, pools: Sequence[Pool]) -> list[Pool]:
    """Each marked with the lists that its mix will be chosen from."""
    if not may_mix(own.spec, own.name):
        return list(pools)
    lists = _lists(own)
    return [pool.chosen_from(lists) for pool in pools]


def running(own: PoolOptions, kept: Pool, region: str, record: Record) -> list[Pool]:
    """A pool keeps its machines until its lists change, whatever other keys and the catalog do."""
    if not may_mix(own.spec, own.name):
        return [kept]
    if mixes.recorded_lists(record, own.name) == _lists(own):
        others = mixes.recorded_machines(record, own.name)[1:]
        return new(own, [kept.with_mix(machines=tuple(others)) if others else kept])
    sold = [pool for pool in own.sold_in(region)[0] if pool.capacity == kept.capacity]
    return new(own, sold if kept in sold else [kept, *sold])


def _lists(own: PoolOptions) -> str:
    return digest([list(map(str, own.gpus)), own.names, own.written.fabric], 12)


@dataclass(frozen=True)
class _Draft(Generic[R]):
    parts: Mapping[int, R]
    """The candidates that it stands for, by rank. The one with its preferred machines is first."""
    pools: Mapping[str, Pool] = field(default_factory=dict)
    """Those that differ from the first part's."""

    @property
    def first(self) -> Candidate:
        return next(iter(self.parts.values())).candidates[0]

    def plan(self, name: str) -> PoolPlan:
        return self.first.blueprint.pools[name]

    def pool(self, name: str) -> Pool:
        return self.pools.get(name) or self.first.blueprint.spec.pools[name]

    def machines(self, name: str) -> list[str]:
        return [self.plan(name).machine.name, *self.pool(name).mix.machines]

    def apart_from(self, name: str) -> tuple[object, ...]:
        others = (other for other in self.first.blueprint.node_pools if other != name)
        pools = (self.pool(other).model_dump_json() for other in others)
        return self.first.cloud.name, self.first.region, *pools

    def terms(self, name: str) -> tuple[object, ...]:
        """Its market, and what is known of its price: an unknown one must not ride to the front."""
        own = ("machine", self.plan(name).at())
        prices = (i.price for i in self.first.bill.items if (i.kind, i.owner) == own)
        return self.pool(name).capacity.kind, *((p.hourly is None, p.market) for p in prices)

    def joined(self, name: str, other: "_Draft[R]") -> "_Draft[R]":
        pool = self.pool(name).with_mix(machines=(*self.machines(name)[1:], *other.machines(name)))
        return _Draft({**self.parts, **other.parts}, {**self.pools, name: pool})

    def checked(self, check: Callable[[Spec], R]) -> list[R]:
        """One machine's disk at another's price may pass a budget that each keeps alone."""
        if self.pools:
            plain = self.first.spec
            whole = check(plain.model_copy(update={"pools": {**plain.pools, **self.pools}}))
            if whole.candidates:
                return [whole]
        return list(self.parts.values())


def mixed(spec: Spec, ranked: Sequence[R], record: Record, check: Callable[[Spec], R]) -> list[R]:
    """`ranked`, with each mix in the place of its best part."""
    if not (names := [name for name in spec.pools if may_mix(spec, name)]):
        return list(ranked)
    drafts = [_Draft({rank: one}) for rank, one in enumerate(ranked)]
    for name in names:
        rivals: dict[object, list[_Draft[R]]] = {}
        for draft in drafts:
            rivals.setdefault(draft.apart_from(name), []).append(draft)
        drafts = []
        for own in rivals.values():
            drafts += _staying(_groups(_in_order(own, spec, name, record), name), name, record)
        drafts.sort(key=lambda draft: min(draft.parts))
    if spec.prefer == "price":
        drafts.sort(key=lambda draft: (draft.first.by_price(), -len(draft.parts)))
    return [report for draft in drafts for report in draft.checked(check)]


def _in_order(drafts: list[_Draft[R]], spec: Spec, name: str, record: Record) -> list[_Draft[R]]:
    """Newer prices do not reorder a group that runs, and a new machine does not move it."""
    if not (had := mixes.recorded_machines(record, name)):
        return drafts
    if spec.prefer == "price":
        old = [one for one in drafts if one.machines(name)[0] in had]
        old.sort(key=lambda one: had.index(one.machines(name)[0]))
        drafts = [old.pop(0) if one.machines(name)[0] in had else one for one in drafts]
    return sorted(drafts, key=lambda one: one.plan(name).zones != record.zones_of(name))


def _groups(drafts: Sequence[_Draft[R]], name: str) -> list[_Draft[R]]:
    """Each joins the best group that can take it."""
    groups: list[_Draft[R]] = []
    for draft in drafts:
        index = next((i for i, group in enumerate(groups) if _takes(group, draft, name)), None)
        if index is None:
            groups.append(draft)
        else:
            groups[index] = groups[index].joined(name, draft)
    return groups


def _takes(group: _Draft[R], draft: _Draft[R], name: str) -> bool:
    cloud, blueprint, taken = group.first.cloud, group.first.blueprint, group.machines(name)
    pool, other, spec = group.plan(name), draft.plan(name), blueprint.spec
    if group.terms(name) != draft.terms(name) or other.machine.name in taken:
        return False
    if len(taken) >= MOST_MACHINES or pool_obstacle(pool, cloud) or pool_obstacle(other, cloud):
        return False
    if not blueprint.context.record.zones_of(name):  # it will be placed where all are sold
        parts = (*group.parts.values(), *draft.parts.values())
        machines = [part.candidates[0].blueprint.pools[name].machine for part in parts]
        zones = spec.zone or cloud.catalog.regions().get(spec.region, ())
        sold = [z for z in zones if all(cloud.catalog.sells(m, spec.region, [z]) for m in machines)]
        if len(sold) < len(pool.zones):
            return False
        pool = replace(pool, zones=tuple(sold))
    return not machine_obstacle(blueprint, cloud, pool, other.machine)


def _staying(groups: list[_Draft[R]], name: str, record: Record) -> list[_Draft[R]]:
    """A pool that runs has one choice, the nearest to what it is, unless all are new to it."""
    had = set(mixes.recorded_machines(record, name))

    def nearness(group: _Draft[R]) -> tuple[bool, int]:
        capacity = group.pool(name).capacity
        same_market = (capacity.reserved or capacity.kind) == record.capacity_of(name)
        return same_market, len(had.intersection(group.machines(name)))

    near = [group for group in groups if nearness(group)[-1]]
    return [max(near, key=nearness)] if near else groups
