"""Asking a cloud whether machines can be had, before anything is built around them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from gpuyard.provider.inventory import Leftovers

if TYPE_CHECKING:
    from gpuyard.planning.blueprint import Blueprint, PoolPlan


class Outlook(Enum):
    ROOM = auto()
    FULL = auto()
    """The cloud has refused these very machines, so nothing is built."""
    DOUBTFUL = auto()
    """The cloud expects a shortage, and may be wrong. The candidate is built after the others."""
    UNKNOWN = auto()
    """Only a launch can tell."""


@dataclass(frozen=True)
class Answer:
    outlook: Outlook
    why: str = ""
    """For all but `ROOM`, in a few words: `spot placement score 2 of 10`."""


def can_probe(pool: PoolPlan) -> bool:
    """The user's own subnets hide the zone, and reserved or queued capacity is not on sale.

    A probe asks for one machine, and a mixed group may take any of several.
    """
    on_sale = pool.spec.capacity.kind in ("on-demand", "spot") and not pool.mix
    return bool(on_sale and pool.zones and pool.nodes.start and not pool.is_controller)


class Probes(ABC):
    """For an `Account` that can tell."""

    @abstractmethod
    def probe(self, blueprint: Blueprint, pool: PoolPlan, zone: str, count: int) -> Answer:
        """Whether `zone` has `count` of the pool's machines now, in its market.

        What it makes carries the cluster's id, ends by itself, and is given back before it returns.
        A call that is denied or fails gives `UNKNOWN`. It raises only if it cannot give that back.
        """

    @abstractmethod
    def left_by_probes(self, cluster_id: str) -> Leftovers:
        """The part of `leftovers` that a probe can make. It is asked after each miss."""
