"""Managed identities, and their use by machines."""

import re

from gpuyard.sandbox.azure import TENANT
from gpuyard.sandbox.azure.api import Json, Kind, Refusal, Store, dig, guid


class Identities(Kind):
    """One can be deleted while machines have it, and its role assignments stay."""

    type = "Microsoft.ManagedIdentity/userAssignedIdentities"
    model, patch_model = "msi.Identity", "msi.IdentityUpdate"
    linked = "assign/action"
    slow = False

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{2,127}", new["name"]):
            raise Refusal("BadRequest", f"The name '{new['name']}' is not valid for an identity.")
        ids = {name: dig(old, "properties", name) or guid() for name in ("principalId", "clientId")}
        new["properties"] = ids | {"tenantId": TENANT}


def attach(store: Store, holder: Json) -> None:
    """Fill in the `identity` of a machine or a scale set."""
    identity = holder.get("identity", {})
    if identity.get("type", "None") == "None":
        holder.pop("identity", None)
        return
    for id in identity.get("userAssignedIdentities", ()):
        own = store[id]["properties"]
        identity["userAssignedIdentities"][id] = {n: own[n] for n in ("principalId", "clientId")}
    if "SystemAssigned" in identity["type"]:
        identity.update(principalId=holder.setdefault("_principal", guid()), tenantId=TENANT)


def of(store: Store, holder: Json) -> list[Json]:
    """Each one's `id`, `principalId` and `clientId`. The system's own comes first."""
    identity = holder.get("identity", {})
    found = filter(None, map(store.get, identity.get("userAssignedIdentities", ())))
    assigned = [one["properties"] | {"id": one["id"]} for one in found]
    if own := identity.get("principalId"):
        return [{"id": holder["id"], "principalId": own, "clientId": own}, *assigned]
    return assigned
