"""The emulator is only worth testing against if it refuses what Azure refuses."""

import ssl
import subprocess
import sys
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from gpuyard.clouds.azure.catalog import CATALOG
from gpuyard.sandbox import machines, process
from gpuyard.sandbox.azure import models, sizes
from gpuyard.sandbox.azure.api import KINDS, ROUTES, Refusal
from tests.azure import raw
from tests.azure.raw import (
    BOX,
    CARD,
    COMPUTE,
    GROUP,
    HERE,
    HOME,
    IDENTITY,
    NETWORKS,
    SET,
    SUBNET,
    T4,
    card,
    machine,
    scale_set,
)
from tests.azure.sdk import Subscription
from tests.sandbox.helpers import emulator, send

RUNNING, NO_ROOM = "PowerState/running", "ProvisioningState/failed/ZonalAllocationFailed"
SPOT = {"priority": "Spot", "evictionPolicy": "Delete"}
FAMILY = "Standard NCASv3_T4 Family"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def url(home):
    with emulator("azure", home) as url:
        yield url


@pytest.fixture
def api(url):
    with raw.group(url) as api:
        yield api


def resize(api, count):
    return api.error("PATCH", SET, {"sku": {"capacity": count}})


def used(api):
    listed = api.get(f"{HOME}/providers/Microsoft.Compute/locations/eastus/usages")["value"]
    return {one["name"]["value"]: one["currentValue"] for one in listed if one["currentValue"]}


@pytest.mark.parametrize(
    ("model", "body", "reason"),
    [
        ("compute.VirtualMachineScaleSet", scale_set(overProvision=False), "could not find member 'overProvision'"),
        ("compute.VirtualMachineScaleSet", scale_set(singlePlacementGroup="yes"), "which is no bool"),
        ("compute.VirtualMachineScaleSet", scale_set(upgradePolicy={"mode": "Sometimes"}), "which is no UpgradeMode"),
        ("compute.VirtualMachineScaleSet", scale_set() | {"zones": "1"}, "which is no list"),
        ("compute.VirtualMachineScaleSet", scale_set() | {"tags": {"count": 1}}, r"tags\[count\] is 1"),
        ("compute.VirtualMachineScaleSetVMInstanceRequiredIDs", {}, "instanceIds is required"),
        ("authorization.RoleAssignmentCreateParameters", {"properties": {"principalId": "p"}}, "roleDefinitionId is required"),
        ("authorization.RoleAssignmentCreateParameters", {"properties": {"principalType": "Robot"}}, "which is no PrincipalType"),
    ],
)  # fmt: skip
def test_a_body_is_held_to_microsofts_model(model, body, reason):
    with pytest.raises(Refusal, match=reason):
        models.check(model, body)


def test_every_model_that_the_emulator_names_is_in_the_sdk():
    import gpuyard.sandbox.azure.emulator  # noqa: F401

    named = {one.model for one in (*KINDS.values(), *ROUTES.values())}
    for model in (named | {kind.patch_model for kind in KINDS.values()}) - {None}:
        with pytest.raises(Refusal, match="could not find member 'colour'"):
            models.check(model, {"colour": "red"})


def test_its_sizes_agree_with_the_catalog():
    for size in sizes.SIZES.values():
        if size.gpu and (known := CATALOG.find(size.name)):
            assert (size.cores, size.family) == (known.vcpus, CATALOG.quota_family(known))
    for region, zones in CATALOG.regions().items():
        assert sizes.zones_of(region) == list(zones)


def rule(**changes):
    ends = {
        f"{side}{part}": "*"
        for side in ("source", "destination")
        for part in ("AddressPrefix", "PortRange")
    }
    usual = {"priority": 100, "direction": "Inbound", "access": "Allow", "protocol": "Tcp"}
    return {"name": "_".join(["rule", *changes]), "properties": ends | usual | changes}


