"""Finds and removes what carries a cluster's id that this store has no record of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuyard import clouds
from gpuyard.cluster.progress import Progress
from gpuyard.cluster.reconcile.sweep import Sweep
from gpuyard.cluster.site import Site
from gpuyard.diagnostics import listed, quoted, suggest
from gpuyard.errors import Declined, GpuyardError
from gpuyard.planning.record import Record
from gpuyard.provider import inventory
from gpuyard.provider.inventory import CloudResource, Leftovers
from gpuyard.state import store as stores


@dataclass(frozen=True)
class Orphan:
    """All that is listed under one id."""

    id: str
    found: Sequence[CloudResource]

    @property
    def name(self) -> str | None:
        return next((one.cluster for one in self.found if one.cluster), None)

    @property
    def elsewhere(self) -> bool:
        """Nothing of it is in this region, so it may be alive in another."""
        return all(one.worldwide for one in self.found)

    def to_json(self) -> dict[str, Any]:
        hourly, complete = inventory.hourly(self.found)
        return {
            "id": self.id,
            "name": self.name,
            "hourly": hourly,
            "complete": complete,
            "resources": [one.to_json() for one in self.found],
        }


Confirm = Callable[[Orphan, Sequence[CloudResource]], bool]
"""Given what would go, and the file systems that would stay with what they need."""


class Orphans:
    def __init__(
        self,
        cloud: str,
        region: str,
        account: str | None = None,
        *,
        sandbox: bool,
        progress: Progress | None = None,
    ) -> None:
        self.progress = progress or Progress()
        # With no list of regions, their names are an operator's, letter case included.
        if regions := clouds.get(cloud).catalog.regions():
            region = region.strip().lower()
            if region not in regions:
                hint = suggest(region, regions)
                self.progress.note(f"The catalog has no region {quoted(region)}: {hint}")
        self.site = Site(Record("", cloud=cloud, region=region, account=account), sandbox)
        self.identity = self.site.identity()
        self.known: dict[str, str] = {}
        self.unreadable: list[str] = []
        """Clusters of this store whose id is not known, since their record is damaged."""
        for name in stores.names(sandbox):
            try:
                if id := stores.Store(name, sandbox).known_id():
                    self.known[id] = name
            except GpuyardError:
                self.unreadable.append(name)

    def find(self) -> tuple[list[Orphan], tuple[str, ...]]:
        """The dearest first, and the kinds that may not be listed."""
        seen = self.site.account.leftovers(None)
        groups: dict[str, list[CloudResource]] = {}
        for resource in seen.found:
            groups.setdefault(resource.cluster_id, []).append(resource)
        found = [Orphan(id, group) for id, group in groups.items() if id not in self.known]
        found.sort(key=lambda orphan: (-inventory.hourly(orphan.found)[0], orphan.id))
        return found, seen.unverified

    def remove(self, id: str, with_data: bool = False, confirm: Confirm | None = None) -> Leftovers:
        """Gives what was kept: with the record lost, any file system may have been protected."""
        if name := self.known.get(id):
            raise GpuyardError(f"{id} is the cluster {name}", f"`gpuyard down {name}` removes it")
        result = Leftovers()

        def look() -> list[CloudResource]:
            nonlocal result
            seen, data = self.site.account.leftovers(id), self.site.cloud.data_types
            systems = [] if with_data else [one for one in seen.found if one.type in data]
            spared = {each for one in systems for each in (one.id, *one.needs)}
            result = Leftovers(tuple(x for x in seen.found if x.id in spared), seen.unverified)
            return [one for one in seen.found if one.id not in spared]

        if not id or not ((doomed := look()) or result.found):
            hint = "without --remove, this command lists the ids"
            if result.unverified:
                raise GpuyardError(
                    f"nothing that these credentials may list has the id {quoted(id)}",
                    f"they may not list each {listed(result.unverified)}",
                )
            raise GpuyardError(
                f"nothing in {self.site.record.region} has the id {quoted(id)}", hint
            )
        if doomed and confirm and not confirm(Orphan(id, doomed), result.found):
            raise Declined("nothing was changed")
        sweep = Sweep(self.site, self.progress, look)
        if stuck := sweep.run():
            hint = "once they can be deleted, run the command again"
            raise sweep.failure(f"these still carry the id {id}", stuck, hint)
        return result
