"""With no state at all, on clusters that have the kinds which the kill points lack."""

import pytest

from gpuyard import Cluster
from gpuyard.tofu import state
from tests.safety.killing import EVERY_POINT
from tests.safety.worlds import WORLDS, write
from tests.serving.helpers import public
from tests.support import gpuyard_json

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not EVERY_POINT, reason="`make test-kills`")]

TRAINING = {"aws": "p4d.24xlarge", "gcp": "a3-highgpu-8g"}
STORAGE = {
    "aws": {"fast": {"type": "lustre", "size": 1200, "source": "s3://corpus/text"}},
    "gcp": {"out": {"type": "bucket", "url": "gs://results", "access": "write"}},
}


def lose_state():
    for name in (state.LOCAL_FILE, state.BACKUP_FILE):
        (Cluster("lab", sandbox=True).store.work / name).unlink()


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_up_adopts_everything_and_down_sweeps_it(cloud, tmp_path, monkeypatch):
    monkeypatch.delenv("GPUYARD_TODAY")  # the deadline must lie ahead by the clock
    world = WORLDS[cloud]
    serve = {"model": "Qwen/Qwen3-8B", **public(cloud)}
    pools = {
        "llm": {"nodes": {"min": 1, "max": 2}, "serve": serve},
        "train": {"machine": TRAINING[cloud], "nodes": 2},
    }
    spec = world.spec(pools=pools, storage=STORAGE[cloud], **{"aws": {"ttl": "8h"}}.get(cloud, {}))
    del spec["zone"]
    path, theirs = write(tmp_path, spec), world.everything()
    nodes = gpuyard_json("up", path, "--yes", "--no-wait")["nodes"]
    everything = world.everything()

    lose_state()
    assert gpuyard_json("up", path, "--yes", "--no-wait")["nodes"] == nodes
    assert world.everything() == everything
    assert gpuyard_json("plan", path)["changes"] == []

    lose_state()
    assert gpuyard_json("down", "lab", "--yes")["state"] == "gone"
    assert world.everything() == theirs
