"""A Slurm cluster on each cloud, with each kind of pool that the cloud has."""

from tests.support import KEY

WAYS = ("jumphost", "public", "direct")
_RANGE = {"nodes": {"min": 0, "max": 4}, "capacity": "spot"}
_CLOUDS = {
    "aws": {
        "region": "us-east-1",
        "pools": {
            "train": {"machine": "g5.xlarge", **_RANGE},
            "fixed": {"machine": "t3.large"},
            "own": {"machine": "t3.large", "group": "static"},
        },
    },
    "azure": {
        "region": "eastus",
        "pools": {
            "train": {"machine": "Standard_NC24ads_A100_v4", **_RANGE},
            "fixed": {"machine": "Standard_D4s_v5"},
            "own": {"machine": "Standard_D4s_v5", "group": "static"},
        },
    },
    "gcp": {
        "region": "us-central1",
        "account": "example-project",
        "pools": {
            "train": {"machine": "g2-standard-4", **_RANGE},
            "fixed": {"machine": "e2-standard-4"},
            "own": {"machine": "e2-standard-4", "group": "static"},
        },
    },
    "openstack": {
        "region": "RegionOne",
        "network": {"external": "public"},
        "controller": {"machine": "small"},
        "pools": {"own": {"machine": "gpu.pci", "gpus": "A100:2", "image": "ubuntu"}},
    },
}


def slurm_spec(cloud, via="direct", **keys):
    """None removes a key."""
    access = {"via": via, "ssh_from": "203.0.113.0/24", "ssh_key": KEY}
    if (cloud, via) == ("openstack", "jumphost"):
        access["jumphost"] = {"machine": "tiny"}
    spec = {"name": "lab", "cloud": cloud, "scheduler": "slurm", "access": access}
    if (cloud, via) == ("azure", "public"):  # it is refused for a scale set
        keys = {"pools": {"own": _CLOUDS[cloud]["pools"]["own"]}} | keys
    return {
        key: value for key, value in (spec | _CLOUDS[cloud] | keys).items() if value is not None
    }


def with_pool(spec, name, **keys):
    return spec | {"pools": spec["pools"] | {name: spec["pools"].get(name, {}) | keys}}
