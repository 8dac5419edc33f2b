"""The prices that `catalog refresh` fetched, as the cache keeps them.

A file is a header and then a line for each product. `check` needs two or three of a thousand
products, so it parses only those, and a checksum vouches for the rest.

Prices from a cloud's own API lie over the feed's, in lines whose names start with `@`. They come
a region at a time, so the line named `@` has the day and the source of each market and region.
"""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gpuyard import files

MARKETS = ("on-demand", "spot")
_API = "@"
_PLACING = ("GPUYARD_PRICES", *files.CACHE_VARIABLES)

Rates = Mapping[str, Mapping[str, float]]
"""USD an hour, by market and then by region."""


class Quote(NamedTuple):
    """A price from a cloud's own API."""

    hourly: float
    day: date
    source: str

    @property
    def origin(self) -> str:
        return f"read from {self.source} on {self.day}"


@dataclass(frozen=True)
class Refreshed:
    fetched: date
    lines: Mapping[str, str]
    """Each product's `Rates`, still as JSON."""

    @classmethod
    def of(cls, fetched: date, products: Mapping[str, Rates]) -> "Refreshed":
        return cls(fetched, {name: _line(rates) for name, rates in products.items()})

    @classmethod
    def of_api(cls, day: date, source: str, products: Mapping[str, Rates]) -> "Refreshed":
        origins: dict[str, dict[str, tuple[str, str]]] = {}
        for rates in products.values():
            for market, regions in rates.items():
                origins.setdefault(market, {}).update(dict.fromkeys(regions, (str(day), source)))
        lines = {_API + name: _line(rates) for name, rates in products.items()}
        return cls(day, {_API: _line(origins), **lines})

    def rate(self, product: str, region: str, market: str) -> float | None:
        """By the feed."""
        rate: float | None = self._values(product, market).get(region)
        return rate

    def quote(self, product: str, region: str, market: str) -> Quote | None:
        if not (hourly := self.rate(_API + product, region, market)):
            return None
        day, source = self._values(_API, market)[region]
        return Quote(hourly, date.fromisoformat(day), source)

    def read_in(self, market: str) -> set[str]:
        """The regions that have prices from the API."""
        return set(self._values(_API, market))

    def updated(self, newer: "Refreshed") -> "Refreshed":
        """With the API's prices of `newer`, in each market and region where it has any."""
        lines, renewed = dict(self.lines), {market: newer.read_in(market) for market in MARKETS}
        for name in (name for name in {**lines, **newer.lines} if name.startswith(_API)):
            rates = {}
            for market, regions in renewed.items():
                old = self._values(name, market)
                kept = {region: old[region] for region in old if region not in regions}
                rates[market] = {**kept, **newer._values(name, market)}
            lines[name] = _line(rates)
        return Refreshed(self.fetched, lines)

    def _values(self, name: str, market: str) -> Mapping[str, Any]:
        return _parsed(self.lines.get(name, "{}")).get(market, {})


def _line(values: object) -> str:
    return json.dumps(values, separators=(",", ":"))


@cache
def _parsed(line: str) -> Rates:
    rates: Rates = json.loads(line)
    return rates


def path_of(feed: str) -> Path:
    folder = os.environ.get("GPUYARD_PRICES")
    return (Path(folder).expanduser() if folder else files.cache() / "prices") / f"{feed}.v1"


def current(feed: str) -> Refreshed | None:
    return load(_path_in(feed, *map(os.environ.get, _PLACING)))


@cache
def _path_in(feed: str, *variables: str | None) -> Path:
    """Each price asks, and finding the cache's folder takes longer than finding the price."""
    return path_of(feed)


def save(path: Path, prices: Refreshed) -> None:
    body = "\n".join([str(prices.fetched), *map("\t".join, prices.lines.items())])
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(path, f"{zlib.crc32(body.encode())}\n{body}", 0o644)
    load.cache_clear()


@cache
def load(path: Path) -> Refreshed | None:
    """None if the file is absent or damaged.

    Like the bundled files it is read once, so that no plan sees two sets of prices.
    """
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
        if int(checksum) != zlib.crc32(body):
            return None
        fetched, *lines = body.decode().split("\n")
        return Refreshed(date.fromisoformat(fetched), dict(line.split("\t") for line in lines))
    except (OSError, ValueError):
        return None
