"""Removes a cluster: with OpenTofu where that works, and then whatever the cloud still lists."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from gpuyard.cluster import failures
from gpuyard.cluster.operations.protection import Kept
from gpuyard.cluster.plan import Plan, losses
from gpuyard.cluster.progress import Progress
from gpuyard.cluster.reconcile.recovery import open_state
from gpuyard.cluster.reconcile.sweep import Sweep
from gpuyard.cluster.site import Site
from gpuyard.errors import CloudError, GpuyardError
from gpuyard.planning.blueprint import Counts
from gpuyard.provider import inventory
from gpuyard.provider.inventory import CloudResource, Leftovers
from gpuyard.spec import Spec, load
from gpuyard.state.store import Applied, Store
from gpuyard.tofu import process, render
from gpuyard.tofu.runner import Change, Tofu, TofuError
from gpuyard.tofu.state import Entry

# What was requested just before a crash may take a moment to be listed.
SETTLE_SECONDS = 5


class Teardown:
    """Making one plans it. It needs only the record: no spec, image or state can stop it."""

    def __init__(
        self, site: Site, store: Store, progress: Progress, protected: Collection[str] = ()
    ) -> None:
        self.site = site
        self.store = store
        self.progress = progress
        self.protected = sorted(protected)
        identity = site.identity()
        self.applied, self.spec = _last_applied(store)
        progress.note(f"Planning the removal of {store.name}")
        process.wait_for_exit(store.work, progress.note)
        self.tofu: Tofu | None = None
        self.kept = Kept(protected, site.cloud, self._open())
        self.result = Leftovers()
        doomed = []
        try:
            doomed = [one for one in self._doomed() if one.type]
        except CloudError:  # one service that is down must not keep the nodes running
            self.kept.among((), complete=False)
        known = {entry.id for entry in self.kept.state}
        # OpenTofu would wait out its timeouts on a network that holds what it does not know of.
        self.sweep_first = bool(store.unfinished()) or any(one.id not in known for one in doomed)
        changes = [] if self.sweep_first else self._planned()
        self.plan = Plan(
            store.name,
            "down",
            identity,
            changes or [Change(str(one), "delete") for one in doomed],
            losses=losses(changes, site.cloud) | self._data_in(doomed),
            kept=self.result.found,
        )

    def apply(self, forget: bool = False) -> Leftovers:
        """Gives what was kept. `forget` drops the record even if a listing was denied."""
        sweep = Sweep(self.site, self.progress, self._doomed)
        with self.store.changing("down"):
            if self.applied:  # so that a second `down` protects the same, with or without the spec
                self.store.save(replace(self.site.record, protected=self.protected), self.applied)
            if self.sweep_first:
                with suppress(CloudError):
                    sweep.run()
                self._planned()
            with self._tofu_may_fail():
                if self.tofu and self.tofu.pending:
                    self.tofu.apply(self.progress.step)
            self.progress.note(f"Asking {self.site.cloud.title} what remains")
            time.sleep(SETTLE_SECONDS * (self.sweep_first and not self.site.sandbox))
            if stuck := sweep.run():
                headline = f"{self.store.name} is not gone; these still carry its id"
                hint = f"once they can be deleted, run `gpuyard down {self.store.name}` again"
                raise sweep.failure(headline, stuck, hint)
        unseen = self.result.unverified and (self.protected or not forget)
        if self.result.found or unseen:
            self._retire()
        else:
            self.store.forget()
        return self.result

    def _open(self) -> list[Entry]:
        with self._tofu_may_fail():
            self.tofu = self.site.tofu(self.store.work)
            settings = self.site.settings(self.applied.settings if self.applied else {})
            document = render.provider_only(self.site.cloud.provider, settings)
            return open_state(self.tofu, document, self.progress)[0]
        return []

    def _planned(self) -> list[Change]:
        kept = self.kept.addresses()
        rest = sorted({entry.address for entry in self.kept.state} - kept)
        with self._tofu_may_fail():
            if self.tofu and rest:
                changes = _plan(self.tofu, rest if kept else [])
                if harmed := kept & {change.address for change in changes}:
                    raise GpuyardError(f"its plan would remove {min(harmed)}, which must stay")
                return changes
        return []

    @contextmanager
    def _tofu_may_fail(self) -> Iterator[None]:
        try:
            yield
        except GpuyardError as error:
            if isinstance(error, TofuError):
                error = failures.translated(error, self.site.cloud, None, "it is not needed")
            self.progress.note(f"Going on without OpenTofu: {error.message}")
            self.tofu = None

    def _doomed(self) -> list[CloudResource]:
        account, id = self.site.account, self.site.record.id
        grants = account.grants(id, self.spec) if self.spec else Leftovers()
        own = account.leftovers(id)
        kept = self.kept.among(own.found, complete=not own.unverified)
        self.result = Leftovers(tuple(kept), own.unverified + grants.unverified)
        return [one for one in (*grants.found, *own.found) if one not in kept]

    def _data_in(self, doomed: list[CloudResource]) -> dict[str, str]:
        systems = (one for one in doomed if one.type in self.site.cloud.data_types)
        names = (one.storage or one.id for one in systems)
        return {name: f"destroy the file system {name} with its data" for name in names}

    def _retire(self) -> None:
        """The record stays, as the way to what remains. A later `up` starts afresh around that."""
        remains = "kept" if self.result.found else "unverified"
        record = self.site.record.retired(remains, self.protected)
        cost, complete = inventory.hourly(self.result.found)
        hourly = dict.fromkeys(Counts._fields, cost) if complete and self.result.found else {}
        self.store.drop_outputs()
        self.store.save(record, replace(self.applied or Applied({}, {}, [], {}), hourly=hourly))


def _plan(tofu: Tofu, only: list[str]) -> list[Change]:
    """A provider can fail to read what it can still delete: a server whose flavor is gone."""
    try:
        return tofu.plan(only=only)
    except TofuError:
        return tofu.plan(only=only, refresh=False)


def _last_applied(store: Store) -> tuple[Applied | None, Spec | None]:
    applied = None
    with suppress(GpuyardError):
        applied = store.applied()
        return applied, load(applied.spec) if applied else None
    return applied, None
