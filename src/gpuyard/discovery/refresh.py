"""Renews the catalogs' prices. The feed has no licence, so it is fetched and never bundled."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from gpuyard import clock, clouds, environment
from gpuyard.catalog import Catalog, refreshed
from gpuyard.catalog.refreshed import Refreshed
from gpuyard.diagnostics import listed
from gpuyard.discovery import accounts, feed, price_lists
from gpuyard.errors import GpuyardError
from gpuyard.json_output import RefreshJson
from gpuyard.provider.cloud import Cloud

SOURCES = (
    "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8",
    "https://skypilot-catalog.s3.us-east-1.amazonaws.com/catalogs/v8",
)


@dataclass(frozen=True)
class Refresh:
    """What was fetched for one cloud, counted over the machines with GPUs."""

    cloud: str
    source: str
    fetched: date
    path: Path
    regions: int
    on_demand: int
    spot: int
    left_out: Sequence[str] = ()
    """What the cloud's API did not give, and why. Those prices come from where they did before."""

    def to_json(self) -> RefreshJson:
        return {
            "cloud": self.cloud,
            "source": self.source,
            "fetched": str(self.fetched),
            "path": str(self.path),
            "regions": self.regions,
            "on_demand": self.on_demand,
            "spot": self.spot,
            "left_out": list(self.left_out),
        }


def refresh_catalog(
    *names: str,
    source: str | os.PathLike[str] | None = None,
    from_cloud: bool = False,
    regions: Sequence[str] = (),
    account: str | None = None,
    sandbox: bool | None = None,
) -> list[Refresh]:
    """Fetch the prices of these clouds, or of all. If any download fails, nothing changes.

    `source` is a URL or a folder that holds `CLOUD/vms.csv`. With `from_cloud`, each cloud's own
    API is asked instead, as `account`, for `regions` or for all. A cloud that gives no price is
    then a failure only if it is named, or if no other gives any.
    """
    if from_cloud:
        if source is not None:
            raise GpuyardError("prices come from one source", "drop --from or --from-cloud")
        regions = [regions] if isinstance(regions, str) else regions
        return _from_clouds(names, regions, account, environment.choose(sandbox))
    if regions or account:
        raise GpuyardError("the feed has all regions, and needs no account", "add --from-cloud")
    sources = [os.fspath(source)] if source is not None else SOURCES
    if any(map(feed.is_url, sources)) and not environment.choose(sandbox).online:
        hint = "leave the sandbox, or name a folder with --from"
        raise GpuyardError("the sandbox makes no outside call, so it fetches no prices", hint)
    lenient = source is not None and not names
    each = (_fetch(c, sources, lenient and c.catalog.feed_is_optional) for c in _clouds(names))
    fetched = [one for one in each if one]
    for prices, summary in fetched:
        refreshed.save(summary.path, prices)
    return [summary for _, summary in fetched]


def _from_clouds(
    names: Sequence[str],
    regions: Sequence[str],
    account: str | None,
    world: environment.Environment,
) -> list[Refresh]:
    among = _clouds(names)
    everywhere = {cloud: [*cloud.catalog.regions()] for cloud in among}
    asked = accounts.having(regions, among) if regions else everywhere
    if names and (idle := [cloud.title for cloud in among if cloud not in asked]):
        raise GpuyardError(f"none of these regions belongs to {listed(idle, 'or')}")
    accounts.require_one(account, [*asked])
    fetched, summaries, failures = [], [], []
    for cloud, own in asked.items():
        path = refreshed.path_of(cloud.catalog.feed)
        if not world.online:  # an emulator's prices are made up, so no real command may find them
            path = world.home / "prices" / path.name
        try:
            prices, left_out = price_lists.read(world, cloud, own, account)
            fetched.append((path, prices))
        except GpuyardError as error:
            failures.append(f"{cloud.name}: {error}")
            prices, left_out = Refreshed(clock.today(), {}), [accounts.in_a_line(error)]
        summaries.append(_summary(cloud, "api", path, prices, left_out))
    if not fetched or (names and failures):
        message = "could not read the prices, so all prices stay as they were"
        raise GpuyardError(message, "\n  ".join(failures))
    for path, prices in fetched:
        refreshed.load.cache_clear()  # another command may have stored other regions
        stored = refreshed.load(path)
        refreshed.save(path, stored.updated(prices) if stored else prices)
    return summaries


def _clouds(names: Sequence[str]) -> list[Cloud]:
    named = [clouds.get(name) for name in dict.fromkeys(map(str.lower, names))]
    for cloud in named:
        if not cloud.catalog.feed:
            raise GpuyardError(f"{cloud.title} has no price feed", "give each pool a price")
    return named or [cloud for cloud in map(clouds.get, clouds.names()) if cloud.catalog.feed]


def _fetch(
    cloud: Cloud, sources: Sequence[str], optional: bool
) -> tuple[Refreshed, Refresh] | None:
    """From the first source that gives a sound feed. None if it is `optional`, and absent."""
    catalog, failures = cloud.catalog, []
    for source in sources:
        place = f"{source.rstrip('/')}/{catalog.feed}/vms.csv"
        try:
            prices = Refreshed.of(clock.today(), feed.parse(feed.fetch(place)))
            summary = _summary(cloud, place, refreshed.path_of(catalog.feed), prices)
            if not summary.regions:
                raise feed.BadFeed(f"it prices none of {cloud.title}'s machines with GPUs")
        except feed.BadFeed as error:
            if optional and isinstance(error, feed.NoFeed):
                return None
            failures.append(f"{place}: {error}")
            continue
        return prices, summary
    message = f"could not refresh {cloud.title}'s prices, so all prices stay as they were"
    raise GpuyardError(message, "\n  ".join(failures))


def _summary(
    cloud: Cloud, source: str, path: Path, prices: Refreshed, left_out: Sequence[str] = ()
) -> Refresh:
    on_demand, spot = (_priced(cloud.catalog, prices, market) for market in refreshed.MARKETS)
    counts = len({*on_demand, *spot}), len(on_demand), len(spot)
    return Refresh(cloud.name, source, prices.fetched, path, *counts, tuple(left_out))


def _priced(catalog: Catalog, prices: Refreshed, market: str) -> list[str]:
    """The region of each price that the catalog will use."""
    return [
        region
        for machine in catalog.machines()
        for region in catalog.regions()
        if catalog.fed_price(prices, machine, region, market)
    ]
