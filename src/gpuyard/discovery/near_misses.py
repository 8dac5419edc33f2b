"""Says which wish left a search for GPUs with nothing, and what there is instead."""

from collections.abc import Iterable

from gpuyard import clouds
from gpuyard.diagnostics import listed, nearest
from gpuyard.discovery.offers import Offer, Wanted, gpus

MOST_NAMED = 8


def why_none(
    wanted: str | None, cloud: str | None, region: str | None, spot: bool, min_memory: float | None
) -> str:
    """Applies the wishes one at a time, to the catalogs alone."""
    cloud, region = (word and word.strip().lower() for word in (cloud, region))
    if cloud and not clouds.get(cloud).catalog.machines():
        rest = f"; `gpuyard gpus --cloud {cloud}` lists those it has" if wanted else ""
        return f"The account has no flavor with {wanted or 'a GPU'}{rest}."
    offers, what = gpus(), "a GPU"
    if wanted:
        asked = Wanted.read(wanted)
        what = f"{asked.model}:{asked.count}" if asked.count else asked.model
        if not (same := list(filter(asked.has_model, offers))):
            return f"No machine has {asked.model}. {_other_models(asked.model, offers)}"
        if same[0].machine.name.lower() == asked.word:
            what = same[0].machine.name
        if not (offers := list(filter(asked.has_count, same))):
            counts = sorted({offer.machine.gpus for offer in same} - {0})
            return f"No machine has {what}. Try {_some(f'{asked.model}:{n}' for n in counts)}."
    if not (here := [offer for offer in offers if cloud in (None, offer.cloud)]):
        return f"{cloud} does not sell {what}. Try --cloud {_some(o.cloud for o in offers)}."
    if region and not (offers := [offer for offer in here if region in offer.regions]):
        others = sorted({name for offer in here for name in offer.regions})
        others.sort(key=lambda name: name[:2] != region[:2])
        return f"{region} does not sell {what}. Try {_some(others)}."
    offers = offers if region else here
    if spot and not (offers := [offer for offer in offers if "spot" in offer.machine.capacity]):
        return f"No such machine is sold as spot. Drop --spot to see {what} at list price."
    most = max(offers, key=lambda offer: offer.gpu_memory_gb or 0)
    return (
        f"No such GPU has {min_memory:g} GB. "
        f"The most is {most.gpu_memory_gb} GB, on the {most.machine.gpu}."
    )


def variants(wanted: str) -> list[str]:
    """GPUs that people also call by that name, as the A100-80GB is called an A100."""
    model = Wanted.read(wanted).model
    catalogs = (clouds.get(name).catalog for name in clouds.names())
    names = {machine.gpu or "" for catalog in catalogs for machine in catalog.machines()}
    return sorted(name for name in names if name.startswith(f"{model}-"))


def _other_models(model: str, offers: Iterable[Offer]) -> str:
    names = sorted({offer.machine.gpu or "" for offer in offers})
    near = [name for name in names if model in name] or [nearest(model, names) or ""]
    guess = f"Did you mean {listed(near, 'or')}? " if near[0] else ""
    return f"{guess}There are: {', '.join(names)}."


def _some(words: Iterable[str]) -> str:
    unique = list(dict.fromkeys(words))
    more = [f"{len(unique) - MOST_NAMED} more"] if len(unique) > MOST_NAMED + 1 else []
    return listed([*unique[:MOST_NAMED], *more] if more else unique, "or")
