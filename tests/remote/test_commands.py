"""The commands, as a user types them, on a cluster in the sandbox."""

import json
import random

import pytest
import requests

from gpuyard import clouds
from gpuyard.planning.outputs import PoolOutputs
from gpuyard.provider.account import Node, Target
from gpuyard.sandbox import process
from tests.remote.helpers import eventually, processes, put
from tests.support import gpuyard, gpuyard_json

SPEC = {
    "name": "demo",
    "cloud": "gcp",
    "region": "us-central1",
    "account": "example-project",
    "pools": {
        "train": {
            "gpus": "L4:1",
            "nodes": {"min": 1, "max": 3, "start": 2},
            "scale_on": {"cpu": 70},
            "env": {"FROM_POOL": "a b"},
        },
        "fixed": {"machine": "e2-small", "group": "static", "nodes": 2},
    },
    "access": {"via": "public"},
}


def google(collection):
    with requests.Session() as session:
        session.trust_env = False
        url = f"{process.ensure('gcp').url}/compute/v1/projects/example-project/aggregated/"
        scopes = session.get(url + collection, headers={"Authorization": "Bearer test"}).json()
    return [item for scope in scopes["items"].values() for item in scope[collection]]


def mode():
    return google("autoscalers")[0]["autoscalingPolicy"]["mode"]


@pytest.mark.long
@pytest.mark.slow
def test_from_up_to_down(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_SANDBOX", "1")
    monkeypatch.setenv("TOKEN", "hf_hidden")
    put(tmp_path / "spec.yaml", json.dumps(SPEC))
    put(tmp_path / "app/go.sh", 'echo "$FROM_POOL|$1|$TOKEN" | tee result; exit $((NODE_RANK * 5))')
    assert "Nothing boots" in gpuyard("up", tmp_path / "spec.yaml", "--yes").stderr

    options = ["--workdir", tmp_path / "app", "--secret", "TOKEN"]
    result = gpuyard("run", "demo", *options, "--", "sh", "go.sh", "--x $y", code=5)
    first, second = gpuyard_json("jobs", "demo")["jobs"][0]["nodes"]
    assert f"[{second}] a b|--x $y|***" in result.stdout
    assert f"failed on {second} with exit code 5" in result.stderr
    assert f"[{first}] a b" in gpuyard("logs", "demo").stdout
    gpuyard("sync", "demo", "--down", "--node", second, "workdir/result", tmp_path)
    assert (tmp_path / "result").read_text() == "a b|--x $y|hf_hidden\n"
    gpuyard("ssh", "demo", "--", "sh", "-c", "exit 4", code=4)
    assert gpuyard("ssh-config", "demo").stdout.count("HostName sandbox.invalid") == 4

    nap = f"600.{random.SystemRandom().randrange(10**12)}"
    job = gpuyard("run", "demo", "--detach", "--", "sleep", nap).stdout.strip()
    assert mode() == "ONLY_SCALE_OUT"
    wider = SPEC["pools"]["train"] | {"nodes": {"min": 1, "max": 4, "start": 2}}
    put(tmp_path / "spec.yaml", json.dumps(SPEC | {"pools": SPEC["pools"] | {"train": wider}}))
    gpuyard("up", tmp_path / "spec.yaml", "--yes")
    assert google("autoscalers")[0]["autoscalingPolicy"]["maxNumReplicas"] == 4
    assert mode() == "ONLY_SCALE_OUT", "an `up` during a job keeps its nodes protected"
    assert job in gpuyard("run", "demo", "--", "true", code=1).stderr
    for unset in (["cancel", ""], ["sync", ""], ["run", "--workdir", "", "true"]):
        assert "is empty" in gpuyard(unset[0], "demo", *unset[1:], code=1).stderr
    assert job in gpuyard("replace", "demo", first, "--yes", code=1).stderr
    report = gpuyard_json("doctor", "demo", "--pool", "train", code=1)
    assert (report["ok"], report["complete"]) == (False, False)
    assert gpuyard_json("cancel", "demo")["state"] == "cancelled"
    assert mode() == "ON"

    before = {vm["name"]: vm["id"] for vm in google("instances")}
    static = next(name for name in before if "fixed" in name)
    assert "--yes" in gpuyard("replace", "demo", first, code=1).stderr
    for node in (first, static):
        assert "boots" not in gpuyard("replace", "demo", node, "--yes", "--no-wait").stderr
    after = {vm["name"]: vm["id"] for vm in google("instances")}
    assert {name for name in before if after[name] != before[name]} == {first, static}

    gpuyard("run", "demo", "--detach", "--", "sleep", nap)
    eventually(lambda: processes(nap))
    gpuyard("down", "demo", "--yes")
    assert not processes(nap)


@pytest.mark.slow
def test_aws_protects_and_replaces_members():
    account = clouds.get("aws").account(Target("us-east-1", None, process.ensure("aws").url))
    ec2, groups = account.client("ec2"), account.client("autoscaling")
    data = {"ImageId": "ami-0123456789abcdef0", "InstanceType": "g5.xlarge"}
    ec2.create_launch_template(LaunchTemplateName="node", LaunchTemplateData=data)
    groups.create_auto_scaling_group(
        AutoScalingGroupName="pool",
        LaunchTemplate={"LaunchTemplateName": "node", "Version": "1"},
        MinSize=2,
        MaxSize=3,
        AvailabilityZones=["us-east-1a"],
    )

    def members():
        [group] = groups.describe_auto_scaling_groups()["AutoScalingGroups"]
        return {one["InstanceId"]: one["ProtectedFromScaleIn"] for one in group["Instances"]}

    pool = PoolOutputs(machine="g5.xlarge", min=2, max=3, group="pool")
    first, second = members()
    account.protect(pool, [first, second], [])
    account.protect(pool, [], [second])
    assert members() == {first: True, second: False}
    account.replace(pool, Node(second, "node", "pool", "running", "g5.xlarge"))
    assert (len(members()), first in members(), second in members()) == (2, True, False)


@pytest.mark.parametrize("word", ["hf_hidden", "TOKEN=hf_hidden", "hf_hidden=="])
def test_a_secrets_value_is_refused_and_not_repeated(word):
    result = gpuyard("run", "demo", "--secret", word, "--", "true", code=2)
    assert "--secret" in result.stderr
    assert "hf_hidden" not in result.output
