"""Offers as a table that fits 100 columns, with what qualifies each figure below it."""

from collections.abc import Iterator, Sequence

from gpuyard import clock, clouds
from gpuyard.cli import text
from gpuyard.diagnostics import listed
from gpuyard.discovery.offers import Offer
from gpuyard.planning.checks.prices import REFRESH, is_old

BORROWED, ENDS, NOT_ON_DEMAND, OWN_IMAGE = "~", "!", "*", "^"
SHORT_FABRICS = {"infiniband": "ib"}


def table(offers: Sequence[Offer], spot: bool, with_zones: bool) -> str:
    where = "REGION AND ZONES" if with_zones else "REGION"
    header = ("GPUS", "GB", "CLOUD", "MACHINE", "$/GPU-H", "$/H", "FABRIC", where)
    rows = [_row(offer, with_zones) for offer in offers]
    notes = [*_marks(offers), *_dates(offers, spot)]
    if not with_zones and any(len(offer.regions) > 1 for offer in offers):
        notes.append("+N: sold in N more regions. --each-region lists them, with their zones.")
    return "\n".join([text.table(header, rows, right=(1, 4, 5)), "", *notes])


def flavors(offers: Sequence[Offer]) -> str:
    """An account's own machines, which have no price and no zones."""
    machines = [offer.machine for offer in offers]
    rows = [(m.name, m.accelerators, m.vcpus, f"{m.memory_mib / 1024:,.0f} GiB") for m in machines]
    return text.table(("MACHINE", "GPUS", "VCPUS", "MEMORY"), rows, right=(2, 3))


def _row(offer: Offer, with_zones: bool) -> tuple[object, ...]:
    machine, more = offer.machine, len(offer.regions) - 1
    gpus = f"{machine.gpu}:{machine.gpus}" if machine.gpus else f"{machine.gpu} slice"
    beside = _zones(offer.zones) if with_zones else f"+{more}" if more else ""
    marks = NOT_ON_DEMAND * offer.out_of_reach + OWN_IMAGE * bool(offer.image_lacks)
    return (
        gpus + (ENDS if offer.ends else ""),
        offer.gpu_memory_gb,
        offer.cloud,
        clouds.get(offer.cloud).catalog.short_name(machine) + marks,
        _amount(offer, offer.per_gpu) if machine.gpus else None,
        _amount(offer, offer.price.hourly),
        SHORT_FABRICS.get(machine.fabric or "", machine.fabric),
        f"{offer.region} {beside}",
    )


def _amount(offer: Offer, dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    return f"{BORROWED if offer.price.borrowed else ''}{dollars:.{2 if dollars >= 0.1 else 3}f}"


def _zones(zones: Sequence[str]) -> str:
    """`az1,2,6` for `use1-az1` and so on, and `a,b` for `us-central1-a` and `-b`."""
    first, *others = [zone.rpartition("-")[2] for zone in zones] or [""]
    shared = first.rstrip("0123456789")
    return ",".join([first, *(other.removeprefix(shared) for other in others)])


def _marks(offers: Sequence[Offer]) -> Iterator[str]:
    if any(offer.price.borrowed for offer in offers):
        yield f"{BORROWED} Borrowed from another region."
    scarce = [offer.machine.capacity for offer in offers if offer.out_of_reach]
    if ways := dict.fromkeys(way for capacity in scarce for way in capacity):
        yield f"{NOT_ON_DEMAND} Not sold on demand. It takes capacity: {listed(ways, 'or')}."
    if lacking := dict.fromkeys(offer.image_lacks for offer in offers if offer.image_lacks):
        yield f"{OWN_IMAGE} Needs an image of yours, with {listed(lacking, 'or')}."
    for cloud, gpu, day in sorted({(o.cloud, o.machine.gpu, o.ends) for o in offers if o.ends}):
        yield f"{ENDS} {cloud} withdraws the {gpu} on {day}."


def _dates(offers: Sequence[Offer], spot: bool) -> Iterator[str]:
    prices = [(offer.cloud, offer.price) for offer in offers]
    dates = sorted({(cloud, price.dated) for cloud, price in prices if price.dated})
    if dates:
        when = ", ".join(f"{cloud} of {day}" for cloud, day in dates)
        yield f"{'Spot' if spot else 'On-demand'} prices in USD: {when}."
    today = clock.today()
    if any(is_old(price, today) for _, price in prices):
        yield f"Some of these prices are old. {REFRESH}."
    elif any(price.borrowed or price.hourly is None for _, price in prices):
        yield f"{REFRESH}{', spot included' if spot else ' for each region'}."
