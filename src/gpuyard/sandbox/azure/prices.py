"""The Retail Prices API, with made-up prices.

Its rows have Azure's forms, with those that look like a price of Linux and are not.
"""

import re
from collections.abc import Iterator
from urllib.parse import urlencode

from werkzeug.wrappers import Request

from gpuyard.sandbox.azure import sizes
from gpuyard.sandbox.azure.api import Json, not_emulated

PATH = "/api/retail/prices"
CORE, GPU_GIB, SPOT_SHARE = 0.05, 0.04, 0.4
PAGE = 100


def hourly(size: sizes.Size) -> float:
    return round(size.cores * CORE + size.gpus * size.gpu_gib * GPU_GIB, 4)


def answer(request: Request) -> Json | None:
    if request.path != PATH:
        return None
    wanted = dict(re.findall(r"(\w+) eq '([^']*)'", request.args.get("$filter", "")))
    if not (region := wanted.get("armRegionName")):
        raise not_emulated("prices without an armRegionName")
    rows = [
        row
        for size in sizes.SIZES.values()
        for row in _rows(size, region)
        if all(row.get(name.replace("priceType", "type")) == one for name, one in wanted.items())
    ]
    start = request.args.get("$skip", 0, int)
    query = urlencode(request.args.to_dict() | {"$skip": str(start + PAGE)})
    items, more = rows[start : start + PAGE], start + PAGE < len(rows)
    link = f"{request.base_url}?{query}" if more else None
    return {"BillingCurrency": "USD", "Items": items, "NextPageLink": link, "Count": len(items)}


def _rows(size: sizes.Size, region: str) -> Iterator[Json]:
    meter, price = size.name.removeprefix("Standard_").replace("_", " "), hourly(size)
    product = f"Virtual Machines {size.family} Series"
    usual = {
        "currencyCode": "USD",
        "armRegionName": region,
        "armSkuName": size.name,
        "serviceName": "Virtual Machines",
        "productName": product,
        "meterName": meter,
        "type": "Consumption",
        "unitOfMeasure": "1 Hour",
        "effectiveStartDate": "2024-01-01T00:00:00Z",
    }
    for share, differences in (
        (1.5, {"productName": f"{product} Windows"}),
        (1, {}),
        (SPOT_SHARE, {"meterName": f"{meter} Spot"}),
        (0.2, {"meterName": f"{meter} Low Priority"}),
        (0.3, {"meterName": f"{meter} Spot", "effectiveEndDate": "2024-06-30T23:59:00Z"}),
        (1.5, {"productName": f"{size.family} Series Cloud Services"}),
        (5000, {"type": "Reservation", "reservationTerm": "1 Year"}),
    ):
        amount = round(price * share, 6)
        yield usual | differences | {"retailPrice": amount, "unitPrice": amount}
