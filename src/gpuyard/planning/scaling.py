"""What an autoscaled pool follows, and how long a serving node may take to boot."""

from typing import NamedTuple

from gpuyard.node.server import Server
from gpuyard.planning import vllm_flags
from gpuyard.spec import ScaleOn, Serve

LOAD_PERCENT = 70
# A guess. vLLM batches this many with little loss of speed, and more wait if its cache is full.
QUEUE_A_COPY = 16
# From a launch until our boot begins, and for `up` to read why that failed.
LAUNCH_SECONDS = 300


class Patience(NamedTuple):
    deadline: int
    """Seconds after which the node fails its own boot. 0 if it does not."""
    grace: int
    """Seconds after which the cloud replaces a node that is not healthy."""
    longest: bool = False
    """Whether the deadline is the latest that the cloud allows."""


class OnConnections(ScaleOn):
    """Stands in for the queue, on a cloud that cannot read that. No spec can ask for it."""

    connections: int
    """Those that clients hold to the balancer, for each node."""


def patience(needed: int, has_deadline: bool, longest_grace: int | None = None) -> Patience:
    """The node's deadline comes first, since only the node can say what was slow."""
    margin = LAUNCH_SECONDS if has_deadline else 0
    grace = min(needed + margin, longest_grace or needed + margin)
    return Patience(
        grace - margin if has_deadline else 0, grace, has_deadline and grace == longest_grace
    )


def hides_metrics(serve: Serve) -> bool:
    return vllm_flags.has(serve, "--disable-log-stats")


def on_queue(serve: Serve, server: Server) -> ScaleOn | None:
    """A serving pool's default, unless its server may not tell its queue."""
    if serve.command or hides_metrics(serve):
        return None
    return ScaleOn(queue=in_flight(serve, server))


def in_flight(serve: Serve, server: Server) -> int:
    """The requests that a node is taken to serve well at one time."""
    return max(QUEUE_A_COPY * server.copies, serve.concurrency)


def on_load(has_gpu: bool) -> ScaleOn:
    return ScaleOn(gpu=LOAD_PERCENT) if has_gpu else ScaleOn(cpu=LOAD_PERCENT)


def spoken(target: ScaleOn) -> str:
    if isinstance(target, OnConnections):
        return f"{target.connections:,} connections a node"
    if target.queue:
        return f"a queue of {target.queue:,} a node"
    if target.requests:
        return f"{target.requests:,} requests a minute"
    return f"{target.gpu}% GPU" if target.gpu else f"{target.cpu}% CPU"
