"""The sizes and regions. They are written apart from gpuyard's catalog, so one checks the other."""

import re
from dataclasses import dataclass

from gpuyard.sandbox.azure.api import invalid

WITHOUT_ZONES = (
    "australiacentral",
    "australiasoutheast",
    "canadaeast",
    "northcentralus",
    "ukwest",
    "westcentralus",
    "westus",
)


@dataclass(frozen=True)
class Size:
    name: str
    family: str
    """Its quota's name. Azure's own vary in case, and some have spaces."""
    gpu: str | None = None
    gpu_gib: int = 0
    gpus: float = 0

    @property
    def cores(self) -> int:
        return int(re.findall(r"\d+", self.name)[0])

    @property
    def reservable(self) -> bool:
        return not self.name.startswith("Standard_ND")


def _family(
    family: str, pattern: str, gpu: str | None, gib: int, counts: dict[str, float]
) -> list[Size]:
    return [
        Size(f"Standard_{pattern.format(n)}", family, gpu, gib, gpus) for n, gpus in counts.items()
    ]


def _plain(family: str, pattern: str, *cores: int) -> list[Size]:
    return _family(family, pattern, None, 0, dict.fromkeys(map(str, cores), 0))


_RTX = {"24l": 0.25, "36l": 0.25, "36": 0.25, "72l": 0.5, "72": 0.5, "144l": 1, "144": 1}
_A10 = {"6ad": 1 / 6, "12ad": 1 / 3, "18ad": 0.5, "36ad": 1, "36adm": 1, "72ad": 2}
_ALL = [
    *_family(
        "Standard NCASv3_T4 Family", "NC{}as_T4_v3", "T4", 16, {"4": 1, "8": 1, "16": 1, "64": 4}
    ),
    *_family(
        "StandardNCADSA100v4Family", "NC{}ads_A100_v4", "A100", 80, {"24": 1, "48": 2, "96": 4}
    ),
    *_family("StandardNCadsH100v5Family", "NC{}s_H100_v5", "H100", 94, {"40ad": 1, "80adi": 2}),
    *_family("StandardNVADSA10v5Family", "NV{}s_A10_v5", "A10", 24, _A10),
    *_family(
        "StandardNCdsRTXPRO6000BSEv6XLFamily",
        "NC{}ds_xl_RTXPRO6000BSE_v6",
        "RTX PRO 6000",
        96,
        _RTX | {"288l": 2, "288": 2},
    ),
    Size("Standard_ND96asr_v4", "Standard NDASv4_A100 Family", "A100", 40, 8),
    Size("Standard_ND96amsr_A100_v4", "standard NDAMSv4_A100Family", "A100", 80, 8),
    Size("Standard_ND96isr_H100_v5", "standardNDSH100v5Family", "H100", 80, 8),
    Size("Standard_ND96isr_H200_v5", "standardNDISRH200V5Family", "H200", 141, 8),
    Size("Standard_ND128isr_NDR_GB200_v6", "standardNDISRGB200V6NDRFamily", "GB200", 192, 4),
    Size("Standard_ND128isr_GB300_v6", "standardNDISRGB300V6Family", "GB300", 288, 4),
    *_plain("standardBSFamily", "B{}s", 1, 2),
    *_plain("standardBasv2Family", "B{}ats_v2", 2),
    *_plain("standardBasv2Family", "B{}als_v2", 2, 4, 8, 16, 32),
    *_plain("standardBasv2Family", "B{}as_v2", 2, 4, 8, 16, 32),
    *_plain("standardBsv2Family", "B{}s_v2", 2, 4, 8, 16, 32),
    *_plain("standardDSv5Family", "D{}s_v5", 2, 4, 8, 16, 32, 48, 64, 96),
    *_plain("standardDASv5Family", "D{}as_v5", 2, 4, 8, 16, 32, 48, 64, 96),
    *_plain("standardDADSv5Family", "D{}ads_v5", 2, 4, 8, 16, 32, 48, 64, 96),
]
SIZES = {size.name.lower(): size for size in _ALL}


def named(name: str) -> Size:
    if size := SIZES.get(name.lower()):
        return size
    # Azure has a thousand sizes without a GPU, whose names say enough.
    if found := re.fullmatch(r"(?i)Standard_([ABDEFHLM][A-Z]?)\d+([a-z]*)(?:_(v\d))?", name):
        return Size(name, f"standard{found[1]}{found[2].upper()}{found[3] or ''}Family")
    raise invalid(f"The value {name} provided for the VM size is not valid.")


def zones_of(region: str) -> list[str]:
    return [] if region in WITHOUT_ZONES else ["1", "2", "3"]


def place(region: str, zone: str | None) -> str:
    """A zone's name in the sandbox's conditions."""
    return f"{region}-{zone}" if zone else region
