"""What planning an operation gives."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from gpuyard.cluster.plan import Plan

T = TypeVar("T")


class Planned(ABC, Generic[T]):
    """Nothing in the cloud has changed yet. The store stays locked from planning to `apply`."""

    plan: Plan

    @abstractmethod
    def apply(self) -> T:
        """Do what `plan` says."""
