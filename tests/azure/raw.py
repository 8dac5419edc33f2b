"""Plain requests to the emulator, in one resource group that has a network."""

import json
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import asdict
from uuid import uuid4

from gpuyard.sandbox.azure import SUBSCRIPTION
from gpuyard.sandbox.conditions import Conditions, impose
from tests.sandbox.helpers import send

HOME = f"/subscriptions/{SUBSCRIPTION}"
GROUP = f"{HOME}/resourceGroups/lab"
NETWORKS, COMPUTE = (f"{GROUP}/providers/Microsoft.{one}" for one in ("Network", "Compute"))
SUBNET = f"{NETWORKS}/virtualNetworks/net/subnets/nodes"
CARD = f"{NETWORKS}/networkInterfaces/box"
BOX, SET = f"{COMPUTE}/virtualMachines/box", f"{COMPUTE}/virtualMachineScaleSets/train"
IDENTITY = f"{GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/nodes"
T4 = "Standard_NC4as_T4_v3"
HERE = {"location": "eastus"}


class Api:
    def __init__(self, url, token="test"):
        self.url, self.headers = url, {"Authorization": f"Bearer {token}"}

    def send(self, verb, path, body=None, **query):
        query = {"api-version": "2024-11-01"} | query
        return send(verb, self.url + path, self.headers, json=body, params=query)

    def error(self, verb, path, body=None):
        """`CODE: message`, of the call or else of its operation. None if both succeed."""
        answer = self.send(verb, path, body)
        if link := answer.headers.get("Azure-AsyncOperation"):
            answer = send("GET", link, self.headers)
        error = json.loads(answer.text or "{}").get("error")
        return error and f"{error['code']}: {error['message']}"

    def ok(self, verb, path, body=None):
        assert self.error(verb, path, body) is None

    def get(self, path, **query):
        answer = self.send("GET", path, **query)
        assert answer.ok, answer.text
        return answer.json()

    def impose(self, **conditions):
        impose(self.url, **conditions)

    def members(self):
        listed = self.get(f"{SET}/virtualMachines", **{"$expand": "instanceView"})["value"]
        return {one["instanceId"]: one["properties"] for one in listed}

    def states(self):
        return {
            id: one["instanceView"]["statuses"][-1]["code"] for id, one in self.members().items()
        }

    def grant(self, role, scope, **more):
        principal = self.get(IDENTITY)["properties"]["principalId"]
        id = f"{scope}/providers/Microsoft.Authorization/roleAssignments/{uuid4()}"
        definition = f"{HOME}/providers/Microsoft.Authorization/roleDefinitions/{role}"
        self.ok(
            "PUT",
            id,
            {"properties": {"principalId": principal, "roleDefinitionId": definition, **more}},
        )
        return id


@contextmanager
def group(url):
    api = Api(url)
    api.ok("PUT", GROUP, HERE)
    space = {"addressSpace": {"addressPrefixes": ["10.0.0.0/16"]}}
    api.ok("PUT", f"{NETWORKS}/virtualNetworks/net", HERE | {"properties": space})
    api.ok("PUT", SUBNET, {"properties": {"addressPrefix": "10.0.0.0/24"}})
    api.ok("PUT", IDENTITY, HERE)
    yield api
    api.impose(**asdict(Conditions()))
    api.ok("DELETE", GROUP)


def _profile(boot, **system):
    image = {
        "publisher": "microsoft-dsvm",
        "offer": "ubuntu-hpc",
        "sku": "2404",
        "version": "latest",
    }
    return {
        "osProfile": {"adminUsername": "ubuntu", "customData": b64encode(boot).decode(), **system},
        "storageProfile": {"imageReference": image, "osDisk": {"createOption": "FromImage"}},
    }


def _addresses(subnet=SUBNET):
    return {"ipConfigurations": [{"name": "ip", "properties": {"subnet": {"id": subnet}}}]}


def card(subnet=SUBNET):
    return HERE | {"properties": _addresses(subnet)}


def machine(boot=b"first", **more):
    own = {
        "hardwareProfile": {"vmSize": T4},
        "networkProfile": {"networkInterfaces": [{"id": CARD}]},
    }
    return HERE | {"properties": _profile(boot, computerName="box") | own | more}


def scale_set(count=2, size=T4, boot=b"first", profile=None, **more):
    cards = {"networkInterfaceConfigurations": [{"name": "nic", "properties": _addresses()}]}
    own = _profile(boot, computerNamePrefix="train") | {"networkProfile": cards} | (profile or {})
    return HERE | {
        "zones": ["1"],
        "sku": {"name": size, "capacity": count},
        "identity": {"type": "UserAssigned", "userAssignedIdentities": {IDENTITY: {}}},
        "properties": {"upgradePolicy": {"mode": "Manual"}, "virtualMachineProfile": own, **more},
    }
