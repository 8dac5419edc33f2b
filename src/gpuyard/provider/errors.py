"""Tells a cloud's errors by their words. Each cloud lists its own in `errors.py`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class KnownError:
    """An error of the cloud's, said in the spec's terms."""

    pattern: str
    meaning: str
    hint: str
    shortage: bool = False
    """The zone has no such machines free, so another zone may."""


def explain(known: Iterable[KnownError], text: str) -> KnownError | None:
    return next((error for error in known if re.search(error.pattern, text)), None)


def advice(known: Iterable[KnownError], text: str) -> str | None:
    """The hint for a `CloudError` that quotes `text`."""
    error = explain(known, text)
    return f"{error.meaning}: {error.hint}" if error else None
