"""What the clouds' preflights share: a cluster's needs, set against the account's limits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from gpuyard.catalog import Machine
from gpuyard.diagnostics import Code, Diagnostic, KeyPath, has_errors
from gpuyard.errors import CloudError
from gpuyard.planning.bill import ONE
from gpuyard.planning.blueprint import Blueprint, Counts, PoolPlan
from gpuyard.provider.names import JUMPHOST
from gpuyard.spec import Capacity

OVER_QUOTA = Code("over-quota", "The most nodes, with what the account uses, pass a quota.")
NOT_CHECKED = Code("not-checked", "The account would not answer, so a check was left out.")
NOT_IN_ZONE = Code("not-in-zone", "The zone does not offer the machine to this account.")
BAD_RESERVATION = Code("bad-reservation", "The reservation or block cannot supply the pool.")
RESERVATION_ENDS = Code("reservation-ends", "The reservation or block has an end date.")


@dataclass(frozen=True)
class QuotaConsumer:
    """A pool or the jump host."""

    at: KeyPath
    machine: Machine
    nodes: Counts
    zones: Sequence[str]
    pool: PoolPlan | None = None

    @property
    def capacity(self) -> str:
        return self.pool.spec.capacity.kind if self.pool else "on-demand"

    def needs(self, each: int) -> "Need":
        return Need(self.at, each * self.nodes.start, each * self.nodes.max)


def consumers(blueprint: Blueprint) -> list[QuotaConsumer]:
    pools = (pool for pool in blueprint.pools.values() if pool.nodes.max)
    found = [consumer for pool in pools for consumer in _by_market(pool)]
    if jumphost := blueprint.jumphost:
        home = [blueprint.home_zone] if blueprint.home_zone else []
        found.append(QuotaConsumer(("access", JUMPHOST), jumphost.machine, ONE, home))
    return found


def _by_market(pool: PoolPlan) -> Iterator[QuotaConsumer]:
    if base := pool.spec.mix.on_demand:
        below = replace(pool, spec=pool.spec.model_copy(update={"capacity": Capacity()}))
        nodes = Counts(*(min(count, base) for count in pool.nodes))
        yield QuotaConsumer(pool.at(), pool.machine, nodes, pool.zones, below)
    nodes = Counts(*(max(0, count - base) for count in pool.nodes))
    yield QuotaConsumer(pool.at(), pool.machine, nodes, pool.zones, pool)


def with_each_machine(
    blueprint: Blueprint, preflight: Callable[[Blueprint], Iterable[Diagnostic]]
) -> list[Diagnostic]:
    """A mixed group needs only one machine that the account allows. The others get warnings."""
    mixed = [pool for pool in blueprint.pools.values() if pool.mix[1:]]
    if not mixed:
        return list(preflight(blueprint))
    blamed: set[tuple[KeyPath, str]] = set()

    def check(machines: Iterable[Machine]) -> list[Diagnostic]:
        own = {p.name: replace(p, machine=m) for p, m in zip(mixed, machines, strict=True)}
        names, found = {pool.at(): pool.machine.name for pool in own.values()}, []
        for one in preflight(replace(blueprint, pools={**blueprint.pools, **own})):
            if (name := names.get(one.at)) and one.severity == "error":
                blamed.add((one.at, name))
            found.append(replace(one, message=f"as {name}, {one.message}") if name else one)
        return found

    turns = range(max(len(pool.mix) for pool in mixed))
    rounds = [check(pool.mix[turn % len(pool.mix)] for pool in mixed) for turn in turns]
    if mixed[1:] and all(map(has_errors, rounds)):  # each may have its good one in another turn
        good = [[m for m in p.mix if (p.at(), m.name) not in blamed] or p.mix for p in mixed]
        rounds.append(check(machines[0] for machines in good))
    refused, shown = all(map(has_errors, rounds)), []
    for one in chain(*rounds):
        told = one if refused else replace(one, severity="warning")
        shown += [] if told in shown else [told]
    return shown


@dataclass(frozen=True)
class Need:
    at: KeyPath
    start: int
    most: int


@dataclass(frozen=True)
class Quota:
    name: str
    """With its code, as the cloud's console shows it."""
    unit: str
    limit: int
    """Negative where there is none."""
    used: int
    own: int
    """The part of `used` that is this cluster's."""


def shortfall(
    quota: Quota, needs: Sequence[Need], how_to_ask: Callable[[int], str]
) -> Iterator[Diagnostic]:
    """A cluster may always keep, or give up, what it has."""
    start, most = sum(need.start for need in needs), sum(need.most for need in needs)
    others = max(0, quota.used - quota.own)
    room = max(quota.own, quota.limit - others)
    if quota.limit < 0 or most <= room:
        return
    beside = f" beside the {others:,} in use" if others else ""
    message = f"this needs {most:,} {quota.unit}{beside}, and {quota.name} allows {quota.limit:,}"
    # Room to grow that others have since taken must not lock its owner out of a running cluster.
    report = OVER_QUOTA.warning if quota.own and start <= room else OVER_QUOTA.error
    largest = max(needs, key=lambda need: need.most)
    yield report(largest.at, message, f"ask for {most + others:,}: {how_to_ask(most + others)}")


def unsold(consumer: QuotaConsumer, selling: Sequence[str], running: bool) -> Iterator[Diagnostic]:
    """`selling` are zones that do offer its machine."""
    if not (missing := [zone for zone in consumer.zones if zone not in selling]):
        return
    managed = consumer.pool and not consumer.pool.static
    bearable = running or (managed and len(missing) < len(consumer.zones))
    message = f"this account is not offered {consumer.machine.name} in {', '.join(missing)}"
    hint = f"set zone to {' or '.join(selling)}" if selling else "try another zone or machine"
    yield (NOT_IN_ZONE.warning if bearable else NOT_IN_ZONE.error)(consumer.at, message, hint)


def attempt(subject: str, findings: Iterable[Diagnostic], at: KeyPath = ()) -> Iterator[Diagnostic]:
    """`findings`, which are made as they are read; or a warning once the cloud refuses a call."""
    try:
        yield from findings
    except CloudError as error:
        yield NOT_CHECKED.warning(at, f"did not check {subject}", error.message)
