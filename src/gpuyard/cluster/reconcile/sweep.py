"""Deletes what the cloud lists, through the account and with no state, until it lists nothing."""

import re
import time
from collections.abc import Callable, Sequence

from gpuyard.cluster.progress import Progress
from gpuyard.cluster.site import Site
from gpuyard.errors import CloudError
from gpuyard.provider.inventory import CloudResource
from gpuyard.tofu.runner import Step

# A cloud lets go of what a deleted thing used some minutes after it stops listing that thing.
PATIENCE_SECONDS = 300
SANDBOX_PATIENCE_SECONDS = 3
BUSY_SECONDS = 45 * 60
LONGEST_PAUSE_SECONDS = 10
_DENIED = re.compile(r"AccessDenied|Unauthorized|not authorized|Forbidden|[Pp]ermission")


class Sweep:
    """`look` lists what is to go, in the order in which it can. Nothing else is touched."""

    def __init__(self, site: Site, progress: Progress, look: Callable[[], Sequence[CloudResource]]):
        self.site = site
        self.progress = progress
        self.look = look
        self.refusals: dict[str, str] = {}
        self._under_way: dict[str, float] = {}

    def run(self, patient: bool = True) -> Sequence[CloudResource]:
        """Gives what would not go."""
        slow = patient and not self.site.sandbox
        patience = PATIENCE_SECONDS if slow else SANDBOX_PATIENCE_SECONDS
        began = moved = time.monotonic()
        fewest, pause = float("inf"), 0.25
        while found := self._listed():
            now, busy = time.monotonic(), any(one.health == "busy" for one in found)
            if len(found) < fewest:
                fewest, moved, pause = len(found), now, 0.25
            elif busy and now - began < BUSY_SECONDS:
                moved = now
            elif now - moved > patience or self._denied(found):
                break
            self._remove(found)
            time.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
        self._end(list(self._under_way), "failed")
        return found

    def failure(self, headline: str, stuck: Sequence[CloudResource], hint: str) -> CloudError:
        lines = (self.refusals.get(str(one), str(one)) for one in stuck)
        return CloudError("\n  ".join([f"{headline}:", *lines]), hint)

    def _listed(self) -> Sequence[CloudResource]:
        found = self.look()
        still = set(map(str, found))
        self._end([name for name in self._under_way if name not in still], "done")
        return found

    def _denied(self, found: Sequence[CloudResource]) -> bool:
        """Waiting gains no permission."""
        reasons = [self.refusals.get(str(one), "") for one in found]
        return not self._under_way and any(map(_DENIED.search, reasons))

    def _remove(self, found: Sequence[CloudResource]) -> None:
        """A group would replace its members, so those and their disks are left to it at first."""
        machines = any(one.type in self.site.cloud.machine_types for one in found)
        for resource in found:
            name = str(resource)
            if (machines and not resource.type) or (
                resource.health == "busy" and name in self._under_way
            ):
                continue
            try:
                self.site.account.remove(resource)
            except CloudError as error:
                said = error.message.removeprefix(f"could not delete the {name}: ")
                self.refusals[name] = f"{name}: {said}"
                continue
            self.refusals.pop(name, None)
            if name not in self._under_way:
                self._under_way[name] = time.monotonic()
                self.progress.step(Step(name, "delete", "started"))

    def _end(self, names: Sequence[str], stage: str) -> None:
        for name in names:
            seconds = int(time.monotonic() - self._under_way.pop(name))
            self.progress.step(Step(name, "delete", stage, seconds))
