"""When a group's failed launches mean that it will not get its nodes."""

import re
import time
from collections.abc import Sequence

from gpuyard.provider.errors import KnownError, explain

OTHER_ZONES_SECONDS = 120


def verdict(
    failures: Sequence[tuple[float, str]], known: Sequence[KnownError], zones: int, zone: str
) -> str | None:
    """The reason to report, of `failures`: Unix times and the cloud's words, from the newest.

    Short of machines in one zone, a group turns to its others by itself, and is given time to.
    The pattern `zone` finds the zone that failed in those words.
    """
    reasons = [reason for _, reason in failures]
    for reason in reasons:
        if not ((error := explain(known, reason)) and error.shortage):
            return reason
    if not failures:
        return None
    named = {found[0] for reason in reasons if (found := re.search(zone, reason))}
    waited = time.time() - min(when for when, _ in failures)
    return reasons[0] if zones <= max(1, len(named)) or waited > OTHER_ZONES_SECONDS else None
