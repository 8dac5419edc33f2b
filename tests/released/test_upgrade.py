"""The release makes a cluster in the sandbox, and this commit takes it over."""

import json

import pytest

from gpuyard import Cluster
from gpuyard.sandbox import process
from tests.released import release, specs, tour
from tests.safety.worlds import WORLDS
from tests.support import gpuyard, gpuyard_json

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    if not release.in_git():
        pytest.skip(f"git lacks the released commit {release.COMMIT}: fetch the whole history")
    return release.Release(tmp_path_factory.mktemp("release"))


def existing(world):
    """All that the emulator holds. Google reuses names, so there the whole body is compared."""
    ids = world.everything()
    if world.name == "aws":
        return ids
    machines = (id for id in ids if "/instances/" in id and id.startswith("compute/"))
    bodies = (world.call("GET", id.replace("/", "/v1/", 1)) for id in machines)
    return ids | world.file_systems(ids) | {json.dumps(body, sort_keys=True) for body in bodies}


@pytest.mark.parametrize("cloud", WORLDS)
def test_a_released_cluster_is_left_as_it_is_used_and_removed(
    cloud, released, tmp_path, monkeypatch
):
    monkeypatch.setenv("GPUYARD_SANDBOX", "1")
    world, spec, printed = WORLDS[cloud], specs.running(cloud, tmp_path), tour.Printed()
    process.ensure(cloud)
    at_first = world.everything()  # AWS starts with a default network

    def old(*words):
        return json.loads(released.python("-m", "gpuyard", words[0], "--json", *words[1:]))

    made = old("up", spec, "--yes")
    old_job = old("run", "lab", "--pool", "dev", "--", "echo before")
    before = existing(world)
    assert sorted(node["pool"] for node in made["nodes"]) == ["dev", "llm"]
    assert len(world.file_systems(world.everything())) == 1

    # By name this plans the spec that the release stored, and `up` then plans the file.
    plan = printed("plan", "lab")
    assert (plan["empty"], plan["changes"], plan["needs_replace"]) == (True, [], [])
    printed("up", spec)  # with no --yes, any change would be declined
    assert existing(world) == before

    # From here on, the store is one that this commit has rewritten.
    assert printed("plan", spec)["empty"]
    assert sorted(gpuyard_json("plan", spec, "--upgrade")["needs_replace"]) == ["dev", "llm"]
    status = printed("status", "lab")
    assert all(pool["newer_boot"] for pool in status["pools"].values())
    assert (status["state"], status["id"]) == ("running", made["id"])
    assert [(x["id"], x["outdated"]) for x in status["nodes"]] == [
        (x["id"], False) for x in made["nodes"]
    ]
    assert printed("endpoint", "lab")["model"] == specs.SERVE["serve"]["model"]
    assert "before" in gpuyard("logs", "lab", old_job["id"]).stdout
    assert "añejo" in gpuyard("run", "lab", "--pool", "dev", "--", "echo $GREETING").stdout
    key = tmp_path / "key" if cloud == "gcp" else f"keys/{made['id']}"
    assert str(key) in gpuyard("ssh-config", "lab").stdout

    if cloud == "gcp":
        tour.use(printed, spec, Cluster("lab").outputs().model_dump(mode="json"))
        gpuyard("detach", "theirs")
        lustre = world.file_systems(world.everything())
        assert printed("down", "lab", "--yes", case="that keeps storage")["state"] == "kept"
        assert world.file_systems(world.everything()) == lustre
        assert printed("down", "lab", "--yes", "--unprotect", "fast")["state"] == "gone"
        assert tour.dropped(release.pinned("json-live.json"), printed) == []
    else:
        assert printed("down", "lab", "--yes")["state"] == "gone"
    assert world.everything() == at_first
    assert printed("list")["clusters"] == []