def rules(*listed):
    return f"{NETWORKS}/networkSecurityGroups/nsg", HERE | {"properties": {"securityRules": listed}}


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        (CARD.replace("/lab/", "/other/"), card(), "ResourceGroupNotFound"),
        (SUBNET.replace("/net/", "/other/"), {"properties": {"addressPrefix": "10.0.1.0/24"}}, "ParentResourceNotFound"),
        (f"{SUBNET}2", {"properties": {"addressPrefix": "10.0.0.128/25"}}, "NetcfgSubnetRangesOverlap"),
        (f"{SUBNET}2", {"properties": {"addressPrefix": "10.1.0.0/24"}}, "NetcfgSubnetRangeOutsideVnet"),
        (CARD, card(f"{SUBNET}2"), "InvalidResourceReference"),
        (CARD, card() | {"location": "westus"}, "InvalidResourceReference"),
        (CARD, card() | {"colour": "red"}, "InvalidRequestContent"),
        (CARD, card() | {"tags": {"a/b": "c"}}, "InvalidTagNameCharacters"),
        (*rules(rule(), rule(protocol="Udp")), "SecurityRuleConflict"),
        (*rules(rule(priority=4097)), "SecurityRuleInvalidPriority"),
        (*rules(rule(sourceAddressPrefixes=["10.0.0.0/8"])), "SecurityRuleParametersMissing"),
        (SET, scale_set(101), "InvalidParameter"),
        (SET, scale_set(size="Standard_NC5_T4"), "InvalidParameter"),
        (SET, scale_set(boot=bytes(65536)), "InvalidParameter"),
        (SET, scale_set(profile={"evictionPolicy": "Delete"}), "InvalidParameter"),
        (SET, scale_set(upgradePolicy={"mode": "Rolling"}), "BadRequest"),
        (SET, scale_set() | {"zones": ["4"]}, "LocationNotSupportAvailabilityZones"),
    ],
)  # fmt: skip
def test_a_refused_resource_leaves_nothing(api, path, body, code):
    before = api.get("/inventory")
    assert api.error("PUT", path, body).startswith(f"{code}:")
    assert api.get("/inventory") == before


@pytest.mark.parametrize(
    "tail", ["", "/agents", f"/agents/providers/Microsoft.Authorization/roleAssignments/{'0' * 32}"]
)
def test_asking_after_a_storage_account_does_not_bring_back_its_group(api, tail):
    path = f"{HOME}/resourceGroups/gone/providers/Microsoft.Storage/storageAccounts{tail}"
    assert api.error("GET", path).startswith("ResourceGroupNotFound")


def test_a_call_needs_a_token_and_a_version(api):
    assert send("GET", f"{api.url}{GROUP}?api-version=2021-04-01").status_code == 401
    assert "MissingApiVersionParameter" in send("GET", api.url + GROUP, api.headers).text


def test_what_is_in_use_cannot_be_deleted_and_a_machine_leaves_its_disk(api):
    api.ok("PUT", CARD, card())
    api.ok("PUT", BOX, machine())
    disk = api.get(BOX)["properties"]["storageProfile"]["osDisk"]["managedDisk"]["id"]
    assert api.error("DELETE", f"{NETWORKS}/virtualNetworks/net").startswith("InUseSubnet")
    assert api.error("DELETE", CARD).startswith("NicInUse")
    assert api.error("DELETE", disk).startswith("OperationNotAllowed")
    assert api.error("PUT", BOX, machine(b"second")).startswith("PropertyChangeNotAllowed")
    api.ok("DELETE", BOX)
    assert api.get(disk)["properties"]["diskState"] == "Unattached"
    api.ok("DELETE", CARD)


def test_a_search_by_tag_gives_no_tags_and_no_children(api):
    api.ok("PUT", SET, scale_set() | {"tags": {"Owner": "it's me"}})
    query = {"$filter": "tagName eq 'owner' and tagValue eq 'it''s me'"}
    [found] = api.get(f"{HOME}/resources", **query)["value"]
    assert (found["id"], "tags" in found) == (SET, False)
    assert {one["name"] for one in api.get(f"{GROUP}/resources")["value"]} == {
        "net",
        "nodes",
        "train",
    }


