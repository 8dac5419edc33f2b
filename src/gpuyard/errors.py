"""Failures that are told to the user in words, never as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class GpuyardError(Exception):
    """Something went wrong that the user can act on."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  {self.hint}" if self.hint else self.message


class CloudError(GpuyardError):
    """The cloud refused a call, or could not be reached."""


class Denied(CloudError):
    """The credentials may not make a call."""


class Declined(GpuyardError):
    """The user did not consent, so nothing changed."""


def missing_extra(extra: str, module: str | None) -> GpuyardError:
    return GpuyardError(
        f"this needs the '{extra}' extra, and {module} is not installed",
        f"from gpuyard's source folder, run: pip install '.[{extra}]'",
    )


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional library into its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, error.name) from error
