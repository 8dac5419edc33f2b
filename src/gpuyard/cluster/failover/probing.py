"""Finds zones with room for a candidate's new pools, before anything is built."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpuyard.cluster.reconcile.sweep import Sweep
from gpuyard.cluster.workspace import Workspace
from gpuyard.diagnostics import listed
from gpuyard.environment import Site
from gpuyard.errors import CloudError
from gpuyard.planning.blueprint import Blueprint, PoolPlan
from gpuyard.provider.probes import Answer, Outlook, Probes, can_probe


class ProbeLeft(CloudError):
    """What a probe made is not known to be gone, so the search must not leave this place."""


@dataclass
class Prober:
    workspace: Workspace
    site: Site
    answers: dict[tuple[str, str, int], Answer] = field(default_factory=dict)
    """By pool, zone and count."""

    def full_zones(self, blueprint: Blueprint, pools: Collection[str]) -> dict[str, set[str]]:
        """Of the first pool that has any. A probe that finds room is billed, so the rest wait."""
        for pool in (blueprint.pools[name] for name in pools if can_probe(blueprint.pools[name])):
            share, rest = divmod(pool.nodes.start, len(pool.zones))
            for index, zone in enumerate(pool.zones[: pool.nodes.start]):
                answer = self._answer(blueprint, pool, zone, share + (index < rest))
                if answer.outlook == Outlook.FULL:
                    return {pool.name: {zone}}
        return {}

    def found(self, pool: str) -> int:
        """How many of its machines the probes have found, in all."""
        hits = (key for key, answer in self.answers.items() if answer.outlook == Outlook.ROOM)
        return sum(count for name, _, count in hits if name == pool)

    def said(self, outlook: Outlook) -> str:
        """The reasons that were given for that outlook."""
        reasons = (one.why for one in self.answers.values() if one.outlook == outlook and one.why)
        return listed(dict.fromkeys(reasons))

    def _answer(self, blueprint: Blueprint, pool: PoolPlan, zone: str, count: int) -> Answer:
        key, account = (pool.name, zone, count), self.site.account
        if key not in self.answers and isinstance(account, Probes):
            self.answers[key] = account.probe(blueprint, pool, zone, count)
        return self.answers.get(key, Answer(Outlook.UNKNOWN))

    def require_nothing_left(self) -> None:
        if not (self.answers and isinstance(account := self.site.account, Probes)):
            return
        workspace, id = self.workspace, self.site.record.id
        sweep = Sweep(
            workspace.env, self.site, workspace.progress, lambda: account.left_by_probes(id).found
        )
        if stuck := sweep.run():
            raise sweep.failure("a probe left these", stuck, "")


@contextmanager
def leaving_nothing(prober: Prober) -> Iterator[None]:
    try:
        yield
        prober.require_nothing_left()
    except CloudError as error:
        name = prober.workspace.name
        hint = f"it is billed until it ends by itself; `gpuyard down {name}` removes it now"
        raise ProbeLeft(error.message, hint) from error
