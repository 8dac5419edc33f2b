"""Microsoft Entra's endpoints, which sign anyone in as the one deployer, and the tokens."""

import json
import re
import time
from base64 import urlsafe_b64encode

from werkzeug.wrappers import Request

from gpuyard.sandbox.azure import CLIENT, PRINCIPAL, TENANT
from gpuyard.sandbox.azure.api import Json

LIFETIME = 86400
MANAGEMENT = "https://management.azure.com"


def token(principal: str, client: str, audience: str) -> str:
    """Unsigned. Without `oid` the provider would ask Microsoft Graph who it is."""
    claims = {"aud": audience, "oid": principal, "appid": client, "tid": TENANT}
    parts: list[Json] = [{"alg": "none"}, claims | {"exp": int(time.time()) + LIFETIME}, {}]
    return ".".join(
        urlsafe_b64encode(json.dumps(one).encode()).decode().rstrip("=") for one in parts
    )


def for_identity(access_token: str, client: str, audience: str) -> Json:
    """In the form of a managed identity's endpoint, where numbers are texts."""
    return {
        "access_token": access_token,
        "client_id": client,
        "expires_in": str(LIFETIME),
        "expires_on": str(int(time.time()) + LIFETIME),
        "resource": audience,
        "token_type": "Bearer",
    }


def answer(request: Request) -> Json | None:
    """None if the request is for something else."""
    here = f"https://{request.host}"
    if request.path == "/metadata/endpoints":
        # With another tenant or identity provider, the provider would take this for Azure Stack.
        login = {"loginEndpoint": here, "tenant": "common", "identityProvider": "AAD"}
        return {
            "name": "AzureCloud",
            "resourceManager": here,
            "microsoftGraphResourceId": here,
            "authentication": login | {"audiences": [MANAGEMENT]},
            "suffixes": {
                "storage": "core.windows.net",
                "keyVaultDns": "vault.azure.net",
                "acrLoginServer": "azurecr.io",
            },
        }
    if request.path in ("/msi/token", "/metadata/identity/oauth2/token"):
        audience = request.args.get("resource", MANAGEMENT)
        return for_identity(token(PRINCIPAL, CLIENT, audience), CLIENT, audience)
    if found := re.fullmatch(r"(/[^/]+)/v2\.0/\.well-known/openid-configuration", request.path):
        return {
            "issuer": f"{here}{found[1]}/v2.0",
            "authorization_endpoint": f"{here}{found[1]}/oauth2/v2.0/authorize",
            "token_endpoint": f"{here}{found[1]}/oauth2/v2.0/token",
        }
    if request.path == "/common/discovery/instance":
        configuration = f"{here}/{TENANT}/v2.0/.well-known/openid-configuration"
        return {"tenant_discovery_endpoint": configuration, "metadata": []}
    if re.fullmatch(r"/[^/]+/oauth2/(v2\.0/)?token", request.path):
        audience = request.form.get("scope", MANAGEMENT).partition("/.default")[0]
        given = token(PRINCIPAL, CLIENT, audience)
        return {"access_token": given, "token_type": "Bearer", "expires_in": LIFETIME}
    return None
