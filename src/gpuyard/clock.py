"""Time: today's date for the catalog, and the clock by which operations wait."""

import math
import os
import time
from collections.abc import Iterator
from datetime import UTC, date, datetime

from gpuyard.diagnostics import quoted
from gpuyard.errors import GpuyardError


def today() -> date:
    """`GPUYARD_TODAY` names another day, to look ahead or to get the same result every day."""
    if not (given := os.environ.get("GPUYARD_TODAY", "").strip()):
        return date.today()
    try:
        return date.fromisoformat(given)
    except ValueError:
        message = f"GPUYARD_TODAY is {quoted(given)}, which is not a date"
        raise GpuyardError(message, "write it as 2027-01-31, or unset it") from None


class Clock:
    """The time of day, and waiting. Tests give operations one that never really waits."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def poll(
        self, every: float, timeout: float = math.inf, longest: float | None = None
    ) -> Iterator[float]:
        """Yields the seconds waited so far: at once, and after each pause until `timeout`.

        With `longest`, each pause is twice the one before, up to that.
        """
        began = self.monotonic()
        while True:
            yield self.monotonic() - began
            if self.monotonic() - began >= timeout:
                return
            self.sleep(every)
            every = min(every * 2, longest) if longest else every


SYSTEM_CLOCK = Clock()
