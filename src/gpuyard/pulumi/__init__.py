"""Pulumi as an engine: the `GpuCluster` component, and the program that `export` writes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuyard.errors import needs_extra

if TYPE_CHECKING:
    from gpuyard.pulumi.component import GpuCluster as GpuCluster
    from gpuyard.pulumi.component import Host as Host
    from gpuyard.pulumi.component import Mount as Mount
    from gpuyard.pulumi.component import Pool as Pool

__all__ = ["GpuCluster", "Host", "Mount", "Pool"]


def __getattr__(name: str) -> Any:
    """Importing this package needs no Pulumi, since `export` works without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("pulumi"):
        return getattr(import_module(f"{__name__}.component"), name)
