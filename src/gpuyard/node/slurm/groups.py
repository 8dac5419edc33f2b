"""What the controller needs of a cloud. Each `clouds/NAME/slurm.py` has a subclass, `Group`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Member(NamedTuple):
    id: str
    """The cloud's own, as `status` shows it."""
    address: str | None
    """The private one. None until the machine runs."""
    dead: bool = False
    """It is stopped, or was taken back, and the group will not bring it back by itself."""


class Listing(NamedTuple):
    size: int
    """How many machines the group is trying to have."""
    members: list[Member]
    """Those that exist, and are not on their way out. One that is only asked for is none."""


class CloudGroup(ABC):
    """A pool's group, with the controller's own identity. Each method raises `OSError`."""

    heals = True
    """Whether it replaces a member that is gone or never came. If not, `grow` does."""
    list_seconds = 0
    """The least time between routine listings, where the cloud limits their rate."""

    def __init__(self, config: Mapping[str, Any], target: Mapping[str, Any]) -> None:
        """`config` is what the agent's `Api` takes, and `target` is from the settings."""
        self.config, self.target = config, target

    @staticmethod
    def has_notice() -> bool:
        """On a node: whether the cloud has said that it will take this machine back."""
        return False

    @abstractmethod
    def listing(self) -> Listing: ...

    @abstractmethod
    def grow(self, size: int) -> None: ...

    @abstractmethod
    def give_up(self, least: int) -> None:
        """Stop asking for machines that have not come, but keep the size at `least` or more.

        It never ends a member.
        """

    @abstractmethod
    def remove(self, ids: Sequence[str]) -> None:
        """End these members, and lower the size by as many. It does not wait."""

    @abstractmethod
    def replace(self, ids: Sequence[str]) -> None:
        """End these members, and keep the size. Their successors have other ids."""

    @abstractmethod
    def failure(self, since: float) -> str | None:
        """The cloud's words for the latest launch that failed after this Unix time."""
