"""Network security groups. They are on interfaces, so that a user's own subnet is left alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard.clouds.azure.plan.network import moved_by
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.graph import Resource, Text, Value
from gpuyard.planning.blueprint import PoolPlan
from gpuyard.provider.names import JUMPHOST

SSH = ("22",)
FIRST_PRIORITY, LAST_PRIORITY = 100, 4096
MOST_RANGES = 4000


@dataclass(frozen=True)
class Rule:
    """Admits TCP."""

    name: str
    sources: Sequence[Text]
    """Addresses and ranges, or one service tag."""
    ports: Sequence[str]


class Firewall:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.members = site.add(
            "azurerm_application_security_group", "nodes", name=self._name("nodes")
        )

    def _name(self, part: str) -> str:
        """An application security group is tied to one network, and the others to that group."""
        return self.site.blueprint.name(part, varies_with=moved_by(self.site.blueprint))

    def for_jumphost(self) -> Resource:
        ssh = Rule("ssh", self.site.blueprint.ssh_from, SSH)
        return self._group(JUMPHOST, JUMPHOST, None, admitting([ssh]))

    def for_pool(self, pool: PoolPlan, jumphost: Text | None, more: Sequence[Rule]) -> Resource:
        """`jumphost` is its private address. Launchers and NCCL pick their ports at random."""
        ssh = Rule("ssh", [jumphost] if jumphost else self.site.blueprint.ssh_from, SSH)
        peers = inbound(
            "nodes", "Allow", source_application_security_group_ids=[self.members["id"]]
        )
        return self._group(pool.label, pool.name, pool, [peers, *admitting([ssh, *more])])

    def _group(
        self, label: str, name: str, pool: PoolPlan | None, allowed: list[dict[str, Value]]
    ) -> Resource:
        return self.site.add(
            "azurerm_network_security_group",
            label,
            pool,
            name=self._name(name),
            security_rule=only(allowed),
        )


def only(allowed: Sequence[dict[str, Value]]) -> list[dict[str, Value]]:
    """Azure's own last rules admit the whole network, with all that is peered with it."""
    rules = [rule | {"priority": at} for at, rule in enumerate(allowed, FIRST_PRIORITY)]
    return [*rules, inbound("others", "Deny", source_address_prefix="*", priority=LAST_PRIORITY)]


def admitting(rules: Sequence[Rule]) -> list[dict[str, Value]]:
    return [
        inbound(rule.name, "Allow", protocol="Tcp")
        | _one_or_many("source_address_prefix", "source_address_prefixes", rule.sources)
        | _one_or_many("destination_port_range", "destination_port_ranges", rule.ports)
        for rule in rules
        if rule.sources
    ]


def _one_or_many(one: str, many: str, values: Sequence[Text]) -> dict[str, Value]:
    """A list takes no service tag."""
    return {one: values[0], many: []} if len(values) == 1 else {one: "", many: list(values)}


def inbound(name: str, access: str, **more: Value) -> dict[str, Value]:
    """In OpenTofu's JSON, a rule within its group must have every field."""
    return {
        "name": name,
        "description": "",
        "direction": "Inbound",
        "access": access,
        "protocol": "*",
        "source_port_range": "*",
        "source_port_ranges": [],
        "source_address_prefix": "",
        "source_address_prefixes": [],
        "source_application_security_group_ids": [],
        "destination_port_range": "*",
        "destination_port_ranges": [],
        "destination_address_prefix": "*",
        "destination_address_prefixes": [],
        "destination_application_security_group_ids": [],
        **more,
    }