def test_a_stopped_machine_keeps_its_hardware_and_a_deallocated_one_only_its_quota(api):
    api.impose(capacity={f"eastus-1/{T4}": 2})
    api.ok("PUT", SET, scale_set())
    api.ok("POST", f"{SET}/poweroff", {"instanceIds": ["0"]})
    assert resize(api, 3).startswith("ZonalAllocationFailed")
    assert api.states() == {"0": "PowerState/stopped", "1": RUNNING, "2": NO_ROOM}
    assert api.get(SET)["properties"]["provisioningState"] == "Failed"
    api.ok("POST", f"{SET}/virtualMachines/0/deallocate")
    assert resize(api, 3) is None
    assert api.states() == {"0": "PowerState/deallocated", "1": RUNNING, "2": RUNNING}
    assert used(api) == {"cores": 12, FAMILY: 12}
    assert api.error("POST", f"{SET}/start").startswith("ZonalAllocationFailed")


@pytest.mark.parametrize(
    ("conditions", "profile", "said"),
    [
        ({"quotas": {FAMILY.lower(): 7}}, {}, f"exceeding approved {FAMILY} Cores quota"),
        ({"quotas": {"cores": 7}}, {}, "Total Regional Cores quota"),
        ({"quotas": {"lowPriorityCores": 7}}, SPOT, "LowPriorityCores quota"),
        ({"quotas": {"cores": 0}}, SPOT, None),
        ({"capacity": {"*/spot": 1}}, SPOT, "ZonalAllocationFailed"),
        ({"capacity": {"*/spot": 0, "eastus-2/*": 0}}, {}, None),
        ({"unsold": [f"eastus-1/{T4}"]}, {}, "SkuNotAvailable"),
        ({"launch_errors": {"*": ["OverconstrainedAllocationRequest: no"]}}, {}, "OverconstrainedAllocationRequest: no"),
        ({"deny": ["*/virtualMachineScaleSets/write"]}, {}, "AuthorizationFailed"),
        ({"throttle": {"Microsoft.Compute/*": 1}}, {}, "TooManyRequests"),
        ({"disabled": ["Microsoft.Compute"]}, {}, "MissingSubscriptionRegistration"),
    ],
)  # fmt: skip
def test_a_launch_meets_the_conditions(api, conditions, profile, said):
    api.impose(**conditions)
    error = api.error("PUT", SET, scale_set(profile=profile))
    assert said in error if said else error is None


def test_skus_tell_of_restrictions(api):
    api.impose(unsold=[f"eastus-2/{T4}", "westus/*"])
    for region, wanted in {"eastus": ("Zone", ["2"]), "westus": ("Location", None)}.items():
        listed = api.get(
            f"{HOME}/providers/Microsoft.Compute/skus", **{"$filter": f"location eq '{region}'"}
        )
        [[found]] = [one["restrictions"] for one in listed["value"] if one["name"] == T4]
        assert (found["type"], found["restrictionInfo"].get("zones")) == wanted


def test_a_reservation_keeps_its_machines_for_its_own_users(api):
    held, zone = f"{COMPUTE}/capacityReservationGroups/held", HERE | {"zones": ["1"]}
    api.impose(capacity={f"*/{T4}": 2})
    api.ok("PUT", held, zone)
    api.ok("PUT", f"{held}/capacityReservations/two", zone | {"sku": {"name": T4, "capacity": 2}})
    assert api.error("PUT", SET, scale_set(1)).startswith("ZonalAllocationFailed")
    api.ok("DELETE", SET)
    profile = {"capacityReservation": {"capacityReservationGroup": {"id": held}}}
    api.ok("PUT", SET, scale_set(profile=profile))
    assert used(api)["cores"] == 8
    assert resize(api, 3).startswith("ZonalAllocationFailed")


