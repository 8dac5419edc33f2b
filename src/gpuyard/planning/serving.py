"""The choices of a serving pool: its machine, its disk, and how the server is to run."""

import math
import posixpath
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from gpuyard.catalog import Catalog, Machine
from gpuyard.diagnostics import Code, listed
from gpuyard.node.server import AUTO_CONTEXT, VLLM_IMAGE, Server
from gpuyard.planning import machines, vllm_flags
from gpuyard.planning.blueprint import ServePlan
from gpuyard.planning.machines import Chosen
from gpuyard.planning.record import Choices, Record
from gpuyard.sizing import gpus, serving
from gpuyard.sizing.gpus import GIB
from gpuyard.sizing.serving import Fit, Load
from gpuyard.sizing.shape import Shape
from gpuyard.spec import Pool, Serve, Spec
from gpuyard.spec.serve_values import is_address, is_hub_id

MODEL_TOO_LARGE = Code("model-too-large", "The GPUs cannot hold the model and its context.")

# Guesses, not measurements: the system with vLLM's image; booting, pulling and compiling; and
# a slow download.
SYSTEM_GIB = 100
START_SECONDS = 900
BYTES_A_SECOND = 100e6
UNKNOWN_SIZE_SECONDS = 3600


def recorded_shape(record: Record, pool: str, serve: Serve) -> Shape | None:
    """What was found before, so that a cluster never depends on the hub again."""
    choices, key = Choices(record.choices), f"pools.{pool}.model"
    if not choices.holds(key, [serve.model, serve.revision]):
        return None
    return _shapes().validate_python(choices.previous(key))


@cache
def _shapes() -> TypeAdapter[Shape]:
    return TypeAdapter(Shape)


def demands(serve: Serve) -> list[object]:
    """The keys that a choice of machine rests on."""
    keys = ("model", "revision", "context", "concurrency", "dtype", "tensor_parallel")
    return [getattr(serve, key) for key in keys]


def load_of(pool: Pool, shape: Shape) -> Load:
    serve = pool.serve
    assert serve
    load = serving.load_of(shape, serve.context, serve.concurrency, serve.dtype)
    return replace(load, engine=vllm_flags.engine_of(pool))


def stages(serve: Serve) -> int:
    """Of a pipeline that `args` ask for. Each takes `tensor_parallel` GPUs."""
    return vllm_flags.count(serve.args, "--pipeline-parallel-size", "-pp") or 1


def cheapest(
    spec: Spec, pool: str, shape: Shape | None, catalog: Catalog, zones: Sequence[str]
) -> Chosen:
    """The cheapest machine that holds the model. `zones` are where the pool runs, if it does."""
    wanted = spec.pools[pool]
    assert wanted.serve
    if not shape:  # a check says why
        return machines.unresolved(None)
    load, split = load_of(wanted, shape), wanted.serve.tensor_parallel
    if split and serving.obstacle(shape, split):  # a check says so
        return machines.unresolved(None)
    fitting = serving.fitting(load, catalog.usable(), split)
    if not fitting:
        message = f"no one machine holds {describe(wanted.serve, load)}"
        remedies = ["a quantised checkpoint", "a shorter context"]
        remedies += ["leaving out tensor_parallel"] if split else []
        at = ("pools", pool, "serve", "model")
        error = MODEL_TOO_LARGE.error(at, message, f"try {listed(remedies, 'or')}")
        return machines.unresolved(None, error)
    # In other zones the group would be made anew, and could not roll.
    sold = machines.suitable(spec, pool, [found.machine for found in fitting], catalog, zones)
    safe = [found.machine for found in fitting if found.machine in sold and not found.marginal]
    return machines.best(spec, pool, safe or sold, catalog, zones), []


def describe(serve: Serve, load: Load) -> str:
    many = f"{load.concurrency:,} x " if load.concurrency > 1 else ""
    weights = f"{load.weights / GIB:,.0f} GiB of weights"
    return f"{serve.model} ({weights}) with {many}{load.context:,} tokens"


def disk_needed(shape: Shape | None, machine: Machine) -> int:
    """GiB of boot disk. Weights are downloaded to the local disks, where there are any."""
    if not shape or shape.local or machine.local_disk_gb:
        return 0
    return SYSTEM_GIB + math.ceil(serving.download(shape) / GIB)


def with_disk(pool: Pool, size: int) -> Pool:
    """An ephemeral disk has its flavor's size, whatever is needed."""
    disk = pool.disk if pool.disk.ephemeral else pool.disk.model_copy(update={"size": size})
    return pool.model_copy(update={"disk": disk})


