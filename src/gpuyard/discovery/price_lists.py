"""Reads prices from a cloud's own API, and says which it did not get."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuyard import clock
from gpuyard.catalog import Catalog
from gpuyard.catalog.refreshed import MARKETS, Refreshed
from gpuyard.discovery import accounts
from gpuyard.environment import Environment
from gpuyard.errors import CloudError
from gpuyard.provider.cloud import Cloud
from gpuyard.provider.offers import PriceList, PriceLists

NOT_LISTED = "the cloud lists none"


def read(
    world: Environment, cloud: Cloud, regions: Sequence[str], account: str | None
) -> tuple[Refreshed, list[str]]:
    """The prices alone, and a line for each thing that was left out. It stores nothing."""
    site = accounts.site(world, cloud, None, account)
    answer = site.account.require(PriceLists).prices(regions)
    source = "the sandbox" if site.target.emulator else f"{cloud.title}'s API"
    prices = Refreshed.of_api(clock.today(), source, answer.products)
    left_out = [*_regions_left_out(answer, prices, regions)]
    if not answer.products:
        raise CloudError(f"{source} gave no price", "\n  ".join(left_out))
    return prices, [*left_out, *_machines_left_out(cloud.catalog, prices)]


def _regions_left_out(
    answer: PriceList, prices: Refreshed, regions: Sequence[str]
) -> Iterator[str]:
    missing: dict[tuple[str, str], list[str]] = defaultdict(list)
    for market in MARKETS:
        for region in regions:
            if region not in prices.read_in(market):
                missing[market, answer.unread.get((market, region), NOT_LISTED)].append(region)
    for (market, why), names in missing.items():
        where = "every region" if len(names) == len(regions) > 1 else ", ".join(names)
        yield f"{market} prices in {where}: {why}"


def _machines_left_out(catalog: Catalog, prices: Refreshed) -> Iterator[str]:
    """Those that the catalog sells in a region that was read."""
    for market in MARKETS:
        missing: dict[str, dict[str, None]] = defaultdict(dict)
        for machine in (one for one in catalog.machines() if market in one.capacity):
            unpriced = [
                region
                for region in sorted(prices.read_in(market).intersection(catalog.sold_in(machine)))
                if not catalog.fed_price(prices, machine, region, market)
            ]
            if unpriced:
                missing[", ".join(unpriced)][f"{machine.name} ({machine.accelerators})"] = None
        for where, machines in missing.items():
            yield f"{market} prices of {', '.join(machines)} in {where}: {NOT_LISTED}"