def test_new_custom_data_reaches_only_new_and_reimaged_members(api):
    def boots():
        return [one.user_data for one in machines.fetch(api.url)]

    api.ok("PUT", SET, scale_set())
    api.ok("PUT", SET, scale_set(3, boot=b"second"))
    assert "customData" not in str(api.get(SET))
    assert [one["latestModelApplied"] for one in api.members().values()] == [False, False, True]
    api.ok("POST", f"{SET}/manualupgrade", {"instanceIds": ["0"]})
    assert (api.members()["0"]["latestModelApplied"], boots()) == (
        True,
        [b"first", b"first", b"second"],
    )
    disks = [one.id for one in machines.fetch(api.url)]
    api.ok("POST", f"{SET}/reimage", {"instanceIds": ["0"]})
    assert boots() == [b"second", b"first", b"second"]
    assert [one.id in disks for one in machines.fetch(api.url)] == [False, True, True]


def test_a_protected_member_outlasts_a_scale_in_but_not_its_deletion(api):
    api.ok("PUT", SET, scale_set(3))
    api.ok(
        "PUT",
        f"{SET}/virtualMachines/2",
        {"location": "eastus", "properties": {"protectionPolicy": {"protectFromScaleIn": True}}},
    )
    assert (resize(api, 0), list(api.members())) == (None, ["2"])
    assert "not an active" in api.error("POST", f"{SET}/delete", {"instanceIds": ["2", "9"]})
    api.ok("POST", f"{SET}/delete", {"instanceIds": ["2"]})
    assert (api.members(), api.get(SET)["sku"]["capacity"]) == ({}, 0)


@pytest.mark.parametrize(("restores", "left"), [(False, ["1"]), (True, ["1", "2"])])
def test_an_evicted_member_returns_only_by_spot_restore(api, restores, left):
    api.ok("PUT", SET, scale_set(profile=SPOT, spotRestorePolicy={"enabled": restores}))
    machines.preempt(api.url, api.members()["0"]["vmId"], 0)
    machines.fetch(api.url)  # the eviction falls due
    assert list(api.members()) == left


def test_spot_restore_keeps_to_the_capacity_that_was_last_written(api):
    api.ok("PUT", SET, scale_set(profile=SPOT, spotRestorePolicy={"enabled": True}))
    api.impose(capacity={"*": 0})
    for member in api.members().values():
        machines.preempt(api.url, member["vmId"], 0)
    machines.fetch(api.url)
    api.ok("PATCH", SET, {"sku": {"capacity": 0}})
    api.impose(capacity={})
    assert api.members() == {}


def test_autoscale_turns_spot_restore_off(api):
    api.ok("PUT", SET, scale_set(profile=SPOT, spotRestorePolicy={"enabled": True}))
    bounds = {"minimum": "0", "default": "1", "maximum": "4"}
    profiles = [{"name": "default", "capacity": bounds, "rules": []}]
    own = {"enabled": True, "targetResourceUri": SET, "profiles": profiles}
    path = f"{GROUP}/providers/Microsoft.Insights/autoscalesettings/grow"
    api.ok("PUT", path, HERE | {"properties": own})
    machines.preempt(api.url, api.members()["0"]["vmId"], 0)
    machines.fetch(api.url)
    assert list(api.members()) == ["1"]


