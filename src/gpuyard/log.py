"""The debug log: what gpuyard asks of clouds, OpenTofu and nodes, and the errors that it ignores.

Callers name the call, and never pass its arguments or its answer, since those may hold secrets.
"""

import sys
from types import TracebackType

from gpuyard.diagnostics import TOKEN, printable

LOGGER = "gpuyard"


def debug(message: str) -> None:
    # Nobody listens until something imports logging, and that import would slow `check`.
    if logging := sys.modules.get("logging"):
        logger = logging.getLogger(LOGGER)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s", printable(TOKEN.sub("...", message)))


class ignoring:
    """Like `contextlib.suppress`, but it logs the error and `why` that is harmless."""

    def __init__(self, *errors: type[BaseException], why: str) -> None:
        self._errors = errors
        self._why = why

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> bool:
        if not isinstance(error, self._errors):
            return False
        debug(f"ignored, since {self._why}: {type(error).__name__}: {error}")
        return True
