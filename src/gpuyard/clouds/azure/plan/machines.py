"""Finds the size that a pool asks for."""

import re
from dataclasses import replace

from gpuyard.catalog import Machine
from gpuyard.clouds.azure.catalog import CATALOG, PREFIX, key_of
from gpuyard.diagnostics import Diagnostic, KeyPath, listed, nearest, quoted
from gpuyard.planning import machines
from gpuyard.planning.machines import RETIRED_MACHINE, UNKNOWN_MACHINE, Chosen
from gpuyard.spec import Gpus, Pool, Spec

RETIRED_GPUS = ("K80", "M60", "P40", "P100", "V100")
# Azure's APIs still list and price some of these.
RETIRED_SIZES = {
    r"nc\d+r?s_v3": "the NCv3 series on 2025-09-30",
    r"nv\d+s_v3": "the NVv3 series on 2026-09-30",
    r"nv\d+as_v4": "the NVv4 series on 2026-09-30",
    r"nc\d+r?(_promo)?": "the first NC series",
    r"nc\d+r?s_v2": "the NCv2 series",
    r"nd\d+r?s": "the first ND series",
    r"nv\d+(_promo)?": "the first NV series",
    r"nv\d+s_v2": "the NVv2 series",
}
REPLACEMENTS = ("NC4as_T4_v3", "NC24ads_A100_v4")
_SIZE = re.compile(r"(?P<series>[a-z]{1,3})\d+(-\d+)?(?P<features>[a-z]*)(_[a-z0-9]+)*")


def canonical(name: str) -> str:
    """As Azure writes it. A size that the catalog lacks keeps its letter case."""
    if machine := CATALOG.find(name):
        return machine.name
    return PREFIX + name[len(name) - len(key_of(name)) :]


def normalized(pool: Pool, written: Pool) -> Pool:
    """`written` is from before the machine's name was lowered."""
    keys: dict[str, object] = {"machine": canonical(written.machine)} if written.machine else {}
    if gpus := pool.gpus:
        named = (one for one in CATALOG.machines() if gpus.model in CATALOG.gpu_names(one))
        if same := next((one for one in named if one.gpus == gpus.count), None):
            keys["gpus"] = Gpus(same.gpu or "", same.gpus)
    return pool.model_copy(update=keys)


def choose(spec: Spec, pool: str) -> Chosen:
    name, gpus = spec.pools[pool].machine, spec.pools[pool].gpus
    if name is None:
        assert gpus
        if gpus.model in RETIRED_GPUS:
            at = ("pools", pool, "gpus")
            return machines.unresolved(None, _retired(spec, at, f"its sizes with {gpus}"))
        return machines.cheapest(spec, pool, gpus, CATALOG)
    if machine := CATALOG.find(name):
        return machines.agreeing(spec, pool, machine)
    # For a size that the catalog lacks, `gpus` is all that is known of its hardware.
    other = replace(named(name), gpu=gpus.model if gpus else None, gpus=gpus.count if gpus else 0)
    return other, [not_in_catalog(spec, ("pools", pool, "machine"), name)]


def named(name: str) -> Machine:
    """A `p` among a size's letters stands for an Arm processor."""
    found = _SIZE.fullmatch(key_of(name))
    arch = "arm64" if found and "p" in found["features"] else "x86_64"
    return CATALOG.find(name) or Machine(canonical(name), arch, known=False)


def has_gpu(machine: Machine) -> bool:
    return bool(machine.gpu) or key_of(machine.name).startswith(("nc", "nd", "nv"))


def series(machine: Machine) -> str:
    """The name less its vCPUs, and less the letters for isolation and for the amount of memory.

    It is read from the name, so that a catalog which learns a size changes nothing that runs.
    """
    key = key_of(machine.name)
    if not (found := _SIZE.fullmatch(key)):
        return key
    return found["series"] + re.sub("[ilmt]", "", found["features"]) + key[found.end("features") :]


def accelerated(machine: Machine) -> bool:
    """Whether it gets accelerated networking, which older sizes may lack. Also by the name."""
    generation = re.search(r"_v(\d+)$", key_of(machine.name))
    return has_gpu(machine) or bool(generation and int(generation[1]) >= 5)


def interchangeable(old: Machine, new: Machine) -> bool:
    """Series differ in their disk controller and temporary disk, which a VM cannot change."""
    return series(old) == series(new)


def not_in_catalog(spec: Spec, at: KeyPath, name: str) -> Diagnostic:
    key = key_of(name)
    for pattern, what in RETIRED_SIZES.items():
        if re.fullmatch(pattern, key):
            return _retired(spec, at, what)
    known = {key_of(one.name): one.name for one in (*CATALOG.machines(), *CATALOG.cpu_machines())}
    near = known.get(nearest(key, known) or "")
    hint = f"did you mean {near}?" if near else None
    if not _SIZE.fullmatch(key):
        hint = hint or "`gpuyard gpus --cloud azure` lists those with GPUs"
        return UNKNOWN_MACHINE.error(at, f"Azure has no size {quoted(name)}", hint)
    built = f"If it exists, it is built as {named(name).arch} with no InfiniBand, and has no price"
    hint = f"{hint} {built}" if hint and has_gpu(named(name)) else built
    return UNKNOWN_MACHINE.warning(at, f"the catalog does not know {name}", hint)


def _retired(spec: Spec, at: KeyPath, what: str) -> Diagnostic:
    offers = (CATALOG.offer(named(name), spec.region) for name in REPLACEMENTS)
    return RETIRED_MACHINE.error(at, f"Azure has retired {what}", f"try {listed(offers, 'or')}")