def test_an_assignment_outlives_its_identity_but_not_its_scope(api):
    vault = f"{HOME}/resourceGroups/team/providers/Microsoft.KeyVault/vaults/team"
    reader = "acdd72a7-3385-48ef-bd42-f606fba81ae7"
    outside, inside = api.grant(reader, vault), api.grant(reader, SUBNET)
    twice = {
        "properties": {
            key: api.get(outside)["properties"][key] for key in ("principalId", "roleDefinitionId")
        }
    }
    assert api.error("PUT", f"{outside[:-12]}{'0' * 12}", twice).startswith("RoleAssignmentExists")
    api.ok("DELETE", IDENTITY)
    api.ok("DELETE", SUBNET)
    listed = api.get(f"{HOME}/providers/Microsoft.Authorization/roleAssignments")["value"]
    assert [one["id"] for one in listed] == [outside]
    assert api.error("GET", inside).startswith("RoleAssignmentNotFound")
    api.ok("DELETE", outside)


def test_microsofts_sdk_follows_pages_and_operations(api):
    from azure.core.exceptions import HttpResponseError

    compute = Subscription(api.url).compute
    sets = compute.virtual_machine_scale_sets
    assert sets.begin_create_or_update("lab", "train", scale_set(60)).result().sku.capacity == 60
    sets.begin_deallocate("lab", "train").result()
    listed = list(compute.virtual_machine_scale_set_vms.list("lab", "train", expand="instanceView"))
    assert [one.instance_view.statuses[1].code for one in listed] == ["PowerState/deallocated"] * 60
    assert listed[37].os_profile.computer_name == "train000011"
    api.impose(capacity={"*": 0})
    with pytest.raises(HttpResponseError, match="ZonalAllocationFailed"):
        sets.begin_start("lab", "train").result()


def test_blobs_have_etags_and_leases(url):
    from azure.core import MatchConditions
    from azure.core.exceptions import HttpResponseError

    container = Subscription(url).container("mine", "state")
    container.create_container()
    blob = container.get_blob_client("a b/state")
    first = blob.upload_blob(b"one")["etag"]
    unchanged = {"overwrite": True, "etag": first, "match_condition": MatchConditions.IfNotModified}
    with pytest.raises(HttpResponseError, match="BlobAlreadyExists"):
        blob.upload_blob(b"two")
    blob.upload_blob(b"two", **unchanged)
    with pytest.raises(HttpResponseError, match="ConditionNotMet"):
        blob.upload_blob(b"three", **unchanged)
    lease = blob.acquire_lease()
    with pytest.raises(HttpResponseError, match="LeaseAlreadyPresent"):
        blob.acquire_lease()
    with pytest.raises(HttpResponseError, match="LeaseIdMissing"):
        blob.delete_blob()
    blob.set_blob_metadata({"who": "me"}, lease=lease)
    lease.break_lease()
    got = blob.download_blob()
    assert (got.readall(), got.properties.metadata) == (b"two", {"who": "me"})
    container.upload_blob("empty", b"")
    assert container.download_blob("empty").readall() == b""
    assert [one.name for one in container.list_blobs(results_per_page=1)] == ["a b/state", "empty"]
    assert [one.name for one in container.walk_blobs()] == ["a b/", "empty"]


def test_as_a_proxy_it_answers_for_azures_names_and_refuses_all_others(url, home):
    trust = ssl.create_default_context(cafile=home / "sandbox/azure.pem")

    def ask(host):
        with closing(HTTPSConnection(url.removeprefix("http://"), context=trust)) as link:
            link.set_tunnel(host, 443)
            link.request("GET", "/none?restype=container", headers={"Authorization": "Bearer test"})
            return link.getresponse().headers["x-ms-error-code"]

    assert ask("mine.blob.core.windows.net") == "ContainerNotFound"
    with pytest.raises(OSError, match="403"):
        ask("elsewhere.invalid")


def test_with_the_sandboxs_variables_the_default_credential_signs_in_there(url, home, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(home))
    machines.put_secret(url, "https://team.vault.azure.net/secrets/hf", "dummy")
    program = """
from azure.identity import DefaultAzureCredential
from azure.keyvault.secrets import SecretClient
print(SecretClient("https://team.vault.azure.net", DefaultAzureCredential()).get_secret("hf").value)
"""
    env = process.ensure("azure").sealed_env()
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == "dummy\n"
