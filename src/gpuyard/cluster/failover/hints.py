"""After a shortage with one candidate: the other regions and machines that would do."""

from collections.abc import Collection, Iterator, Sequence

from gpuyard import compiler, log
from gpuyard.cluster.failover.scope import Scope, scope
from gpuyard.cluster.workspace import Workspace
from gpuyard.errors import CloudError, GpuyardError
from gpuyard.planning.blueprint import Blueprint, PoolPlan
from gpuyard.planning.candidates import ties
from gpuyard.planning.candidates.ranking import Candidate
from gpuyard.spec import Mix, Spec
from gpuyard.spec.patterns import ANY, Alternatives, GpuPattern, PoolAlternatives

MOST_NAMED = 4
_HEADING = "The catalog has others that would do. Paste into the spec, and run `up` again:"


def add(workspace: Workspace, spec: Spec, pools: Collection[str] | None, error: CloudError) -> None:
    """Gives `error` the lines to paste for `pools`, or for all."""
    lines: list[str] = []
    with log.ignoring(GpuyardError, why="the shortage is reported without them"):
        own, now = compiler.check(spec, fetch=False).require().blueprint, scope(workspace)
        lines += _regions(spec, own) if now.anywhere else ()
        for pool in (one for one in own.node_pools.values() if pools is None or one.name in pools):
            lines += _machines(spec, pool, now)
    if lines:
        error.message = "\n".join([error.message, _HEADING, *lines])


def _regions(spec: Spec, own: Blueprint) -> Iterator[str]:
    """Those in the same part of the world come first."""
    here, unzoned = own.spec.region, spec.model_copy(update={"zone": ()})
    found = _candidates(unzoned, Alternatives(regions=(here, ANY)))
    others = dict.fromkeys(one.region for one in found if one.region != here)
    near = sorted(others, key=lambda region: region.split("-")[0] != here.split("-")[0])
    if near and not ties.first_tie(unzoned, found[0].cloud):
        remark = "  # and remove zone" if spec.zone else ""
        yield f"  region: [{', '.join([here, *near[:MOST_NAMED]])}]{remark}"


def _machines(spec: Spec, pool: PoolPlan, now: Scope) -> Iterator[str]:
    """With as many GPUs, and at least their memory. A pool that has nodes takes only one."""
    machine, written = pool.machine, spec.pools[pool.name]
    if not (machine.gpus and machine.gpu_memory_gb) or written.capacity.reserved:
        return
    wanted = PoolAlternatives(gpus=(GpuPattern(ANY, machine.gpus, machine.gpu_memory_gb),))
    unset = {"machine": None, "gpus": None, "mix": Mix(machines=())}
    free = spec.pools | {pool.name: written.model_copy(update=unset)}
    alternatives = Alternatives(pools={pool.name: wanted})
    found = _candidates(spec.model_copy(update={"pools": free}), alternatives)
    names = dict.fromkeys(one.blueprint.pools[pool.name].machine for one in found)
    if not (others := [one for one in names if one not in pool.machines][:MOST_NAMED]):
        return
    chosen = [*pool.machines, *others] if now.anywhere or pool.name in now.reopened else others[:1]
    keys = {"machine": [one.name for one in chosen]} if written.machine else {}
    if written.gpus or not keys:
        keys["gpus"] = list(dict.fromkeys(f"{one.gpu}:{one.gpus}" for one in chosen))
    if not written.machine and keys["gpus"] == [f"{machine.gpu}:{machine.gpus}"]:
        keys = {"machine": [one.name for one in chosen]}
    for key, words in keys.items():
        value = f"[{', '.join(words)}]" if words[1:] else words[0]
        yield f"  {key}: {value}  # in pools.{pool.name}"


def _candidates(spec: Spec, alternatives: Alternatives) -> Sequence[Candidate]:
    by_price = spec.model_copy(update={"prefer": "price"})
    return compiler.check(by_price.with_alternatives(alternatives), fetch=False).candidates
