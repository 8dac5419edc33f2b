"""Asks whether a zone is open to the subscription, and how likely spot machines are there.

A capacity reservation could tell of on-demand machines. But it never ends by itself, so one that a
kill left would be billed for ever.
"""

import time
from typing import Any

from gpuyard.clouds.azure.live.limits import Limits
from gpuyard.errors import CloudError
from gpuyard.planning.blueprint import PoolPlan
from gpuyard.provider.probes import Answer, Outlook

FRESH_SECONDS = 15 * 60
"""Azure allows a subscription only a few scores an hour."""
_OUTLOOKS = {"High": Outlook.ROOM, "Low": Outlook.DOUBTFUL}


class Prober:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._client = limits, limits.client
        self._asked: dict[tuple[str, int], tuple[float, list[Any]]] = {}

    def probe(self, pool: PoolPlan, zone: str, count: int) -> Answer:
        try:
            if self._limits.sizes and zone not in self._limits.zones(pool.machine):
                return Answer(Outlook.FULL, "the subscription is not offered it in the zone")
            if pool.spec.capacity.kind != "spot":
                return Answer(Outlook.UNKNOWN, "Azure has no probe for on-demand machines")
            scores = self._scores(pool.machine.name, count)
        except CloudError as error:
            reason = error.message.removeprefix("Azure: ")
            return Answer(Outlook.UNKNOWN, f"the probe failed: {reason}")
        score = next((one["score"] for one in scores if one.get("availabilityZone") == zone), None)
        if score not in ("High", "Medium", "Low"):
            return Answer(Outlook.UNKNOWN, "Azure gave the zone no spot placement score")
        outlook = _OUTLOOKS.get(score, Outlook.UNKNOWN)
        return Answer(outlook, "" if score == "High" else f"{score.lower()} spot placement score")

    def _scores(self, size: str, count: int) -> list[Any]:
        """One answer covers each zone of the region."""
        key, now = (size, count), time.monotonic()
        if key not in self._asked or now - self._asked[key][0] > FRESH_SECONDS:
            body = {
                "desiredLocations": [self._client.region],
                "desiredSizes": [{"sku": size}],
                "desiredCount": count,
                "availabilityZones": True,
            }
            path = f"{self._client.location}/placementScores/spot/generate"
            self._asked[key] = now, self._client.call("POST", path, body).get("placementScores", [])
        return self._asked[key][1]
