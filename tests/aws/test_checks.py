import pytest

import gpuyard
from gpuyard.clouds.aws.plan.images import DEEP_LEARNING
from tests.aws.helpers import BLOCK, OWN_NETWORK, spec
from tests.support import compiled, findings, only

SECRET = "arn:aws:secretsmanager:us-east-1:123456789012:secret:hf-AbCdEf"


def store(**keys):
    return {"storage": {"d": keys}}


@pytest.mark.parametrize(
    ("cluster", "code", "path", "words"),
    [
        (spec({"machine": "p4d.24xlarg"}), "unknown-machine", "pools.train.machine", "p4d.24xlarge"),
        (spec({"machine": "a2-highgpu-1g"}), "unknown-machine", "pools.train.machine", "AWS has no"),
        (spec({"gpus": "V100:1"}), "retired-machine", "pools.train.gpus", "g5.2xlarge"),
        (spec({"gpus": "K80"}), "retired-machine", "pools.train.gpus", "g4dn.xlarge"),
        (spec({"gpus": "H10O:8"}), "unknown-gpu", "pools.train.gpus", "H100"),
        (spec({"gpus": "A100:4"}), "gpu-count", "pools.train.gpus", "A100:8"),
        (spec({"gpus": "H100:8", "machine": "p4d.24xlarge"}), "conflict", "pools.train.gpus", "8 x A100"),
        (spec(pools={"train": {}}), "missing-key", "pools.train", "gpus or machine"),
        (spec({"machine": "p5e.48xlarge"}), "not-sold", "pools.train.machine", "us-east-2"),
        (spec(region="us-eats-1"), "unknown-region", "region", "us-east-1"),
        (spec(region="moon"), "unknown-region", "region", "us-west-2. For a region"),
        (spec(access={"jumphost": {"image": DEEP_LEARNING.format("x86_64")}}), "conflict", "access.jumphost.image", "20 GiB"),
        (spec(cloud="vultr"), "unknown-cloud", "cloud", "aws"),
        (spec(zone="us-west-2a"), "unknown-zone", "zone[0]", "use1-az6"),
        (spec(zone=["us-east-1a", "use1-az1"]), "conflict", "zone", "only ids"),
        (spec({"nodes": {"min": 3, "max": 2}}), "conflict", "pools.train.nodes", "above max"),
        (spec({"nodes": {"min": 1, "max": 2, "start": 3}}), "conflict", "pools.train.nodes", "outside"),
        (spec({"scale_on": {"gpu": 50}}), "conflict", "pools.train.scale_on", "fixed size"),
        (spec({"nodes": "1-3", "group": "static"}), "conflict", "pools.train.nodes", "static"),
        (spec({"nodes": "1-3", "scale_on": {"gpu": 5, "cpu": 5}}), "bad-value", "pools.train.scale_on", "one of"),
        (spec({"nodes": "1-3", "scale_on": {"requests": 5}}), "conflict", "pools.train.scale_on", "serving"),
        (spec({"machine": "m7i.large", "nodes": "1-3", "scale_on": {"gpu": 5}}), "conflict", "pools.train.scale_on", "no GPU"),
        (spec({"capacity": "flex-start"}), "unsupported", "pools.train.capacity", "Google"),
        (spec({"gpus": "T4", "capacity": {"block": BLOCK}}, zone="use1-az1"), "not-sold", "pools.train.capacity", "spot"),
        (spec({"capacity": {"block": "mine"}}, zone="use1-az1"), "bad-value", "pools.train.capacity.block", "cr-"),
        (spec({"capacity": {"block": BLOCK, "placement_group": "a"}}, zone="use1-az1"), "conflict", "pools.train.capacity", "reservation"),
        (spec({"capacity": {"reservation": BLOCK}}), "zone-required", "pools.train.capacity", "zone"),
        (spec({"disk": {"type": "pd-ssd"}}), "bad-value", "pools.train.disk.type", "gp3"),
        (spec({"disk": "100 TiB"}), "bad-value", "pools.train.disk", "65,536"),
        (spec({"image": "ubuntu-22.04"}), "bad-value", "pools.train.image", "ami-"),
        (spec({"env": {"X": "hf_" + "a" * 34}}), "secret-in-spec", "pools.train.env.X", "secrets"),
        (spec({"env": {"WANDB_API_KEY": "0123abcd" * 5}}), "secret-in-spec", "pools.train.env.WANDB_API_KEY", "token"),
        (spec({"setup": "hf auth login --token hf_" + "a" * 34}), "secret-in-spec", "pools.train.setup", "token"),
        (spec({"secrets": {"A": "hf-token"}}), "bad-value", "pools.train.secrets.A", "ARN"),
        (spec(**store(type="lustre", size=3600)), "storage-size", "storage.d.size", "2400 GiB or 4800 GiB"),
        (spec(**store(type="lustre", size=500)), "storage-size", "storage.d.size", "1200 GiB or 2400 GiB"),
        (spec(**store(type="lustre", throughput=300)), "bad-value", "storage.d.throughput", "250"),
        (spec(**store(type="lustre", tier="scratch", throughput=125)), "conflict", "storage.d.throughput", "fixed"),
        (spec(**store(type="lustre", source="gs://sets")), "unsupported", "storage.d.source", "s3://"),
        (spec(**store(type="nfs", source="s3://sets")), "unsupported", "storage.d.source", "takes no"),
        (spec(**store(type="nfs", mount="/etc/x")), "bad-value", "storage.d.mount", "hide"),
        (spec(**store(type="bucket")), "missing-key", "storage.d.url", "url"),
        (spec(**store(type="nfs", existing="fs-0123456789abcdef0")), "no-way-in", "storage.d.existing", "network.id"),
        (spec(storage={"a": {"type": "nfs"}, "b": {"type": "nfs", "mount": "/a/"}}), "conflict", "storage.b.mount", "already"),
        (spec(storage={"train": {"type": "nfs"}}), "conflict", "storage.train", "names a pool"),
        (spec(network={"cidr": "10.0.0.0/8"}), "bad-value", "network.cidr", "/16"),
        (spec({"nodes": 300}, network={"cidr": "10.0.0.0/24"}), "network-too-small", "network.cidr", "300"),
        (spec(network={"external": "public"}), "unsupported", "network.external", "remove"),
        (spec(network={**OWN_NETWORK, "public_subnets": []}), "no-way-in", "network.public_subnets", "direct"),
        (spec(network={**OWN_NETWORK, "cidr": "10.0.0.0/16"}), "conflict", "network.cidr", "new network"),
        (spec(access={"ssh_key": "/no/such/key.pub"}), "bad-ssh-key", "access.ssh_key[0]", "No such file"),
        (spec(access={"ssh_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMq"}), "bad-ssh-key", "access.ssh_key[0]", "cut short"),
        (spec(tags={"aws:x": "1"}), "bad-value", "tags.aws:x", "own"),
        (spec(tags={"gpuyard-id": "1"}), "bad-value", "tags.gpuyard-id", "own"),
        (spec(budget={"hourly": 40}), "over-budget", "budget.hourly", "$44.05"),
        (spec({"capacity": {"block": BLOCK}}, zone="use1-az1", budget=999), "over-budget", "budget.hourly", "no price"),
    ],
)  # fmt: skip
def test_refused(cluster, code, path, words):
    found = only(cluster, code)
    assert found.path == path
    assert words in f"{found.message} {found.hint}"


