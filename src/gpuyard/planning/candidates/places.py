"""The clouds and regions that a spec allows."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gpuyard.diagnostics import CONFLICT, Code, Diagnostic, KeyPath, nearest, quoted, suggest
from gpuyard.planning.checks.cluster import MOVED, UNKNOWN_REGION
from gpuyard.planning.record import Record
from gpuyard.provider.cloud import Cloud
from gpuyard.spec import Spec
from gpuyard.spec.patterns import has_wildcard, matches

UNKNOWN_CLOUD = Code("unknown-cloud", "gpuyard has no cloud of that name.")


def clouds_of(spec: Spec, known: Mapping[str, Cloud]) -> tuple[list[Cloud], list[Diagnostic]]:
    """A pattern takes only the clouds that have a catalog, since only those can be searched."""
    found: dict[str, Cloud] = {}
    faults = []
    for at, word in _entries(spec, "cloud", spec.listed.clouds or (spec.cloud,)):
        names = [name for name in known if matches(word, name)]
        if has_wildcard(word):
            names = [name for name in names if known[name].catalog.regions()]
        if not names:
            faults.append(unknown_cloud(at, word, list(known)))
        found |= {name: known[name] for name in names}
    for name in spec.listed.accounts or ():
        if name not in known:
            faults.append(unknown_cloud(("account", name), name, list(known)))
    if spec.account and len(found) > 1:
        hint = f"write account: {{{next(iter(found))}: {spec.account}}}, with a key for each"
        faults.append(CONFLICT.error(("account",), "an account belongs to one cloud", hint))
    return list(found.values()), faults


def unknown_cloud(at: KeyPath, word: str, known: Sequence[str]) -> Diagnostic:
    return UNKNOWN_CLOUD.error(at, f"gpuyard has no cloud {quoted(word)}", suggest(word, known))


def regions_of(
    spec: Spec, clouds: Sequence[Cloud], known: Mapping[str, Cloud]
) -> tuple[dict[str, list[str]], list[Diagnostic]]:
    """By cloud, as written. A name that no catalog has is for a cloud that has no catalog."""
    found: dict[str, dict[str, None]] = {cloud.name: {} for cloud in clouds}
    listings = {cloud.name: _regions(cloud) for cloud in clouds}
    faults: list[Diagnostic] = []
    for at, word in _entries(spec, "region", spec.listed.regions or (spec.region,)):
        own = {name: [r for r in all_ if matches(word, r)] for name, all_ in listings.items()}
        # An operator may call a region anything, but `any` would be a misunderstanding.
        literal = not has_wildcard(word) or not (any(listings.values()) or word.lower() == "any")
        if literal and not any(own.values()):
            # With a zone, a region may be newer than the catalog.
            new = bool(spec.zone) and len(clouds) == 1
            own = {name: [word] for name, all_ in listings.items() if new or not all_}
        if not any(own.values()):
            faults += _unknown_region(at, word, listings, known)
        for name, regions in own.items():
            found[name] |= dict.fromkeys(regions)
    return {name: list(regions) for name, regions in found.items()}, faults


def _unknown_region(
    at: KeyPath, word: str, listings: Mapping[str, Sequence[str]], known: Mapping[str, Cloud]
) -> Iterator[Diagnostic]:
    """That of a cloud which the spec leaves out is no typo, so a list can serve several specs."""
    message = f"no region of {' or '.join(listings)} matches {quoted(word)}"
    if not any(listings.values()):
        yield UNKNOWN_REGION.error(at, message, "its regions are the operator's, so name them")
    elif any(matches(word, region) for name in known for region in _regions(known[name])):
        yield UNKNOWN_REGION.warning(at, message)
    else:
        near = nearest(word, [region for regions in listings.values() for region in regions])
        hint = f"did you mean {near}?" if near else "`gpuyard gpus --each-region` lists them"
        yield UNKNOWN_REGION.error(at, message, hint)


def _regions(cloud: Cloud) -> list[str]:
    return sorted(cloud.catalog.regions(), key=lambda name: name != cloud.catalog.main_region)


def _entries(spec: Spec, key: str, words: Sequence[str]) -> Iterator[tuple[KeyPath, str]]:
    for index, word in enumerate(words):
        yield (key, index) if len(words) > 1 else (key,), word


def allows(spec: Spec, cloud: str, region: str) -> bool:
    clouds, regions = spec.listed.clouds or (spec.cloud,), spec.listed.regions or (spec.region,)
    return any(matches(word, cloud) for word in clouds) and any(
        matches(word, region) for word in regions
    )


def left_behind(spec: Spec, record: Record) -> Iterator[Diagnostic]:
    if record.cloud and not allows(spec, record.cloud, record.region):
        has_cloud = any(matches(word, record.cloud) for word in spec.listed.clouds or [spec.cloud])
        key = "region" if has_cloud else "cloud"
        message = f"{spec.name} exists in {record.cloud} {record.region}, which {key} leaves out"
        hint = f"list it again; or first run `gpuyard down {spec.name}`"
        yield MOVED.error((key,), message, hint)


def placed(spec: Spec, cloud: Cloud, region: str) -> Spec:
    """In one place, with the zones that are there. Its pools are still to be chosen."""
    keys: dict[str, object] = {"cloud": cloud.name, "region": region}
    if account := (spec.listed.accounts or {}).get(cloud.name):
        keys["account"] = account
    if spec.zone and (spec.listed.clouds or spec.listed.regions) and cloud.catalog.regions():
        keys["zone"] = tuple(zone for zone in spec.zone if has_zone(cloud, region, zone))
    return spec.model_copy(update=keys).with_alternatives(None)


def beside_its_state(spec: Spec, known: Mapping[str, Cloud]) -> Spec | None:
    """In the first place from which the bucket of `state` can be opened."""
    clouds = clouds_of(spec, known)[0]
    regions = regions_of(spec, clouds, known)[0]
    for cloud in (cloud for cloud in clouds if cloud.bucket_scheme and regions[cloud.name]):
        if (spec.state or "").startswith(cloud.bucket_scheme or ""):
            return placed(spec, cloud, regions[cloud.name][0])
    return None


def has_zone(cloud: Cloud, region: str, zone: str) -> bool:
    named_after_it = re.fullmatch(f"{re.escape(region.lower())}-?[a-z]", zone.lower())
    known = (*cloud.catalog.regions().get(region, ()), cloud.catalog.no_zone)
    return bool(named_after_it) or zone.lower() in known
