"""Keeps one partition's group in step with what Slurm wants of its nodes.

Slurm decides which nodes are to be on. Each look starts from Slurm's word and the cloud's, so a
call that failed or was cut off is simply made again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gpuyard.node.slurm.commands import Node, Row, Slurm, as_reason
from gpuyard.node.slurm.conf import node_names
from gpuyard.node.slurm.groups import CloudGroup, Listing
from gpuyard.node.slurm.settings import Partition

LIST_SECONDS, BUSY_LIST_SECONDS = 20, 4
SHORTAGE_SECONDS = 40
"""For a group to try its other zones. The clouds bill a machine's first minute in any case."""
LAUNCH_SECONDS = 600
FIRST_PAUSE, LONGEST_PAUSE = 60, 600
SPARE_SECONDS = 30
"""A machine that came unasked is kept this long: its job may be on its way back to the queue."""
REBOOT_SECONDS = 900
HEAL_SECONDS = 600
"""A client that shrinks a pool ends its members first, and tells us the new size minutes later."""
MOST_BAD_NODES = 3
SHUTTING_DOWN = "shutting down"
PREEMPTED = "the cloud is taking it back"


@dataclass
class Memory:
    """What neither Slurm nor the cloud can tell. It outlives the controller's machine."""

    machines: dict[str, list[str]] = field(default_factory=dict)
    """The id and the address of each node that has a machine."""
    asked: float = 0
    """Since when nodes have waited for machines."""
    refused: float = 0
    """Since when the cloud has been seen to refuse those."""
    pause: str = ""
    """Why no machine is asked for now."""
    pause_ends: float = 0
    """0 if only a client's order ends it."""
    shortages: int = 0
    bad_nodes: int = 0
    """Both in a row."""
    release: bool = False
    """A job has asked that the nodes end as soon as the queue is empty."""


