import csv
from datetime import date

import pytest

import gpuyard
from gpuyard.catalog import refreshed
from gpuyard.catalog.refreshed import Refreshed
from gpuyard.clouds.azure.catalog import CATALOG
from gpuyard.sizing import serving
from tests.support import SHARED, needs_shared

H100 = CATALOG.find("nd96isr_h100_v5")


def rows(name):
    return list(csv.DictReader((SHARED / "data/azure" / name).read_text().splitlines()))


@needs_shared
def test_every_offer_is_as_listed():
    offers = rows("azure_offerings.csv")
    assert len(offers) == sum(len(CATALOG.sold_in(one)) for one in CATALOG.machines())
    for row in offers:
        machine, region = CATALOG.find(row["size"]), row["region"]
        assert "|".join(CATALOG.zones(machine, region) or ()) == row["zones"], row
        for market, column in (("on-demand", "usd_per_hour"), ("spot", "spot_usd_per_hour")):
            price = CATALOG.price(machine, region, market)
            own = price.hourly if price.market == market and not price.borrowed else None
            repeated = market == "spot" and row[column] == row["usd_per_hour"]
            assert own == (float(row[column]) if row[column] and not repeated else None), row


@needs_shared
def test_every_size_is_as_listed():
    for row in rows("azure_gpu_sizes.csv"):
        machine = CATALOG.find(row["size"])
        numbers = int(row["vcpus"]), int(float(row["gpu_count"])), int(row["gpu_memory_gb"])
        assert (machine.vcpus, machine.gpus, machine.gpu_memory_gb) == numbers, row
        assert CATALOG.quota_family(machine) == row["quota_family"]
        assert bool(machine.fabric) == (row["infiniband_links"] != "0")
        special = row["driver"] == "grid" or row["arch"] == "Arm64"
        assert bool(CATALOG.image_lacks(machine)) == special


def test_a_region_with_no_zones_sells_some_sizes_and_is_listed():
    t4 = CATALOG.find("NC4as_T4_v3")
    assert (CATALOG.sells(t4, "northcentralus"), CATALOG.sells(t4, "ukwest")) == (True, False)
    [offer] = gpuyard.gpus("nc4as_t4_v3", cloud="azure", region="northcentralus")
    assert (offer.zones, offer.price.hourly) == ((), 0.526)


def test_a_missing_price_is_borrowed_in_the_open_and_never_for_spot():
    t4 = CATALOG.find("NC16as_T4_v3")
    price, spot = (CATALOG.price(t4, "eastasia", market) for market in ("on-demand", "spot"))
    assert (price.hourly, price.borrowed) == (1.204, True)
    assert (spot.hourly, spot.market, "upper bound" in spot.basis) == (1.204, "on-demand", True)
    assert CATALOG.price(CATALOG.find("ND128isr_GB300_v6"), "eastus2").hourly is None


@pytest.mark.parametrize(("day", "hourly"), [("2026-12-01", 90), ("2026-01-01", 98.32)])
def test_the_newer_of_the_refreshed_and_the_bundled_price_counts(
    day, hourly, tmp_path, monkeypatch
):
    monkeypatch.setenv("GPUYARD_PRICES", str(tmp_path))
    fed = Refreshed.of(date.fromisoformat(day), {H100.name: {"on-demand": {"eastus": 90}}})
    refreshed.save(refreshed.path_of("azure"), fed)
    assert CATALOG.price(H100, "eastus").hourly == hourly
    assert CATALOG.price(H100, "eastus", "spot").hourly == 18.169536


def test_nothing_is_picked_that_the_default_image_cannot_run():
    picked = {machine.gpu for machine in serving.on_sale(CATALOG, "eastus")}
    assert picked == {"T4", "A100", "A100-80GB", "H100"}


@pytest.mark.parametrize(
    ("keys", "machine", "region"),
    [
        ({"cloud": "azure"}, "Standard_NC4as_T4_v3", "eastus"),
        ({"region": "northcentralus"}, "Standard_NC4as_T4_v3", "northcentralus"),
        ({"machine": "nd96isr_h200_v5"}, "Standard_ND96isr_H200_v5", None),
    ],
)
def test_init_writes_a_spec_that_passes(keys, machine, region, tmp_path):
    blueprint = gpuyard.init(tmp_path / "cluster.yaml", **keys).compiled.blueprint
    [pool] = blueprint.pools.values()
    assert (blueprint.spec.cloud, pool.machine.name) == ("azure", machine)
    assert blueprint.spec.region in ([region] if region else CATALOG.sold_in(pool.machine))


def test_a_spot_price_that_repeats_the_on_demand_one_is_an_upper_bound():
    h200 = CATALOG.find("ND96isr_H200_v5")
    prices = [CATALOG.price(h200, region, "spot") for region in CATALOG.sold_in(h200)]
    assert {one.market for one in prices if one.hourly == 84.8} == {"on-demand"}
    fed = {h200.name: {market: {"eastus2": 90} for market in refreshed.MARKETS}}
    assert not CATALOG.fed_price(Refreshed.of(date(2026, 12, 1), fed), h200, "eastus2", "spot")


@pytest.mark.parametrize(("nodes", "cpu"), [("1-4", 70), ("1 .. 4", 70), ("2-2", None), (2, None)])
def test_init_gives_a_range_of_nodes_something_to_scale_on(nodes, cpu, tmp_path):
    made = gpuyard.init(tmp_path / "cluster.yaml", cloud="azure", nodes=nodes)
    target = made.compiled.blueprint.pools["train"].scale_on
    assert (target and target.cpu) == cpu
