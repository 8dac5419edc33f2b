"""Renews the catalogs' prices. The feed has no licence, so it is fetched and never bundled."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from gpuyard import clock, clouds, environment
from gpuyard.catalog import Catalog, refreshed
from gpuyard.catalog.refreshed import Refreshed
from gpuyard.discovery import feed
from gpuyard.errors import GpuyardError
from gpuyard.json_output import RefreshJson
from gpuyard.provider.cloud import Cloud

SOURCES = (
    "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8",
    "https://skypilot-catalog.s3.us-east-1.amazonaws.com/catalogs/v8",
)


@dataclass(frozen=True)
class Refresh:
    """What one cloud's feed brought, counted over the machines with GPUs."""

    cloud: str
    source: str
    fetched: date
    path: Path
    regions: int
    on_demand: int
    spot: int

    def to_json(self) -> RefreshJson:
        return {
            "cloud": self.cloud,
            "source": self.source,
            "fetched": str(self.fetched),
            "path": str(self.path),
            "regions": self.regions,
            "on_demand": self.on_demand,
            "spot": self.spot,
        }


def refresh_catalog(
    *names: str, source: str | os.PathLike[str] | None = None, sandbox: bool | None = None
) -> list[Refresh]:
    """Fetch the prices of these clouds, or of all. If any download fails, nothing changes.

    `source` is a URL or a folder that holds `CLOUD/vms.csv`.
    """
    sources = [os.fspath(source)] if source is not None else SOURCES
    if any(map(feed.is_url, sources)) and not environment.choose(sandbox).online:
        hint = "leave the sandbox, or name a folder with --from"
        raise GpuyardError("the sandbox makes no outside call, so it fetches no prices", hint)
    fetched = [(cloud, *_fetch(cloud, sources)) for cloud in _clouds(names)]
    for cloud, prices, _ in fetched:
        refreshed.save(cloud.catalog.feed, prices)
    return [summary for *_, summary in fetched]


def _clouds(names: Sequence[str]) -> list[Cloud]:
    named = [clouds.get(name) for name in dict.fromkeys(map(str.lower, names))]
    for cloud in named:
        if not cloud.catalog.feed:
            raise GpuyardError(f"{cloud.title} has no price feed", "give each pool a price")
    return named or [cloud for cloud in map(clouds.get, clouds.names()) if cloud.catalog.feed]


def _fetch(cloud: Cloud, sources: Sequence[str]) -> tuple[Refreshed, Refresh]:
    """From the first source that gives a sound feed."""
    catalog, failures = cloud.catalog, []
    for source in sources:
        place = f"{source.rstrip('/')}/{catalog.feed}/vms.csv"
        try:
            prices = Refreshed.of(clock.today(), feed.parse(feed.fetch(place)))
            on_demand, spot = (_priced(catalog, prices, market) for market in refreshed.MARKETS)
            if not on_demand and not spot:
                raise feed.BadFeed(f"it prices none of {cloud.title}'s machines with GPUs")
        except feed.BadFeed as error:
            failures.append(f"{place}: {error}")
            continue
        counts = len({*on_demand, *spot}), len(on_demand), len(spot)
        path = refreshed.path_of(catalog.feed)
        return prices, Refresh(cloud.name, place, prices.fetched, path, *counts)
    message = f"could not refresh {cloud.title}'s prices, so all prices stay as they were"
    raise GpuyardError(message, "\n  ".join(failures))


def _priced(catalog: Catalog, prices: Refreshed, market: str) -> list[str]:
    """The region of each price that the catalog will use."""
    return [
        region
        for machine in catalog.machines()
        for region in catalog.regions()
        if catalog.fed_price(prices, machine, region, market)
    ]
