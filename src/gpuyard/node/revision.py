"""What decides whether a pool's nodes are out of date: its settings, never our scripts.

The encoding is frozen, since another digest replaces machines. A setting that is empty, zero or
false is left out. So to add one, list it under a new key in a form that is empty by default.
"""

import hashlib
import json
from collections.abc import Mapping

from gpuyard.graph import Digest, Text, join
from gpuyard.node.boot import Boot, Mount
from gpuyard.node.containers import Container
from gpuyard.node.server import Server

LENGTH = 12


def of(boot: Boot) -> Text:
    """It also follows the values that only an engine knows, such as a file system's address.

    Secrets and buckets are among those, because in Pulumi they may be `Output`s.
    """
    late = {f"mount {mount.name}": mount.source for mount in boot.mounts}
    late |= {f"secret {name}": where for name, where in boot.secrets.items()}
    late |= {f"fact {name}": value for name, value in boot.facts.items() if value}
    if boot.container and boot.container.login:
        late["login"] = boot.container.login
    if boot.slurm:
        late["controller"] = boot.slurm.links.address
    parts = (part for key in sorted(late) for part in (f";{key}=", late[key]))
    return Digest(join(settings_digest(boot), *parts), LENGTH)


def settings_digest(boot: Boot) -> str:
    """The part of the revision that planning knows."""
    settings = {
        "version": boot.version,
        "cluster": boot.cluster,
        "pool": boot.pool,
        "user": boot.user,
        "public_keys": sorted(boot.public_keys),
        "gpus": boot.gpus,
        "gpu": boot.gpu,
        "fabric": boot.fabric,
        "mounts": {mount.name: _mount(mount) for mount in boot.mounts},
        "env": dict(boot.env),
        "secrets": sorted(boot.secrets),
        "setup": boot.setup,
        "publish_gpu_load": boot.publish_gpu_load,
        "publish_queue": boot.publish_queue,
        "deadline": boot.deadline,
        "longest_deadline": boot.longest_deadline,
        "reports_health": boot.reports_health,
        "server": boot.server and _server(boot.server),
        "agent": bool(boot.agent),
        "logins": boot.agent and boot.agent.for_logins,
        "machine": boot.machine,
        "generation": boot.generation,
        "container": boot.container and _container(boot.container, bool(boot.server)),
        "slurm": boot.slurm and ("controller" if boot.slurm.is_controller else "node"),
    }
    encoded = json.dumps(_given(settings), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(encoded.encode()).hexdigest()[:LENGTH]


def _mount(mount: Mount) -> dict[str, object]:
    return _given(
        {"type": mount.type, "path": mount.path, "read_only": mount.read_only, "new": mount.new}
    )


def _container(container: Container, serves: bool) -> dict[str, object]:
    """A job brings its own arguments to the node, so only a server's count."""
    arguments = container.arguments if serves else ()
    return _given({"image": container.image, "arguments": arguments})


def _server(server: Server) -> dict[str, object]:
    always = {
        "model": server.model,
        "name": server.name,
        "health": server.health,
        "startup": server.startup,
        "tensor_parallel": server.tensor_parallel,
    }
    vllm = {
        "image": server.image,
        "copies": server.copies,
        "split_by_expert": server.split_by_expert,
        "context": server.context,
        "dtype": server.dtype,
        "revision": server.revision,
        "arguments": server.arguments,
        "older": server.older,
    }
    return _given({**always, **({"command": server.command} if server.command else vllm)})


def _given(settings: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in settings.items() if value}
