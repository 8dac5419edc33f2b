"""Writes a first spec, with comments, that passes `check`."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from gpuyard import clouds, compiler, files
from gpuyard.compiler import Compiled
from gpuyard.discovery import offers, templating
from gpuyard.discovery.schema import schema
from gpuyard.errors import GpuyardError
from gpuyard.spec import Nodes

SPEC_FILE = "cluster.yaml"
SCHEMA_FILE = "gpuyard.schema.json"
NAME = "my-cluster"
GPUS = "L4:1"


@dataclass(frozen=True)
class Starter:
    files: list[Path]
    """The spec, and the schema unless one was there."""
    compiled: Compiled


def init(
    path: str | os.PathLike[str] = SPEC_FILE,
    *,
    name: str = NAME,
    cloud: str | None = None,
    region: str | None = None,
    account: str | None = None,
    gpus: str | None = None,
    machine: str | None = None,
    nodes: int | str = 1,
    capacity: str | None = None,
    image: str | None = None,
) -> Starter:
    """What is left open is chosen from the catalog. No file is ever overwritten."""
    path = Path(path)
    refuse_to_overwrite(path)
    gpus = gpus and with_count(gpus)
    cloud = clouds.get(cloud.strip().lower()).name if cloud else cloud_for(gpus, machine, region)
    region = region or region_for(cloud, gpus, machine)
    if not gpus and not machine:
        gpus = gpus_for(cloud, region)
    text = templating.render(
        [f"{cloud}/starter.yaml.j2", "starter.yaml.j2"],
        _scalar,
        schema=SCHEMA_FILE,
        name=name,
        cloud=cloud,
        region=region,
        account=account,
        gpus=gpus,
        machine=machine,
        nodes=nodes,
        ranged=_is_range(nodes),
        capacity=capacity,
        image=image,
    )
    # The base loader leaves every value as text, as the spec's own does.
    compiler.check(YAML(typ="base", pure=True).load(text)).require()
    path.parent.mkdir(parents=True, exist_ok=True)
    wanted = {path: text, path.with_name(SCHEMA_FILE): files.as_json(schema())}
    written = [file for file, content in wanted.items() if _create(file, content)]
    if path not in written:
        refuse_to_overwrite(path)
    return Starter(written, compiler.check(path).require())


def refuse_to_overwrite(path: Path) -> None:
    if path.is_dir():
        raise GpuyardError(f"{path} is a folder", f"name a file, such as {path / SPEC_FILE}")
    if os.path.lexists(path) or path.name == SCHEMA_FILE:
        raise GpuyardError(f"{path} is taken, and init overwrites nothing", "name another file")


def with_count(gpus: str) -> str:
    """In a search a bare `A100` is any number of them, but in a spec it is one."""
    asked = offers.Wanted.read(gpus)
    return f"{asked.model}:{asked.count or 1}"


def cloud_for(gpus: str | None, machine: str | None, region: str | None) -> str:
    """The cloud that has the region or the machine, else the cheapest with these GPUs."""
    names = clouds.names()
    if region:
        having = [name for name in names if region.lower() in clouds.get(name).catalog.regions()]
    elif machine:
        having = [name for name in names if clouds.get(name).catalog.find(machine.lower())]
    else:
        having = [offer.cloud for offer in _on_demand_first(offers.gpus(gpus))] if gpus else []
    return (having or names)[0]


def region_for(cloud: str, gpus: str | None, machine: str | None) -> str | None:
    """The main region, unless it does not sell them. None where the catalog has none."""
    if not (main := clouds.get(cloud).catalog.main_region):
        return None
    found = _on_demand_first(sold_by(cloud, gpus, machine)) if gpus or machine else []
    return found[0].region if found and main not in found[0].regions else main


def sold_by(cloud: str, gpus: str | None, machine: str | None) -> list[offers.Offer]:
    found = offers.gpus(gpus, cloud=cloud)
    if machine and (named := clouds.get(cloud).catalog.find(machine.lower())):
        return [offer for offer in found if offer.machine.name == named.name]
    return [] if machine else found


def gpus_for(cloud: str, region: str | None) -> str | None:
    """`GPUS`, or in a region that lacks them its cheapest machine's."""
    regions = clouds.get(cloud).catalog.regions()
    if not regions:
        return None
    if not region or region.lower() not in regions or offers.gpus(GPUS, region=region):
        return GPUS
    found = [offer for offer in offers.gpus(region=region) if offer.machine.gpus]
    found.sort(key=lambda offer: (offer.machine.arch != "x86_64", offer.machine.gpus))
    machines = [offer.machine for offer in _on_demand_first(found)]
    return f"{machines[0].gpu}:{machines[0].gpus}" if machines else GPUS


def _on_demand_first(found: Sequence[offers.Offer]) -> list[offers.Offer]:
    """And last those that need an image of the user's."""
    return sorted(found, key=lambda o: (bool(o.image_lacks), "on-demand" not in o.machine.capacity))


def _is_range(nodes: int | str) -> bool:
    """What is neither a range nor a count is left for `check` to explain."""
    try:
        return not Nodes.model_validate(str(nodes)).fixed
    except ValueError:
        return False


def _scalar(value: Any) -> str:
    """Quoted, unless every YAML reader takes it for what it is."""
    word = str(value)
    plain = re.fullmatch(r"[A-Za-z][\w.-]*(:[0-9]+)?|[1-9][0-9]{0,8}", word, re.ASCII)
    special = word.lower() in ("true", "false", "null", "yes", "no", "on", "off", "y", "n")
    return word if plain and not special else json.dumps(word)


def _create(path: Path, text: str) -> bool:
    """False if the file exists."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
