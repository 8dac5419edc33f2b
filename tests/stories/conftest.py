"""Stories on the in-memory fake. Each runs on every cloud that has what it needs."""

import pytest

from gpuyard import clouds
from gpuyard.provider.capabilities import Feature
from tests.fake.jobs import FakeJobs
from tests.fake.slurm import FakeSlurm
from tests.support import KEY

PLACES = {
    "aws": {"region": "us-east-1"},
    "azure": {"region": "eastus"},
    "gcp": {"region": "us-central1"},
    "openstack": {"region": "RegionOne", "zone": ["az1", "az2"], "network": {"external": "public"}},
}
MACHINES = {
    "aws": {"machine": "g4dn.xlarge"},
    "azure": {"machine": "Standard_NC4as_T4_v3"},
    "gcp": {"machine": "g2-standard-4"},
    "openstack": {"machine": "g1.a100", "image": "ubuntu"},
}


def _measurable(pool):
    """Azure does not measure GPU load, which is the default of a pool that does not serve."""
    nodes = pool.get("nodes")
    ranged = isinstance(nodes, dict) and nodes.get("min", 1) != nodes["max"]
    return {"scale_on": {"cpu": 70}} | pool if ranged and "serve" not in pool else pool


class Lab:
    """Writes specs for one cloud."""

    def __init__(self, name):
        self.name, self.cloud = name, clouds.get(name)
        self.machine = MACHINES[name]["machine"]

    def spec(self, storage=None, **pools):
        access = {"ssh_from": "203.0.113.0/24", "ssh_key": KEY}
        if self.name == "openstack":
            access["jumphost"] = {"machine": "small"}
        pools = {name: MACHINES[self.name] | pool for name, pool in pools.items()}
        if self.name == "azure":
            pools = {name: _measurable(pool) for name, pool in pools.items()}
        spec = {
            "name": "lab",
            "cloud": self.name,
            **PLACES[self.name],
            "access": access,
            "pools": pools,
        }
        return (
            spec
            if storage is None
            else spec | {"storage": {"data": {"type": "nfs", "size": 1024} | storage}}
        )

    def slurm(self, **pools):
        """By default with one partition: elastic where the cloud has groups, and else fixed."""
        nodes = 2 if self.name == "openstack" else {"min": 0, "max": 4}
        spec = self.spec(**pools or {"train": {"nodes": nodes}})
        for name, pool in spec["pools"].items():
            if "serve" not in pool and "scale_on" not in pools.get(name, {}):
                pool.pop("scale_on", None)
        return spec | {"scheduler": "slurm"}

    def usual(self, **storage):
        return self.spec(storage, herd={"nodes": 2}, pets={"nodes": 1, "group": "static"})


@pytest.fixture(params=PLACES)
def lab(request, world):
    return Lab(request.param)


@pytest.fixture(params=["aws", "azure", "gcp"])
def grouped(request, world):
    """A cloud with managed groups and buckets."""
    return Lab(request.param)


@pytest.fixture
def jobs(world, monkeypatch):
    return FakeJobs(world, monkeypatch)


@pytest.fixture
def slurm(world, monkeypatch):
    return FakeSlurm(world, monkeypatch)


@pytest.fixture(params=[name for name in PLACES if Feature.IDLE in clouds.get(name).supports])
def with_agents(request, world):
    return Lab(request.param)
