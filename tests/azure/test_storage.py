"""File systems, disks, blob containers, secrets and registries: in the graph, and on the node."""

import json
from ipaddress import IPv4Network

import pytest

from gpuyard.clouds.azure import CLOUD
from gpuyard.clouds.azure.plan import disks, owners, roles, secrets
from gpuyard.graph import Ref
from gpuyard.sandbox.azure import abac
from gpuyard.sandbox.azure.roles import CONTAINERS
from gpuyard.spec import Disk
from tests.azure.helpers import GROUP, NETWORK, attributes_of, compiled, finding, graph, report
from tests.node.test_steps import node  # noqa: F401
from tests.support import evaluated

BOX = {"gpus": "T4:1", "group": "static"}
OWN = {"id": NETWORK, "subnets": ["gpus"]}
URL = "https://team-kv.vault.azure.net/secrets/hf"
VAULT_ID = f"{GROUP}/providers/Microsoft.KeyVault/vaults/team-kv"
# The metadata service's token, and then ANSWER, with what came by standard input kept.
CURL = """case "$*" in
*/oauth2/token*) echo '{"access_token": "eyJ.secret"}' ;;
*) cat >"$HOME/input"; printf %s "$ANSWER" ;;
esac"""


def stored(pool=None, **storage):
    return graph(pool, storage=storage)


def granted(made):
    """The scope, role and condition of each assignment. A look-up stands as its name."""

    def named(ref):
        return made.resources[ref.address].attributes.get("name", "")

    return {
        (
            evaluated(one.attributes["scope"], named),
            evaluated(one.attributes["role_definition_id"]).rpartition("/")[2],
        ): evaluated(one.attributes.get("condition"))
        for one in made.of_type("azurerm_role_assignment")
    }


@pytest.mark.parametrize(
    ("store", "code", "key", "words"),
    [
        ({"type": "lustre"}, "missing-key", "size", "starts at 4 TiB"),
        ({"type": "lustre", "size": 1200}, "storage-size", "size", "try 4096 GiB"),
        ({"type": "lustre", "size": "20 TiB", "throughput": 125}, "storage-size", "size", "32768"),
        ({"type": "lustre", "size": "8 TiB", "throughput": 1000}, "bad-value", "throughput", "40"),
        ({"type": "lustre", "size": "4 TiB", "tier": "scratch"}, "unsupported", "tier", "always"),
        (
            {"type": "lustre", "size": 4096, "source": "az://acc/box"},
            "unsupported",
            "source",
            "copy",
        ),
        ({"type": "lustre", "existing": "fs-0123"}, "bad-value", "existing", "@tcp:/lustrefs"),
        ({"type": "nfs"}, "missing-key", "size", "100 GiB"),
        ({"type": "nfs", "size": 99}, "storage-size", "size", "try 100 GiB"),
        ({"type": "nfs", "size": 102_401}, "storage-size", "size", "try 102400 GiB"),
        ({"type": "nfs", "size": 100, "tier": "hot"}, "bad-value", "tier", "premium"),
        ({"type": "nfs", "existing": "10.1.0.4:/v"}, "missing-key", "existing", "network.id"),
        ({"type": "bucket", "url": "az://account"}, "bad-value", "url", "ACCOUNT/CONTAINER"),
        ({"type": "bucket", "url": "az://my-account/box"}, "bad-value", "url", "ACCOUNT"),
        ({"type": "bucket", "url": "az://account/a--b"}, "bad-value", "url", "ACCOUNT"),
        ({"type": "bucket", "url": "s3://bucket"}, "unsupported", "url", "az://"),
        ({"type": "disk", "size": 100, "iops": 5000}, "unsupported", "iops", "premiumv2_lrs"),
    ],
)
def test_what_azure_does_not_sell_is_refused(store, code, key, words):
    found = finding(report(BOX, storage={"data": store}), code)
    assert (found.severity, found.at) == ("error", ("storage", "data", key))
    assert words in f"{found.message} {found.hint}"


def test_lustre_is_in_its_nodes_zone_and_a_subnet_that_admits_only_them():
    plan = compiled(storage={"data": {"type": "lustre", "size": "96 TiB", "throughput": 40}})
    made = plan.graph()
    system = attributes_of(made, "managed_lustre_file_system")
    assert (system["sku_name"], system["storage_capacity_in_tb"]) == (
        "AMLFS-Durable-Premium-40",
        96,
    )
    assert system["zones"] == attributes_of(made, "linux_virtual_machine_scale_set")["zones"]
    [block] = attributes_of(made, "subnet", "storage_data")["address_prefixes"]
    assert IPv4Network(block).prefixlen <= 24
    *allowed, rest = attributes_of(made, "network_security_group", "storage_data")["security_rule"]
    sources = {block, plan.blueprint.subnets["nodes"], "AzureLoadBalancer", "AzureMonitor"}
    assert {rule["source_address_prefix"] for rule in allowed} == sources
    assert (rest["access"], rest["source_address_prefix"]) == ("Deny", "*")


