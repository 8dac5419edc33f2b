"""The half of `Cluster` that works on the nodes."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from gpuyard.cluster import endpoints
from gpuyard.cluster.endpoints import Endpoint
from gpuyard.cluster.hosts import Hosts
from gpuyard.cluster.progress import Progress
from gpuyard.cluster.site import Site
from gpuyard.errors import GpuyardError
from gpuyard.planning.outputs import Outputs
from gpuyard.remote import doctor, openssh, run, sync, transport
from gpuyard.remote.jobs import Job, Jobs, Line, Output
from gpuyard.remote.launch import Task
from gpuyard.state.store import Store

NOWHERE = "sandbox.invalid"
Folder = str | os.PathLike[str]


def show(line: Line) -> None:
    stream = sys.stdout if line.stream == "out" else sys.stderr
    print(f"[{line.node}] {line.text}", file=stream, flush=True)


def _named(word: Folder, what: str) -> str:
    """An unset shell variable must not come to mean this folder, or whichever job runs."""
    if not os.fspath(word):
        raise GpuyardError(f"{what} is empty")
    return os.fspath(word)


class Using(ABC):
    sandbox: bool
    store: Store
    progress: Progress

    @abstractmethod
    def site(self) -> Site: ...

    @abstractmethod
    def outputs(self) -> Outputs: ...

    def wait_until_ready(self) -> None:
        """Return once every node has booted, or raise with the step and log of one that failed."""
        self._hosts().wait()

    def run(
        self,
        command: str | Sequence[str],
        *,
        pool: str | None = None,
        nodes: int | None = None,
        workdir: Folder | None = None,
        setup: str | None = None,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        restarts: int = 0,
        force: bool = False,
        head_only: bool = False,
        detach: bool = False,
        output: Output = show,
        started: Callable[[Job], None] = lambda job: None,
    ) -> Job:
        """Run words, or a shell line, on a pool's ready nodes. A failed job is returned too."""
        task = Task(
            [command] if isinstance(command, str) else list(command),
            pool=pool,
            nodes=nodes,
            workdir=None if workdir is None else Path(_named(workdir, "the workdir")),
            setup=setup,
            env=env or {},
            secrets=secrets or {},
            restarts=restarts,
            force=force,
            head_only=head_only,
        )
        jobs = self._jobs()
        return run.detach(jobs, task) if detach else run.run(jobs, task, output, started)

    def jobs(self) -> list[Job]:
        """Oldest first."""
        return self._jobs().all()

    def logs(self, job: str | None = None, *, follow: bool = False, output: Output = show) -> Job:
        """Give a job's output, by default the newest's, and return its state."""
        jobs = self._jobs()
        return jobs.logs(jobs.find(job), output, follow)

    def cancel(self, job: str | None = None) -> Job:
        """Stop a job, by default the only one that runs, and wait until its processes are gone."""
        jobs = self._jobs()
        found = jobs.only_running() if job is None else jobs.find(_named(job, "the job's id"))
        return jobs.cancel(found)

    def doctor(self, pool: str | None = None, *, all_reduce: bool = True) -> doctor.Report:
        hosts = self._hosts()
        return doctor.doctor(hosts.jobs(), pool, all_reduce, absent=hosts.absent())

    def ssh(self, node: str | None = None, command: Sequence[str] = ()) -> int:
        """Give this terminal to a shell or a command on a node, and return its exit code."""
        jobs = self._jobs()
        words = [command] if isinstance(command, str) else command
        terminal = os.isatty(0) and os.isatty(1)
        process = transport.start(jobs.transport.shell(jobs.fleet.host(node), words, terminal))
        while True:
            try:
                code = process.wait()
            except KeyboardInterrupt:  # meant for the shell, which got it too
                continue
            return code if code >= 0 else 128 - code

    def ssh_config(self, *, portable: bool = False) -> str:
        fleet = self._hosts().fleet(over_ssh=True)
        if self.sandbox:
            # A stand-in makes up addresses, which may be someone's real ones.
            self.progress.note("No sshd runs in the sandbox, so this only shows the form")
            hosts = tuple(replace(host, ssh_address=NOWHERE) for host in fleet.hosts)
            jump = fleet.jump and replace(fleet.jump, ssh_address=NOWHERE)
            fleet = replace(fleet, hosts=hosts, jump=jump)
        return openssh.config(fleet, portable)

    def sync(
        self,
        source: Folder,
        target: Folder | None = None,
        *,
        down: bool = False,
        pool: str | None = None,
        node: str | None = None,
        everything: bool = False,
    ) -> list[str]:
        """Copy to every node, or with `down` from one. Returns the files and folders copied."""
        source = _named(source, "the source")
        if pool and node:
            raise GpuyardError("give a pool or a node, not both")
        jobs = self._jobs()
        hosts = (jobs.fleet.host(node),) if node else jobs.fleet.pool(pool)
        if down:
            here, note = Path(target or "."), self.progress.note
            return sync.pull(jobs.transport, hosts[0], source, here, everything, note)
        there = str(target or sync.WORKDIR)
        return sync.push(jobs.transport, hosts, Path(source), there, everything)

    def tunnel(self, address: str, port: int, local_port: int = 0) -> AbstractContextManager[int]:
        """Open a port on 127.0.0.1 that leads to `address:port` inside the cluster's network."""
        jobs = self._jobs()
        return jobs.transport.tunnel(jobs.fleet.host(), address, port, local_port)

    def endpoint(self, pool: str | None = None) -> Endpoint:
        """Where a serving pool, by default the only one, answers."""
        return endpoints.find(self.outputs(), pool, lambda: self._hosts().fleet())

    def endpoint_tunnel(
        self, pool: str | None = None, local_port: int = 0
    ) -> AbstractContextManager[Endpoint]:
        """Bring an internal endpoint to 127.0.0.1."""
        return endpoints.tunnel(self.endpoint(pool), self._hosts().fleet(), local_port)

    def _hosts(self) -> Hosts:
        return Hosts(self.site(), self.outputs(), self.store, self.progress)

    def _jobs(self) -> Jobs:
        return self._hosts().jobs()
