"""Signing in, and the REST client, against small servers and a stand-in for the Azure CLI."""

import json
import socket
from datetime import UTC, datetime

import pytest
from azure import identity
from flask import Flask, request

from gpuyard.clouds.azure import errors
from gpuyard.clouds.azure.live import prices
from gpuyard.clouds.azure.live.credentials import Login
from gpuyard.clouds.azure.live.rest import Client
from gpuyard.errors import CloudError, Denied
from gpuyard.provider.account import Target
from gpuyard.provider.errors import ErrorKind, explain
from tests.mock_api import serving

SUBSCRIPTION = "0a1b2c3d-0000-4000-8000-000000000001"
APP = {"ARM_TENANT_ID": "tenant", "ARM_CLIENT_ID": "client"}
SECRET = APP | {"ARM_CLIENT_SECRET": "hunter2"}
MICROSOFTS = {name.replace("ARM_", "AZURE_"): value for name, value in SECRET.items()}


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch):
    """Gives the file in which `az` notes its calls."""
    token = {"accessToken": "from-cli", "expires_on": 4102444800}
    script = f"""#!/bin/sh
echo "$*" >> {tmp_path}/calls
case $2 in show) echo {SUBSCRIPTION.upper()};; *) echo '{json.dumps(token)}';; esac
"""
    (tmp_path / "az").write_text(script)
    (tmp_path / "az").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "calls"


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *call: pytest.fail(f"connects: {call}"))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, identity.AzureCliCredential),
        (APP, identity.AzureCliCredential),
        (SECRET, identity.ClientSecretCredential),
        (MICROSOFTS, identity.ClientSecretCredential),
        (SECRET | {"ARM_USE_MSI": "true"}, identity.ClientSecretCredential),
        (APP | {"ARM_USE_OIDC": "true", "ARM_OIDC_TOKEN": "jwt"}, identity.ClientAssertionCredential),
        ({"ARM_USE_MSI": "true"}, identity.ManagedIdentityCredential),
    ],
)  # fmt: skip
def test_credentials_are_chosen_in_the_providers_order(variables, expected, offline):
    assert type(Login(SUBSCRIPTION, variables).credential) is expected


def test_the_cli_is_asked_once_and_no_metadata_address_is(cli, offline):
    login = Login(None, {})
    tokens = {login.get_token("https://management.azure.com/.default").token for _ in range(3)}
    assert (login.subscription, tokens) == (SUBSCRIPTION, {"from-cli"})
    _, asked = cli.read_text().splitlines()
    assert f"--subscription {SUBSCRIPTION}" in asked


def test_the_provider_signs_in_as_we_do():
    given = MICROSOFTS | {"AZURE_SUBSCRIPTION_ID": SUBSCRIPTION, "ARM_ACCESS_KEY": "another"}
    found = Login(None, given).for_provider(given)
    ours = {name: value for name, value in found.items() if name.startswith("ARM_")}
    assert ours == SECRET | {"ARM_SUBSCRIPTION_ID": SUBSCRIPTION}
    stale = {"ARM_SUBSCRIPTION_ID": "other", "ARM_TENANT_ID": "tenant"}
    assert Login(SUBSCRIPTION, stale).for_provider(stale) == {"ARM_SUBSCRIPTION_ID": SUBSCRIPTION}


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (SECRET, "no Azure subscription is named"),
        ({"ARM_CLIENT_ID": "client", "ARM_CLIENT_SECRET": "hunter2"}, "lack ARM_TENANT_ID"),
        (APP | {"ARM_CLIENT_CERTIFICATE": "hunter2="}, "are invalid"),
        (APP | {"ARM_CLIENT_SECRET_FILE_PATH": "/no/such"}, "cannot read the file in ARM_CLIENT_SECRET_FILE_PATH"),
        (APP | {"ARM_USE_OIDC": "true"}, "there is no OIDC token"),
        ({"ARM_USE_CLI": "false"}, "found no Azure credentials"),
        ({"ARM_ENVIRONMENT": "china"}, "only with Azure's public cloud"),
    ],
)  # fmt: skip
def test_bad_credentials_are_explained(variables, words, offline):
    with pytest.raises(CloudError, match=words) as raised:
        Login(None, variables).for_provider(variables)
    assert "hunter2" not in str(raised.value)


def test_no_cli_and_a_cli_that_is_logged_out(cli, offline):
    script = cli.with_name("az")
    script.write_text("#!/bin/sh\necho \"ERROR: Please run 'az login'\" >&2; exit 1")
    for account, words in ((None, "is not logged in"), (SUBSCRIPTION, "could not sign in")):
        with pytest.raises(CloudError, match=words):
            Login(account, {}).get_token("https://management.azure.com/.default")
    script.unlink()
    with pytest.raises(CloudError, match="no Azure CLI"):
        Login(None, {}).for_provider({})


