"""Managed disks, and the marketplace's images."""

from werkzeug.wrappers import Response

from gpuyard.sandbox.azure import manager
from gpuyard.sandbox.azure.api import (
    Call,
    Json,
    Kind,
    Refusal,
    Store,
    dig,
    guid,
    handles,
    invalid,
    last,
    timestamp,
)

VERSION = "24.04.202601010"
"""The one version that is listed of each image. Any other is accepted too."""
_IMAGES = "Microsoft.Compute/locations/publishers/artifacttypes/offers/skus/versions"
_PUBLISHED = {
    ("canonical", "ubuntu-24_04-lts"): ("server", "server-arm64", "minimal", "ubuntu-pro"),
    ("microsoft-dsvm", "ubuntu-hpc"): ("2204", "2404", "2404-gb"),
}


class Disks(Kind):
    type = "Microsoft.Compute/disks"
    model, patch_model = "compute.Disk", "compute.DiskUpdate"
    in_use = "OperationNotAllowed"
    linked = "write"
    created = 202

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        properties, before = new["properties"], dig(old, "properties") or {}
        new.pop("managedBy", None)
        if properties.get("osType") == "":
            del properties["osType"]
        if not 1 <= properties["diskSizeGB"] <= 65536:
            raise invalid(f"The value {properties['diskSizeGB']} of diskSizeGB is out of range.")
        if properties["diskSizeGB"] < before.get("diskSizeGB", 0):
            raise Refusal("BadRequest", "Disk size can only be increased.")
        properties["uniqueId"] = before.get("uniqueId") or guid()
        properties["timeCreated"] = before.get("timeCreated") or timestamp()

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        shown["properties"]["diskState"] = "Unattached"
        for machine in store.users(shown["id"]):
            shown["managedBy"] = machine["id"]
            resting = machine.get("_power") == "deallocated"
            shown["properties"]["diskState"] = "Reserved" if resting else "Attached"


def published(publisher: str, offer: str, sku: str) -> bool:
    """An offer that the sandbox does not know has every SKU."""
    return sku.lower() in _PUBLISHED.get((publisher.lower(), offer.lower()), [sku.lower()])


@handles("GET", _IMAGES)
def image_versions(call: Call) -> Json | Response:
    if not published(*map(call.name_after, ("publishers", "offers", "skus"))):
        raise Refusal("NotFound", "Artifact: VMImage was not found.", 404)
    where = {"location": call.name_after("locations")}
    if call.named:
        properties = {"osDiskImage": {"operatingSystem": "Linux"}, "hyperVGeneration": "V2"}
        return where | {"id": call.path, "name": last(call.path), "properties": properties}
    return manager.reply([where | {"id": f"{call.path}/{VERSION}", "name": VERSION}])
