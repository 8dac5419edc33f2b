"""What an `up` may still choose: everything, the machines of some pools, or nothing."""

from dataclasses import dataclass

from gpuyard.cluster.workspace import Workspace
from gpuyard.environment import Site
from gpuyard.planning.outputs import Outputs
from gpuyard.provider.account import Role
from gpuyard.provider.errors import ErrorKind, classify


@dataclass(frozen=True)
class Scope:
    anywhere: bool
    """There is no cluster, or only what a first `up` left when it got no nodes."""
    reopened: frozenset[str] = frozenset()
    """The pools that have a machine in the record, and never got their nodes."""


def scope(workspace: Workspace) -> Scope:
    store = workspace.store
    if not (record := store.record()):
        return Scope(anywhere=True)
    if record.remains:
        return Scope(False, frozenset(record.pools))
    if not (unsettled := store.unsettled()):
        return Scope(anywhere=False)
    site, outputs = workspace.site(), store.outputs()
    nodes = site.account.nodes(record.id)
    have_nodes = {node.pool for node in nodes if node.role == Role.NODE} | record.stopped.keys()
    empty = (pool for pool in unsettled.pools if pool not in have_nodes)
    short = frozenset(pool for pool in empty if _is_short(site, outputs, pool, unsettled.missed))
    unused = unsettled.removing or (bool(short) and not have_nodes)
    return Scope(unsettled.first and unused and not record.protected, short)


def _is_short(site: Site, outputs: Outputs | None, pool: str, missed: bool) -> bool:
    """With no nodes now, a pool may still have had some. So it must be known to want them."""
    if not outputs or pool not in outputs.pools:
        return True
    if outputs.pools[pool].role != Role.NODE or not site.account.desired(outputs.pools[pool]):
        return False
    return missed or any(
        classify(site.cloud.known_errors, error.text) == ErrorKind.SHORTAGE
        for error in site.account.launch_errors(outputs, pool, 0)
    )