def test_lustre_needs_a_region_with_zones():
    found = report(region="northcentralus", storage={"data": {"type": "lustre", "size": "4 TiB"}})
    assert "needs a zone" in finding(found, "unsupported").message


def test_in_the_users_network_file_systems_use_the_nodes_subnet():
    storage = {"a": {"type": "lustre", "size": "4 TiB"}, "b": {"type": "nfs", "size": 100}}
    made, subnet = graph(network=OWN, storage=storage), f"{NETWORK}/subnets/gpus"
    assert attributes_of(made, "managed_lustre_file_system")["subnet_id"] == subnet
    rules = attributes_of(made, "storage_account")["network_rules"]
    assert (rules["default_action"], rules["virtual_network_subnet_ids"]) == ("Deny", [subnet])
    assert not made.of_type("azurerm_subnet")


def test_only_a_shares_account_holds_data():
    made = stored(BOX | {"idle": "1h"}, files={"type": "nfs", "size": 100})
    assert len(made.of_type("azurerm_storage_account")) == 2
    assert {one.address for one in made if CLOUD.holds_data(one.type, one.address)} == {
        "azurerm_storage_account.storage_files",
        "azurerm_storage_share.storage_files",
    }


def test_a_node_finds_each_disk_at_the_lun_of_its_attachment(node):  # noqa: F811
    made = stored(BOX, b={"type": "disk", "size": 10}, a={"type": "disk", "size": 20})
    for name in "ab":
        link = attributes_of(made, "virtual_machine_data_disk_attachment", f"pool_p_disk_{name}")
        assert link["managed_disk_id"] == Ref(f"azurerm_managed_disk.storage_{name}", ("id",))
        source = made.outputs["gpuyard"]["mounts"][name]["source"]
        paths = node.run("azure", f"disk_paths {source}").split()
        assert paths[0] == f"/dev/disk/azure/scsi1/lun{link['lun']}"


@pytest.mark.parametrize(("region", "monthly"), [("francecentral", 23.848), ("westeurope", 21.68)])
def test_a_disk_is_billed_at_its_regions_price(region, monthly):
    price = disks.price(Disk(size=128), region)
    assert price.hourly * 730 == pytest.approx(monthly, abs=0.01)
    assert "borrowed" not in price.basis


def test_the_users_subnet_has_room_for_one_lustre():
    two = {name: {"type": "lustre", "size": "4 TiB"} for name in "ab"}
    assert finding(report(network=OWN, storage=two), "conflict").at == ("storage", "b", "type")


def test_only_lustres_own_subnets_reach_its_ports_on_the_nodes():
    made = graph(storage={name: {"type": "lustre", "size": "4 TiB"} for name in "ab"})
    rules = attributes_of(made, "network_security_group", "pool_p")["security_rule"]
    [rule] = (one for one in rules if one["name"] == "lustre")
    blocks = [attributes_of(made, "subnet", f"storage_{n}")["address_prefixes"][0] for n in "ab"]
    assert rule["source_address_prefixes"] == blocks


def test_who_writes_under_a_prefix_cannot_delete_the_container():
    [condition] = granted(
        stored(a={"type": "bucket", "url": "az://acct/box/out", "access": "write"})
    ).values()
    allowed = {
        action: abac.holds(condition, f"{CONTAINERS}/{action}", path)
        for action, path in [
            *((verb, {}) for verb in ("read", "write", "delete")),
            ("blobs/delete", {"path": "out/x"}),
        ]
    }
    assert allowed == {"read": True, "write": False, "delete": False, "blobs/delete": True}


@pytest.mark.parametrize(("size", "monthly"), [(128, 19.71), (129, 38.012), (1024, 135.17)])
def test_a_disk_is_billed_as_the_next_size(size, monthly):
    assert disks.price(Disk(size=size), "northeurope").hourly * 730 == pytest.approx(monthly)


def test_file_systems_are_billed_at_their_regions_price():
    storage = {"a": {"type": "lustre", "size": "4 TiB"}, "b": {"type": "nfs", "size": 730}}
    items = compiled(region="westeurope", storage=storage).bill.items
    prices = [one.hourly for one in items if one.kind == "storage"]
    assert prices == pytest.approx([4096 * 0.000608, 0.192])


