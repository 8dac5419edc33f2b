"""The account and the nodes' own calls, on a small cluster that is made by hand in the emulator."""

import base64
import itertools
import json
import time
import uuid
from contextlib import contextmanager
from unittest import mock
from urllib.parse import urlsplit

import pytest
from azure.core.pipeline.transport import RequestsTransport

from gpuyard.clouds.azure import CLOUD, agent, slurm
from gpuyard.clouds.azure.catalog import CATALOG
from gpuyard.clouds.azure.plan import roles
from gpuyard.clouds.azure.plan.agent import bucket_name
from gpuyard.errors import CloudError
from gpuyard.node.agent import api
from gpuyard.planning.outputs import PoolOutputs
from gpuyard.planning.record import Record
from gpuyard.provider.account import NodeState, Target
from gpuyard.provider.bucket import Changed
from gpuyard.provider.probes import Outlook
from gpuyard.sandbox.conditions import Conditions, impose
from tests.azure import helpers
from tests.azure.sdk import HEADERS, Subscription
from tests.sandbox.helpers import emulator, node, send

T4, FAMILY = "Standard_NC4as_T4_v3", "Standard NCASv3_T4 Family"
SUBSCRIPTION = f"/subscriptions/{helpers.SUBSCRIPTION}"
VERSIONS = {"Authorization": "2022-04-01", "Compute": "2024-11-01", "Network": "2024-05-01"}
VERSIONS |= {"ManagedIdentity": "2023-01-31", "Storage": "2023-05-01"}
_numbers = itertools.count(0xA00000000000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with emulator("azure", tmp_path_factory.mktemp("azure")) as url:
        yield url


@pytest.fixture
def url(server):
    yield server
    impose(server, **vars(Conditions()))


@pytest.fixture
def account(url):
    return CLOUD.account(Target("eastus", emulator=url))


class Lab:
    """A scale set of two and a static machine, whose identity may act on both."""

    def __init__(self, url):
        self.url, self.id = url, f"{next(_numbers):x}"
        self.group = f"{SUBSCRIPTION}/resourceGroups/gy-lab-{self.id}"
        self.call("PUT", self.group, self.marks())
        subnets = [{"name": "nodes", "properties": {"addressPrefix": "10.0.0.0/24"}}]
        space = {"addressSpace": {"addressPrefixes": ["10.0.0.0/16"]}, "subnets": subnets}
        subnet = {"id": self.add("Network/virtualNetworks/net", space)["id"] + "/subnets/nodes"}
        ips = {"ipConfigurations": [{"name": "main", "properties": {"subnet": subnet}}]}
        self.identity = self.add("ManagedIdentity/userAssignedIdentities/node", None)
        self.grant(self.group, roles.MACHINE_CONTRIBUTOR)
        card = self.add("Network/networkInterfaces/box", ips)
        box = self.profile("computerName", {"networkInterfaces": [{"id": card["id"]}]})
        box["storageProfile"]["osDisk"]["name"] = f"gy-box-{self.id}-0"
        self.box = self.add(
            "Compute/virtualMachines/box", box | {"hardwareProfile": {"vmSize": T4}}, "box"
        )["id"]
        cards = [{"name": "main", "properties": ips | {"primary": True}}]
        herd = {
            "virtualMachineProfile": self.profile(
                "computerNamePrefix", {"networkInterfaceConfigurations": cards}
            )
        }
        herd |= {"overprovision": False, "upgradePolicy": {"mode": "Manual"}}
        link = self.add(
            "Compute/virtualMachineScaleSets/herd", herd, "herd", sku={"name": T4, "capacity": 2}
        )["id"]
        self.herd = PoolOutputs(machine=T4, min=0, max=4, group="herd", link=link)

    def marks(self, pool=None):
        tags = {"gpuyard-id": self.id, "gpuyard-cluster": "lab"}
        return {"location": "eastus", "tags": tags | ({"gpuyard-pool": pool} if pool else {})}

    def profile(self, naming, network):
        image = {
            "publisher": "Canonical",
            "offer": "ubuntu-24_04-lts",
            "sku": "server",
            "version": "latest",
        }
        disks = {"imageReference": image, "osDisk": {"createOption": "FromImage"}}
        system = {naming: "n", "adminUsername": "ubuntu"}
        return {"osProfile": system, "storageProfile": disks, "networkProfile": network}

    def add(self, path, properties, pool=None, **more):
        body = self.marks(pool) | ({"properties": properties} if properties else {}) | more
        if pool:
            body["identity"] = {
                "type": "UserAssigned",
                "userAssignedIdentities": {self.identity["id"]: {}},
            }
        return self.call("PUT", f"{self.group}/providers/Microsoft.{path}", body)

    def grant(self, scope, role, name=None):
        own = {
            "roleDefinitionId": f"{SUBSCRIPTION}/providers/Microsoft.Authorization/roleDefinitions/{role}",
            "principalId": self.identity["properties"]["principalId"],
            "principalType": "ServicePrincipal",
            "description": roles.description(self.id, "pool_herd_some"),
        }
        path = f"{scope}/providers/Microsoft.Authorization/roleAssignments/{name or uuid.uuid4()}"
        self.call("PUT", path, {"properties": own})

    def call(self, verb, path, body=None, **query):
        service = path.rpartition("/providers/Microsoft.")[2].partition("/")[0]
        query["api-version"] = VERSIONS.get(service, "2021-04-01")
        answer = send(verb, self.url + path, HEADERS, json=body, params=query)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def members(self):
        found = self.call("GET", f"{self.herd.link}/virtualMachines")["value"]
        assert len(found) == self.call("GET", self.herd.link)["sku"]["capacity"]
        return [one["properties"]["vmId"] for one in found]

    def power(self):
        return self.call("GET", f"{self.box}/instanceView")["statuses"][-1]["code"].split("/")[1]

    def stored(self):
        return {id for id in Subscription(self.url).stored() if self.id in id}


@pytest.fixture
def lab(url, account):
    yield (lab := Lab(url))
    impose(url, deny=[])
    lab.call("DELETE", lab.group)


@contextmanager
def on_node(url, id):
    """The calls of agent.py and slurm.py come from this machine, and stay on loopback."""
    with node("azure", url, id) as here:

        def on_loopback(verb, link, headers, *rest, **flags):
            if link.startswith("https://"):
                host = urlsplit(link).netloc
                link, headers = link.replace(f"https://{host}", here.api), {**headers, "Host": host}
            assert link.startswith("http://127.0.0.1:")
            return api.request(verb, link, headers, *rest, **flags | {"proxy": False})

        agent._this_machine.cache_clear()
        with (
            mock.patch.dict("os.environ", AZURE_POD_IDENTITY_AUTHORITY_HOST=here.metadata),
            mock.patch.dict(agent._TOKENS, clear=True),
            mock.patch.object(agent, "request", on_loopback),
        ):
            yield


def test_a_machine_that_is_only_shut_down_is_billed(account, lab):
    def seen():
        [machine] = [one for one in account.billed(lab.id).found if one.id == lab.box]
        box = account.nodes(lab.id)[0]
        return box.state, box.billed, bool(machine.price)

    nodes = account.nodes(lab.id)
    assert [one.name for one in nodes] == ["box", "herd_0", "herd_1"]
    assert len({one.private_ip for one in nodes} - {None}) == 3
    lab.call("POST", f"{lab.box}/powerOff")
    assert seen() == (NodeState.STOPPED, True, True)
    account.stop(nodes[0])
    assert (lab.power(), seen()) == ("deallocated", (NodeState.STOPPED, False, False))
    impose(lab.url, capacity={"*": 0})
    with pytest.raises(CloudError, match="no such machines free"):
        account.start(nodes[0])
    assert seen() == (NodeState.STOPPED, False, False)


def test_members_are_protected_removed_and_halted(account, lab):
    first, second = lab.members()
    account.protect(lab.herd, [second], [first])
    assert account.protected(lab.herd, [first, second]) == {second}
    account.resize(lab.herd, 1)
    assert lab.members() == [second]
    impose(lab.url, quotas={FAMILY: 8})  # no room for a successor beside it
    account.replace(lab.herd, account.nodes(lab.id)[1])
    [third] = lab.members()
    assert third != second
    account.protect(lab.herd, [third], [])
    account.halt(lab.herd)
    assert lab.members() == []
    lab.call("DELETE", lab.herd.link)
    account.halt(lab.herd)


def test_places_with_no_machine_are_final_and_free_until_retried(account, lab):
    impose(lab.url, capacity={"*": 3})
    account.resize(lab.herd, 3)
    [error] = account.launch_errors(mock.Mock(pools={"herd": lab.herd}), "herd", time.time() + 99)
    assert (error.final, "AllocationFailed" in error.text) == (True, True)
    failed = account.nodes(lab.id)[-1]
    assert (failed.state, failed.billed) == (NodeState.FAILED, False)
    running = lab.members()[:2]
    impose(lab.url, capacity={})
    account.retry(lab.herd)
    assert [one.running for one in account.nodes(lab.id)] == [True] * 4
    assert lab.members()[:2] == running


def test_removal_in_order_reaches_other_scopes_and_spares_strangers(account, url):
    lab, other = Lab(url), Lab(url)
    lab.grant(other.group, roles.POWER_ON_OFF)
    theirs = lab.add("Network/applicationSecurityGroups/theirs", None, tags={})["id"]
    others = other.stored()
    *inside, group = account.leftovers(lab.id).found
    assert [one.kind for one in inside].count("role assignment") == 2
    for one in inside * 2:
        account.remove(one)
    with pytest.raises(CloudError, match="still holds theirs"):
        account.remove(group)
    assert lab.stored() == {lab.group, theirs}
    assert len(others - other.stored()) == 1
    assert {one.cluster_id for one in account.leftovers(None).found} == {lab.id, other.id}
    lab.call("DELETE", theirs)
    account.remove(group)
    assert lab.stored() == set()
    other.call("DELETE", other.group)


def test_a_listing_that_is_denied_is_unverified(account, lab):
    impose(lab.url, deny=["Microsoft.Authorization/roleAssignments/read"])
    assert account.leftovers(lab.id).unverified == ("role assignment",)


def test_the_agent_deallocates_and_deletes(account, lab):
    first, second = lab.members()
    box, herd, calls = account.nodes(lab.id)[0].id, {"group": "herd"}, agent.Api({})
    account.protect(lab.herd, [first, second], [])
    with on_node(lab.url, first):
        assert (calls.node_id(), calls.members(herd)) == (first, ([first, second], 2))
        assert calls.unprotect(herd, lambda: False)
        assert account.protected(lab.herd, [first, second]) == {second}
        calls.stop(herd, [second], [first])
        assert lab.members() == [first]
        calls.stop(herd, [first], [])
        assert lab.members() == []
    with on_node(lab.url, box):
        target = {"instances": ["gone", "box"]}
        assert calls.members(target) == ([box], 1)
        calls.stop(target, [box], [])
    assert lab.power() == "deallocated"


def test_slurm_grows_gives_up_and_replaces(account, lab):
    first, second = lab.members()
    with on_node(lab.url, account.nodes(lab.id)[0].id):
        group, began = slurm.Group({}, {"group": "herd"}), time.time()
        assert not group.has_notice()
        assert group.failure(began) is None
        impose(lab.url, capacity={"*": 4})
        group.grow(5)
        group.grow(1)
        listing = group.listing()
        running = {one.id: one.private_ip for one in account.nodes(lab.id)[1:] if one.running}
        assert (listing.size, {one.id: one.address for one in listing.members}) == (5, running)
        assert "sufficient capacity" in group.failure(began)
        assert group.failure(time.time() + 5) is None
        group.give_up(4)
        assert len(lab.members()) == 4
        group.give_up(0)
        assert lab.members() == list(running)
        group.replace([first])
        assert len(set(lab.members()) - {first}) == 3
        group.remove([second, "gone"])
        assert len(set(lab.members()) - {first, second}) == len(lab.members()) == 2


def test_writes_to_the_state_are_conditional_and_a_lease_is_its_lock(account, url):
    bucket, key = account.bucket("team"), "states/lab/default.tfstate"
    bucket.create()
    with pytest.raises(CloudError, match="there is no container az://team/other"):
        account.bucket("team").get("other/key")
    assert bucket.get(key) is None
    first = bucket.put(key, b"1", None)
    second = bucket.put(key, b"2", first)
    for stale in (None, first):
        with pytest.raises(Changed):
            bucket.put(key, b"3", stale)
    with pytest.raises(Changed):
        bucket.delete(key, first)
    assert (bucket.get(key), bucket.keys("states/lab/")) == ((b"2", second), [key])
    assert account.bucket("team/states").keys("lab") == ["lab/default.tfstate"]

    lock, holder = f"states/lab/{bucket.state_lock}", json.dumps({"Who": "ada"}).encode()
    assert bucket.get(lock) is None
    blob = Subscription(url).container("team", "states").get_blob_client("lab/default.tfstate")
    lease = blob.acquire_lease(-1)
    blob.set_blob_metadata({"terraformlockid": base64.b64encode(holder).decode()}, lease=lease)
    assert bucket.get(lock).data == holder
    bucket.delete(lock, bucket.get(lock).tag)
    assert bucket.get(lock) is None
    tag = bucket.get(key).tag
    for _ in range(2):
        bucket.delete(key, tag)
    assert bucket.get(key) is None
    impose(url, deny=["Microsoft.Storage/*"])
    with pytest.raises(CloudError, match="Storage Blob Data Contributor"):
        bucket.get(key)


def test_the_agents_container_needs_no_role_for_blobs(account, lab):
    name = bucket_name(lab.id)
    path = f"Storage/storageAccounts/{name.partition('/')[0]}"
    lab.add(path, None, kind="StorageV2", sku={"name": "Standard_LRS"})
    lab.call(
        "PUT", f"{lab.group}/providers/Microsoft.{path}/blobServices/default/containers/agents", {}
    )
    sent = mock.create_autospec(RequestsTransport.send, side_effect=RequestsTransport.send)
    with mock.patch.object(RequestsTransport, "send", sent):
        account.bucket(name).put("hold.json", b"1", None)
        assert sent.call_args.args[1].headers["Authorization"].startswith("SharedKey ")
        impose(lab.url, deny=["*/listKeys/*"])
        assert account.bucket(name).get("hold.json").data == b"1"
        assert sent.call_args.args[1].headers["Authorization"].startswith("Bearer ")


def findings(account, pool=None, record=None, **keys):
    blueprint = helpers.report(pool, record, **keys).require().blueprint
    return [(one.severity, one.code, one.message) for one in account.preflight(blueprint)]


TWO, SPOT = {"machine": T4, "nodes": 2}, {"machine": T4, "nodes": 2, "capacity": "spot"}
RESERVED = TWO | {"capacity": {"reservation": helpers.RESERVATION}}


def reserved(machine=T4, zone="eastus-1", count=2):
    return {
        "reservations": {helpers.RESERVATION: {"machine": machine, "zone": zone, "count": count}}
    }


@pytest.mark.parametrize(
    ("pool", "conditions", "expected"),
    [
        (TWO, {"quotas": {FAMILY: 8, "cores": 10, "lowPriorityCores": 0}}, None),
        (TWO, {"quotas": {FAMILY: 7}}, ("error", "over-quota", "needs 8 vCPUs")),
        (TWO, {"quotas": {"cores": 9}}, ("error", "over-quota", "needs 10 vCPUs")),
        (SPOT, {"quotas": {FAMILY: 0, "cores": 2}}, None),
        (SPOT, {"quotas": {"lowPriorityCores": 7}}, ("error", "over-quota", "Low-priority")),
        (TWO, {"unsold": [f"eastus/{T4}"]}, ("error", "not-in-zone", f"not offered {T4} in eastus")),
        (TWO, {"unsold": [f"eastus-1/{T4}"]}, ("error", "not-in-zone", f"not offered {T4} in 1")),
        (TWO, {"disabled": ["Microsoft.Network", "Microsoft.StorageCache"]}, ("error", "not-registered", "registered Microsoft.Network")),
        (TWO, {"deny": ["Microsoft.Authorization/*/write"]}, None),
        (TWO | {"idle": "1h"}, {"deny": ["Microsoft.Authorization/*/write"]}, ("error", "cannot-assign-roles", "need roles")),
        (TWO, {"deny": ["*/usages/read"]}, ("warning", "not-checked", "the quotas")),
        (RESERVED, reserved() | {"quotas": {FAMILY: 0}}, None),
        (RESERVED, reserved(count=1), ("warning", "bad-reservation", "room for 1 of these 2")),
        (RESERVED, reserved(zone="eastus-2"), ("error", "bad-reservation", "in zone 2")),
        (RESERVED, reserved("Standard_NC8as_T4_v3"), ("error", "bad-reservation", f"not {T4}")),
    ],
)  # fmt: skip
def test_preflight(account, url, pool, conditions, expected):
    impose(url, **conditions)
    found = findings(account, pool, zone="1")
    assert [one[:2] for one in found] == ([expected[:2]] if expected else [])
    assert not expected or expected[2] in found[0][2]


def test_a_size_with_no_open_zone_can_be_had_in_none(account, url):
    impose(url, unsold=[f"eastus-{zone}/{T4}" for zone in "123"])
    [refusal] = account.preflight(helpers.compiled(TWO).blueprint)
    assert (refusal.severity, refusal.hint) == ("error", "set zone to none")
    assert findings(account, TWO, zone="none") == []


def test_a_cluster_may_keep_the_quota_that_it_has(account, lab):
    impose(lab.url, quotas={FAMILY: 12})
    assert (
        findings(account, record=Record(lab.id), pools={"herd": TWO, "box": {"machine": T4}}) == []
    )
    [(_, code, message)] = findings(account, TWO)
    assert (code, "beside the 12 in use" in message) == ("over-quota", True)
    [room] = account.headroom([CATALOG.find(T4)], spot=False)
    assert (room.nodes, room.tightest.used) == (0, 12)


@pytest.mark.parametrize(
    ("pool", "conditions", "outlook"),
    [
        (SPOT, {}, Outlook.ROOM),
        (SPOT, {"capacity": {"eastus-1/*/spot": 0}}, Outlook.DOUBTFUL),
        (SPOT, {"deny": ["*/placementScores/*"]}, Outlook.UNKNOWN),
        (TWO, {"capacity": {"*": 0}}, Outlook.UNKNOWN),
        (TWO, {"unsold": ["eastus-1/*"]}, Outlook.FULL),
    ],
)
def test_probes(account, url, pool, conditions, outlook):
    impose(url, **conditions)
    blueprint = helpers.compiled(pool).blueprint
    assert account.probe(blueprint, blueprint.pools["p"], "1", 2).outlook == outlook


def test_images_are_pinned_and_only_azures_registries_get_a_token(account):
    pinned = account.pin_image("microsoft-dsvm:ubuntu-hpc:2404:latest")
    assert pinned.removeprefix("microsoft-dsvm:ubuntu-hpc:2404:")[0].isdigit()
    assert account.pin_image(pinned) is None
    with pytest.raises(CloudError, match="there is no image"):
        account.pin_image("Canonical:ubuntu-24_04-lts:sevrer:latest")
    user, _, password = account.registry_login("trainers.azurecr.io/train:1").partition(":")
    assert (uuid.UUID(user).int, bool(password)) == (0, True)
    with pytest.raises(CloudError, match="not an Azure container registry"):
        account.registry_login("trainers.azurecr.io.example.com/train")
