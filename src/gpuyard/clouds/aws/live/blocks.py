"""The Capacity Blocks that are on offer. Buying one is left to the user."""

import shlex
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from gpuyard.catalog import Machine
from gpuyard.clouds.aws.live.usage import Ask
from gpuyard.clouds.aws.plan.checks import BLOCK_NODES
from gpuyard.errors import CloudError, GpuyardError
from gpuyard.provider.account import Target
from gpuyard.provider.offers import BlockOffering

DAYS = (*range(1, 15), *range(21, 183, 7))
WEEKS_AHEAD = 8
# The region has no blocks of this type, or has none at all.
_NOT_SOLD = ("is not supported for Capacity Blocks", "(InvalidAction)")
_LIMITED = (
    "AWS allows few of these searches, and none while the account's quota of Capacity Blocks "
    "is 0; name one machine, try later, or see Service Quotas"
)


def offerings(
    ask: Ask, target: Target, machine: Machine, nodes: int, seconds: int, start: date | None
) -> list[BlockOffering]:
    if not 1 <= nodes <= BLOCK_NODES:
        raise GpuyardError(f"a Capacity Block has 1 to {BLOCK_NODES} nodes, not {nodes}")
    if (days := seconds / 86400) not in DAYS:
        nearest = min(DAYS, key=lambda sold: abs(sold - days))
        message = "a Capacity Block lasts 1 to 14 whole days, or whole weeks up to 182 days"
        raise GpuyardError(message, f"the nearest duration is {nearest}d")
    today = datetime.now(UTC).date()
    if start and start > (last := today + timedelta(weeks=WEEKS_AHEAD)):
        message = f"a Capacity Block starts at most {WEEKS_AHEAD} weeks ahead"
        raise GpuyardError(message, f"the latest start is {last}")
    wanted: dict[str, Any] = {
        "InstanceType": machine.name,
        "InstanceCount": nodes,
        "CapacityDurationHours": seconds // 3600,
    }
    if start and start > today:
        wanted["StartDateRange"] = datetime.combine(start, time(), UTC)
    try:
        found = ask("ec2", "describe_capacity_block_offerings", "CapacityBlockOfferings", **wanted)
    except CloudError as error:
        if any(words in error.message for words in _NOT_SOLD):
            return []
        if "CapacityBlockDescribeLimitExceeded" in error.message:
            raise CloudError(error.message, _LIMITED) from error
        raise
    return [
        BlockOffering(
            one["CapacityBlockOfferingId"],
            machine,
            one["InstanceCount"],
            one["AvailabilityZone"],
            one["StartDate"].astimezone(UTC),
            one["EndDate"].astimezone(UTC),
            float(one["UpfrontFee"]),
            one["CurrencyCode"],
            _purchase(target, one["CapacityBlockOfferingId"]),
        )
        for one in found
    ]


def _purchase(target: Target, id: str) -> str:
    words = ["aws", "ec2", "purchase-capacity-block", "--region", target.region]
    if target.emulator:  # so that a pasted rehearsal cannot reach a real account
        words += ["--endpoint-url", target.emulator]
    elif target.account:
        words += ["--profile", target.account]
    words += ["--instance-platform", "Linux/UNIX", "--capacity-block-offering-id", id]
    return shlex.join(words)
