"""What a node sees of the emulator, through its gateway and with no container."""

import json
import struct

import pytest

from gpuyard.clouds.azure.plan import roles
from gpuyard.sandbox import machines
from gpuyard.sandbox.azure import abac, registry
from gpuyard.sandbox.azure.api import Refusal
from gpuyard.sandbox.guest import names
from tests.azure import raw
from tests.azure.raw import GROUP, HOME, SET, scale_set
from tests.sandbox import helpers
from tests.sandbox.helpers import basic, send

OWN = f"{HOME}/resourceGroups/team/providers"
ARM, STORAGE, VAULT = (
    f"https://{one}" for one in ("management.azure.com/", "storage.azure.com/", "vault.azure.net")
)
BLOBS = "Microsoft.Storage/storageAccounts/blobServices/containers/blobs"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with helpers.emulator("azure", tmp_path_factory.mktemp("home")) as url:
        yield url


@pytest.fixture
def api(url):
    with raw.group(url) as api:
        api.ok("PUT", SET, scale_set(profile={"priority": "Spot", "evictionPolicy": "Delete"}))
        yield api


@pytest.fixture
def node(api):
    with helpers.node("azure", api.url, api.members()["0"]["vmId"]) as node:
        yield node


def metadata(node, path, headers=None, **query):
    query = {"api-version": "2021-02-01"} | query
    return send(
        "GET", f"{node.metadata}/metadata/{path}", headers or {"Metadata": "true"}, params=query
    )


def token(node, resource):
    return metadata(node, "identity/oauth2/token", resource=resource).json()["access_token"]


def test_the_metadata_service_has_azures_rules(node):
    assert metadata(node, "instance/compute").json()["vmId"] == node.id
    assert metadata(node, "instance/compute/name", format="text").text == "train_0"
    assert metadata(node, "instance/compute/name").status_code == 400
    assert metadata(node, "instance", {"Metadata": "false"}).status_code == 400
    assert metadata(node, "instance", **{"api-version": ""}).status_code == 400
    assert metadata(node, "instance/colour").status_code == 404
    stranger = metadata(node, "identity/oauth2/token", resource=ARM, client_id="someone")
    assert "Identity not found" in stranger.text


def test_a_spot_notice_is_a_scheduled_event(api, node):
    assert metadata(node, "scheduledevents").json()["Events"] == []
    machines.preempt(api.url, node.id)
    [event] = metadata(node, "scheduledevents").json()["Events"]
    assert (event["EventType"], event["Resources"]) == ("Preempt", ["train_0"])
    api.impose(ahead=30)
    assert list(api.members()) == ["1"]


def test_a_node_may_do_what_its_assignments_allow_at_that_moment(api, node):
    own = raw.Api(node.api, token(node, ARM))
    assert own.error("GET", SET).startswith("AuthorizationFailed")
    grant = api.grant(roles.MACHINE_CONTRIBUTOR, SET)
    own.ok("PATCH", SET, {"sku": {"capacity": 3}})
    assert own.error("PUT", SET, scale_set()).startswith("LinkedAuthorizationFailed")
    assert own.error("DELETE", GROUP).startswith("AuthorizationFailed")
    assert own.error("GET", "/inventory").startswith("NotFound")
    api.ok("DELETE", grant)
    assert own.error("GET", SET).startswith("AuthorizationFailed")


def test_a_token_is_good_only_from_its_node_and_for_its_audience(api, node):
    api.grant(roles.MACHINE_CONTRIBUTOR, SET)
    assert "TokenAudience" in raw.Api(node.api, token(node, STORAGE)).error("GET", SET)
    assert "InvalidAuthenticationToken:" in raw.Api(node.api).error("GET", SET)
    with helpers.node("azure", api.url, api.members()["1"]["vmId"]) as other:
        assert "InvalidAuthenticationToken:" in raw.Api(other.api, token(node, ARM)).error(
            "GET", SET
        )


def test_a_condition_limits_blobs_to_a_prefix(api, node):
    container = f"{OWN}/Microsoft.Storage/storageAccounts/data/blobServices/default/containers/out"
    path = f"@Resource[{BLOBS}:path] StringStartsWith 'run/'"
    condition = f"(!(ActionMatches{{'{BLOBS}/write'}})) OR ({path})"
    api.grant(roles.BLOB_CONTRIBUTOR, container, condition=condition, conditionVersion="2.0")
    headers = {"Authorization": f"Bearer {token(node, STORAGE)}", "x-ms-blob-type": "BlockBlob"}
    statuses = {
        key: send("PUT", f"{node.api}/blob/data/{key}", headers, data="x").status_code
        for key in ("out/run/a", "out/running", "other/run/a")
    }
    assert statuses == {"out/run/a": 201, "out/running": 403, "other/run/a": 403}


@pytest.mark.parametrize(
    "condition", ["@Principal[x] StringEquals 'y'", "(ActionMatches{'a'}", "1"]
)
def test_a_condition_that_cannot_be_evaluated_is_refused(condition):
    with pytest.raises(Refusal, match="condition is invalid"):
        abac.holds(condition, "a", {})


def test_a_node_reads_only_its_own_secret(api, node):
    own = raw.Api(node.api, token(node, VAULT))
    machines.put_secret(api.url, "https://team.vault.azure.net/secrets/other", "hidden")
    api.grant(
        "4633458b-17de-408a-b874-0445c86b69e6", f"{OWN}/Microsoft.KeyVault/vaults/team/secrets/hf"
    )
    assert "gpuyard sandbox secret https://team.vault" in own.error("GET", "/vault/team/secrets/hf")
    for value in ("first", "second"):
        machines.put_secret(api.url, "https://team.vault.azure.net/secrets/hf", value)
    assert own.get("/vault/team/secrets/hf")["value"] == "second"
    assert own.error("GET", "/vault/team/secrets/other").startswith("Forbidden")


def test_a_pull_takes_the_registrys_own_token_and_a_role(api, node):
    host, image = "trainers.azurecr.io", "trainer/manifests/1"
    form = {"grant_type": "access_token", "service": host, "access_token": token(node, ARM)}
    password = send("POST", f"{node.api}/oauth2/exchange", data=form).json()["refresh_token"]
    login = basic(registry.LOGIN, password)
    bearer = f"Bearer {json.loads(node.pull(host, 'token', login)[1])['access_token']}"
    assert [node.pull(host, image, one)[0] for one in (None, bearer)] == [401, 401]
    api.grant(
        "7f951dda-4ed3-4680-a7ca-43fe172d538d",
        f"{OWN}/Microsoft.ContainerRegistry/registries/trainers",
    )
    assert [node.pull(one, image, bearer)[0] for one in (host, "other.azurecr.io")] == [200, 401]


@pytest.mark.parametrize(
    ("name", "type", "code", "addresses"),
    [
        ("Data.blob.core.windows.net", 1, 0, 1),
        ("team.vault.azure.net", 28, 0, 0),
        ("example.invalid", 1, 3, 0),
    ],
)
def test_the_name_server_knows_only_azures_names(name, type, code, addresses):
    labels = b"".join(bytes([len(one)]) + one.encode() for one in name.split("."))
    query = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!B2H", 0, type, 1)
    answer = names.answer(query, "10.0.0.1")
    id, flags, _, count = struct.unpack("!4H", answer[:8])
    assert (id, flags & 15, count) == (7, code, addresses)
    assert answer.endswith(bytes([10, 0, 0, 1])) == bool(addresses)
