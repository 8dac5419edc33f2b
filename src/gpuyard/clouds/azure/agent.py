"""The agent's calls on Azure. Names in a target are in the node's own resource group.

A machine that only shuts down is billed as if it ran, so each stop deallocates or deletes.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from gpuyard.node.agent.api import CloudApi, Refused, request

_MANAGEMENT, _STORAGE = "https://management.azure.com", "https://storage.azure.com"
_COMPUTE_VERSION, _MONITOR_VERSION, _BLOB_VERSION = "2024-11-01", "2022-10-01", "2023-11-03"
_IDENTITY_TAG = "gpuyard-identity"
_OFF = ("deallocating", "deallocated")
_LONGEST_PAUSE_SECONDS = 60
_TOKENS: dict[str, tuple[str, float]] = {}


class Api(CloudApi):
    def node_id(self) -> str:
        return str(_this_machine()["vmId"])

    def transfer(self, verb: str, key: str, data: bytes = b"") -> bytes:
        account, container = self.config["bucket"].split("/")
        headers = {**_authorization(_STORAGE), "x-ms-version": _BLOB_VERSION}
        if verb == "PUT":
            headers.update({"x-ms-blob-type": "BlockBlob", "Content-Type": "application/json"})
        url = f"https://{account}.blob.core.windows.net/{container}/{quote(key)}"
        return request(verb, url, headers, data)

    def members(self, target: Mapping[str, Any]) -> tuple[list[str], int]:
        ids = [id for id, one in _allocated(target).items() if power(one) != "stopped"]
        return ids, capacity(scale_set(target)) if "group" in target else len(ids)

    def stop(self, target: Mapping[str, Any], ids: Sequence[str], spared: Sequence[str]) -> None:
        if "group" not in target:
            known = _allocated(target)
            shut_down = [id for id, one in known.items() if power(one) == "stopped"]
            for id in [*shut_down, *(id for id in ids if id in known)]:
                manage("POST", f"{_machine(known[id]['name'])}/deallocate")
            return
        if "autoscaler" in target:
            path = f"Microsoft.Insights/autoscalesettings/{target['autoscaler']}"
            setting = manage("GET", path, None, _MONITOR_VERSION)
            manage("PATCH", path, switched(setting, False), _MONITOR_VERSION)
        # By name, since a smaller size would spare the members that are protected.
        path, me = scale_set(target), self.node_id()
        going = [one for one in places(path) if vm_id(one) not in spared]
        if spared:  # at a size that we set, Azure might pick one of those to end
            delete(path, going)
            return
        # This node goes last. The size also ends members that came since the listing.
        delete(path, [one for one in going if vm_id(one) != me])
        manage("PATCH", path, {"sku": {"capacity": 0}})
        delete(path, [one for one in going if vm_id(one) == me and is_protected(one)])

    def unprotect(self, target: Mapping[str, Any], all_free: Callable[[], bool]) -> bool:
        path = f"{scale_set(target)}/virtualMachines/{_this_machine()['name'].rpartition('_')[2]}"
        member = manage("GET", path)
        if is_protected(member):
            change = {"protectionPolicy": {"protectFromScaleIn": False}}
            manage("PUT", path, {"location": member["location"], "properties": change})
        return True


def scale_set(target: Mapping[str, Any]) -> str:
    return f"Microsoft.Compute/virtualMachineScaleSets/{target['group']}"


def switched(setting: Any, enabled: bool) -> Any:
    """The PATCH of an autoscale setting, which Azure's schema does not allow without profiles."""
    kept = {name: setting["properties"][name] for name in ("profiles", "targetResourceUri")}
    return {"properties": {**kept, "enabled": enabled}}


def capacity(path: str) -> int:
    return int(manage("GET", path)["sku"]["capacity"])


def places(path: str) -> list[Any]:
    """The members that a scale set's size counts, whether or not Azure found them a machine."""
    found = items(f"{path}/virtualMachines?$expand=instanceView")
    return [one for one in found if one["properties"].get("provisioningState") != "Deleting"]


