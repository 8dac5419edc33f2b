"""Finds a cloud's Pulumi SDK."""

from gpuyard import clouds
from gpuyard.errors import GpuyardError
from gpuyard.graph import Provider
from gpuyard.provider.pulumi import Sdk


def of(cloud: str) -> Sdk:
    found = clouds.get(cloud)
    if not (sdk := found.pulumi_sdk()):
        raise GpuyardError(f"gpuyard cannot build {found.title} with Pulumi", "use OpenTofu")
    return sdk


def for_provider(provider: Provider) -> Sdk:
    return of(next(name for name in clouds.names() if clouds.get(name).provider == provider))
