"""Managed disks: their types and prices, and data disks."""

from gpuyard.catalog import Price
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.graph import Resource
from gpuyard.planning.bill import HOURS_A_MONTH
from gpuyard.planning.blueprint import Blueprint, PoolPlan, StoragePlan
from gpuyard.provider.disks import DiskType
from gpuyard.spec import Disk

ATTACHMENT = "azurerm_virtual_machine_data_disk_attachment"
STORAGE_TAG = "gpuyard-storage"
DEFAULT, PREMIUM_V2 = "premium_lrs", "premiumv2_lrs"
_SIZES = range(4, 32_768)
TYPES = {
    **dict.fromkeys((DEFAULT, "standardssd_lrs", "standard_lrs"), DiskType(_SIZES)),
    PREMIUM_V2: DiskType(
        range(1, 65_537), range(3000, 80_001), 500, range(125, 1201), range(4, 641)
    ),
}
_API_NAMES = {
    name.lower(): name
    for name in ("Premium_LRS", "StandardSSD_LRS", "Standard_LRS", "PremiumV2_LRS")
}
# The provider deallocates a machine to take its disk to this size, unless that is Premium SSD v2.
LARGE_GIB = 4096

PRICE_REGION, PRICE_DATE = "northeurope", "2026-08-22"
# A disk is billed as the next of these sizes, by the month.
_TIERS = (32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768)
_MONTHLY = {
    DEFAULT: (5.28, 10.207, 19.71, 38.012, 73.22, 135.17, 259.05, 495.57, 946.08, 1802.06, 3604.11),
    "standardssd_lrs": tuple(0.075 * gib for gib in _TIERS),
    "standard_lrs": (1.54, 3.01, 5.89, 11.33, 21.76, 40.96, 77.83, 143.36, 262.14, 524.29, 1048.58),
}
# What other regions charge, as a multiple of those.
_DEARER = {
    DEFAULT: {"francecentral": 1.21, "swedencentral": 1.1, "westeurope": 1.1},
    "standardssd_lrs": {"francecentral": 1.1, "swedencentral": 1.0, "westeurope": 1.0},
}
_LARGEST_VERIFIED = {DEFAULT: 1024, "standardssd_lrs": 32}
# For a GiB, and for each IOPS and MiB/s above those that are included.
_V2_MONTHLY = (0.0803, 0.0051, 0.0402)


def api_name(kind: str) -> str:
    return _API_NAMES[kind]


def basis_in(region: str, priced_in: str = PRICE_REGION) -> str:
    borrowed = "" if region == priced_in else f", borrowed for {region}"
    return f"list price in {priced_in}{borrowed}, as of {PRICE_DATE}"


def price(disk: Disk, region: str) -> Price:
    kind = disk.type or DEFAULT
    factor = _DEARER.get(kind, {}).get(region)
    basis = basis_in(region, region if factor else PRICE_REGION)
    if kind == PREMIUM_V2:
        limits = TYPES[kind]
        full = limits.filled(disk)
        iops, mibs = (
            (full.iops or 0) - limits.iops[0],
            (full.throughput or 0) - limits.throughput[0],
        )
        amounts = zip(_V2_MONTHLY, (disk.size, max(iops, 0), max(mibs, 0)), strict=True)
        monthly = sum(each * amount for each, amount in amounts)
        return Price(monthly / HOURS_A_MONTH, f"{api_name(kind)}, unverified {basis}")
    if kind not in _MONTHLY or disk.size > _TIERS[-1]:
        return Price(None, f"no list price for {disk.size:,} GiB of {kind} in the catalog")
    tiers = zip(_TIERS, _MONTHLY[kind], strict=True)
    gib, monthly = next(tier for tier in tiers if tier[0] >= disk.size)
    monthly *= factor or 1
    basis = basis if gib <= _LARGEST_VERIFIED.get(kind, 0) else f"unverified {basis}"
    operations = "" if kind == DEFAULT else "; operations are billed too"
    return Price(
        monthly / HOURS_A_MONTH, f"{api_name(kind)} billed as {gib:,} GiB, {basis}{operations}"
    )


def data_disk(site: Site, store: StoragePlan) -> str:
    """Makes it, and gives what a node finds it by: `LUN-NAME`.

    Another type or zone is another disk, under another name, and so a new boot for its node.
    """
    blueprint = site.blueprint
    pool = blueprint.pools[store.pool or ""]
    disk = TYPES[store.disk_type or DEFAULT].filled(store.disk)
    zone = next(iter(pool.zones), None)
    name = blueprint.name(store.name, "disk", varies_with=(disk.type, zone))
    site.add(
        "azurerm_managed_disk",
        store.label,
        name=name,
        zone=zone,
        create_option="Empty",
        storage_account_type=api_name(disk.type or DEFAULT),
        disk_size_gb=disk.size,
        disk_iops_read_write=disk.iops,
        disk_mbps_read_write=disk.throughput,
        # Otherwise it can be downloaded by a signed URL.
        network_access_policy="DenyAll",
        public_network_access_enabled=False,
        tags={STORAGE_TAG: store.name},
    )
    return f"{_lun(blueprint, pool, store)}-{name}"


def attach(site: Site, pool: PoolPlan, machine: Resource) -> None:
    for store in site.blueprint.disks_of(pool):
        site.graph.add(
            ATTACHMENT,
            f"{pool.label}_disk_{store.name}",
            virtual_machine_id=machine["id"],
            managed_disk_id=site.graph.resources[f"azurerm_managed_disk.{store.label}"]["id"],
            lun=_lun(site.blueprint, pool, store),
            # Premium SSD v2 takes no cache, nor does any disk of 4 TiB or more.
            caching="None",
        )


def _lun(blueprint: Blueprint, pool: PoolPlan, store: StoragePlan) -> int:
    return sorted(one.name for one in blueprint.disks_of(pool)).index(store.name)


def restarts_to_grow(disk: Disk, had: int) -> bool:
    return had < LARGE_GIB <= disk.size and disk.type != PREMIUM_V2
