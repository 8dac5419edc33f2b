"""What the operator offers a project, read from the APIs once each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from openstack import exceptions

from gpuyard.clouds.openstack.plan.machines import Flavor
from gpuyard.clouds.openstack.plan.tags import is_id

GIB = 1 << 30


@dataclass(frozen=True)
class BootImage:
    id: str
    disk_gib: int
    """The smallest disk that holds it."""


@dataclass(frozen=True)
class Named:
    id: str
    name: str


class Offer:
    def __init__(self, connection: Any) -> None:
        self._sdk = connection

    def runs(self, service: str) -> bool:
        """Whether the catalog has the service in this region, under any of its names."""
        return bool(self._sdk.config.get_endpoint_from_catalog(service))

    def lists(self, type: str) -> bool:
        """Whether the catalog has a service under exactly this name."""
        return any(
            entry["type"] == type and entry["endpoints"] for entry in self._sdk.service_catalog
        )

    @cached_property
    def regions(self) -> Sequence[str]:
        computes = [entry for entry in self._sdk.service_catalog if entry["type"] == "compute"]
        endpoints = [endpoint for entry in computes for endpoint in entry["endpoints"]]
        return sorted({one.get("region_id") or one.get("region") or "" for one in endpoints})

    @cached_property
    def flavors(self) -> Mapping[str, Flavor]:
        return {
            found.name: Flavor(found.name, found.vcpus, found.ram, found.disk, self._specs(found))
            for found in self._sdk.compute.flavors()
            if not found.is_disabled
        }

    def _specs(self, flavor: Any) -> Mapping[str, str] | None:
        """A listing has none if Nova is old, or if they are hidden. Asking tells which."""
        try:
            found = (
                flavor.extra_specs or self._sdk.compute.fetch_flavor_extra_specs(flavor).extra_specs
            )
        except exceptions.ForbiddenException:
            return None
        return dict(found)

    def image(self, reference: str) -> BootImage | None:
        """The newest of that name, or the one with that id."""
        query = {"id" if is_id(reference) else "name": reference, "status": "active"}
        # Glance lists neither community images nor hidden ones unless it is asked to.
        for scope in ({}, {"visibility": "all"}, {"visibility": "all", "is_hidden": True}):
            if found := list(self._sdk.image.images(**query, **scope)):
                image = max(found, key=lambda image: str(image.created_at))
                size = image.virtual_size or image.size or 0
                return BootImage(image.id, max(image.min_disk or 0, -(-size // GIB)))
        return None

    @cached_property
    def image_names(self) -> Sequence[str]:
        return sorted(
            {image.name for image in self._sdk.image.images(status="active") if image.name}
        )

    @cached_property
    def zones(self) -> Sequence[str]:
        return [zone.name for zone in self._sdk.compute.availability_zones()]

    def networks(self, **filters: object) -> Sequence[Named]:
        return [Named(one.id, one.name) for one in self._sdk.network.networks(**filters)]

    def subnets(self, network_id: str) -> Sequence[Named]:
        return [Named(one.id, one.name) for one in self._sdk.network.subnets(network_id=network_id)]

    @cached_property
    def security_groups(self) -> Sequence[Named]:
        return [Named(one.id, one.name) for one in self._sdk.network.security_groups()]

    @cached_property
    def volume_types(self) -> Sequence[Named]:
        return [Named(one.id, one.name) for one in self._sdk.block_storage.types()]

    @cached_property
    def share_types(self) -> Mapping[str, bool]:
        """Whether each needs a share network."""
        answer = self._sdk.shared_file_system.get("/types")
        exceptions.raise_from_response(answer)
        key = "driver_handles_share_servers"
        return {
            one["name"]: one["extra_specs"][key].lower().split()[-1] in ("true", "1", "yes", "on")
            for one in answer.json()["share_types"]
        }

    @cached_property
    def default_share_type(self) -> str | None:
        answer = self._sdk.shared_file_system.get("/types/default")
        return answer.json()["share_type"]["name"] if answer.ok else None
