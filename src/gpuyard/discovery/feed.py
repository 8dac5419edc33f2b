"""Fetches and reads a price feed in the form of SkyPilot's `vms.csv`."""

import csv
import io
import math
import re
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlsplit
from urllib.request import urlopen

from gpuyard import log
from gpuyard.catalog.refreshed import Rates
from gpuyard.diagnostics import listed, quoted

TIMEOUT_SECONDS = 30
MAX_BYTES = 100 * 2**20
PRICE_COLUMNS = {"on-demand": "Price", "spot": "SpotPrice"}
COLUMNS = ("InstanceType", "AcceleratorName", "AcceleratorCount", "Region", *PRICE_COLUMNS.values())


class BadFeed(Exception):
    """Why a feed cannot be used."""


class NoFeed(BadFeed):
    """There is no such file."""


def is_url(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


def fetch(place: str) -> bytes:
    """The bytes at a URL or a path."""
    try:
        if is_url(place):
            log.debug(f"prices: GET {urlsplit(place).hostname}{urlsplit(place).path}")
            with urlopen(place, timeout=TIMEOUT_SECONDS) as answer:
                content: bytes = answer.read(MAX_BYTES + 1)
                promised = int(answer.headers.get("Content-Length", 0))
        else:
            with Path(place).expanduser().open("rb") as file:
                content, promised = file.read(MAX_BYTES + 1), 0
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if type(error) is URLError else error
        absent = isinstance(error, FileNotFoundError) or getattr(error, "code", 0) == 404
        kind = NoFeed if absent else BadFeed
        raise kind(getattr(cause, "strerror", None) or str(cause)) from error
    if len(content) > MAX_BYTES:
        raise BadFeed(f"it is larger than {MAX_BYTES >> 20} MiB")
    if len(content) < promised:
        raise BadFeed(f"the download ended after {len(content):,} of {promised:,} bytes")
    return content


def parse(content: bytes) -> Mapping[str, Rates]:
    """The rates of each product: a machine type, or GPUs with no host, as `A100:8`.

    There is a row for each zone. A region gets its most expensive, so that no bill is too low.
    """
    products: dict[str, dict[str, dict[str, float]]] = {}
    try:
        rows = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        if missing := [name for name in COLUMNS if name not in (rows.fieldnames or ())]:
            raise BadFeed(f"it is not a price list: there is no column {listed(missing, 'or')}")
        if not content.endswith(b"\n"):
            raise BadFeed("its last line is cut short")
        for row in rows:
            if None in row or None in row.values():
                raise BadFeed(f"line {rows.line_num} has the wrong number of columns")
            product, region = _product(row, rows.line_num), row["Region"]
            for market, column in PRICE_COLUMNS.items():
                if product and row[column]:
                    rates = products.setdefault(product, {}).setdefault(market, {})
                    rates[region] = max(_number(row[column], rows.line_num), rates.get(region, 0))
    except (UnicodeDecodeError, csv.Error) as error:
        raise BadFeed("it is not CSV text") from error
    return products


def _product(row: Mapping[str, str], line: int) -> str | None:
    name = row["InstanceType"]
    if not name and row["AcceleratorName"]:
        model = row["AcceleratorName"].upper().replace("RTXPRO", "RTX-PRO-")
        name = f"{model}:{_number(row['AcceleratorCount'], line):g}"
    return name if re.fullmatch(r"[\w.:-]{1,100}", name) else None


def _number(word: str, line: int) -> float:
    try:
        if 0 <= (number := float(word)) < math.inf:
            return number
    except ValueError:
        pass
    raise BadFeed(f"line {line} has {quoted(word)} where an amount belongs")
