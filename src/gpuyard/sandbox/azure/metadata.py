"""The instance metadata service, with its rules for headers and versions."""

from datetime import datetime
from typing import Any

from werkzeug.http import http_date
from werkzeug.wrappers import Request, Response

from gpuyard.sandbox.azure import access, signin
from gpuyard.sandbox.azure.api import Json, Store, group_of, last, parent_of, same, subscription_of
from gpuyard.sandbox.azure.limits import MEMBERS
from gpuyard.sandbox.azure.manager import reply

_CHOOSERS = {"client_id": "clientId", "object_id": "principalId", "msi_res_id": "id"}


def answer(
    store: Store, machine: Json, address: str, request: Request, ends: datetime | None
) -> Response:
    if (
        request.headers.get("Metadata", "").lower() != "true"
        or "X-Forwarded-For" in request.headers
    ):
        return _bad("Bad request. Required metadata header not specified")
    if not request.args.get("api-version"):
        return _bad("Bad request. api-version was not specified in the request")
    steps = list(filter(None, request.path.split("/")))
    if steps == ["metadata", "scheduledevents"]:
        return reply(_events(machine, ends) if request.method == "GET" else None)
    if request.method != "GET":
        return reply({"error": "Method not allowed"}, 405)
    if steps == ["metadata", "identity", "oauth2", "token"]:
        return _token(store, machine, request)
    found: Any = {"metadata": {"instance": _instance(store, machine, address)}}
    for step in steps:
        found = dict(enumerate(found)) if isinstance(found, list) else found
        key = int(step) if step.isdecimal() else step
        if not isinstance(found, dict) or key not in found:
            return reply({"error": "Not found"}, 404)
        found = found[key]
    if not isinstance(found, str):
        return reply(found)
    if request.args.get("format") != "text":
        return _bad("Bad request. Query of a leaf node requires format=text")
    return Response(found)


def _bad(message: str) -> Response:
    return reply({"error": message}, 400)


def _token(store: Store, machine: Json, request: Request) -> Response:
    own, audience = access.identities_of(store, machine), request.args.get("resource")
    asked = {key: request.args[name] for name, key in _CHOOSERS.items() if name in request.args}
    found = [one for one in own if all(same(one[key], value) for key, value in asked.items())]
    if not audience:
        why = "Required audience parameter not specified"
    elif not found:
        why = "Identity not found"
    elif len(found) > 1 and "userassignedidentities" in found[0]["id"].lower():
        why = "Multiple user assigned identities exist, please specify the clientId / resourceId"
    else:
        token = access.Token(machine["properties"]["vmId"], found[0]["principalId"], audience)
        return reply(signin.for_identity(str(token), found[0]["clientId"], audience))
    return reply({"error": "invalid_request", "error_description": why}, 400)


def _events(machine: Json, ends: datetime | None) -> Json:
    if ends is None:
        return {"DocumentIncarnation": 1, "Events": []}
    event = {
        "EventId": machine["properties"]["vmId"].upper(),
        "EventType": "Preempt",
        "EventStatus": "Scheduled",
        "EventSource": "Platform",
        "ResourceType": "VirtualMachine",
        "Resources": [machine["name"]],
        "NotBefore": http_date(ends),
        "DurationInSeconds": -1,
    }
    return {"DocumentIncarnation": 2, "Events": [event]}


def _instance(store: Store, machine: Json, address: str) -> Json:
    scale_set = store[parent_of(machine["id"])] if machine["type"] == MEMBERS else {}
    properties, demand = machine["properties"], machine["_demand"]
    tags = sorted((scale_set or machine).get("tags", {}).items())
    compute = {
        "azEnvironment": "AzurePublicCloud",
        "customData": "",  # Azure gives it only on the provisioning disk
        "location": machine["location"],
        "name": machine["name"],
        "osProfile": {
            name: properties["osProfile"][name] for name in ("adminUsername", "computerName")
        },
        "osType": "Linux",
        "priority": "Spot" if demand.spot else "Regular",
        "resourceGroupName": last(group_of(machine["id"])),
        "resourceId": machine["id"],
        "subscriptionId": last(subscription_of(machine["id"])),
        "tags": ";".join(f"{name}:{value}" for name, value in tags),
        "tagsList": [{"name": name, "value": value} for name, value in tags],
        "userData": properties.get("userData", ""),
        "vmId": properties["vmId"],
        "vmScaleSetName": scale_set.get("name", ""),
        "vmSize": demand.size.name,
        "zone": demand.zone or "",
    }
    card = {"ipv4": {"ipAddress": [{"privateIpAddress": address, "publicIpAddress": ""}]}}
    return {"compute": compute, "network": {"interface": [card]}}