@pytest.fixture
def api():
    app = Flask(__name__)
    with serving(app) as url:
        yield app, Client(Target("eastus", emulator=url))


def test_pages_are_followed_on_our_own_host_and_throttling_is_waited_out(api):
    app, client = api
    answers = [
        ({"value": [1], "nextLink": "https://management.azure.com/things?page=2"}, 200),
        ({"error": {"code": "TooManyRequests"}}, 429, {"Retry-After": "0"}),
        ({"value": [2]}, 200),
    ]
    app.get("/things")(lambda: answers.pop(0))
    assert client.items("/things") == [1, 2]


def test_a_denial_is_never_taken_for_an_empty_list(api):
    app, client = api
    statuses = {
        "AuthorizationFailed": 403,
        "ResourceGroupNotFound": 404,
        "SubscriptionNotFound": 404,
    }
    app.get("/<code>")(lambda code: ({"error": {"code": code, "message": "No."}}, statuses[code]))
    assert client.items("/ResourceGroupNotFound") == []
    with pytest.raises(Denied, match="lack a permission"):
        client.items("/AuthorizationFailed")
    with pytest.raises(CloudError, match="SubscriptionNotFound"):
        client.items("/SubscriptionNotFound")


def test_an_operation_fails_with_the_cause_in_its_details(api):
    app, client = api
    cause = {"code": "ZonalAllocationFailed", "message": "Allocation failed."}
    error = {"code": "ResourceOperationFailure", "message": "Failed.", "details": [cause]}
    states = [{"status": "InProgress"}, {"status": "Failed", "error": error}]
    headers = {"Azure-AsyncOperation": "https://management.azure.com/operation"}
    app.post("/start", endpoint="start")(lambda: ("", 202, headers))
    app.get("/operation")(lambda: states.pop(0))
    with pytest.raises(CloudError, match="no such machines free"):
        client.finish("POST", "/start")


@pytest.mark.parametrize(
    ("text", "kind", "quota"),
    [
        ('Code: "ZonalAllocationFailed"', ErrorKind.SHORTAGE, False),
        ("OverconstrainedZonalAllocationRequest: Allocation failed.", ErrorKind.SHORTAGE, False),
        ("SkuNotAvailable: Following SKUs have failed for Capacity Restrictions", ErrorKind.SHORTAGE, False),
        ("OperationNotAllowed: Operation could not be completed as it results in exceeding approved standardNDSH100v5Family Cores quota.", ErrorKind.LASTING, True),
        ("OperationNotAllowed: The server rejected the request because too many requests have been received", ErrorKind.PASSING, False),
        ("PrincipalNotFound: Principal 1 does not exist in the directory", ErrorKind.PASSING, False),
        ("RequestDisallowedByPolicy", ErrorKind.LASTING, False),
    ],
)  # fmt: skip
def test_errors_are_told_apart(text, kind, quota):
    known = explain(errors.KNOWN, text)
    assert (known.kind, known.quota) == (kind, quota)


def price(amount, meter="NC4as T4 v3", product="Virtual Machines NCasT4 v3 Series", **more):
    names = {"armSkuName": "Standard_NC4as_T4_v3", "meterName": meter, "productName": product}
    return {"retailPrice": amount, "type": "Consumption", "unitOfMeasure": "1 Hour"} | names | more


def test_only_todays_linux_prices_count_and_no_region_is_read_in_part(api):
    app, client = api
    past, future = (f"{datetime.now(UTC).year + n}-01-01T00:00:00Z" for n in (-1, 2))
    others = [
        price(9, product="Virtual Machines NCasT4 v3 Series Windows"),
        price(9, product="NCasT4 v3 Series Cloud Services"),
        price(9, "NC4as T4 v3 Low Priority"),
        price(9, "NC4as T4 v3 Spot", effectiveEndDate=past),
        price(9, effectiveStartDate=future),
    ]

    @app.get("/api/retail/prices")
    def rows():
        assert "Authorization" not in request.headers
        if page := request.args.get("page"):
            return ({"Items": [price(0.15, "NC4as T4 v3 Spot")]}, 200 if page == "eastus" else 400)
        region = request.args["$filter"].split("'")[-2]
        return {"Items": [price(0.526), *others], "NextPageLink": f"{prices.URL}?page={region}"}

    found = prices.read(client, ["eastus", "westus2"])
    rates = {"on-demand": {"eastus": 0.526}, "spot": {"eastus": 0.15}}
    assert found.products == {"Standard_NC4as_T4_v3": rates}
    assert set(found.unread) == {("on-demand", "westus2"), ("spot", "westus2")}
