"""`examples/anywhere.yaml` with the real OpenTofu. What exists is asked of both emulators."""

import signal
import subprocess
import sys

import pytest

from gpuyard.sandbox import process
from gpuyard.sandbox.conditions import impose
from tests.aws import helpers as aws
from tests.gcp.test_lifecycle import Project
from tests.support import EXAMPLES, gpuyard, gpuyard_json

pytestmark = [pytest.mark.slow, pytest.mark.long]

SPEC = EXAMPLES / "anywhere.yaml"
AWS_REGIONS = ("us-east-1", "us-east-2", "us-west-1", "us-west-2")
NO_SPOT = {"*/*/spot": 0}
NO_A100 = NO_SPOT | {"*/a2-*": 0, "*/p4de.*": 0}
# The last two rank far apart, so each has passed full regions of both clouds.
LANDINGS = {
    "first": ({}, ("gcp", "us-east5", "a2-ultragpu-8g", "spot")),
    "GPU": ({"*/a2-*": 0}, ("gcp", "us-west4", "a3-megagpu-8g", "spot")),
    "market": (NO_SPOT | {"*/p4de.*": 0}, ("gcp", "us-central1", "a2-ultragpu-8g", "on-demand")),
    "cloud": (NO_SPOT, ("aws", "us-east-1", "p4de.24xlarge", "on-demand")),
    "region": (NO_A100 | {"use1-*/p5.*": 0}, ("aws", "us-east-2", "p5.48xlarge", "on-demand")),
}


@pytest.fixture(autouse=True)
def _sandboxed(monkeypatch):
    monkeypatch.setenv("GPUYARD_SANDBOX", "1")


def short(capacity):
    for cloud in ("aws", "gcp"):
        impose(process.ensure(cloud).url, capacity=capacity)


def everything():
    """By cloud and region. What has no region is under `None`."""
    regions = {region: aws.everything(region) for region in AWS_REGIONS}
    worldwide = set.intersection(*regions.values())
    found = {("aws", region): ids - worldwide for region, ids in regions.items()}
    found["aws", None] = worldwide
    for path in Project().inventory():
        place = next((step for step in path.split("/") if step.startswith("us-")), None)
        found.setdefault(("gcp", place and "-".join(place.split("-")[:2])), set()).add(path)
    return found


def used_places(before):
    return {place for place, ids in everything().items() if ids - before.get(place, set())}


def nodes(cloud, region):
    if cloud == "aws":
        found = [one for one in aws.instances(region=region) if one["InstanceType"][0] == "p"]
        return [(one["InstanceType"], one.get("InstanceLifecycle") or "on-demand") for one in found]
    return [
        (vm["machineType"].rpartition("/")[2], "spot" if spot else "on-demand")
        for vm in Project().nodes("train")
        for spot in [vm["scheduling"].get("provisioningModel") == "SPOT"]
    ]


def assert_landed(before, cloud, region, machine, market):
    assert nodes(cloud, region) == [(machine, market)] * 2
    assert used_places(before) == {(cloud, region), (cloud, None)}
    short({})
    assert gpuyard_json("plan", SPEC)["empty"]
    assert gpuyard_json("down", SPEC, "--yes")["state"] == "gone"
    assert used_places(before) == set()


@pytest.mark.parametrize(
    "other",
    [pytest.param(one, marks=[pytest.mark.extra] * (one != "market")) for one in LANDINGS],
)
def test_the_example_lands_on_another(other):
    capacity, expected = LANDINGS[other]
    short(capacity)
    before = everything()
    gpuyard("up", SPEC, "--yes")
    assert_landed(before, *expected)


@pytest.mark.extra
def test_an_attempt_that_only_a_launch_can_fail_is_removed_even_after_a_kill():
    short({})
    exhausted = "ZONE_RESOURCE_POOL_EXHAUSTED: The zone does not have enough resources"
    impose(process.ensure("gcp").url, launch_errors={"us-east5-*/a2-*": [exhausted] * 500})
    before = everything()
    command = [sys.executable, "-m", "gpuyard", "up", SPEC, "--yes"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        assert any("Planning the removal" in line for line in first.stderr)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    assert ("gcp", "us-east5") in used_places(before)
    said = gpuyard("up", "sweep", "--yes").stderr
    assert "the last `up` got no nodes in gcp us-east5" in said
    assert "all that it made is gone" in said
    assert_landed(before, "gcp", "us-east4", "a2-ultragpu-8g", "spot")
