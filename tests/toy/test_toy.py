"""A new cloud is one folder. Nothing outside this one knows of the toy."""

import json
import sys
from pathlib import Path

import pytest

from gpuyard import clouds
from tests.support import gpuyard, gpuyard_json

SPEC = {
    "name": "play",
    "cloud": "toy",
    "region": "attic",
    "pools": {"p": {"gpus": "T4", "nodes": 2}},
}


@pytest.fixture
def write(monkeypatch, tmp_path):
    monkeypatch.setattr(
        clouds, "__path__", [*clouds.__path__, str(Path(__file__).parent / "clouds")]
    )

    def write(**keys):
        (path := tmp_path / "play.yaml").write_text(json.dumps(SPEC | keys))
        return path

    yield write
    sys.modules.pop("gpuyard.clouds.toy", None)


def test_check_cost_up_and_down(write, world):
    spec = write()
    assert gpuyard_json("check", spec)["pools"]["p"]["machine"] == "brick"
    assert gpuyard_json("cost", spec)["hourly"]["max"] == 2 * (2 + 0.2) + 2 + 0.5

    status = gpuyard_json("up", spec, "--yes")
    assert (status["state"], len(world.ids("p")), len(world.ids(None))) == ("running", 2, 1)
    assert gpuyard_json("plan", spec)["empty"]
    assert "[p-1] 1" in gpuyard("run", "play", "--", "echo $NODE_RANK").stdout
    assert gpuyard_json("down", "play", "--yes")["state"] == "gone"
    assert world.resources == {}


def test_it_joins_the_commands_that_span_clouds(write, tmp_path):
    assert "toy" in {one["cloud"] for one in gpuyard_json("gpus", "T4")["machines"]}
    assert "Toy Cloud" in gpuyard("graph", write(), "--format", "mermaid").stdout
    told = gpuyard("export", write(), "--format", "pulumi", "--out", tmp_path / "out", code=1)
    assert "cannot build Toy Cloud with Pulumi" in told.stderr


def test_each_feature_is_refused_until_the_cloud_lists_it(write):
    pools = {"p": {"gpus": "T4", "nodes": {"min": 1, "max": 2}, "capacity": "spot"}}
    spec = write(pools=pools, ttl="1h", storage={"data": {"type": "nfs"}})
    found = gpuyard_json("check", spec, code=1)["diagnostics"]
    assert {(one["code"], one["path"]) for one in found} == {
        ("unsupported", path)
        for path in ("pools.p.nodes", "pools.p.capacity", "ttl", "storage.data.type")
    }
