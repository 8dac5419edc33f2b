"""Reads from a group's activity why it cannot launch."""

import re
from itertools import takewhile
from typing import Any

from gpuyard.clouds.aws import errors
from gpuyard.provider import shortage


def failure(autoscaling: Any, group: str, zones: int, since: float) -> str | None:
    pages = autoscaling.get_paginator("describe_scaling_activities")
    # What is under way comes first, then the rest from the newest. All of it spans six weeks.
    recent = takewhile(
        lambda one: one["StartTime"].timestamp() >= since or "EndTime" not in one,
        pages.paginate(AutoScalingGroupName=group).search("Activities"),
    )
    failed = [
        (one["StartTime"].timestamp(), str(one.get("StatusMessage", "the launch failed")))
        for one in filter(_is_failure, recent)
    ]
    return shortage.verdict(failed, errors.KNOWN, zones, r"you requested \([^)]+\)")


def _is_failure(activity: Any) -> bool:
    """A launch whose instance EC2 ended at once, as for a key that it may not use, is Cancelled."""
    ended = re.search(r"Termination Reason: (?!Client\.User)", activity.get("StatusMessage", ""))
    return bool(activity["StatusCode"] == "Failed" or ended)
