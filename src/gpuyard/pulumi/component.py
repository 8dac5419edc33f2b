"""`GpuCluster`: a spec as one component of a Pulumi program."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pulumi
from pulumi import Output, ResourceOptions

from gpuyard import compiler
from gpuyard.planning.outputs import OUTPUT_NAME
from gpuyard.pulumi.bridge import Bridge
from gpuyard.pulumi.calls import translate
from gpuyard.pulumi.errors import without_traceback
from gpuyard.pulumi.memory import Memory, default_lock
from gpuyard.pulumi.placeholders import Placeholders
from gpuyard.spec import SpecSource

TYPE = "gpuyard:index:GpuCluster"


@dataclass(frozen=True)
class Host:
    name: Output[str]
    id: Output[str]
    private_ip: Output[str]
    public_ip: Output[str | None]


@dataclass(frozen=True)
class Pool:
    machine: str
    group: Output[str] | None
    """The name of a managed pool's group."""
    link: Output[str] | None
    """That group's ARN or URL."""
    nodes: list[Host]
    """The machines of a static pool."""


@dataclass(frozen=True)
class Mount:
    type: str
    path: str
    source: Output[str]


class GpuCluster(pulumi.ComponentResource):
    """`spec` is a path, a dict or a `Spec`. `lock` moves the file that keeps its choices.

    With `upgrade`, pools that were made with an older boot get this gpuyard's.
    """

    cluster_id: str
    jumphost: Host | None
    jumphost_ip: Output[str | None]
    pools: dict[str, Pool]
    mounts: dict[str, Mount]
    endpoints: Output[dict[str, Any]]
    hourly_cost: Output[dict[str, Any]]
    """USD at `min`, `start` and `max` nodes; `complete` is false if a price is unknown."""
    outputs: Output[dict[str, Any]]
    """The versioned document that `gpuyard attach` reads."""
    resources: dict[str, pulumi.CustomResource]
    """The children, by their OpenTofu address, such as `aws_vpc.main`."""

    def __init__(
        self,
        name: str,
        spec: SpecSource,
        opts: ResourceOptions | None = None,
        *,
        lock: str | os.PathLike[str] | None = None,
        upgrade: bool = False,
    ) -> None:
        with without_traceback():
            placeholders = Placeholders(spec, lambda real: memory.check(real))
            compiler.refuse_shared_state(placeholders.spec, "a Pulumi program")
            lock = Path(lock) if lock else default_lock(name)
            memory = Memory(name, placeholders.spec, lock, upgrade)
            calls = translate(memory.compiled.graph())
            super().__init__(TYPE, name, None, opts)
            for warning in memory.compiled.unattended_warnings():
                pulumi.log.warn(str(placeholders.worded(warning)), self)
            bridge = Bridge(calls, placeholders, self)
            inherited = ResourceOptions(depends_on=opts.depends_on if opts else None)
            gate = ResourceOptions(depends_on=memory.secure(self))
            bridge.register(ResourceOptions.merge(inherited, gate))
        made, bill = bridge.made.items(), memory.compiled.bill.to_json()
        self.resources = {key: one for key, one in made if isinstance(one, pulumi.CustomResource)}
        self.hourly_cost = Output.from_input({**bill["hourly"], "complete": bill["complete"]})
        self._expose(bridge.value(calls.outputs[OUTPUT_NAME]))
        self.register_outputs({OUTPUT_NAME: self.outputs, "hourly_cost": self.hourly_cost})

    def _expose(self, document: dict[str, Any]) -> None:
        """Each value waits only for its own resource, so a preview knows as much as it can."""
        self.cluster_id = document["id"]
        self.jumphost = _host(document["jumphost"]) if "jumphost" in document else None
        self.jumphost_ip = self.jumphost.public_ip if self.jumphost else Output.from_input(None)
        self.pools = {name: _pool(pool) for name, pool in document["pools"].items()}
        self.mounts = {
            name: Mount(mount["type"], mount["path"], Output.from_input(mount["source"]))
            for name, mount in document["mounts"].items()
        }
        self.endpoints = Output.from_input(document["endpoints"])
        self.outputs = Output.from_input(document)


def _host(host: Mapping[str, Any]) -> Host:
    name, id, private = (Output.from_input(host[key]) for key in ("name", "id", "private_ip"))
    public = Output.from_input(host.get("public_ip"))
    return Host(name, id, private, public.apply(lambda address: address or None))


def _pool(pool: Mapping[str, Any]) -> Pool:
    group, link = (Output.from_input(pool[k]) if k in pool else None for k in ("group", "link"))
    return Pool(pool["machine"], group, link, [_host(node) for node in pool.get("nodes", ())])
