"""A cluster's role assignments. They outlive their identity, and may be on the user's scopes."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial

from gpuyard.clouds.azure.live.rest import Client, Refused, same
from gpuyard.clouds.azure.plan.owners import Secret
from gpuyard.errors import Denied
from gpuyard.planning.blueprint import ID_TAG, secrets_of
from gpuyard.provider.inventory import PART_TAG, CloudResource, Search, belongs
from gpuyard.spec import Spec

KIND = "role assignment"
ASSIGN = "Microsoft.Authorization/roleAssignments/write"
ADMINISTRATOR = "Role Based Access Control Administrator"
_COLLECTION = "providers/Microsoft.Authorization/roleAssignments"
_MARK = re.compile(rf"{ID_TAG}=([0-9a-f]+) {PART_TAG}=(\S+)")


def listed(client: Client, cluster_id: str | None, scope: str = "") -> Iterator[CloudResource]:
    """A scope, by default the subscription, lists those of every scope in it."""
    for one in client.items(f"{scope or client.subscription}/{_COLLECTION}"):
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


def elsewhere(client: Client, cluster_id: str, spec: Spec) -> dict[str, Search]:
    """For the spec's secrets in other subscriptions, which the cluster's own does not list."""
    references = [one for pool in spec.pools.values() for one in secrets_of(pool).values()]
    references += [p.serve.certificate or "" for p in spec.pools.values() if p.serve]
    secrets = filter(None, map(Secret.of, references))
    scopes = (f"{one.vault_id}/secrets/{one.name}" for one in secrets if one.vault_id)
    return {
        f"{KIND} on {scope}": partial(_listed_elsewhere, client, cluster_id, scope)
        for scope in scopes
        if _is_elsewhere(client, scope)
    }


def named_elsewhere(client: Client, scope: object, name: str) -> str | None:
    """Its id, if it exists in another subscription."""
    if not (isinstance(scope, str) and _is_elsewhere(client, scope)):
        return None
    id = f"{scope}/{_COLLECTION}/{name}"
    return id if client.find(id) else None


def _is_elsewhere(client: Client, scope: str) -> bool:
    return not same("/".join(scope.split("/")[:3]), client.subscription)


def _listed_elsewhere(client: Client, cluster_id: str, scope: str) -> list[CloudResource]:
    try:
        return list(listed(client, cluster_id, scope))
    except Refused as refusal:
        if refusal.status in (401, 404):  # these credentials do not know that subscription
            raise Denied(refusal.message) from refusal
        raise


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