class Scaler:
    def __init__(
        self,
        name: str,
        partition: Partition,
        group: CloudGroup,
        slurm: Slurm,
        memory: Memory,
        say: Callable[[str], None],
    ) -> None:
        self.name, self.partition, self.group = name, partition, group
        self.slurm, self.memory, self.say = slurm, memory, say
        self.names = node_names(name, partition)
        self.kept = self.names[: partition["min"]]
        self.elastic = partition["min"] < partition["max"]
        self._listed = self._short = 0.0
        self._since: dict[str, float] = {}
        """When each spare machine, and each node that is down, was first seen so."""

    def look(
        self,
        now: float,
        nodes: Mapping[str, Node],
        jobs: Sequence[Row],
        reports: Callable[[str], Mapping[str, Any]],
        closed: bool,
    ) -> None:
        """`reports` gives the boot status of the machine at an address."""
        self.now, self.jobs = now, [job for job in jobs if not job.over]
        self.nodes = {name: nodes[name] for name in self.names if name in nodes}
        memory = self.memory
        if closed:
            self._short = 0
        if memory.pause and 0 < memory.pause_ends <= now:
            memory.pause = ""
        doomed = dict(self._doomed(reports))
        waits = BUSY_LIST_SECONDS if doomed or self._waiting() or self._since else LIST_SECONDS
        if now - self._listed < max(waits, self.group.list_seconds):
            return
        self._listed = now
        try:
            listing = self.group.listing()
        except OSError as error:
            self._judge_wait(None, str(error))
            self._set_availability()
            raise
        if self._drop_lost(listing) or self._end_doomed(doomed, listing):
            self._listed = 0
        elif not closed:
            self._follow_queue(listing)
        self._set_availability()

    def empty(self) -> None:
        if members := self.group.listing().members:
            self.group.remove([member.id for member in members])
        self.group.give_up(0)

    def _waiting(self) -> list[str]:
        on = (name for name, node in self.nodes.items() if node.starting and not node.out_of_use)
        return [name for name in on if name not in self.memory.machines]

    def _jobs_on(self, names: Sequence[str]) -> list[Row]:
        return [job for job in self.jobs if {*job.nodes} & {*names}]

    def _doomed(self, reports: Callable[[str], Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
        """The nodes whose machines are to end, each with its fault if it has one."""
        for name, (_, address) in self.memory.machines.items():
            node, boot = self.nodes.get(name), reports(address)
            if not (node and "DOWN" in node.flags):
                self._since.pop(name, None)
            if not node:  # the pool has shrunk
                yield name, ""
            elif boot.get("state") == "failed":
                said = [line for line in boot["log"].splitlines() if not line.startswith("exit ")]
                yield name, f"failed to boot at step {boot['step']}: {''.join(said[-1:])}"
            elif node.off and not self._powering_on(node):
                yield name, "took too long to boot" if "ResumeTimeout" in node.reason else ""
            elif node.out_of_use and not node.busy and not self._may_return(node):
                passing = node.reason.endswith((SHUTTING_DOWN, PREEMPTED)) or "DOWN" in node.flags
                yield name, "" if passing else f"failed a check: {node.why}"

    @staticmethod
    def _powering_on(node: Node) -> bool:
        """Slurm takes some seconds to act on a wish to power up."""
        return bool(node.flags & {"POWER_UP", "ALLOCATED", "MIXED"})

    def _may_return(self, node: Node) -> bool:
        """A node that is always on may be restarting, and may have files of its own."""
        if node.name not in self.kept or "DOWN" not in node.flags:
            return False
        return self.now - self._since.setdefault(node.name, self.now) < REBOOT_SECONDS

    def _drop_lost(self, listing: Listing) -> bool:
        alive = {member.id for member in listing.members if not member.dead}
        lost = [name for name, (id, _) in self.memory.machines.items() if id not in alive]
        if lost:
            self.say(f"{', '.join(lost)}: the machine is gone")
            self._take_out(lost, "its machine is gone")
        return bool(lost)

    def _end_doomed(self, doomed: Mapping[str, str], listing: Listing) -> bool:
        ids = [self.memory.machines[name][0] for name in doomed]
        ids += [member.id for member in listing.members if member.dead]
        faults = [f"{name} {fault}" for name, fault in doomed.items() if fault]
        if doomed:
            self.say("; ".join(faults) or f"ending {', '.join(doomed)}")
        self._end(ids, listing)
        self._take_out(list(doomed), faults[0] if faults else "its machine was ended")
        if faults:
            self.memory.bad_nodes += 1
            if self.memory.bad_nodes >= MOST_BAD_NODES and self.elastic:
                self._pause(f"{faults[0]}; `gpuyard up` tries again", 0)
        return bool(ids)

    def _take_out(self, names: Sequence[str], why: str) -> None:
        """Their jobs go back to the queue, and Slurm counts them as off."""
        on = [n for n in names if n in self.nodes and "POWERING_DOWN" not in self.nodes[n].flags]
        # One that is not to be run twice has not run yet. `scontrol requeue` would not do: before
        # 23.02.2, a job that it takes from nodes that are starting never gets its GPUs again.
        once = [j for j in self._jobs_on(on) if j.state == "CONFIGURING" and j.requeue == "0"]
        self._allow_requeue(once, True)
        self.slurm.update_nodes(on, "DOWN", why)
        self._allow_requeue(once, False)
        self.slurm.update_nodes(on, "POWER_DOWN_FORCE", why)
        for name in names:
            self.memory.machines.pop(name, None)
            self._since.pop(name, None)

    def _allow_requeue(self, jobs: Sequence[Row], allowed: bool) -> None:
        for job in jobs:
            with suppress(OSError):  # it has been cancelled since
                self.slurm.update_job(job, f"requeue={int(allowed)}")

    def _end(self, ids: Sequence[str], listing: Listing) -> None:
        above_least = max(listing.size - self.partition["min"], 0) if self.elastic else 0
        if ids[:above_least]:
            self.group.remove(ids[:above_least])
        if ids[above_least:]:
            self.group.replace(ids[above_least:])

    def _follow_queue(self, listing: Listing) -> None:
        memory = self.memory
        taken = {id for id, _ in memory.machines.values()}
        free = [member for member in listing.members if member.id not in taken]
        spare = [[member.id, member.address] for member in free if member.address]
        self._give_out(spare)
        for name, (_, address) in memory.machines.items():
            if name in self.nodes and self.nodes[name].address != address:
                self.slurm.set_address(name, address)
        self._release_idle()
        error = None
        wanted = len({*memory.machines, *self.kept, *([] if memory.pause else self._waiting())})
        try:
            if self.elastic and wanted > listing.size:
                self.say(f"asking for {wanted} machine(s)")
                memory.asked = memory.asked or self.now
                self.group.grow(wanted)
            elif not self.elastic and not self.group.heals:
                self._heal(listing)
        except OSError as refusal:
            error = str(refusal)
        self._judge_wait(listing, error)
        if self.elastic:
            self._shed(listing)

    def _heal(self, listing: Listing) -> None:
        """Ask again for the machines that a fixed pool has lacked for a while."""
        if len(listing.members) >= len(self.kept):
            self._short = 0
        elif not self._short:
            self._short = self.now
        elif self.now - self._short >= HEAL_SECONDS:
            self._short = 0
            self.say(f"asking for {len(self.kept)} machine(s)")
            self.group.grow(len(self.kept))

    def _give_out(self, spare: list[list[str]]) -> None:
        """A job's nodes get machines together or not at all, so none boots in vain."""
        machines, waiting = self.memory.machines, self._waiting()
        batches = [[name for name in job.nodes if name in waiting] for job in self.jobs]
        for_jobs = {name for batch in batches for name in batch}
        batches += [[name] for name in waiting if name not in for_jobs]
        batches += [[name] for name in self.kept if name not in waiting and self._is_free(name)]
        for batch in batches:
            batch = [name for name in batch if name not in machines]
            if not 0 < len(batch) <= len(spare):
                continue
            for name in batch:
                id, address = spare.pop(0)
                self.slurm.set_address(name, address)
                if name not in waiting:
                    if self.nodes[name].out_of_use:
                        self.slurm.update_nodes([name], "RESUME")
                    self.slurm.update_nodes([name], "POWER_UP")
                machines[name] = [id, address]
                self.nodes[name] = Node(name, frozenset({"POWERING_UP"}), address)
                self.say(f"{name} is {id} at {address}")
            self.memory.shortages = 0

    def _is_free(self, name: str) -> bool:
        node = self.nodes.get(name)
        return bool(node and "POWERED_DOWN" in node.flags and not self._powering_on(node))

    def _release_idle(self) -> None:
        if self.memory.release and not any(self.name in j.partition.split(",") for j in self.jobs):
            self._power_down(list(self.memory.machines))
            self.memory.release = False

    def _power_down(self, names: Sequence[str]) -> None:
        """Each once it has no job."""
        on = (name for name in names if name in self.memory.machines and name in self.nodes)
        self.slurm.update_nodes([name for name in on if name not in self.kept], "POWER_DOWN")

    def _judge_wait(self, listing: Listing | None, error: str | None) -> None:
        """If the machines do not all come, their jobs go back to the queue."""
        memory, waiting = self.memory, self._waiting()
        if not waiting:
            memory.asked = memory.refused = 0
            return
        memory.asked = memory.asked or self.now
        if not memory.pause:
            if not error and listing and len(listing.members) < listing.size:
                with suppress(OSError):  # the wait then ends by the clock
                    error = self.group.failure(memory.asked - BUSY_LIST_SECONDS)
            memory.refused = (memory.refused or self.now) if error else 0
            late = self.now - memory.asked >= LAUNCH_SECONDS
            if not late and not (error and self.now - memory.refused >= SHORTAGE_SECONDS):
                return
            seconds = min(FIRST_PAUSE * 2 ** min(memory.shortages, 10), LONGEST_PAUSE)
            self._pause(error or "the cloud has not started the machines", self.now + seconds)
            memory.shortages += 1
        # Each try would start their idle time anew, and so they would never end.
        self._power_down([name for job in self._jobs_on(waiting) for name in job.nodes])
        self._take_out(waiting, memory.pause)
        for name in waiting:
            del self.nodes[name]
        memory.asked = memory.refused = 0

    def _pause(self, why: str, until: float) -> None:
        self.say(f"no machine is asked for now: {why}")
        self.memory.pause, self.memory.pause_ends = as_reason(why), until

    def _shed(self, listing: Listing) -> None:
        """End what Slurm does not know, and stop asking for what it no longer wants."""
        memory = self.memory
        taken = {id for id, _ in memory.machines.values()}
        free = [member.id for member in listing.members if member.id not in taken]
        open_ = {*self.kept, *self._waiting()} - {*memory.machines}
        surplus = free[len(open_) :]
        for id in [key for key in self._since if key not in self.names and key not in surplus]:
            del self._since[id]
        grace = 0 if memory.pause else SPARE_SECONDS
        due = [id for id in surplus if self.now - self._since.setdefault(id, self.now) >= grace]
        needed = len(taken) + len(open_)
        if listing.size > max(needed, len(listing.members)):
            self.group.give_up(needed)
            self._listed = 0
        elif due:
            self.say(f"ending {', '.join(due)}, which Slurm does not know")
            self._end(due, listing)

    def _set_availability(self) -> None:
        """During a pause the nodes that are off are drained, so `sinfo -R` gives the reason."""
        off = [node for node in self.nodes.values() if self._is_free(node.name)]
        off = [node for node in off if node.name not in self.memory.machines]
        if self.memory.pause:
            ours = (node for node in off if node.out_of_use or not node.flags & {"DOWN", "DRAIN"})
            untold = [node.name for node in ours if node.why != self.memory.pause]
            self.slurm.update_nodes(untold, "DRAIN", self.memory.pause)
        else:
            self.slurm.update_nodes([node.name for node in off if node.out_of_use], "RESUME")
