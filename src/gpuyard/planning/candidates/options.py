"""The machines and markets that a pool allows on one cloud."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from gpuyard.catalog import Catalog, Machine
from gpuyard.diagnostics import Diagnostic, KeyPath, has_errors, quoted
from gpuyard.planning.checks.pools import NO_FABRIC, NOT_SOLD
from gpuyard.planning.machines import UNKNOWN_GPU, UNKNOWN_MACHINE
from gpuyard.planning.record import Record
from gpuyard.provider.cloud import Cloud
from gpuyard.spec import Capacity, Gpus, Pool, Spec
from gpuyard.spec.patterns import GpuPattern, PoolAlternatives, has_wildcard, matches

Wanted = Gpus | GpuPattern


@dataclass(frozen=True)
class Option:
    """One way to have a pool."""

    machines: tuple[Machine, ...]
    """Sizes with the same GPUs, cheapest first. Empty where the planner chooses, or refuses."""
    capacity: Capacity

    def pool(self, written: Pool, machine: Machine | None, with_gpus: bool) -> Pool:
        keys: dict[str, object] = {}
        if self.capacity is not written.capacity:
            keys["capacity"] = self.capacity
        if machine:
            keys["machine"] = machine.name
        if machine and machine.gpu and with_gpus:
            keys["gpus"] = Gpus(machine.gpu, machine.gpus)
        pool = written.model_copy(update=keys)
        # Where markets are listed, `on_demand` is for the spot one.
        in_place_of_spot = "capacity" in keys and self.capacity.kind != "spot"
        return pool.with_mix(on_demand=0) if in_place_of_spot and pool.mix.on_demand else pool


@dataclass(frozen=True)
class Refusal:
    machines: str
    code: str
    reason: str


class PoolOptions:
    """In the order in which they were written: each machine in each market."""

    def __init__(self, spec: Spec, name: str, cloud: Cloud, others: Sequence[Cloud] = ()) -> None:
        self.spec, self.name, self.cloud, self._others = spec, name, cloud, others
        self.written = pool = spec.pools[name]
        self.listed = listed = spec.listed.pools.get(name, PoolAlternatives())
        self.gpus: Sequence[Wanted] = listed.gpus or ((pool.gpus,) if pool.gpus else ())
        self.names = listed.machines or ((pool.machine,) if pool.machine else ())
        groups = dict.fromkeys(self._named() if self.names else self._by_gpus())
        if not groups and not (listed.gpus or listed.machines):
            groups = {(): None}
        markets = listed.capacities or (pool.capacity,)
        self.options = [Option(group, market) for group, market in product(groups, markets)]

    @property
    def _gpus_or_any(self) -> Sequence[Wanted | None]:
        return [*self.gpus] or [None]

    def _by_gpus(self) -> Iterator[tuple[Machine, ...]]:
        """Each family has capacity of its own, and its larger sizes only cost more."""
        catalog = self.cloud.catalog
        for wanted in self.gpus:
            families: dict[tuple[str, str | None], list[Machine]] = {}
            for machine in catalog.cheapest_first(with_gpus(catalog, wanted), catalog.main_region):
                families.setdefault((catalog.family(machine), machine.gpu), []).append(machine)
            yield from map(tuple, families.values())

    def _named(self) -> Iterator[tuple[Machine, ...]]:
        catalog = self.cloud.catalog
        for word in self.names:
            # An operator may call a flavor anything.
            if has_wildcard(word) and (catalog.machines() or self._others):
                found = catalog.cheapest_first(with_name(catalog, word), catalog.main_region)
                for wanted in self._gpus_or_any:
                    yield from ((m,) for m in found if not wanted or has_gpus(catalog, m, wanted))
            elif not any(other.catalog.find(word.lower()) for other in self._others):
                yield from ((machine,) for machine in self._chosen(word))

    def _chosen(self, name: str) -> Iterator[Machine]:
        """The cloud decides, since GPUs may be added to a machine, and a name may be new."""
        for wanted in self._gpus_or_any:
            plain = wanted if isinstance(wanted, Gpus) else None
            machine, findings = choose(self.spec, self.name, self.cloud, name, plain)
            fits = not isinstance(wanted, GpuPattern) or has_gpus(
                self.cloud.catalog, machine, wanted
            )
            if fits and not has_errors(findings):
                yield machine

    def sold_in(self, region: str) -> tuple[list[Pool], list[Refusal]]:
        pools: list[Pool] = []
        refusals: list[Refusal] = []
        for option in self.options:
            verdicts = [(one, self._refusal(one, option, region)) for one in option.machines]
            sold = next((machine for machine, refusal in verdicts if not refusal), None)
            if sold or not verdicts:
                pools.append(option.pool(self.written, sold, bool(self.gpus)))
            else:
                refusals += filter(None, [verdicts[0][1]])
        return pools, refusals

    def _refusal(self, machine: Machine, option: Option, region: str) -> Refusal | None:
        kind = option.capacity.kind
        if machine.capacity and kind not in machine.capacity:
            return Refusal(machine.name, NOT_SOLD.name, f"not sold as {kind}")
        if self.written.fabric == "required" and machine.known and not machine.fabric:
            return Refusal(machine.name, NO_FABRIC.name, "it has no fast network")
        if not self.cloud.catalog.sells(machine, region, self.spec.zone):
            return Refusal(machine.name, NOT_SOLD.name, "not sold there")
        return None

    def recorded(self, record: Record) -> Pool | None:
        """What the pool has, while the spec allows it, whatever today's catalog lists."""
        had, market = record.machine_of(self.name), record.capacity_of(self.name)
        markets = self.listed.capacities or (self.written.capacity,)
        capacity = next((one for one in markets if market in (one.reserved, one.kind)), None)
        if not had or not capacity:
            return None
        named = not self.names or any(matches(word, had.name) for word in self.names)
        fits = not self.gpus or any(has_gpus(self.cloud.catalog, had, one) for one in self.gpus)
        if not (named and fits):
            return None
        machine = had if self.names or self.gpus else None
        return Option((), capacity).pool(self.written, machine, bool(self.gpus))

    def wanted(self) -> str:
        return ", ".join(map(str, self.names or self.gpus))


