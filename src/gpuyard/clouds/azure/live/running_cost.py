"""What something that exists costs, from the API's description of it."""

from typing import Any

from gpuyard.catalog import Machine, Price
from gpuyard.clouds.azure.catalog import CATALOG
from gpuyard.clouds.azure.live import machines
from gpuyard.clouds.azure.plan import balancer, bill, disks, storage
from gpuyard.spec import Disk


def of(kind: str, item: Any) -> Price | None:
    own, region = item.get("properties") or {}, item["location"]
    match kind:
        case "virtual machine":
            return of_machine(item, own.get("priority"))
        case "disk":
            if not own.get("diskSizeGB"):
                return Price(None, "its size is not known yet")
            type = item["sku"]["name"].lower()
            # Azure gives the speed of every disk, and bills it apart only on these.
            speed = own if type in ("premiumv2_lrs", "ultrassd_lrs") else {}
            disk = Disk(
                size=own["diskSizeGB"],
                type=type,
                iops=speed.get("diskIOPSReadWrite"),
                throughput=speed.get("diskMBpsReadWrite"),
            )
            return disks.price(disk, region)
        case "Lustre file system":
            gib = round(own["storageCapacityTiB"] * 1024)
            return storage.lustre_price(item["sku"]["name"], gib, region)
        case "storage account" if item.get("shares"):
            gib = sum(one["properties"]["shareQuota"] for one in item["shares"])
            return storage.nfs_price(gib, region)
        case "application gateway":
            return balancer.price(region)
        case "NAT gateway":
            return bill.NAT
        case "public IP":
            return bill.ADDRESS
    return None


def of_machine(item: Any, priority: str | None) -> Price | None:
    if not machines.is_billed(item):
        return None
    name = machines.size(item)
    machine = CATALOG.find(name) or Machine(name, known=False)
    return CATALOG.price(machine, item["location"], "spot" if priority == "Spot" else "on-demand")
