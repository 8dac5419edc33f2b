"""Every plain spec that a spec with lists stands for, less what the catalog rules out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

from gpuyard.diagnostics import OVER_LIMIT, Diagnostic, has_errors
from gpuyard.planning.candidates import mixing, options, places, ties
from gpuyard.planning.candidates.dropped import Dropped
from gpuyard.planning.candidates.options import PoolOptions
from gpuyard.planning.checks.cluster import UNKNOWN_REGION
from gpuyard.planning.checks.pools import NOT_SOLD
from gpuyard.planning.record import Record
from gpuyard.provider.cloud import Cloud
from gpuyard.spec import Pool, Spec

MAX_CANDIDATES = 500


class _TooMany(Exception):
    pass


@dataclass
class Expansion:
    specs: list[Spec] = field(default_factory=list)
    """As written: by cloud, then region, then each pool's machine, then its market."""
    dropped: list[Dropped] = field(default_factory=list)
    findings: list[Diagnostic] = field(default_factory=list)


def expand(spec: Spec, known: Mapping[str, Cloud], record: Record) -> Expansion:
    """A cluster that has a record stays in its place, and each of its pools keeps its machine."""
    clouds, findings = places.clouds_of(spec, known)
    if not clouds:
        return Expansion(findings=findings)
    if record.cloud in known and places.allows(spec, record.cloud, record.region):
        regions = {record.cloud: [record.region]}
    else:
        regions, more = places.regions_of(spec, clouds, known)
        findings += more
    # A newer catalog must not lock its owner out of a cluster that runs.
    findings += [
        replace(typo, severity="warning") if record.machine_of(str(typo.at[1])) else typo
        for typo in options.typos(spec, clouds, known)
    ]
    result = Expansion(findings=findings)
    several = sum(map(len, regions.values())) > 1
    try:
        for cloud in (cloud for cloud in clouds if cloud.name in regions):
            others = [other for other in clouds if other is not cloud]
            _Expander(spec, cloud, record, result, several).add(regions[cloud.name], others)
    except _TooMany:
        message = f"this spec has more than {MAX_CANDIDATES} candidates"
        hint = "each pool's machines and markets multiply, in each region: shorten a list"
        refusal = [] if has_errors(findings) else [OVER_LIMIT.error(("pools",), message, hint)]
        return Expansion(findings=[*findings, *refusal])
    return result


@dataclass
class _Expander:
    spec: Spec
    cloud: Cloud
    record: Record
    result: Expansion
    several_places: bool

    def add(self, regions: Sequence[str], others: Sequence[Cloud]) -> None:
        if not regions:
            self._drop(None, None, UNKNOWN_REGION.name, "region names none of its regions")
            return
        pools = []
        for name in self.spec.pools:
            pools.append(own := PoolOptions(self.spec, name, self.cloud, others))
            if not (own.options or own.recorded(self.record)):
                self._drop(None, None, NOT_SOLD.name, f"it has no machine for {own.wanted()}")
                return
        for region in regions:
            self._add_region(region, pools)

    def _add_region(self, region: str, pools: Sequence[PoolOptions]) -> None:
        base = places.placed(self.spec, self.cloud, region)
        if self.spec.zone and not base.zone:
            self._drop(region, None, ties.TIED.name, "zone names none of its zones")
            return
        choices: dict[str, list[Pool]] = {}
        for own in pools:
            if kept := own.recorded(self.record):
                choices[own.name] = mixing.running(own, kept, region, self.record)
                continue
            sold, refusals = own.sold_in(region)
            choices[own.name] = mixing.new(own, sold)
            for one in refusals:
                self._drop(region, one.machines, one.code, one.reason)
            if not choices[own.name]:
                return
        if len(self.result.specs) + prod(map(len, choices.values())) > MAX_CANDIDATES:
            raise _TooMany
        for chosen in product(*choices.values()):
            candidate = base.model_copy(update={"pools": dict(zip(choices, chosen, strict=True))})
            tie = ties.first_tie(candidate, self.cloud) if self.several_places else None
            if tie and not ties.is_home(self.spec, self.cloud, region):
                self._drop(region, None, ties.TIED.name, ties.reason(self.spec, tie))
            else:
                self.result.specs.append(candidate)

    def _drop(self, region: str | None, machines: str | None, code: str, reason: str) -> None:
        regions = (region,) if region else ()
        self.result.dropped.append(Dropped(self.cloud.name, regions, machines, code, reason))
