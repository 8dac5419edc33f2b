"""Azure's sizes, zones and list prices. `tools/azure_catalog.py` writes where they are sold."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from gpuyard.catalog import Catalog, Machine, Price, data
from gpuyard.catalog.refreshed import Refreshed

PREFIX = "Standard_"
INFINIBAND = "infiniband"
NO_ZONE = "none"
_AMD = re.compile(r"_(mi\d+x?|v620|v710)_", re.IGNORECASE)


class Offer(NamedTuple):
    """A size in a region."""

    zones: str
    on_demand: float | None
    spot: float | None
    spot_capable: bool


def key_of(name: str) -> str:
    return name.lower().removeprefix(PREFIX.lower())


class AzureCatalog(Catalog):
    main_region = "eastus"
    feed = "azure"
    feed_is_optional = True
    zones_are_a_guess = True
    no_zone = NO_ZONE

    @cached_property
    def _facts(self) -> Any:
        return data(__file__, "machines")

    @cached_property
    def _offers(self) -> Any:
        return data(__file__, "offers")

    @cached_property
    def _series(self) -> Mapping[str, str]:
        every = self._facts["series"]
        return {PREFIX + size: name for name in every for size in every[name]["sizes"]}

    @cached_property
    def _machines(self) -> Mapping[str, Machine]:
        return {key_of(name): self._machine(name) for name in self._series}

    def _machine(self, name: str) -> Machine:
        row = self._facts["series"][self._series[name]]
        vcpus, gib, gpus, local_disk_gb = row["sizes"][name.removeprefix(PREFIX)]
        offers = [Offer(*offer) for offer in self._offers["sizes"].get(name, {}).values()]
        # The SKU API answers for one subscription, so a discount also shows that there is a market.
        spot = not offers or any(o.spot_capable or o.spot != o.on_demand for o in offers)
        markets = {"on-demand": True, "spot": spot, "reservation": row.get("reservable")}
        return Machine(
            name,
            arch=row.get("arch", "x86_64"),
            vcpus=vcpus,
            memory_mib=gib * 1024,
            gpu=row.get("gpu"),
            gpus=gpus,
            gpu_memory_mib=row.get("gpu_memory_mib", 0),
            local_disk_gb=local_disk_gb,
            fabric=INFINIBAND if INFINIBAND in row else None,
            fabric_devices=row.get(INFINIBAND, 0),
            capacity=tuple(market for market, sold in markets.items() if sold),
        )

    def _row(self, machine: Machine) -> Mapping[str, Any]:
        row: Mapping[str, Any] = self._facts["series"].get(self._series.get(machine.name), {})
        return row

    def _offer(self, machine: Machine, region: str) -> Offer | None:
        row = self._offers["sizes"].get(machine.name, {}).get(region)
        return Offer(*row) if row else None

    def machines(self) -> Sequence[Machine]:
        return [machine for machine in self._machines.values() if machine.gpu]

    def cpu_machines(self) -> Sequence[Machine]:
        """A few, for jump hosts and controllers."""
        return [machine for machine in self._machines.values() if not machine.gpu]

    def find(self, name: str) -> Machine | None:
        """In any letter case, with or without `Standard_`."""
        return self._machines.get(key_of(name))

    @cached_property
    def _regions(self) -> Mapping[str, Sequence[str]]:
        return {name: tuple(zones) for name, zones in self._offers["regions"].items()}

    def regions(self) -> Mapping[str, Sequence[str]]:
        return self._regions

    def zones(self, machine: Machine, region: str) -> Sequence[str] | None:
        """Also None where a region that has no zones sells it."""
        if region not in self._regions or machine.name not in self._series:
            return None
        if machine.name in self._offers["sizes"]:
            offer = self._offer(machine, region)
            zones = offer.zones if offer else None
        else:
            zones = self._row(machine).get("except_in", {}).get(region, self._regions[region])
        return () if zones is None else tuple(zones) or None

    def family(self, machine: Machine) -> str:
        return self._series.get(machine.name, machine.name)

    def short_name(self, machine: Machine) -> str:
        return machine.name.removeprefix(PREFIX)

    def quota_family(self, machine: Machine) -> str | None:
        """As the usages API names it, though not always in this letter case."""
        return self._row(machine).get("quota")

    def gpu_names(self, machine: Machine) -> Sequence[str]:
        exact = self._row(machine).get("also")
        return [*([exact] if exact else []), *super().gpu_names(machine)]

    def image_lacks(self, machine: Machine) -> str | None:
        return "AMD's driver" if _AMD.search(machine.name) else self._row(machine).get("needs")

    def lacks_spot(self, machine: Machine, region: str) -> bool:
        offer = self._offer(machine, region)
        return bool(offer and not offer.spot_capable)

    def price(self, machine: Machine, region: str, capacity: str = "on-demand") -> Price:
        market = "spot" if capacity == "spot" else "on-demand"
        price = self._newest(machine, region, market)
        if price.hourly is None and market == "spot":
            price = self._newest(machine, region, "on-demand")
            if price.hourly is not None:
                return replace(price, basis=f"upper bound: the {price.basis}")
        return price

    def fed_price(
        self, prices: Refreshed, machine: Machine, region: str, market: str
    ) -> Price | None:
        what = f"{market} list price in {region}"
        if quote := prices.quote(machine.name, region, market):
            return Price(quote.hourly, f"{what}, {quote.origin}", quote.day, market)
        if not (hourly := prices.rate(machine.name, region, market)):
            return None
        if market == "spot" and hourly == prices.rate(machine.name, region, "on-demand"):
            return None
        return Price(hourly, f"{what}, fetched {prices.fetched}", prices.fetched, market)

    def _newest(self, machine: Machine, region: str, market: str) -> Price:
        bundled, prices = self._bundled(machine, region, market), self.refreshed()
        fed = self.fed_price(prices, machine, region, market) if prices else None
        older = fed and not bundled.borrowed and str(fed.dated) < str(bundled.dated or "")
        return fed if fed and not older else bundled

    def _bundled(self, machine: Machine, region: str, market: str) -> Price:
        """The region's own, or else one that says where it was borrowed."""
        if offers := self._offers["sizes"].get(machine.name):
            day, column = self._offers["date"], Offer._fields.index(market.replace("-", "_"))
            # Spot prices differ too much between regions to borrow one.
            places = [region] if market == "spot" else [region, self.main_region, *offers]
            rates = ((place, offers[place][column]) for place in places if place in offers)
            source, hourly = next((rate for rate in rates if rate[1]), (region, None))
            # Where the source has no spot price, it repeats the on-demand one.
            if market == "spot" and hourly and hourly == Offer(*offers[source]).on_demand:
                hourly = None
        else:
            day, source = self._facts["prices"]["date"], self.main_region
            rate = self._facts["prices"]["hourly"].get(machine.name.removeprefix(PREFIX))
            hourly = None if market == "spot" else rate
        if not hourly:
            return Price(None, f"the catalog has no {market} price for {machine.name}")
        where = region if source == region else f"{source}, borrowed for {region}"
        basis = f"{market} list price in {where}, {day}"
        return Price(hourly, basis, date.fromisoformat(day), market, source != region)


CATALOG = AzureCatalog()
