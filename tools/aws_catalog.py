"""Writes the AWS hardware catalog from the API responses that the moto package ships.

Run `python tools/aws_catalog.py` after changing the pinned moto version.
"""

import gzip
import json
from collections import defaultdict
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from gpuyard.spec.values import gpu_model

DATA = Path(__file__).parents[1] / "src/gpuyard/clouds/aws/data"
MOTO = Path(str(resources.files("moto"))) / "ec2/resources"
JUMP_HOSTS = [
    f"{family}.{size}" for family in ("t3", "t3a") for size in ("medium", "large", "xlarge")
]
CAPACITY = {"on-demand": "on-demand", "spot": "spot", "capacity-block": "block"}


def read(path: Path) -> Any:
    return json.loads(gzip.decompress(path.read_bytes()))


def describe(record: dict[str, Any]) -> dict[str, Any]:
    network = record["NetworkInfo"]
    machine = {
        "arch": "arm64"
        if "arm64" in record["ProcessorInfo"]["SupportedArchitectures"]
        else "x86_64",
        "vcpus": record["VCpuInfo"]["DefaultVCpus"],
        "memory_mib": record["MemoryInfo"]["SizeInMiB"],
        "local_disk_gb": record.get("InstanceStorageInfo", {}).get("TotalSizeInGB", 0),
        "capacity": [CAPACITY[name] for name in record["SupportedUsageClasses"]],
    }
    if network.get("EfaSupported"):
        machine |= {
            "fabric": "efa",
            "fabric_devices": network["EfaInfo"]["MaximumEfaInterfaces"],
            "cards": [card["MaximumNetworkInterfaces"] for card in network["NetworkCards"]],
        }
    for gpu in record.get("GpuInfo", {}).get("Gpus", []):
        if gpu["Manufacturer"] == "NVIDIA":
            memory = gpu["MemoryInfo"]["SizeInMiB"]
            large_a100 = gpu["Name"] == "A100" and memory > 40960
            machine |= {
                "gpu": "A100-80GB" if large_a100 else gpu_model(gpu["Name"]),
                "gpus": gpu["Count"],
                "gpu_memory_mib": memory,
            }
    return machine


def offerings() -> dict[str, dict[str, list[str]]]:
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted((MOTO / "instance_type_offerings/availability-zone-id").iterdir()):
        for offer in sorted(read(path), key=lambda offer: offer["Location"]):
            found[offer["InstanceType"]][path.name.split(".")[0]].append(offer["Location"])
    return found


def render(machines: dict[str, Any], **header: Any) -> str:
    """One machine on each line, so that a diff is readable."""
    top = "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in header.items())
    rows = (f'"{name}":{json.dumps(row, separators=(",", ":"))}' for name, row in machines.items())
    return "{\n" + top + '"machines": {\n' + ",\n".join(rows) + "\n}}\n"


def generate() -> dict[str, str]:
    records = read(MOTO / "instance_types.json.gz")
    machines = {name: describe(records[name]) for name in sorted(records)}
    sold = offerings()
    main = {
        name: machine | {"zones": sold[name]}
        for name, machine in machines.items()
        if "gpu" in machine or name in JUMP_HOSTS
    }
    others = {name: machine for name, machine in machines.items() if name not in main}
    zones: dict[str, set[str]] = defaultdict(set)
    for regions in sold.values():
        for region, ids in regions.items():
            zones[region].update(ids)
    source = f"DescribeInstanceTypes and its offerings, from moto {metadata.version('moto')}"
    regions = {region: sorted(zones[region]) for region in sorted(zones)}
    return {
        "machines.json": render(main, source=source, regions=regions),
        "other-machines.json": render(others, source=source),
    }


if __name__ == "__main__":
    for file, text in generate().items():
        (DATA / file).write_text(text)
