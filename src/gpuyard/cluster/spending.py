"""Keeps the ledger: each command that changes machines settles it before and after."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from gpuyard import log
from gpuyard.cluster import rates, stops, timing
from gpuyard.cluster.agents import AgentBucket
from gpuyard.cluster.workspace import Workspace
from gpuyard.compiler import Compiled
from gpuyard.environment import Site
from gpuyard.errors import GpuyardError
from gpuyard.planning.bill import Billed
from gpuyard.planning.outputs import Outputs
from gpuyard.planning.schedule import spoken
from gpuyard.provider import inventory
from gpuyard.provider.account import Node
from gpuyard.provider.inventory import CloudResource
from gpuyard.provider.names import JUMPHOST
from gpuyard.provider.spent import Spent
from gpuyard.state.ledger import Ledger, Rate, Seen

_OPTIONAL = "an estimate must not stop a command"


def so_far(
    workspace: Workspace, site: Site, machines: Sequence[Node], compiled: Compiled | None
) -> Spent | None:
    """It writes nothing. None if the cluster's prices are unknown, as an attached one's are."""
    ledger = _current(workspace, site, machines, compiled)
    return ledger.spent if ledger else None


@contextmanager
def metered(workspace: Workspace, site: Site, compiled: Compiled | None = None) -> Iterator[None]:
    """Around a change. `compiled` is what it leads to, if that is not the applied spec."""
    compiled = compiled or rates.as_applied(workspace, site.record)
    settle(workspace, site, compiled)
    try:
        yield
    except (GpuyardError, KeyboardInterrupt):
        settle(workspace, site, compiled, watched=True)
        raise
    settle(workspace, site, compiled, watched=True)


def settle(
    workspace: Workspace, site: Site, compiled: Compiled | None, watched: bool = False
) -> Ledger | None:
    """If the time since it was last settled was `watched`, what ended counts as ending now."""
    ledger = None
    with log.ignoring(GpuyardError, OSError, why=_OPTIONAL):
        if workspace.store.attached:
            return None
        machines = site.account.nodes(site.record.id)
        if ledger := _current(workspace, site, machines, compiled, watched):
            ledger = _with_rates(ledger, machines, compiled) if compiled else ledger
            workspace.store.save_ledger(ledger)
    return ledger


def close(
    workspace: Workspace, ledger: Ledger | None, kept: Sequence[CloudResource]
) -> Spent | None:
    """After a `down` that began by settling `ledger`. Only what was `kept` is billed from now."""
    if not ledger:
        return None
    now = workspace.env.clock.now().timestamp()
    ledger = ledger.until(now, [], dict.fromkeys(ledger.machines, now))
    if kept:
        hourly, complete = inventory.hourly(kept)
        unpriced = [str(one) for one in kept if one.price and one.price.hourly is None]
        rest = replace(ledger, fixed=hourly, hourly=hourly if complete else None)
        rest = replace(rest, unpriced=[*ledger.unpriced, *unpriced])
    else:
        rest = replace(ledger, fixed=0, hourly=0)
    with log.ignoring(GpuyardError, OSError, why=_OPTIONAL):
        workspace.store.save_ledger(replace(rest, later=[], rates={}, machines={}))
    return ledger.spent


def _current(
    workspace: Workspace,
    site: Site,
    machines: Sequence[Node],
    compiled: Compiled | None,
    watched: bool = False,
) -> Ledger | None:
    now, outputs = workspace.env.clock.now().timestamp(), workspace.store.outputs()
    if not (ledger := workspace.store.ledger()):
        if not compiled:
            return None
        ledger = _opened(now, machines, compiled, new=not (outputs or machines))
    if watched:
        # A restart that the command made is no gap in what is known.
        timeless = [replace(one, started=None) if _ran(ledger, one) else one for one in machines]
        later = ledger.until(now, timeless, dict.fromkeys(ledger.machines, now))
        return replace(later, unseen=ledger.unseen)
    if not outputs:
        return ledger.until(now, machines, {})
    return _between_commands(site, outputs, ledger, machines, now)


def _ran(ledger: Ledger, node: Node) -> bool:
    return node.id in ledger.machines and ledger.machines[node.id].running


def _opened(now: float, machines: Sequence[Node], compiled: Compiled, new: bool) -> Ledger:
    """Of a cluster that an older gpuyard made, only its machines' last starts are known."""
    first = min((one.started.timestamp() for one in machines if one.started), default=now)
    unseen = [] if new else [f"anything before {spoken(datetime.fromtimestamp(first, UTC))}"]
    return _with_rates(Ledger(min(first, now) - (not new), unseen=unseen), [], compiled)


