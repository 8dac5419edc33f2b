"""Nodes that must stop for the sake of their data disks."""

from collections.abc import Iterable, Sequence

from gpuyard.cluster.census import Census
from gpuyard.cluster.reconcile import power
from gpuyard.cluster.workspace import Workspace
from gpuyard.engine import Change
from gpuyard.environment import Site
from gpuyard.planning.blueprint import Blueprint
from gpuyard.planning.disks import size_key
from gpuyard.planning.record import Choices, Record
from gpuyard.provider import names
from gpuyard.provider.account import Node
from gpuyard.provider.cloud import Cloud


def restarted(census: Census, cloud: Cloud, blueprint: Blueprint, was: Record | None) -> list[Node]:
    """The running ones that the cloud restarts to grow a disk. `was` has the sizes until now."""
    earlier, found = Choices(was.choices if was else {}), []
    for store in blueprint.stores("disk"):
        had = earlier.previous(size_key("storage", store.name))
        if had and store.pool and cloud.restarts_to_grow(store.disk, had):
            found += [node for node in census.of(store.pool) if node.billed]
    return found


def ending(changes: Sequence[Change], cloud: Cloud, machines: Iterable[Node]) -> set[str]:
    """The pools whose disks the changes would pull from one of these machines while it runs."""
    losing = pools((one.address for one in changes if one.destroys), cloud)
    return losing & {node.owner for node in machines if node.billed}


def pools(addresses: Iterable[str], cloud: Cloud) -> set[str]:
    links = (one for one in addresses if one.partition(".")[0] == cloud.live_attachment)
    return {str(names.owner(one)[-1]) for one in links}


def shut_down(workspace: Workspace, site: Site, pools: set[str]) -> list[str]:
    """So that they unmount their disks. Gives a line for each that still runs."""
    return power.stop(workspace, site, pools, {}) if pools else []
