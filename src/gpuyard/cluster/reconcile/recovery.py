"""Plans an update, first squaring OpenTofu's state with the cloud if a command was cut short.

What exists and has a place in the graph is adopted. What has none is removed, unless it holds data.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from gpuyard.cluster.progress import Progress
from gpuyard.cluster.reconcile.sweep import BUSY_SECONDS, Sweep
from gpuyard.cluster.site import Site
from gpuyard.diagnostics import Code, Diagnostic, listed
from gpuyard.errors import CloudError
from gpuyard.graph import Graph
from gpuyard.planning.outputs import Outputs
from gpuyard.provider import adoption, names
from gpuyard.provider.inventory import CloudResource, Leftovers
from gpuyard.state.store import Store
from gpuyard.tofu import process, state
from gpuyard.tofu.runner import Change, Tofu

UNLISTED = Code("unlisted", "A listing was denied, so what it would show is unknown.")
UNCLAIMED = Code("unclaimed-storage", "A file system of the cluster's is not in the spec.")
UNMATCHED = Code("unmatched", "The cloud's listing and OpenTofu's state disagree about a resource.")

POLL_SECONDS = 5


def open_state(
    tofu: Tofu, document: Mapping[str, Any], progress: Progress
) -> tuple[list[state.Entry], bool]:
    """Configure `tofu`. Gives the state's entries, and whether the state had been lost."""
    process.wait_for_exit(tofu.folder, progress.note)
    if moved := state.set_aside_if_damaged(tofu.folder):
        progress.note(f"OpenTofu's state is damaged; it is now {moved}")
    tofu.configure(document)
    entries = state.read(tofu)
    return entries or state.restore(tofu), not entries


