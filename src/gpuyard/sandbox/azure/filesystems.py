"""Managed Lustre, and the shares of Azure Files."""

from gpuyard.sandbox.azure import networks
from gpuyard.sandbox.azure.api import (
    Call,
    Json,
    Kind,
    Refusal,
    Store,
    dig,
    handles,
    invalid,
    same,
    timestamp,
)

FILE_SERVICES = "Microsoft.Storage/storageAccounts/fileServices"
_LUSTRE_STEPS = {
    f"AMLFS-Durable-Premium-{throughput}": tib
    for throughput, tib in ((40, 48), (125, 16), (250, 8), (500, 4))
}
# Microsoft's estimate: for up to so many TiB, the longest prefix of a subnet.
_LUSTRE_PREFIXES = ((16, 27), (40, 26), (92, 25), (196, 24))


class LustreSystems(Kind):
    type = "Microsoft.StorageCache/amlFilesystems"
    model, patch_model = "storagecache.AmlFilesystem", "storagecache.AmlFilesystemUpdate"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        properties = new["properties"]
        sku, tib = new["sku"]["name"], properties["storageCapacityTiB"]
        subnet = properties["filesystemSubnet"]
        if not (step := _LUSTRE_STEPS.get(sku)) or tib < step or tib % step:
            raise invalid(f"The SKU {sku} is not offered with {tib} TiB.")
        if len(new.get("zones", ())) != 1:
            raise invalid("A file system must have exactly one availability zone.")
        if old and _fixed(old) != _fixed(new):
            raise invalid("The SKU, size, zone and subnet of a file system cannot be changed.")
        longest = next((prefix for most, prefix in _LUSTRE_PREFIXES if tib <= most), 23)
        if networks.range_of(store[subnet]).prefixlen > longest:
            raise invalid(f"The subnet {subnet} has too few addresses for {tib} TiB.")
        had = dig(old, "properties", "clientInfo", "mgsAddress")
        address = networks.take_address(store, subnet, new["id"], had)
        properties["clientInfo"] = {"mgsAddress": address}
        properties["health"] = {"state": "Available"}


def _fixed(system: Json) -> list[object]:
    properties = system["properties"]
    place = system["zones"], properties["filesystemSubnet"].lower()
    return [system["sku"]["name"], properties["storageCapacityTiB"], *place]


def _account(store: Store, id: str) -> Json:
    return store["/".join(id.split("/")[:9])]


@handles("GET", FILE_SERVICES)
def file_service(call: Call) -> Json:
    _account(call.store, call.path)
    properties = {"cors": {"corsRules": []}, "shareDeleteRetentionPolicy": {"enabled": False}}
    return {"id": call.path, "name": "default", "type": FILE_SERVICES, "properties": properties}


class Shares(Kind):
    type = f"{FILE_SERVICES}/shares"
    model = "storage.FileShare"
    slow = False

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        properties, premium = new["properties"], _account(store, new["id"])["kind"] == "FileStorage"
        if same(properties.setdefault("enabledProtocols", "SMB"), "NFS") and not premium:
            raise Refusal("InvalidHeaderValue", "Only a FileStorage account has NFS shares.")
        least = 100 if premium else 1
        if not least <= properties.setdefault("shareQuota", 102_400) <= 102_400:
            raise Refusal("InvalidHeaderValue", f"A share's quota is from {least} to 102400 GiB.")
        properties["accessTier"] = "Premium" if premium else "TransactionOptimized"
        properties["lastModifiedTime"] = timestamp()
