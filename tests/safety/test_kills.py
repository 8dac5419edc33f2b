"""SIGKILL for gpuyard and OpenTofu at seeded points. `make test-kills` runs them all."""

import signal

import pytest

from gpuyard import Cluster
from tests.safety.azure_world import Azure
from tests.safety.killing import EVERY_POINT, interrupt, seeded
from tests.safety.worlds import WORLDS, write
from tests.support import gpuyard, gpuyard_json

pytestmark = [pytest.mark.slow, pytest.mark.long]

# The cloud, the command that is killed, the seed, and the command that follows.
USUAL = [("aws", "up", 5, "down"), ("gcp", "up", 0, "up"), ("gcp", "down", 7, "down")]
MORE = [
    ("aws", "up", 0, "up"),
    ("aws", "scale", 7, "down"),
    ("aws", "down", 3, "up"),
    ("gcp", "up", 3, "up"),
    ("gcp", "up", 2, "down"),
    ("gcp", "scale", 7, "up"),
    ("gcp", "scale", 5, "down"),
    ("gcp", "down", 4, "up"),
]
AZURE = [
    pytest.param("azure", *point, marks=pytest.mark.extra)
    for point in [("up", 0, "up"), ("up", 5, "down"), ("down", 7, "up"), ("scale", 7, "up")]
]


@pytest.mark.parametrize(("cloud", "killed", "seed", "then"), USUAL + AZURE + MORE * EVERY_POINT)
def test_a_kill_leaves_no_duplicates_and_no_leaks(cloud, killed, seed, then, tmp_path):
    world = Azure() if cloud == "azure" else WORLDS[cloud]
    store = Cluster("lab", sandbox=True).store
    path = write(tmp_path, world.spec())
    if EVERY_POINT:
        second = world.spec("lab-2", storage={"data": {"type": "nfs", "size": 1024}})
        gpuyard("up", write(tmp_path, second), "--yes", "--no-wait")
    theirs, nodes = world.everything(), 3
    arguments = ["up", path, "--no-wait"]
    if killed != "up":
        gpuyard(*arguments, "--yes")
        arguments = ["down", "lab"]
    if killed == "scale":
        arguments, nodes = ["scale", "lab", "herd=3", "pets=4"], 7

    status, _, event = interrupt(arguments, seeded(seed), store.folder / "tofu")
    print(f"{cloud} {killed}, killed at {event}; then {then}")
    assert status == -signal.SIGKILL
    assert gpuyard_json("status", "lab")["state"] == "incomplete"
    ours = world.everything() - theirs
    assert ours
    world.add_strangers(store.record().id)
    theirs = world.everything() - ours

    if then == "up":
        data = world.file_systems(ours) if killed != "down" else set()
        status = gpuyard_json("up", path, "--yes", "--no-wait")
        assert (status["state"], len(status["nodes"])) == ("running", nodes)
        ours = world.everything() - theirs
        assert world.census(ours) == world.expected(nodes)
        assert len(world.file_systems(ours)) == 2
        assert world.file_systems(ours) >= data
        assert gpuyard_json("plan", path)["changes"] == []
    assert gpuyard_json("down", "lab", "--yes")["state"] == "gone"
    assert world.everything() == theirs
    if EVERY_POINT:
        assert gpuyard_json("plan", "lab-2")["changes"] == []
