"""Machines, zones and prices: the data, and the questions that every cloud's data answers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date
from pathlib import Path
from typing import Any, Self

from gpuyard.catalog import refreshed
from gpuyard.catalog.refreshed import Refreshed


@dataclass(frozen=True)
class Machine:
    name: str
    arch: str = "x86_64"
    vcpus: int = 0
    memory_mib: int = 0
    gpu: str | None = None
    gpus: int = 0
    """With a `gpu`, zero means a slice of one."""
    gpu_memory_mib: int = 0
    local_disk_gb: int = 0
    fabric: str | None = None
    fabric_devices: int = 0
    cards: tuple[int, ...] = ()
    """How many interfaces each network card holds."""
    capacity: tuple[str, ...] = ()
    """The ways to buy it, as in `Capacity.kind`."""
    known: bool = True
    """False where there is only a name, so that rules about the hardware cannot be applied."""

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in row.items()
            if key in _MACHINE_FIELDS
        }
        return cls(**values)

    @property
    def gpu_memory_gb(self) -> int | None:
        """As on the data sheet: an L4's 22,888 MiB are 24 GB, and an H100's 81,920 are 80."""
        mib = self.gpu_memory_mib
        decimal = mib * 2**20 / 1e9
        exact = mib % 1024 and abs(decimal - round(decimal)) < 0.01
        return round(decimal if exact else mib / 1024) or None

    @property
    def accelerators(self) -> str:
        if not self.gpu:
            return "no GPU" if self.known else "GPUs unknown"
        return f"{self.gpus} x {self.gpu}" if self.gpus else f"a slice of an {self.gpu}"


_MACHINE_FIELDS = {field.name for field in fields(Machine)}


@dataclass(frozen=True)
class Price:
    hourly: float | None
    """USD. None is unknown, which is never the same as free."""
    basis: str
    """Where the figure comes from, with its date."""
    dated: date | None = None
    """Set for a machine's price, which `catalog refresh` can renew."""
    market: str = "on-demand"
    """What the figure is the price of. An on-demand price may be given for a spot price."""
    borrowed: bool = False
    """Whether it is another region's."""


class Catalog(ABC):
    main_region = ""
    """The one whose prices stand for the cloud's, when no region is named."""
    feed = ""
    """The cloud's name in the price feed, if it is in it."""
    feed_is_optional = False
    """Whether a user's copy of the feed may lack it, as those made for an earlier release do."""
    zones_are_a_guess = False
    """Whether each account numbers the zones in its own way, so that only a region is certain."""
    no_zone: str | None = None
    """The `zone` that asks for none, where a region with zones allows that."""

    @abstractmethod
    def machines(self) -> Sequence[Machine]:
        """Every machine with an NVIDIA GPU."""

    @abstractmethod
    def find(self, name: str) -> Machine | None:
        """The machine of that name, with or without a GPU."""

    @abstractmethod
    def regions(self) -> Mapping[str, Sequence[str]]:
        """The zones of each region."""

    @abstractmethod
    def zones(self, machine: Machine, region: str) -> Sequence[str] | None:
        """The zones of `region` that sell `machine`. None where the data does not say."""

    @abstractmethod
    def price(self, machine: Machine, region: str, capacity: str = "on-demand") -> Price: ...

    def refreshed(self) -> Refreshed | None:
        return refreshed.current(self.feed) if self.feed else None

    def fed_price(
        self, prices: Refreshed, machine: Machine, region: str, market: str
    ) -> Price | None:
        """The machine's price by the feed, where that has one that can be trusted."""
        return None

    def gpu_names(self, machine: Machine) -> Sequence[str]:
        """What `gpus:` may call this machine's GPU, the most exact name first."""
        return [machine.gpu] if machine.gpu else []

    def family(self, machine: Machine) -> str:
        """What the sizes that run on the same hardware have in common."""
        return machine.name

    def image_lacks(self, machine: Machine) -> str | None:
        """What it needs that the default image does not have."""
        return None

    def usable(self) -> Sequence[Machine]:
        """Those of `machines` that gpuyard may pick unasked."""
        return [machine for machine in self.machines() if not self.image_lacks(machine)]

    def short_name(self, machine: Machine) -> str:
        """For a narrow table. `find` takes it too."""
        return machine.name

    def ends(self, machine: Machine) -> date | None:
        """The day that the cloud has named for withdrawing it."""
        return None

    def sells(self, machine: Machine, region: str, zones: Sequence[str] = ()) -> bool:
        """False only where the data says that none of `zones`, or else no zone, sells it."""
        return self.lists(machine, region, () if self.zones_are_a_guess else zones)

    def lists(self, machine: Machine, region: str, zones: Sequence[str]) -> bool:
        """The same, with a guess taken at its word: for choosing a zone, not for refusing one."""
        sold = self.zones(machine, region)
        if sold is None:
            return True
        listed = self.regions().get(region, ())
        return bool(sold) and (not zones or any(z in sold or z not in listed for z in zones))

    def sold_in(self, machine: Machine) -> list[str]:
        """The regions that the data names for it. Some have no zones."""
        return [
            region
            for region, zones in self.regions().items()
            if (self.zones(machine, region) if zones else self.sells(machine, region))
        ]

    def cheapest_first(
        self, machines: Sequence[Machine], region: str, capacity: str = "on-demand"
    ) -> list[Machine]:
        def order(machine: Machine) -> tuple[float, int, str]:
            hourly = self.price(machine, region, capacity).hourly
            hourly = self.price(machine, region).hourly if hourly is None else hourly
            return float("inf") if hourly is None else hourly, machine.vcpus, machine.name

        return sorted(machines, key=order)

    def offer(self, machine: Machine, region: str) -> str:
        """A machine as a hint names it: `g5.2xlarge (1 x A10G, $1.21/h)`."""
        hourly = self.price(machine, region).hourly
        price = "price unknown" if hourly is None else f"${hourly:.2f}/h"
        return f"{machine.name} ({machine.accelerators}, {price})"


def data(beside: str, name: str) -> Any:
    """A file of the `data` folder that lies beside the module file `beside`."""
    return json.loads((Path(beside).parent / "data" / f"{name}.json").read_bytes())
