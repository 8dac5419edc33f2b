"""`Cluster`: the commands that need an account, as methods."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace as changed
from pathlib import Path
from typing import Any

from gpuyard import compiler
from gpuyard.cluster import timing
from gpuyard.cluster.failover.loop import Launch
from gpuyard.cluster.hosts import hang_up
from gpuyard.cluster.operations import protection
from gpuyard.cluster.operations.down import Teardown
from gpuyard.cluster.operations.replace import Replacement
from gpuyard.cluster.operations.update import Update
from gpuyard.cluster.plan import Plan
from gpuyard.cluster.progress import Progress
from gpuyard.cluster.site import Site
from gpuyard.cluster.status import Status, observe, wait_for_nodes
from gpuyard.cluster.using import Using
from gpuyard.diagnostics import SpecError, listed, quoted, suggest
from gpuyard.errors import Declined, GpuyardError
from gpuyard.files import sandbox_by_default
from gpuyard.planning.outputs import Outputs
from gpuyard.planning.record import Record
from gpuyard.provider.inventory import Leftovers
from gpuyard.spec import Spec, SpecSource, load, read, values
from gpuyard.spec.models import MAX_NODES
from gpuyard.state import store as stores
from gpuyard.state.store import Store

Confirm = Callable[[Plan], bool]


class Cluster(Using):
    """A cluster, by its spec or by the name of one that exists.

    A method that changes the cloud first shows its `Plan` to `confirm`, if there is one.
    """

    def __init__(
        self, source: SpecSource, *, sandbox: bool | None = None, progress: Progress | None = None
    ) -> None:
        self.sandbox = sandbox_by_default() if sandbox is None else sandbox
        self.progress = progress or Progress()
        by_name = isinstance(source, str) and _is_name(source, self.sandbox)
        self.source = None if by_name else source
        spec = None if by_name else _spec_in(source)
        self.name = spec.name if spec else str(source)
        self.store = Store(self.name, self.sandbox, spec, self.progress.note)

    def plan(self) -> Plan:
        """What `up` would do."""
        with self.store.locked("plan"):
            return self._update().plan

    def up(
        self,
        *,
        replace: Collection[str] = (),
        renew: bool = False,
        confirm: Confirm | None = None,
        wait: bool = True,
    ) -> Status:
        """Create or update. `replace` names the pools and storage that may be made anew.

        `renew` makes the deadline anew from `ttl`.
        """

        def replan(record: Record) -> Update:
            return Update("up", update.spec, record, self.store, self.sandbox, self.progress)

        with self.store.locked("up"):
            update = self._update(renew)
            _agree(update.plan, confirm, replace)
            status = Launch(update, replan).run()
        if wait:
            self.wait_until_ready()
        return status

    def replace(
        self, node: str, *, force: bool = False, confirm: Confirm | None = None, wait: bool = True
    ) -> Status:
        """Destroy one node and start another. Without `force`, not while it runs a job."""

        def update(machine: str) -> Update:
            self.store.require_own("replace a named machine")
            spec, record = self._applied_spec(), self.record()
            return Update("replace", spec, record, self.store, self.sandbox, self.progress, machine)

        with self.store.locked("replace"):
            timing.require_time(self.record())
            replacement = Replacement(self._hosts(), node, force, update)
            _agree(replacement.plan, confirm, replacement.plan.losses)
            status = replacement.apply()
        if wait:
            self._hosts().wait(but=replacement.spared)
        return status

    def status(self) -> Status:
        site = self.site()
        site.identity()
        if holder := self.store.holder():
            self.progress.note(f"{self.name} is locked: {holder}")
        return observe(site, self.store.outputs(), self.store.unfinished())

    def scale(
        self,
        counts: Mapping[str, int],
        *,
        replace: Collection[str] = (),
        confirm: Confirm | None = None,
    ) -> Status:
        """Move autoscaled pools within their bounds; override fixed ones until `nodes` changes."""
        with self.store.locked("scale"):
            site, outputs, spec = self.site(), self.outputs(), self._applied_spec()
            _check_counts(spec, counts)
            fixed = {pool: count for pool, count in counts.items() if spec.pools[pool].nodes.fixed}
            timing.require_time(site.record, resized=counts.keys() - fixed.keys())
            plan, update = Plan(self.name, "scale", site.identity()), None
            if fixed:
                self.store.require_own("resize a fixed pool")
                overrides = {
                    p: {"nodes": n, "spec": spec.pools[p].nodes.max} for p, n in fixed.items()
                }
                record = changed(site.record, overrides=site.record.overrides | overrides)
                update = Update("scale", spec, record, self.store, self.sandbox, self.progress)
                plan = update.plan
            moves = {
                pool: (site.account.desired(outputs.pools[pool]), count)
                for pool, count in counts.items()
                if pool not in fixed
            }
            moves = {pool: move for pool, move in moves.items() if move[0] != move[1]}
            _agree(changed(plan, resizes=moves), confirm, replace)
            began = time.time()
            for pool, (_, count) in moves.items():
                site.account.resize(outputs.pools[pool], count)
            if update:
                return Launch(update).run()
            return wait_for_nodes(site, outputs, spec, began, self.progress)

    def down(
        self,
        *,
        confirm: Confirm | None = None,
        unprotect: Collection[str] = (),
        forget: bool = False,
    ) -> Leftovers:
        """Remove everything, or raise. The result has what was kept, and what is unverified.

        While there is either, the record stays. `forget` drops it if nothing is protected.
        """
        with self.store.locked("down"):
            self.store.require_own("remove it")
            spec = None if self.source is None else read(self.source).spec
            record = self.record()
            resumed = self.store.unfinished() == "down" or record.remains == "unverified"
            protected = protection.lifted(record, spec, unprotect, resumed)
            teardown = Teardown(self.site(), self.store, self.progress, protected)
            _agree(teardown.plan, confirm, teardown.plan.losses)
            hang_up(self.store, self.sandbox)
            return teardown.apply(forget)

    def unlock(self, *, confirm: Callable[[str], bool] | None = None) -> str | None:
        """Remove the lock in a team's bucket, and say whose it was. `confirm` is told first."""

        def ask(holder: str) -> None:
            if confirm and not confirm(holder):
                raise Declined("nothing was changed")

        if not (holder := self.store.unlock(ask)):
            self.record()
        return holder

    def record(self) -> Record:
        if record := self.store.record():
            return record
        if self.name in stores.names(not self.sandbox):
            hint = "leave out --sandbox" if self.sandbox else "it is in the sandbox: add --sandbox"
        elif known := stores.names(self.sandbox):
            hint = suggest(self.name, known)
        else:
            hint = "`gpuyard up SPEC` creates one; `gpuyard leftovers` finds one that was forgotten"
        raise GpuyardError(f"there is no cluster {self.name}", hint)

    def outputs(self) -> Outputs:
        record = self.record()
        if outputs := self.store.outputs():
            return outputs
        if record.remains:
            raise GpuyardError(f"{self.name} is down", f"`gpuyard up {self.name}` brings it back")
        raise GpuyardError(f"the first `up` of {self.name} did not finish", "run it again")

    def site(self) -> Site:
        return Site(self.record(), self.sandbox)

    def _update(self, renew: bool = False) -> Update:
        self.store.require_own("change it")
        source = self._applied_spec() if self.source is None else self.source
        if not (record := self.store.record()):
            self.store.require_first()
            record = compiler.new_record()
        record = timing.renewed(record) if renew else record
        return Update("up", source, record, self.store, self.sandbox, self.progress)

    def _applied_spec(self) -> Spec:
        self.record()
        if not (applied := self.store.applied()):
            raise GpuyardError(f"the spec of {self.name} is not here", "run `gpuyard up SPEC`")
        return load(applied.spec)


