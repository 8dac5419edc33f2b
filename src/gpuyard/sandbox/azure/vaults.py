"""Key Vault's secrets. Every vault is taken to exist, and to use Azure's roles."""

import re

from werkzeug.wrappers import Response

from gpuyard.sandbox.azure import TENANT, manager, owned, roles
from gpuyard.sandbox.azure.api import (
    Call,
    DataCall,
    Json,
    Kind,
    Refusal,
    Store,
    guid,
    not_emulated,
    serves,
)
from gpuyard.sandbox.machines import no_secret_hint

_AUDIENCE = "https://vault.azure.net"
_SECRET = r"/secrets/([A-Za-z0-9-]{1,127})(?:/(\w+))?/?"
_REFERENCE = re.compile(
    rf"(?:https://([\w-]+)\.vault\.azure\.net|/subscriptions/.+/vaults/([\w-]+)){_SECRET}",
    re.IGNORECASE,
)


class Vaults(Kind):
    type = owned.VAULTS

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        shown["properties"] |= {
            "vaultUri": f"https://{shown['name']}.vault.azure.net/",
            "tenantId": TENANT,
            "enableRbacAuthorization": True,
            "sku": {"family": "A", "name": "standard"},
        }


def put(store: Store, reference: str, value: str) -> None:
    if not (found := _REFERENCE.fullmatch(reference)):
        raise ValueError(f"{reference} is not https://VAULT.vault.azure.net/secrets/NAME")
    _add(owned.named(store, Vaults.type, found[1] or found[2]), found[3], value, found[4])


def _add(vault: Json, name: str, value: str, version: str | None = None) -> None:
    versions = vault.setdefault("_secrets", {}).setdefault(name.lower(), {})
    versions[version or guid().replace("-", "")] = value


def challenge() -> Response:
    """From this, the SDK learns where to sign in."""
    login = f"https://login.microsoftonline.com/{TENANT}"
    header = f'Bearer authorization="{login}", resource="{_AUDIENCE}"'
    refusal = Refusal("Unauthorized", "AKV10000: Request is missing a Bearer or PoP token.")
    return manager.reply(refusal.body(), 401, {"WWW-Authenticate": header})


@serves("vault", "vault.azure.net", _AUDIENCE)
def answer(call: DataCall) -> Response:
    request, host = call.request, f"https://{call.name}.vault.azure.net"
    if "Authorization" not in request.headers:
        return challenge()
    if not request.args.get("api-version"):
        raise Refusal("BadParameter", "api-version must be specified")
    if not (found := re.fullmatch(_SECRET, call.path)) or request.method not in ("GET", "PUT"):
        raise not_emulated(f"{request.method} {call.path} in a vault")
    vault, (name, version) = owned.named(call.store, Vaults.type, call.name), found.groups()
    action = roles.GET_SECRET.replace(
        "getSecret", f"{'s' if request.method == 'PUT' else 'g'}etSecret"
    )
    try:
        call.permit(action, f"{vault['id']}/secrets/{name}")
    except Refusal as refusal:
        if refusal.status != 403:
            raise
        message = f"Caller is not authorized to perform action on resource. Action: '{action}'"
        raise Refusal("Forbidden", message, 403) from None
    if request.method == "PUT":
        if not isinstance(value := (request.get_json(silent=True) or {}).get("value"), str):
            raise Refusal("BadParameter", "Property value is required")
        _add(vault, name, value)
    versions = vault.get("_secrets", {}).get(name.lower(), {})
    if (version := version or next(reversed(versions), None)) not in versions:
        hint = no_secret_hint("azure", host + call.path.rstrip("/"))
        message = f"A secret with (name/id) {name} was not found in this key vault. {hint}"
        raise Refusal("SecretNotFound", message, 404)
    about = {"id": f"{host}/secrets/{name}/{version}", "attributes": {"enabled": True}}
    return manager.reply({"value": versions[version], **about})