def delete(path: str, members: Sequence[Any]) -> None:
    """It lowers the size by as many."""
    if members:
        manage("POST", f"{path}/delete", {"instanceIds": [one["instanceId"] for one in members]})


def vm_id(machine: Any) -> str:
    return str(machine["properties"].get("vmId", ""))


def is_protected(member: Any) -> bool:
    return bool((member["properties"].get("protectionPolicy") or {}).get("protectFromScaleIn"))


def statuses(machine: Any) -> list[Any]:
    return list((machine["properties"].get("instanceView") or {}).get("statuses") or ())


def power(machine: Any) -> str:
    """Empty before it has hardware, and now and then when Azure fails to read it."""
    codes = (one["code"].partition("/") for one in statuses(machine))
    found = next((str(state) for kind, _, state in codes if kind == "PowerState"), "")
    # A new machine may show as stopped on its way up.
    if found == "stopped" and machine["properties"].get("provisioningState") == "Creating":
        return "starting"
    return "" if found == "creating" else found


def _allocated(target: Mapping[str, Any]) -> dict[str, Any]:
    """The machines that are billed, or about to be, by their ids."""
    found = places(scale_set(target)) if "group" in target else []
    for name in target.get("instances", ()):
        try:
            found.append(manage("GET", f"{_machine(name)}?$expand=instanceView"))
        except Refused as refusal:
            if refusal.status != 404:
                raise
    return {
        vm_id(one): one
        for one in found
        if power(one) not in _OFF
        and (power(one) or one["properties"].get("provisioningState") != "Failed")
    }


def _machine(name: str) -> str:
    return f"Microsoft.Compute/virtualMachines/{name}"


def manage(verb: str, path: str, body: Any = None, version: str = _COMPUTE_VERSION) -> Any:
    """`path` starts below the providers of the node's resource group."""
    me = _this_machine()
    group = f"/subscriptions/{me['subscriptionId']}/resourceGroups/{me['resourceGroupName']}"
    link = f"{group}/providers/{path}{'&' if '?' in path else '?'}api-version={version}"
    return _send(verb, link, body)


def items(path: str, version: str = _COMPUTE_VERSION) -> list[Any]:
    page = manage("GET", path, None, version)
    found = list(page["value"])
    while page.get("nextLink"):
        link = urlsplit(page["nextLink"])
        page = _send("GET", f"{link.path}?{link.query}", None)
        found += page["value"]
    return found


def _send(verb: str, link: str, body: Any) -> Any:
    headers = {**_authorization(_MANAGEMENT), "Content-Type": "application/json"}
    data = json.dumps(body).encode() if body else b""
    try:
        answer = request(verb, _MANAGEMENT + link, headers, data)
    except Refused as refusal:
        if refusal.status != 429 or not refusal.retry_after.isdecimal():
            raise
        time.sleep(min(int(refusal.retry_after), _LONGEST_PAUSE_SECONDS))
        answer = request(verb, _MANAGEMENT + link, headers, data)
    return json.loads(answer) if answer else {}


def _authorization(resource: str) -> dict[str, str]:
    """The metadata service allows a machine only five calls a second."""
    if _TOKENS.get(resource, ("", 0))[1] < time.time():
        # A policy of the organisation may give the machine a second identity.
        tags = {one["name"]: one["value"] for one in _this_machine().get("tagsList", ())}
        named = {"client_id": tags[_IDENTITY_TAG]} if _IDENTITY_TAG in tags else {}
        found = metadata("identity/oauth2/token", "2018-02-01", resource=f"{resource}/", **named)
        _TOKENS[resource] = found["access_token"], float(found["expires_on"]) - 300
    return {"Authorization": f"Bearer {_TOKENS[resource][0]}"}


@lru_cache(maxsize=1)
def _this_machine() -> Any:
    return metadata("instance/compute", "2021-02-01")


def metadata(path: str, version: str, **query: str) -> Any:
    host = os.environ.get("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://169.254.169.254")
    url = f"{host}/metadata/{path}?{urlencode({'api-version': version, **query})}"
    return json.loads(request("GET", url, {"Metadata": "true"}, proxy=False))
