"""Writes where Azure sells each size with GPUs, and at what price.

Run `python tools/azure_catalog.py FOLDER`, with the `data` folder of a checkout of
DarrenJohns/djtools-azure-vm-sku-locator. That holds the answers of Azure's SKU and Retail Prices
APIs. The sizes are those of `machines.json`, which is written from Azure's manual.
"""

import json
import sys
from pathlib import Path
from typing import Any

DATA = Path(__file__).parents[1] / "src/gpuyard/clouds/azure/data"
FORM = (
    "By size and region: its zones, its on-demand and its spot price for Linux in USD an hour, "
    "and whether the SKU API offers it as spot"
)


def offers(folder: Path, sizes: list[str]) -> dict[str, Any]:
    found: dict[str, dict[str, Any]] = {size: {} for size in sizes}
    regions, days = {}, []
    for path in sorted(folder.glob("*-pricing.json")):
        priced = json.loads(path.read_bytes())
        region = priced["region"]
        skus = json.loads((folder / f"{region}.json").read_bytes())["skus"]
        for sku in (sku for sku in skus if sku["name"] in found):
            rates = priced["prices"].get(sku["size"], {})
            zones = "".join(sorted(sku["zones"]))
            row = [zones, rates.get("linux"), rates.get("spot"), sku["spotEligible"]]
            found[sku["name"]][region] = row
            regions[region] = "".join(sorted({zone for one in skus for zone in one["zones"]}))
            days.append(priced["lastUpdated"][:10])
    return {"form": FORM, "date": min(days), "regions": regions, "sizes": found}


def render(document: dict[str, Any]) -> str:
    """A line for each size, so that a diff shows which have changed."""

    def lines(rows: dict[str, Any]) -> str:
        dumped = (json.dumps({key: rows[key]}, separators=(",", ":"))[1:-1] for key in rows)
        return ",\n".join(dumped)

    head = {key: value for key, value in document.items() if key != "sizes"}
    return f'{{\n{lines(head)},\n"sizes":{{\n{lines(document["sizes"])}\n}}\n}}\n'


if __name__ == "__main__":
    series = json.loads((DATA / "machines.json").read_bytes())["series"]
    sizes = [f"Standard_{size}" for one in series.values() if "gpu" in one for size in one["sizes"]]
    (DATA / "offers.json").write_text(render(offers(Path(sys.argv[1]), sizes)))