def test_each_container_is_granted_once_for_each_kind_of_access():
    found = granted(
        stored(
            a={"type": "bucket", "url": "az://acct/box/one"},
            b={"type": "bucket", "url": "az://acct/box/two/deep"},
            c={"type": "bucket", "url": "az://acct/box/out", "access": "write"},
            d={"type": "bucket", "url": "az://acct/all/some"},
            e={"type": "bucket", "url": "az://acct/all"},
        )
    )
    box, whole = (f"acct/blobServices/default/containers/{name}" for name in ("box", "all"))
    assert found.pop((whole, roles.BLOB_READER)) is None
    prefixes = {key: text.split("StringStartsWith '")[1:] for key, text in found.items()}
    assert {key: [one.partition("'")[0] for one in some] for key, some in prefixes.items()} == {
        (box, roles.BLOB_READER): ["one/", "two/deep/"],
        (box, roles.BLOB_CONTRIBUTOR): ["out/"],
    }


def test_a_pool_may_read_only_the_secrets_and_the_registry_that_it_names():
    references = {"A": URL, "B": f"{URL.upper()}/{'0' * 32}", "C": f"{VAULT_ID}/secrets/other"}
    pool = {"gpus": "T4:1", "secrets": references, "container": "teamacr-a1b2.azurecr.io/train:1"}
    plan = compiled(pool)
    assert set(granted(plan.graph())) == {
        ("team-kv/secrets/hf", secrets.SECRETS_USER),
        (f"{VAULT_ID}/secrets/other", secrets.SECRETS_USER),
        ("teamacr", secrets.ACR_PULL),
    }
    looked_up = {
        (one.attributes["type"], one.attributes["name"])
        for one in plan.graph()
        if one.type == "azurerm_resources"
    }
    assert {(one.type, one.name) for one in owners.of(plan.blueprint)} == looked_up


@pytest.mark.parametrize(
    "given",
    ["hunter2", f"{URL}?x=1", URL.replace("https", "http"), URL.replace(".net", ".net.example")],
)
def test_a_token_goes_to_no_host_but_a_vault(given):
    found = finding(report({"gpus": "T4:1", "secrets": {"A": given}}), "bad-value")
    assert given not in found.message + found.hint


@pytest.mark.parametrize("reference", [URL, f"{URL}/", f"{VAULT_ID}/secrets/hf"])
def test_a_secret_is_read_with_a_token_that_ps_cannot_see(node, reference):  # noqa: F811
    node.fake("curl", CURL)
    answer = json.dumps({"value": "a'b"}) + "200"
    assert node.run("azure", f"fetch_secret {reference}", ANSWER=answer, CLIENT_ID="c") == "a'b\n"
    token, secret = node.calls("curl")
    assert token[-1].endswith("client_id=c&resource=https://vault.azure.net")
    assert secret[-1] == f"{URL}?api-version=7.4"
    assert "eyJ" not in str(secret)
    assert (node.folder / "input").read_text() == "Authorization: Bearer eyJ.secret\n"


def test_the_vaults_refusal_reaches_the_log(node):  # noqa: F811
    node.fake("curl", CURL)
    log = node.run("azure", f"load_secrets A {URL}", True, ANSWER="ByRbac403", CLIENT_ID="c")
    assert "ByRbac" in log


def test_only_azures_registries_get_the_nodes_token(node):  # noqa: F811
    node.fake("curl", CURL)
    assert node.run("azure", "registry_login azurecr.io.example") == ""
    assert not (node.folder / "curl.calls").exists()
    answer = '{"refresh_token": "r"}200'
    login = node.run("azure", "registry_login teamacr.azurecr.io", ANSWER=answer, CLIENT_ID="c")
    assert login == "00000000-0000-0000-0000-000000000000:r\n"
    assert "eyJ" not in str(node.calls("curl"))


@pytest.mark.parametrize(("host", "v4"), [("a.file.core.windows.net", True), ("10.0.0.4", False)])
def test_only_azure_files_is_held_to_nfs_4_1(node, host, v4):  # noqa: F811
    node.fake("mount.nfs")
    node.fake("mount")
    node.run("azure", f"mount_nfs {host}:/a/share /data rw")
    assert ("vers=4,minorversion=1" in node.calls("mount")[0][3]) == v4


def test_a_container_is_mounted_with_the_pools_identity(node):  # noqa: F811
    for tool in ("findmnt", "rm", "mkdir", "sha256sum", "head"):
        node.fake(tool)
    client = 'blobfuse2() { echo $AZURE_STORAGE_ACCOUNT $AZURE_STORAGE_IDENTITY_CLIENT_ID "$@"; }'
    told = node.run("azure", f"{client}; mount_bucket az://acct/box/a/b /data ro", CLIENT_ID="c")
    assert told.startswith("acct c mount /data ")
    assert {"--container-name=box", "--subdirectory=a/b", "--read-only"} <= set(told.split())
