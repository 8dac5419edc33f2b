"""The cluster's resource group, and what all resources in it have in common."""

from typing import Any

from gpuyard.graph import Graph, Resource, Text
from gpuyard.planning.blueprint import Blueprint, PoolPlan
from gpuyard.provider.inventory import PART_TAG

MAIN = "main"


class Site:
    def __init__(self, graph: Graph, blueprint: Blueprint) -> None:
        self.graph = graph
        self.blueprint = blueprint
        self.group = graph.add(
            "azurerm_resource_group",
            MAIN,
            name=blueprint.name(),
            location=blueprint.spec.region,
            tags=blueprint.tags() | {PART_TAG: MAIN},
        )

    @property
    def subscription(self) -> Text:
        return self.graph.lookup("azurerm_client_config", MAIN)["subscription_id"]

    def add(
        self, type: str, label: str, /, pool: PoolPlan | None = None, **attributes: Any
    ) -> Resource:
        """A resource in the group. Its `tags` are added to the cluster's."""
        tags = {**self.blueprint.tags(pool), **attributes.pop("tags", {}), PART_TAG: label}
        return self.graph.add(
            type,
            label,
            resource_group_name=self.group["name"],
            location=self.blueprint.spec.region,
            tags=tags,
            **attributes,
        )
