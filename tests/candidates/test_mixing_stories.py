"""Mixed groups with the real OpenTofu and providers. The emulators are asked what exists."""

import json
from collections import Counter

import pytest

from gpuyard.sandbox import process
from gpuyard.sandbox.conditions import impose
from tests.aws.helpers import client, everything, instances
from tests.gcp.test_lifecycle import Project
from tests.support import gpuyard, gpuyard_json

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.extra]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_SANDBOX", "1")

    def written(place, **pool):
        pools = {"work": {"nodes": {"min": 1, "max": 4}, **pool}}
        access = {"ssh_from": "203.0.113.0/24"}
        spec = {"name": "mixed", **place, "prefer": "order", "pools": pools, "access": access}
        (path := tmp_path / "cluster.yaml").write_text(json.dumps(spec))
        return path

    return written


def members():
    own = [one for one in instances() if one["InstanceType"].startswith("g")]
    return Counter((one["InstanceType"], one.get("InstanceLifecycle")) for one in own)


def overrides():
    [group] = client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
    listed = group["MixedInstancesPolicy"]["LaunchTemplate"]["Overrides"]
    return [one["InstanceType"] for one in listed]


def test_aws(write):
    url, empty = process.ensure("aws").url, everything()
    place, machines = {"cloud": "aws", "region": "us-east-1"}, ["g6.xlarge", "g5.xlarge"]
    pool = {"capacity": ["spot", "on-demand"], "mix": {"on_demand": 1}}
    path = write(place, machine=machines, **pool)
    impose(url, capacity={"*/g6.xlarge": 0})
    gpuyard("up", path, "--yes")
    assert members() == {("g5.xlarge", None): 1}
    assert gpuyard_json("plan", path)["empty"]

    impose(url, capacity={})
    gpuyard("scale", "mixed", "work=3", "--yes")
    assert members() == {("g5.xlarge", None): 1, ("g6.xlarge", "spot"): 2}

    # A new template and a new list at once, with no node replaced.
    before, machines = {one["InstanceId"] for one in instances()}, ["g6.xlarge", "g4dn.xlarge"]
    write(place, machine=machines, setup="echo changed", **pool)
    gpuyard("up", path, "--yes")
    assert overrides() == machines
    assert {one["InstanceId"] for one in instances()} == before

    # A new version of the same template.
    write(place, machine=machines, setup="echo changed", disk=300, **pool)
    gpuyard("up", path, "--yes")

    gpuyard("stop", "mixed", "--yes")
    assert not members()
    gpuyard("start", "mixed", "--yes")
    assert overrides() == machines
    assert members() == {("g6.xlarge", None): 1, ("g6.xlarge", "spot"): 2}
    assert not any(node["outdated"] for node in gpuyard_json("status", "mixed")["nodes"])
    assert gpuyard_json("plan", "mixed")["empty"]

    gpuyard("down", "mixed", "--yes")
    assert everything() == empty


def test_gcp(write):
    project, machines = Project(), ["g2-standard-4", "a2-highgpu-1g"]
    place = {"cloud": "gcp", "region": "us-central1", "account": "example-project"}
    place["zone"] = "us-central1-a"

    def running():
        return Counter(vm["machineType"].rpartition("/")[2] for vm in project.nodes("work"))

    path = write(place, machine=machines)
    impose(project.url, capacity={"*/g2-standard-4": 0})
    gpuyard("up", path, "--yes")
    assert running() == {"a2-highgpu-1g": 1}
    assert gpuyard_json("plan", path)["empty"]

    impose(project.url, capacity={})
    gpuyard("scale", "mixed", "work=3", "--yes")
    assert running() == {"a2-highgpu-1g": 1, "g2-standard-4": 2}

    write(place, machine=["g2-standard-4", "g2-standard-8"])
    status = gpuyard_json("up", path, "--yes")
    assert running() == {"a2-highgpu-1g": 1, "g2-standard-4": 2}
    assert [node["machine"] for node in status["nodes"] if node["outdated"]] == ["a2-highgpu-1g"]
    [group] = project.all("instanceGroupManagers")
    selections = group["instanceFlexibilityPolicy"]["instanceSelections"]
    assert set(selections) == {"g2-standard-4", "g2-standard-8"}
    assert gpuyard_json("plan", "mixed")["empty"]

    gpuyard("down", "mixed", "--yes")
    assert project.inventory() == []
