"""Who may pull from Azure Container Registry. Every registry is taken to exist."""

import json
import re

from werkzeug.wrappers import Request, Response

from gpuyard.sandbox import pulls
from gpuyard.sandbox.azure import USER_TOKEN, access, owned, roles, signin
from gpuyard.sandbox.azure.api import Call, Json, Kind, Store

LOGIN = "00000000-0000-0000-0000-000000000000"
"""The user whose password is a refresh token."""
_HOST = re.compile(r"([a-z0-9]{5,50})(?:-[a-z0-9]+)?\.azurecr\.io")
_AUDIENCES = (
    signin.MANAGEMENT,
    "https://management.core.windows.net",
    "https://containerregistry.azure.net",
)


class Registries(Kind):
    type = owned.REGISTRIES

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        shown["sku"] = {"name": "Standard"}
        shown["properties"]["loginServer"] = f"{shown['name']}.azurecr.io"


def exchange(store: Store, request: Request, machine: Json | None) -> Response:
    """Trades Entra's token for the registry's, which names the registry."""
    given, service = request.form.get("access_token", ""), request.form.get("service", "")
    if request.form.get("grant_type") != "access_token" or not (given and _HOST.fullmatch(service)):
        return pulls.refusal(400, "REQUEST_BODY_INVALID", "Request body is invalid")
    if machine is None:
        return _json({"refresh_token": f"{service}~{USER_TOKEN}"})
    token = access.token_of(store, machine, given)
    if not token or token.audience not in _AUDIENCES:
        return pulls.refusal(401, "UNAUTHORIZED", "the access token is not valid")
    return _json({"refresh_token": f"{service}~{given}"})


def judge(store: Store, machine: Json, host: str, request: Request) -> Response | None:
    """Docker trades its login for a token, and pulls with that. Here the token is the password."""
    if not (place := _HOST.fullmatch(host)):
        return None
    login = request.authorization
    given = pulls.password_of(LOGIN, request) or (login.token if login else None) or ""
    service, _, inner = given.partition("~")
    token = access.token_of(store, machine, inner)
    challenge = f'Bearer realm="https://{host}/v2/token",service="{host}"'
    if service != host or not (token or inner == USER_TOKEN):
        return pulls.refusal(401, "UNAUTHORIZED", "authentication required", challenge)
    if request.path == "/v2/token":
        return _json({"access_token": given})
    if not pulls.Pull.of(request):
        return pulls.allowed() if request.path == "/v2/" else pulls.not_a_pull()
    scope = owned.named(store, Registries.type, place[1])["id"]
    if token and not roles.allowed(store, token.principal, roles.PULL, scope):
        challenge += ',error="insufficient_scope"'
        return pulls.refusal(401, "UNAUTHORIZED", "authentication required", challenge)
    return pulls.allowed()


def _json(body: Json) -> Response:
    return Response(json.dumps(body), mimetype="application/json")
