"""A cluster's role assignments. They outlive their identity, and may be on the user's scopes."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from gpuyard.clouds.azure.live.rest import Client
from gpuyard.planning.blueprint import ID_TAG
from gpuyard.provider.inventory import PART_TAG, CloudResource, belongs

KIND = "role assignment"
ASSIGN = "Microsoft.Authorization/roleAssignments/write"
ADMINISTRATOR = "Role Based Access Control Administrator"
_COLLECTION = "providers/Microsoft.Authorization/roleAssignments"
_MARK = re.compile(rf"{ID_TAG}=([0-9a-f]+) {PART_TAG}=(\S+)")


def listed(client: Client, cluster_id: str | None) -> Iterator[CloudResource]:
    """A subscription lists those of every scope in it."""
    for one in client.items(f"{client.subscription}/{_COLLECTION}"):
        mark = _MARK.search(one["properties"].get("description") or "")
        if mark and belongs(mark[1], cluster_id):
            yield CloudResource(
                KIND,
                one["id"].replace("/resourcegroups/", "/resourceGroups/"),
                mark[1],
                type="azurerm_role_assignment",
                name=one["name"],
                label=mark[2],
                worldwide=True,
            )


def lacking(client: Client, *actions: str) -> list[str]:
    """Those that no role of the credentials allows in the whole subscription."""
    roles = client.items(f"{client.subscription}/providers/Microsoft.Authorization/permissions")

    def allowed(action: str) -> bool:
        return any(
            _covers(role.get("actions"), action) and not _covers(role.get("notActions"), action)
            for role in roles
        )

    return [action for action in actions if not allowed(action)]


def _covers(patterns: list[str] | None, action: str) -> bool:
    return any(fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns or ())
