"""How many nodes of each machine an account may still launch."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard import environment
from gpuyard.diagnostics import listed
from gpuyard.discovery import accounts, near_misses
from gpuyard.discovery.offers import Offer, Wanted, gpus
from gpuyard.errors import GpuyardError
from gpuyard.json_output import AllowanceJson, QuotasJson
from gpuyard.provider.cloud import Cloud
from gpuyard.provider.offers import Headroom, Quotas


@dataclass(frozen=True)
class Allowance:
    offer: Offer
    account: str
    headroom: Headroom

    def to_json(self) -> AllowanceJson:
        room = self.headroom
        return {
            **self.offer.to_json(),
            "account": self.account,
            "nodes": room.nodes,
            "unlimited": room.unlimited,
            "quota": room.tightest.name if room.tightest else None,
            "unknown": room.unknown,
            "quotas": [
                {
                    "name": one.name,
                    "unit": one.unit,
                    "limit": one.limit if one.limit >= 0 else None,
                    "used": one.used,
                    "per_node": one.per_node,
                }
                for one in room.quotas
            ],
        }


@dataclass(frozen=True)
class QuotaReport:
    market: str
    machines: Sequence[Allowance]
    """By cloud, and then by price per GPU-hour."""
    notes: Sequence[str]
    """Why a cloud or a machine is missing."""

    def to_json(self) -> QuotasJson:
        return {
            "currency": "USD",
            "market": self.market,
            "machines": [one.to_json() for one in self.machines],
            "notes": list(self.notes),
        }


def quotas(
    wanted: str | None = None,
    *,
    cloud: str | None = None,
    region: str | None = None,
    spot: bool = False,
    min_memory: float | None = None,
    account: str | None = None,
    sandbox: bool | None = None,
) -> QuotaReport:
    """The machines that `gpus` lists in a region, by default each cloud's main one.

    A cloud that cannot be asked is a note, unless `cloud` names it.
    """
    if wanted is not None:
        Wanted.read(wanted)  # a bad word is no cloud's failure
    asked = _clouds(cloud, region, told_by_catalogs=spot or bool(min_memory))
    accounts.require_one(account, asked)
    world, found, notes = environment.choose(sandbox), list[Allowance](), []
    for one in asked:
        where = region or one.catalog.main_region or None
        try:
            offers = gpus(
                wanted,
                cloud=one.name,
                region=where,
                spot=spot,
                min_memory=min_memory,
                account=account,
                sandbox=sandbox,
            )
            if not offers:
                notes.append(near_misses.why_none(wanted, one.name, where, spot, min_memory))
                continue
            if unsold := [offer.machine.name for offer in offers if offer.out_of_reach]:
                notes.append(f"{one.name} does not sell {listed(unsold, 'or')} on demand.")
            if not (offers := [offer for offer in offers if not offer.out_of_reach]):
                continue
            live = accounts.site(world, one, offers[0].region, account).account
            identity = live.identity()
            rooms = live.require(Quotas).headroom([offer.machine for offer in offers], spot)
        except GpuyardError as error:
            if cloud:
                raise
            notes.append(f"{one.name} was left out: {accounts.in_a_line(error)}")
            continue
        found += (Allowance(o, identity, room) for o, room in zip(offers, rooms, strict=True))
    return QuotaReport("spot" if spot else "on-demand", found, [*dict.fromkeys(notes)])


def _clouds(cloud: str | None, region: str | None, told_by_catalogs: bool) -> list[Cloud]:
    every = accounts.named(cloud)
    if cloud:
        return every
    if region:
        return [*accounts.having([region], every)]
    return [one for one in every if one.catalog.machines() or not told_by_catalogs]