class Recovery:
    def __init__(self, site: Site, store: Store, tofu: Tofu, progress: Progress) -> None:
        self.site = site
        self.store = store
        self.tofu = tofu
        self.progress = progress
        self.strays: list[CloudResource] = []
        self.losses: dict[str, str] = {}
        self.warnings: list[Diagnostic] = []

    def plan(self, graph: Graph, document: dict[str, Any], remake: Sequence[str]) -> list[Change]:
        for of_a_type in document.get("resource", {}).values():
            for body in of_a_type.values():
                # This is for exports. `protection` refuses in the spec's terms.
                body.get("lifecycle", {}).pop("prevent_destroy", None)
        entries, lost = open_state(self.tofu, document, self.progress)
        outputs = self.store.outputs()
        if not self.store.record() or (outputs and not lost and not self.store.unfinished()):
            return self.tofu.plan(remake)
        self.progress.note(f"Asking {self.site.cloud.title} what exists of {self.store.name}")
        seen = self._settled()
        if entries:
            entries = self._refreshed(document, seen.found)
        ids = {entry.address: entry.id for entry in entries}
        known = {entry.id for entry in entries}
        unknown = [one for one in seen.found if one.type and one.id not in known]
        adopted = adoption.match(graph, unknown, ids)
        imports = {address: one.id for address, one in adopted.items()}
        imports |= self.site.account.attachments(graph, ids | imports)
        blocks = [{"to": address, "id": id} for address, id in imports.items()]
        self.tofu.configure(document | {"import": blocks} if blocks else document)
        failed = [address for address, one in adopted.items() if one.health == "failed"]
        changes = self.tofu.plan([*remake, *failed])
        self.tofu.pending = True  # the outputs that were last saved may be older than the state
        taken = set(imports.values())
        unplaced = [one for one in unknown if one.id not in taken]
        self._sort_out(unplaced, unlisted_types(entries, seen.found), outputs)
        self._warn_of(seen.unverified)
        # A machine that no finished command has handed over has nothing to lose.
        unused = {address for address, one in adopted.items() if not _user(one, outputs)}
        return [
            *(replace(one, tainted=True) if one.address in unused else one for one in changes),
            *(Change(str(stray), "delete") for stray in self.strays),
        ]

    @contextmanager
    def tidying(self) -> Iterator[None]:
        """Around the apply. A stray that is in use comes free once the apply has moved its user."""
        doomed = {(one.kind, one.id) for one in self.strays}

        def look() -> list[CloudResource]:
            return [one for one in self._look().found if (one.kind, one.id) in doomed]

        sweep = Sweep(self.site, self.progress, look)
        held = doomed and sweep.run(patient=False)
        yield
        state.read(self.tofu)  # for the backup that this makes
        if held and (stuck := sweep.run()):
            headline = f"{self.store.name} is up, but these remain of an earlier attempt"
            raise sweep.failure(headline, stuck, "delete them, then run `gpuyard up` again")

    def _look(self) -> Leftovers:
        return self.site.account.leftovers(self.site.record.id)

    def _settled(self) -> Leftovers:
        """The cloud goes on with a request after its sender has died."""
        deadline, told = time.monotonic() + BUSY_SECONDS, ""
        while True:
            seen = self._look()
            busy = listed(str(one) for one in seen.found if one.type and one.health == "busy")
            if not busy:
                return seen
            if time.monotonic() > deadline:
                raise CloudError(f"{busy} is still being created or deleted", "try again later")
            if busy != told:
                self.progress.note(f"Waiting for {busy}")
            told = busy
            time.sleep(POLL_SECONDS)

    def _refreshed(
        self, document: dict[str, Any], found: Sequence[CloudResource]
    ) -> list[state.Entry]:
        """OpenTofu would replace all that it was still waiting for when it was stopped."""
        self.tofu.configure({key: document[key] for key in ("terraform", "provider")})
        self.tofu.refresh()
        entries, cloud = state.read(self.tofu), self.site.cloud
        health = {one.id: one.health for one in found if one.type not in cloud.machine_types}
        for entry in entries:
            unless_listed = "ready" if entry.type in cloud.data_types else "failed"
            if entry.tainted and health.get(entry.id, unless_listed) == "ready":
                self.tofu.plain("untaint", entry.address)
        return entries

    def _sort_out(
        self, unplaced: Sequence[CloudResource], doubtful: Collection[str], outputs: Outputs | None
    ) -> None:
        systems = [one for one in unplaced if one.type in self.site.cloud.data_types]
        spared = {id for system in systems for id in (system.id, *system.needs)}
        loose = [one for one in unplaced if one.id not in spared]
        self.strays = [one for one in loose if one.type not in doubtful]
        if unsure := listed(one for one in loose if one.type in doubtful):
            message = f"left as it is, since it may be in use: {unsure}"
            self.warnings.append(UNMATCHED.warning((), message, "`gpuyard down` removes it"))
        for system in systems:
            message = f"the {system} is not in the spec, so it is left as it is, and billed"
            hint = f"add storage.{system.storage or 'NAME'} again to use it"
            self.warnings.append(UNCLAIMED.warning(("storage",), message, hint))
        for stray in self.strays:
            if stray.type in self.site.cloud.machine_types and (user := _user(stray, outputs)):
                self.losses[user] = f"replace the running machines of {user}"

    def _warn_of(self, unverified: Sequence[str]) -> None:
        if unverified:
            message = f"these credentials may not list each {listed(unverified)}"
            hint = "one that the interrupted command made may now be made a second time"
            self.warnings.append(UNLISTED.warning((), message, hint))


def unlisted_types(entries: Sequence[state.Entry], found: Sequence[CloudResource]) -> set[str]:
    """Where the state has what the listing lacks, the two may spell one thing's id differently.

    What looks like a stray of such a type could then be the very thing that is in use.
    """
    shown = {one.id for one in found}
    return {entry.type for entry in entries if entry.id not in shown}


def _user(machine: CloudResource, outputs: Outputs | None) -> str | None:
    """The pool, or the jump host, that a finished command handed this machine or group to."""
    if not outputs:
        return None
    marks = {machine.id, machine.name} - {None}
    if (host := outputs.jumphost) and marks & {host.id, host.name}:
        return names.JUMPHOST
    for name, pool in outputs.pools.items():
        if marks & {pool.group, *(word for one in pool.nodes for word in (one.id, one.name))}:
            return name
    return None