def plan(
    spec: Spec, pool: str, shape: Shape | None, machine: Machine, choices: Choices, boot: int
) -> ServePlan:
    wanted = spec.pools[pool]
    serve = wanted.serve
    assert serve
    if shape:
        choices.set(f"pools.{pool}.model", [serve.model, serve.revision], asdict(shape))
    key, inputs = f"pools.{pool}.server", [*demands(serve), machine.name, machine.accelerators]
    inputs += [wanted.disk.given("size") and wanted.disk.size, bool(serve.command)]
    chosen = choices.keep(key, inputs, lambda: _settings(wanted, shape, machine))
    fit = None
    if shape and machine.gpus and gpus.memory(machine) and stages(serve) == 1:
        fit = Fit(load_of(wanted, shape), machine, chosen["tensor_parallel"])
    flags = _flags(wanted, pool, shape, fit, choices, boot)
    local = not (is_hub_id(serve.model) or is_address(serve.model)) or bool(shape and shape.local)
    server = Server(
        model=_node_path(serve.model, spec.access.user) if local else serve.model,
        name=serve.name or serve.model,
        health=serve.health,
        startup=serve.startup or chosen["startup"],
        command=serve.command,
        image=vllm_flags.own_image(wanted) or chosen["image"],
        tensor_parallel=chosen["tensor_parallel"],
        copies=max(1, machine.gpus // (chosen["tensor_parallel"] * stages(serve))),
        split_by_expert=chosen["split_by_expert"],
        context=serve.context,
        dtype=serve.dtype,
        revision=serve.revision,
        arguments=vllm_flags.arguments(serve, flags),
        older=vllm_flags.older(wanted, boot),
    )
    if fit and not server.context and not server.takes(AUTO_CONTEXT):
        sizes = [*inputs, server.image, serve.args]
        longest = choices.keep(f"pools.{pool}.context", sizes, lambda: _longest(fit))
        server = replace(server, context=longest)
    room = fit.room * server.copies if fit else None
    return ServePlan(serve, shape, server, room, chosen["disk"], settled=choices.holds(key, inputs))


def _longest(fit: Fit) -> int:
    """The context for a vLLM that cannot find the longest by itself, and would try the model's."""
    alone = replace(fit.load, context=fit.load.shape.context, concurrency=1, engine=fit.engine)
    return max(fit.load.context, replace(fit, load=alone).longest(fit.margin))


def _flags(
    pool: Pool, name: str, shape: Shape | None, fit: Fit | None, choices: Choices, boot: int
) -> vllm_flags.Defaults:
    """Kept, so that a newer gpuyard's defaults roll nothing. An upgrade chooses them again."""
    serve = pool.serve
    assert serve
    inputs = [serve.model, serve.revision, vllm_flags.own_image(pool), bool(serve.command), boot]
    key = f"pools.{name}.flags"
    flags = choices.keep(key, inputs, lambda: vllm_flags.defaults(pool, shape, boot))
    if not (flags and fit and fit.load.state_block(1)):
        return flags
    sizes = [*inputs, serve.dtype, serve.args, serve.concurrency]
    sizes += [fit.machine.name, fit.tensor_parallel]
    fewer = choices.keep(f"pools.{name}.sequences", sizes, lambda: fit.engine.sequences)
    return {**flags, "sequences": fewer}


def _settings(pool: Pool, shape: Shape | None, machine: Machine) -> dict[str, Any]:
    """What a newer gpuyard might choose otherwise, and so would roll every node for."""
    serve = pool.serve
    assert serve
    split, startup, by_expert = (
        serve.tensor_parallel or machine.gpus or 1,
        UNKNOWN_SIZE_SECONDS,
        False,
    )
    if shape:
        fit = serving.fit(load_of(pool, shape), machine, serve.tensor_parallel)
        split, by_expert = fit.tensor_parallel, fit.by_expert
        startup = START_SECONDS + 60 * math.ceil(serving.download(shape) / BYTES_A_SECOND / 60)
    return {
        "image": VLLM_IMAGE,
        "tensor_parallel": split,
        "split_by_expert": by_expert,
        "startup": startup,
        "disk": disk_needed(shape, machine),
    }


def _node_path(model: str, user: str) -> str:
    """On a node, a relative path starts from the login user's home."""
    folder = posixpath.dirname(model) if model.endswith(".json") else model
    home = "/root" if user == "root" else f"/home/{user}"
    return posixpath.normpath(posixpath.join(home, folder.removeprefix("~/")))