def has_gpus(catalog: Catalog, machine: Machine, wanted: Wanted) -> bool:
    memory = wanted.memory if isinstance(wanted, GpuPattern) else 0
    named = any(matches(wanted.model, name) for name in catalog.gpu_names(machine))
    return named and machine.gpus == wanted.count and (machine.gpu_memory_gb or 0) >= memory


def with_gpus(catalog: Catalog, wanted: Wanted) -> list[Machine]:
    return [machine for machine in catalog.machines() if has_gpus(catalog, machine, wanted)]


def with_name(catalog: Catalog, pattern: str) -> list[Machine]:
    """Of those that come with their GPUs."""
    whole = (one for one in catalog.machines() if one.gpus and catalog.find(one.name) == one)
    return [machine for machine in whole if matches(pattern, machine.name)]


def choose(
    spec: Spec, pool: str, cloud: Cloud, machine: str | None, gpus: Gpus | None
) -> tuple[Machine, list[Diagnostic]]:
    own = spec.pools[pool].model_copy(update={"machine": machine, "gpus": gpus})
    keys = {"pools": {pool: own}, "region": cloud.catalog.main_region or spec.region}
    return cloud.machine(cloud.normalize(spec.model_copy(update=keys)), pool)


def typos(spec: Spec, clouds: Sequence[Cloud], known: Mapping[str, Cloud]) -> Iterator[Diagnostic]:
    """An entry that no cloud has would else be left out in silence."""
    if not all(cloud.catalog.machines() for cloud in clouds):
        return  # any name may be an operator's

    def every_cloud() -> Iterator[Cloud]:
        yield from clouds
        yield from (known[name] for name in known if known[name].catalog.machines())

    for pool, listed in spec.listed.pools.items():
        if pool not in spec.pools:
            continue
        for key, entries in (("gpus", listed.gpus), ("machine", listed.machines)):
            for index, entry in enumerate(entries):
                at: KeyPath = ("pools", pool, key, *([index] if len(entries) > 1 else []))
                if all(_fault(spec, at, cloud, entry) for cloud in every_cloud()):
                    yield from _fault(spec, at, clouds[0], entry)


def _fault(spec: Spec, at: KeyPath, cloud: Cloud, entry: Wanted | str) -> list[Diagnostic]:
    if isinstance(entry, GpuPattern):
        hint = "the count is for each node; `gpuyard gpus --all` lists the machines"
        missing = UNKNOWN_GPU.error(at, f"no machine has {entry}", hint)
        return [] if with_gpus(cloud.catalog, entry) else [missing]
    if isinstance(entry, str) and has_wildcard(entry):
        missing = UNKNOWN_MACHINE.error(at, f"no machine with GPUs matches {quoted(entry)}")
        return [] if with_name(cloud.catalog, entry) else [missing]
    machine, gpus = (entry, None) if isinstance(entry, str) else (None, entry)
    findings = choose(spec, str(at[1]), cloud, machine, gpus)[1]
    errors = (found for found in findings if found.severity == "error")
    return [Diagnostic("error", one.code, at, one.message, one.hint) for one in errors]
