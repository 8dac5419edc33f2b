"""A line for everything in the graph that Azure bills."""

from collections.abc import Iterator

from gpuyard.catalog import Price
from gpuyard.clouds.azure.plan import balancer, compute, disks, storage
from gpuyard.planning.bill import Billed, Charge, Pricing
from gpuyard.planning.blueprint import JumphostPlan, PoolPlan, StoragePlan
from gpuyard.provider.disks import describe
from gpuyard.spec import Disk

LISTED = "list price, as gathered on 2026-12-25"
ADDRESS = Price(0.005, LISTED)
NAT = Price(0.045, f"{LISTED}; traffic adds $0.045 a GB")
# Twice a minute a write at $0.05 for ten thousand, and three reads at $0.004.
AGENT_HOURLY = 120 * (0.05 + 3 * 0.004) / 10_000


class AzurePricing(Pricing):
    def node_disk(self, pool: PoolPlan) -> Charge:
        disk = compute.boot_disk(pool)
        what = describe(disk.model_copy(update={"type": None}))
        return Charge(what, "disk", disks.price(disk, self.region))

    def data_disk(self, disk: Disk) -> Charge:
        return Charge(describe(disk), "storage", disks.price(disk, self.region))

    def jumphost_disk(self, jumphost: JumphostPlan) -> Charge:
        return Charge("disk", "disk", disks.price(compute.JUMPHOST_DISK, self.region))

    def public_address(self) -> Charge:
        """A deallocated machine keeps it."""
        return self.jumphost_address()._replace(billed=Billed.UNTIL_DELETED)

    def jumphost_address(self) -> Charge:
        return Charge("public address", "address", ADDRESS)

    def network(self) -> Iterator[Charge]:
        if self.blueprint.access.needs_nat:
            yield Charge("NAT gateway", "nat", NAT)
            yield Charge("NAT gateway: public address", "address", ADDRESS)

    def pool_services(self, pool: PoolPlan) -> Iterator[Charge]:
        if pool.agent:
            price = Price(AGENT_HOURLY, f"unverified {LISTED}; saved job logs add $0.02 a GB-month")
            what = "agent's reports in Blob Storage"
            yield Charge(what, "metric", price, pool.nodes, Billed.WHILE_RUNNING)
        if pool.is_controller:
            price = Price(AGENT_HOURLY, f"unverified {LISTED}; at most, as it only reads")
            what = "Slurm's settings in Blob Storage"
            yield Charge(what, "metric", price, billed=Billed.WHILE_RUNNING)
        if pool.balanced:
            yield from balancer.charges(self.blueprint, pool)

    def file_system(self, store: StoragePlan) -> Charge:
        return storage.charge(store, self.region)
