"""Security groups. Each keeps Neutron's default rules, which allow all traffic out and none in."""

from dataclasses import dataclass, field

from gpuyard.clouds.openstack.plan.tags import is_id
from gpuyard.graph import Graph, Resource, Text
from gpuyard.planning.blueprint import Blueprint
from gpuyard.provider.names import JUMPHOST, digest, range_label

SSH = 22


@dataclass
class Group:
    graph: Graph
    resource: Resource
    rules: list[Resource] = field(default_factory=list)

    @property
    def id(self) -> Text:
        return self.resource["id"]

    def admit(self, peer: "Group | str", port: int | None = None) -> None:
        """Admit TCP on `port`, or else all traffic, from a group or an address range."""
        who = range_label(peer) if isinstance(peer, str) else peer.resource.name
        rule = self.graph.add(
            "openstack_networking_secgroup_rule_v2",
            f"{self.resource.name}_{who}",
            security_group_id=self.id,
            direction="ingress",
            ethertype="IPv4",
            remote_ip_prefix=peer if isinstance(peer, str) else None,
            remote_group_id=None if isinstance(peer, str) else peer.id,
            protocol="tcp" if port else None,
            port_range_min=port,
            port_range_max=port,
        )
        self.rules.append(rule)


class Firewall:
    def __init__(self, graph: Graph, blueprint: Blueprint) -> None:
        self.graph = graph
        self.blueprint = blueprint
        self.nodes = self._group("nodes")
        # Launchers and NCCL pick their ports at random.
        self.nodes.admit(self.nodes)
        self.jumphost = self._group(JUMPHOST) if blueprint.jumphost else None
        if self.jumphost:
            self.nodes.admit(self.jumphost, SSH)
        for source in blueprint.ssh_from:
            (self.jumphost or self.nodes).admit(source, SSH)
        self.users_own = [self._existing(name) for name in blueprint.spec.network.security_groups]

    def _group(self, label: str) -> Group:
        name = self.blueprint.name(label)
        return Group(
            self.graph, self.graph.add("openstack_networking_secgroup_v2", label, name=name)
        )

    def _existing(self, reference: str) -> Text:
        if is_id(reference):
            return reference
        label = f"own_{digest(reference, 8)}"
        return self.graph.lookup("openstack_networking_secgroup_v2", label, name=reference)["id"]
