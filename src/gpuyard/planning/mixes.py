"""The machines of a mixed group, which are recorded as a pool's own machine is."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from gpuyard.catalog import Machine
from gpuyard.diagnostics import Diagnostic, has_errors
from gpuyard.planning.machines import Chosen
from gpuyard.planning.record import Choices, Record
from gpuyard.provider.cloud import Cloud
from gpuyard.spec import Gpus, Spec


def plan(
    spec: Spec, pool: str, first: Machine, cloud: Cloud, choices: Choices
) -> tuple[tuple[Machine, ...], list[Diagnostic]]:
    """All that the pool's group may launch, the preferred first. Empty if it is not mixed."""
    wanted = spec.pools[pool]
    written = dict.fromkeys(map(str.lower, wanted.mix.machines))
    names = [name for name in written if name != first.name]
    # The applied spec has no lists, and must give the same record.
    key, inputs = f"pools.{pool}.lists", [first.name, *names]
    if lists := wanted.lists or (choices.holds(key, inputs) and choices.previous(key)):
        choices.set(key, inputs, lists)
    if not (names or wanted.mix.on_demand):
        return (), []
    findings: list[Diagnostic] = []

    def find(name: str, gpus: Gpus | None) -> Chosen:
        own = wanted.model_copy(update={"machine": name, "gpus": gpus})
        return cloud.machine(spec.model_copy(update={"pools": {pool: own}}), pool)

    def named() -> Iterator[Machine]:
        for name in names:
            machine, found = find(name, None)
            # Where GPUs are added to a machine, its name does not tell them.
            if first.gpu and first.gpus and not (machine.gpu or found):
                added, faults = find(name, Gpus(first.gpu, first.gpus))
                machine = machine if faults else added
            findings.extend(replace(one, at=("pools", pool, "mix", "machines")) for one in found)
            if not has_errors(found):
                yield machine

    others = choices.keep(_key(pool), [names, first.accelerators], lambda: [*map(asdict, named())])
    return (first, *map(Machine.from_json, others)), findings


def recorded_lists(record: Record, pool: str) -> object:
    return Choices(record.choices).previous(f"pools.{pool}.lists")


def recorded_machines(record: Record, pool: str) -> list[str]:
    """Empty for a pool that has yet to be placed."""
    first, others = record.machine_of(pool), Choices(record.choices).previous(_key(pool)) or ()
    return [first.name, *(one["name"] for one in others)] if first else []


def _key(pool: str) -> str:
    return f"pools.{pool}.mixed"
