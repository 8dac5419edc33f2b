"""A cluster of boot version 1 under this gpuyard. tests/released has the release's own clusters."""

import json

import pytest

from gpuyard import Cluster
from gpuyard.planning import planner
from tests.stories.conftest import Lab
from tests.support import gpuyard, gpuyard_json


@pytest.fixture(params=["aws", "gcp"])
def old(request, world, tmp_path):
    """On the clouds with groups that had that boot."""
    spec = Lab(request.param).usual()
    spec["pools"]["llm"] = {"gpus": "L4:1", "serve": {"model": "Qwen/Qwen3-8B"}}
    (path := tmp_path / "lab.yaml").write_text(json.dumps(spec))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "BOOT_VERSION", 1)
        patch.setattr(planner, "SERVING_BOOT_VERSION", 1)
        Cluster(path).up()
    return path


def boots():
    pools = gpuyard_json("status", "lab")["pools"]
    return {name: (pool["boot_version"], pool["newer_boot"]) for name, pool in pools.items()}


def test_status_offers_the_newer_boot_and_only_upgrade_takes_it(old, world):
    before = {pool: world.ids(pool) for pool in ("herd", "pets", None)}
    systems = [one.id for one in world.resources.values() if one.label == "storage_data"]
    assert (
        "newer boot for herd, pets and llm. `gpuyard up lab --upgrade`"
        in gpuyard("status", "lab").stdout
    )
    assert gpuyard_json("plan", old)["empty"]
    assert sorted(gpuyard_json("plan", old, "--upgrade")["needs_replace"]) == ["llm", "pets"]
    assert "nothing was changed" in gpuyard("up", old, "--upgrade", "--yes", code=1).stderr
    gpuyard("up", old, "--yes")
    assert set(boots().values()) == {(1, True)}
    assert {pool: world.ids(pool) for pool in before} == before

    status = gpuyard_json(
        "up", "lab", "--upgrade", "--yes", "--replace", "pets", "--replace", "llm"
    )
    assert (world.ids("herd"), world.ids(None)) == (before["herd"], before[None])
    assert world.ids("pets").isdisjoint(before["pets"])
    assert set(systems) <= set(world.resources)
    assert before["herd"] <= {node["id"] for node in status["nodes"] if node["outdated"]}
    assert boots() == {"herd": (2, False), "pets": (2, False), "llm": (3, False)}
    assert "newer boot" not in gpuyard("status", "lab").stdout
    assert gpuyard_json("plan", old, "--upgrade")["empty"]


def test_a_pool_that_is_added_gets_the_newer_boot_and_the_others_keep_theirs(old, world):
    spec, before = json.loads(old.read_text()), world.ids()
    spec["pools"]["more"] = spec["pools"]["pets"]
    Cluster(spec).up()
    assert before < world.ids()
    assert {name for name, (version, _) in boots().items() if version == 2} == {"more"}
