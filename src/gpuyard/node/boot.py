"""What a node is asked to do when it boots, in the same words for every cloud."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpuyard.graph import Text
from gpuyard.node.containers import Container
from gpuyard.node.server import Server

BOOT_VERSION = 2
"""Raise it when running pools should be offered a change to the boot, by `up --upgrade`."""
SERVING_BOOT_VERSION = 3
"""Likewise for serving pools, and never the lower of the two. Version 3 changes nothing else."""
CHECKS_SERVER = 3
"""From this version on, the boot tries a request, keeps a deadline and can report the queue."""


@dataclass(frozen=True)
class Mount:
    """`source` is `host@tcp:/name`, `host:/path`, a bucket's URL, or an id that a hook resolves."""

    name: str
    type: Literal["lustre", "nfs", "bucket", "disk"]
    source: Text
    path: str
    read_only: bool = False
    new: bool = False
    """The cluster made this file system, so the login user may take its top folder."""


@dataclass(frozen=True)
class AgentBoot:
    """What the agent cannot read from its settings."""

    cloud: str
    region: str
    pool: str
    login: str
    bucket: Text
    port: int | None
    """Of the pool's model server."""
    for_logins: bool = False
    """A group's template is then renewed, since an earlier release's agent keeps no logins."""


@dataclass(frozen=True)
class SlurmLinks:
    """How a Slurm cluster's machines find the controller, and that its settings."""

    address: Text
    """The controller's private one, which outlives its machine."""
    bucket: Text | None = None
    """The name of the one that holds the settings."""
    settings: Text | None = None
    """With no bucket: their JSON, as it is when the controller is made."""


@dataclass(frozen=True)
class SlurmBoot:
    cloud: str
    region: str
    is_controller: bool
    links: SlurmLinks


@dataclass(frozen=True)
class Boot:
    """A new field that nodes depend on must also be listed in `revision.py`."""

    cluster: str
    pool: str
    user: str
    public_keys: tuple[str, ...] = ()
    gpus: int = 0
    gpu: str | None = None
    fabric: str | None = None
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    setup: str | None = None
    publish_gpu_load: bool = False
    server: Server | None = None
    hooks: str = ""
    """Shell functions for what differs between clouds: the text of `clouds/NAME/node.sh`."""
    facts: Mapping[str, Text] = field(default_factory=dict)
    """Shell variables that those functions read, such as the region. They count as settings."""
    version: int = BOOT_VERSION
    agent: AgentBoot | None = None
    machine: str | None = None
    """The type that has `gpus`, for a node whose type and boot disk may change in place."""
    generation: int = 0
    """It rises to replace nodes whose other settings stay."""
    container: Container | None = None
    slurm: SlurmBoot | None = None
    publish_queue: bool = False
    deadline: int = 0
    """Seconds in which the whole boot must end, if the cloud would then replace the node."""
    longest_deadline: bool = False
    """Whether the cloud allows no later one."""
    reports_health: bool = False
    """The cloud reads the server's health from the node's own report, on `HEALTH_PORT`."""
