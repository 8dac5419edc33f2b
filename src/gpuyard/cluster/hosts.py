"""Turns what the cloud and the store know of a cluster into the plain hosts that `remote` needs."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuyard import keys
from gpuyard.cluster.progress import Progress
from gpuyard.cluster.site import Site
from gpuyard.cluster.status import observe
from gpuyard.errors import GpuyardError
from gpuyard.planning.outputs import Outputs
from gpuyard.provider.account import Node
from gpuyard.remote.connect import connect
from gpuyard.remote.doctor import Result
from gpuyard.remote.fleet import Fleet, Host
from gpuyard.remote.jobs import Jobs
from gpuyard.remote.readiness import Condition, wait_until_ready
from gpuyard.state.store import Store


def empty_fleet(store: Store, sandbox: bool) -> Fleet:
    return Fleet(store.name, (), store.folder / "remote", local=sandbox)


def hang_up(store: Store, sandbox: bool) -> None:
    """Close shared connections, or in the sandbox end the local jobs. It never stops a `down`."""
    fleet = empty_fleet(store, sandbox)
    if fleet.folder.exists():
        with suppress(GpuyardError, OSError):
            connect(fleet).close()


class Hosts:
    def __init__(self, site: Site, outputs: Outputs, store: Store, progress: Progress) -> None:
        site.identity()
        self.site = site
        self.outputs = outputs
        self.store = store
        self.progress = progress
        self.applied = store.applied()

    def fleet(self, over_ssh: bool = False) -> Fleet:
        nodes = self.site.account.nodes(self.site.record.id)
        empty = empty_fleet(self.store, self.site.sandbox is not None and not over_ssh)
        jump = None if empty.local else self._jump(nodes)
        return replace(empty, hosts=self._running(nodes), jump=jump, identities=self._identities())

    def jobs(self) -> Jobs:
        fleet = self.fleet()
        return Jobs(
            fleet, connect(fleet), lambda: self.fleet().hosts, self._protect, self.progress.note
        )

    def absent(self) -> list[Result]:
        """A failure for each pool that runs fewer nodes than it should."""
        status = observe(self.site, self.outputs)
        return [
            Result(
                pool,
                "nodes",
                "fail",
                f"only {status.count(pool, 'running')} of {status.desired[pool]} are running",
                tuple(n.name for n in status.nodes if n.pool == pool and n.state != "running"),
            )
            for pool in status.short_pools()
        ]

    def wait(self, but: Collection[str] = ()) -> None:
        """Return once every node `but` these ids has booted, or raise with one that will not."""
        if self.site.sandbox:
            self.progress.note("Nothing boots in the sandbox, so there is no readiness to wait for")
            return
        status, told = observe(self.site, self.outputs), ""

        def hosts() -> Sequence[Host]:
            nonlocal status
            status = observe(self.site, self.outputs)
            return [host for host in self._running(status.nodes) if host.id not in but]

        def expected() -> int:
            return sum(status.desired.values()) - sum(node.id in but for node in status.nodes)

        def report(conditions: Sequence[Condition]) -> None:
            nonlocal told
            if (news := _summary(conditions, expected())) != told:
                self.progress.note(told := news)

        name = self.store.name
        try:
            wait_until_ready(connect(self.fleet()), hosts, expected, report)
        except GpuyardError as error:
            advice = (
                f"the cluster is billed until `gpuyard down {name}`. Look with `gpuyard ssh {name} "
                f"NODE`; `gpuyard replace {name} NODE` boots a new node"
            )
            raise GpuyardError(str(error), advice) from error

    def _running(self, nodes: Sequence[Node]) -> tuple[Host, ...]:
        return tuple(
            self._host(node, node.pool, node.private_ip)
            for node in nodes
            if node.state == "running" and node.private_ip
            if node.pool and node.pool in self.outputs.pools
        )

    def _host(self, node: Node, name: str, address: str) -> Host:
        pool = self.outputs.pools[name]
        written = self.applied.spec["pools"].get(name, {}) if self.applied else {}
        return Host(
            node.name,
            node.id,
            address,
            self.outputs.user,
            name,
            ssh_address=node.public_ip if self.outputs.via == "public" else None,
            gpus=pool.gpus_per_node,
            gpu=pool.gpu,
            fabric=pool.fabric,
            fabric_devices=pool.fabric_devices,
            serves=name in self.outputs.endpoints,
            mounts=tuple(mount.path for mount in self.outputs.mounts.values()),
            env=written.get("env") or {},
        )

    def _jump(self, nodes: Sequence[Node]) -> Host | None:
        if self.outputs.via != "jumphost":
            return None
        for node in nodes:
            if node.pool is None and node.state == "running" and node.public_ip:
                return Host("jumphost", node.id, node.public_ip, self.outputs.user)
        raise GpuyardError(
            f"{self.store.name} has no running jump host, so its nodes cannot be reached",
            f"start it, or run `gpuyard replace {self.store.name} jumphost`",
        )

    def _identities(self) -> tuple[Path, ...]:
        """With none, ssh tries its agent and its usual files."""
        named = map(Path, self.applied.identity_files if self.applied else ())
        access = self.applied.spec.get("access", {}) if self.applied else {}
        paths = (*named, *keys.own(access.get("ssh_key", ())), keys.path_of(self.site.record.id))
        return tuple(path for path in dict.fromkeys(paths) if path.is_file())

    def _protect(self, busy: Sequence[Host], freed: Sequence[Host]) -> None:
        for name, pool in self.outputs.pools.items():
            on, off = ([host.id for host in hosts if host.pool == name] for hosts in (busy, freed))
            if pool.group and pool.min < pool.max and (on or off):
                self.site.account.protect(pool, on, off)


def _summary(conditions: Sequence[Condition], expected: int) -> str:
    ready = sum(found.state == "ready" for found in conditions)
    steps = Counter(
        "not answering yet" if found.error else f"at {found.step or 'start-up'}"
        for found in conditions
        if found.state != "ready"
    )
    detail = "".join(f", {count} {step}" for step, count in sorted(steps.items()))
    return f"{ready} of {expected} nodes ready{detail}"