def _between_commands(
    site: Site, outputs: Outputs, ledger: Ledger, machines: Sequence[Node], now: float
) -> Ledger:
    ends: dict[str, float] = {}
    ended, unobserved = ledger.ended(machines), []
    for name, pool in outputs.pools.items():
        ids = [id for id in ended if ended[id].owner == name]
        own = [one for one in machines if one.pool == name]
        stop = stops.meant(site, outputs, name) if ids or not own else None
        given = [stop.time if stop else None, site.record.deadline]
        times = [datetime.fromisoformat(text).timestamp() for text in given if text]
        last = min((time for time in times if ledger.time < time <= now), default=0)
        # The queue may have ended an elastic pool's nodes long before.
        by_pool = dict.fromkeys(ids, last) if last and not pool.elastic else {}
        if pool.group and pool.min == pool.max:
            # It keeps its size, so a node counts until the next began, or until all ended.
            starts = [one.started for one in own if one.started and one.id not in ledger.machines]
            by_pool |= zip(ids, sorted(time.timestamp() for time in starts), strict=False)
            ends |= _last_reports(site, outputs, name, {*ids} - {*by_pool}) | by_pool
        else:
            ends |= by_pool | _last_reports(site, outputs, name, ids)
        if stop and stop.cause != "stop" and last and not (ids or own):
            unobserved.append(name)
    return ledger.missing(unobserved).until(now, machines, ends)


def _last_reports(site: Site, outputs: Outputs, pool: str, ids: Iterable[str]) -> dict[str, float]:
    with log.ignoring(GpuyardError, why="the estimate says what it could not see"):
        reports = AgentBucket(site, outputs).reports(pool, list(ids))
        return {id: report["time"] for id, report in reports.items() if report}
    return {}


def _with_rates(ledger: Ledger, machines: Sequence[Node], compiled: Compiled) -> Ledger:
    owners = [*compiled.blueprint.pools, JUMPHOST]
    per_owner = {owner: _rate(compiled, owner) for owner in owners}
    seen = {}
    for node in machines:
        before = ledger.machines.get(node.id)
        rate = per_owner.get(node.owner) or (before.rate if before else Rate())
        if prices := rates.of_outdated(compiled, node):
            own, pools = (price.hourly or 0 for price in prices)
            rate = replace(rate, running=rate.running + own - pools)
        seen[node.id] = Seen(node.owner, node.billed, rate)
    waiting = timing.waiting(compiled.blueprint.record, datetime.fromtimestamp(ledger.time, UTC))
    bill, now = compiled.bill, rates.Usage.of(machines).bill(compiled, waiting)
    always = [
        (waiting.get(rates.reserved_by(item)), (item.price.hourly or 0) * item.counts.max)
        for item in bill.items
        if item.billed == Billed.ALWAYS
    ]
    return replace(
        ledger,
        fixed=sum(hourly for start, hourly in always if not start),
        later=[(datetime.fromisoformat(at).timestamp(), hourly) for at, hourly in always if at],
        rates=per_owner,
        machines=seen,
        unpriced=list(dict.fromkeys([*ledger.unpriced, *(item.name for item in bill.unknown)])),
        unseen=list(dict.fromkeys([*ledger.unseen, *_never_seen(compiled)])),
        hourly=now.hourly["start"] if now.complete else None,
        at_least=ledger.at_least or any(pool.elastic for pool in compiled.blueprint.pools.values()),
    )


def _never_seen(compiled: Compiled) -> Iterator[str]:
    for pool in compiled.blueprint.pools.values():
        if pool.autoscaled or pool.elastic:
            yield f"nodes of {pool.name} that came and went between two commands"
        if pool.spec.capacity.reserved:
            yield f"the end of the {pool.spec.capacity.kind} of {pool.name}, which counts on"


def _rate(compiled: Compiled, owner: str) -> Rate:
    """A line with no owner, such as NAT's, is paid for each node."""
    own = [
        item
        for item in compiled.bill.items
        if (item.owner[-1] == owner if item.owner else owner != JUMPHOST) and not item.is_base
    ]
    running, existing = (
        sum(item.price.hourly or 0 for item in own if item.billed == billed)
        for billed in (Billed.WHILE_RUNNING, Billed.UNTIL_DELETED)
    )
    return Rate(running, existing)
