"""Swaps one node for a new one: through its group, or for a named machine through OpenTofu."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from gpuyard.cluster.hosts import Hosts
from gpuyard.cluster.operations.update import Update
from gpuyard.cluster.plan import Plan
from gpuyard.cluster.status import LAUNCH_SECONDS, POLL_SECONDS, Status, wait_for_nodes
from gpuyard.diagnostics import quoted, suggest
from gpuyard.errors import CloudError, GpuyardError
from gpuyard.provider.account import Node
from gpuyard.remote.local import Local
from gpuyard.remote.readiness import survey
from gpuyard.tofu.runner import Change


class Replacement:
    """Making one plans it. `update` plans the applied spec, with the machine of this id anew."""

    def __init__(
        self, hosts: Hosts, word: str, force: bool, update: Callable[[str], Update]
    ) -> None:
        self.hosts = hosts
        self.node = self._find(word)
        self.spared = {node.id for node in self._nodes() if node.id != self.node.id}
        if not force:
            self._refuse_if_busy()
        self.pool = hosts.outputs.pools.get(self.node.pool or "")
        self.update = None
        if self.pool and self.pool.group:
            changes = [Change(self.node.name, "replace")]
            self.plan = Plan(hosts.store.name, "replace", hosts.site.identity(), changes)
        else:
            self.update = update(self.node.id)
            self._refuse_other_losses(self.update.plan)
            # OpenTofu lists every attribute of a machine that is replaced on request.
            changes = [
                replace(change, attributes=()) if change.address == self.update.remade else change
                for change in self.update.plan.changes
            ]
            self.plan = replace(self.update.plan, changes=changes)
        loss = f"destroy {self.node.name} with its disks, and start a new machine"
        self.plan = replace(self.plan, losses={self.node.name: loss}, bill=None)

    def apply(self) -> Status:
        hosts, began = self.hosts, time.time()
        if hosts.site.sandbox:
            fleet = hosts.fleet()
            for host in (host for host in fleet.hosts if host.id == self.node.id):
                Local(fleet).stop(host)
        if self.update:
            return self.update.apply()
        assert self.pool
        hosts.site.account.replace(self.pool, self.node)
        hosts.progress.note(f"Waiting for {self.node.name} to end")
        while any(n.id == self.node.id and n.state == self.node.state for n in self._nodes()):
            if time.time() - began > LAUNCH_SECONDS:
                raise CloudError(f"{self.node.name} is still {self.node.state}")
            time.sleep(POLL_SECONDS)
        return wait_for_nodes(hosts.site, hosts.outputs, None, began, hosts.progress)

    def _nodes(self) -> list[Node]:
        return self.hosts.site.account.nodes(self.hosts.site.record.id)

    def _find(self, word: str) -> Node:
        nodes = self._nodes()
        for node in nodes:
            if word in (node.name, node.id, node.private_ip, None if node.pool else "jumphost"):
                return node
        name = self.hosts.store.name
        hint = suggest(word, [node.name for node in nodes]) if nodes else f"run `gpuyard up {name}`"
        raise GpuyardError(f"{name} has no node {quoted(word)}", hint)

    def _refuse_if_busy(self) -> None:
        running: list[str] = []
        with suppress(GpuyardError):  # a node that cannot be asked is the usual one to replace
            jobs = self.hosts.jobs()
            asked = [host for host in jobs.fleet.hosts if host.id == self.node.id]
            running = [job for found in survey(jobs.transport, asked) for job in found.jobs]
        if running:
            raise GpuyardError(
                f"job {running[0]} is running on {self.node.name}", "cancel it, or add --force"
            )

    def _refuse_other_losses(self, plan: Plan) -> None:
        cloud = self.hosts.site.cloud
        lost = [
            change.address
            for change in plan.changes
            if change.action in ("replace", "delete")
            and change.type in (*cloud.machine_types, *cloud.data_types)
            and self.update
            and change.address != self.update.remade
        ]
        if lost:
            raise GpuyardError(
                f"this would also destroy {', '.join(lost)}; nothing was changed",
                f"see `gpuyard plan {plan.name}`",
            )