def clusters(sandbox: bool | None = None) -> list[dict[str, Any]]:
    """What this machine's store remembers. It asks only the buckets of shared clusters."""
    sandbox = sandbox_by_default() if sandbox is None else sandbox
    found = (_summary(Store(name, sandbox)) for name in stores.names(sandbox))
    return [summary for summary in found if summary]


def _summary(store: Store) -> dict[str, Any] | None:
    try:
        record, applied, outputs = store.record(), store.applied(), store.outputs()
    except GpuyardError as error:
        return {"name": store.name, "state": "unreadable", "error": error.message}
    if not record:  # a colleague has taken it down
        return None
    pools = outputs.pools if outputs else {}
    state = "up" if outputs and not store.unfinished() else record.remains or "incomplete"
    return {
        "name": store.name,
        "state": "attached" if store.attached else state,
        "id": record.id,
        "cloud": record.cloud,
        "region": record.region,
        "pools": {
            name: pool.model_dump(include={"machine", "min", "max"}) for name, pool in pools.items()
        },
        "hourly": applied and applied.hourly,
    }


def _agree(plan: Plan, confirm: Confirm | None, replace: Collection[str]) -> None:
    plan.require_consent([replace] if isinstance(replace, str) else replace)
    if confirm and not confirm(plan):
        raise Declined("nothing was changed")


def _check_counts(spec: Spec, counts: Mapping[str, int]) -> None:
    for name, count in counts.items():
        if name not in spec.pools:
            raise GpuyardError(
                f"{spec.name} has no pool {quoted(name)}", f"it has {listed(spec.pools)}"
            )
        nodes = spec.pools[name].nodes
        low, high = (0, MAX_NODES) if nodes.fixed else (nodes.min, nodes.max)
        if not low <= count <= high:
            hint = None if nodes.fixed else "to move those bounds, edit nodes and run `gpuyard up`"
            raise GpuyardError(f"{name} takes {low} to {high:,} nodes, not {count}", hint)


def _is_name(word: str, sandbox: bool) -> bool:
    try:
        values.name(word)
    except ValueError:
        return False
    return word in stores.names(sandbox) or not Path(word).is_file()


def _spec_in(source: SpecSource) -> Spec:
    """A spec that has since been broken still names its cluster, unless its bucket is in doubt."""
    reading = read(source)
    if not reading.spec or ("name",) in reading.dropped:
        raise SpecError(compiler.check(source).diagnostics)
    if reading.spec.state or ("state",) in reading.dropped:
        found = compiler.check(source, fetch=False).diagnostics
        place = ("state", "cloud", "region", "account")
        if any(one.severity == "error" and one.path in place for one in found):
            raise SpecError(found)
    return reading.spec