@pytest.mark.parametrize(
    ("cluster", "code"),
    [
        (spec({"machine": "p9.48xlarge"}), "unknown-machine"),
        (spec({"machine": "p5e.48xlarge"}, zone="use1-az1"), "not-sold"),
        (spec(zone="use1-az5"), "not-sold"),
        (spec(zone="us-east-1a"), "unverified"),
        (spec(region="mx-central-1", zone="mxc1-az1"), "unknown-region"),
        (spec({"machine": "g6f.large"}), "unverified"),
        (spec({"disk": 30}), "unverified"),
        (spec({"nodes": {"min": 0, "max": 2}}), "stuck-at-zero"),
        (spec(access={"ssh_from": "0.0.0.0/0"}), "open-to-world"),
        (spec(access={"via": "direct", "ssh_from": "10.8.0.0/16"}), "no-way-in"),
        (spec(access={"ssh_from": [f"203.0.113.{n}" for n in range(61)]}), "unverified"),
        (spec(tags={"a": "x,y"}), "tag-skipped"),
    ],
)
def test_what_may_be_stale_or_meant_is_only_a_warning(cluster, code):
    only(cluster, code, "warning")
    assert compiled(cluster).graph().of_type("aws_autoscaling_group")


def test_plain_settings_are_not_taken_for_tokens():
    env = {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKEN": "4096",
        "PAD_TOKEN": "<|endoftext_padding|>",
    }
    assert findings(spec({"env": env, "secrets": {"HF_TOKEN": SECRET}})) == []


@pytest.mark.parametrize(
    ("pool", "top", "machine"),
    [
        ({"gpus": "A10G:1"}, {}, "g5.xlarge"),
        ({"gpus": "A10G:1", "fabric": "required"}, {}, "g5.8xlarge"),
        ({"gpus": "A100:8"}, {}, "p4d.24xlarge"),
        ({"gpus": "A100-80GB:8"}, {}, "p4de.24xlarge"),
        ({"gpus": "L4"}, {}, "g6.xlarge"),
        ({"gpus": "T4:4"}, {}, "g4dn.12xlarge"),
        ({"gpus": "H200:8"}, {}, "p5en.48xlarge"),
        ({"gpus": "H200:8"}, {"region": "sa-east-1"}, "p5e.48xlarge"),
        ({"machine": "P4D.24XLARGE"}, {"region": "US-EAST-1", "cloud": "AWS"}, "p4d.24xlarge"),
    ],
)
def test_the_cheapest_machine_that_is_sold_there(pool, top, machine):
    assert compiled(spec(pool, **top)).blueprint.pools["train"].machine.name == machine


def test_zones_spread_unless_something_ties_the_pool_to_one():
    def zones(pool, **top):
        return gpuyard.check(spec(pool, **top)).to_json()["pools"]["train"]["zones"]

    assert len(zones({"gpus": "T4"})) == 2
    assert len(zones({"gpus": "T4"}, **store(type="lustre"))) == 1
    assert len(zones({"gpus": "T4"}, zone=["use1-az1", "use1-az2", "use1-az4"])) == 3
    assert zones({}, zone=["use1-az5", "use1-az4"]) == ["use1-az4"]
