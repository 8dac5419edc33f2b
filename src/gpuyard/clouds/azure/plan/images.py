"""Machine images: a Marketplace image's URN, or the resource id of one of the user's."""

import re

from gpuyard.catalog import Machine
from gpuyard.clouds.azure.plan.machines import has_gpu
from gpuyard.graph import Value
from gpuyard.planning.blueprint import Image

HPC = "microsoft-dsvm:ubuntu-hpc:2404:latest"
UBUNTU = "Canonical:ubuntu-24_04-lts:server:latest"
UBUNTU_ARM = "Canonical:ubuntu-24_04-lts:server-arm64:latest"
URN_FIELDS = ("publisher", "offer", "sku", "version")

_NAME = r"[\w.()-]+"
_URN = re.compile(r"[\w.-]+:[\w.-]+:[\w.-]+:(latest|\d+\.\d+\.\d+)", re.ASCII)
_VERSION = rf"(/versions/{_NAME})?"
_ID = re.compile(
    rf"/subscriptions/[0-9a-fA-F-]{{36}}/resourceGroups/{_NAME}/providers/Microsoft\.Compute/"
    rf"(images/{_NAME}|galleries/{_NAME}/images/{_NAME}{_VERSION})"
    rf"|/(communityGalleries|sharedGalleries)/{_NAME}/images/{_NAME}{_VERSION}"
)


def default(machine: Machine) -> str:
    if has_gpu(machine):
        return HPC
    return UBUNTU_ARM if machine.arch == "arm64" else UBUNTU


def is_urn(name: str) -> bool:
    return bool(_URN.fullmatch(name))


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def is_hpc(name: str) -> bool:
    return name.lower().startswith("microsoft-dsvm:ubuntu-hpc:")


def lineage(image: Image) -> str:
    """What a scale set cannot change of its image."""
    return ":".join(image.name.lower().split(":")[:2]) if is_urn(image.name) else "own"


def source(image: Image) -> dict[str, Value]:
    name = image.pinned or image.name
    if is_urn(name):
        return {"source_image_reference": dict(zip(URN_FIELDS, name.split(":"), strict=True))}
    return {"source_image_id": name}
