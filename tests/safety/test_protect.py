"""`protect` through a cluster's whole life."""

import json

import pytest

from gpuyard.cluster.export import export
from gpuyard.cluster.operations import protection
from gpuyard.planning.record import Record
from gpuyard.spec import load
from tests.safety.killing import EVERY_POINT
from tests.safety.worlds import WORLDS, write
from tests.support import gpuyard, gpuyard_json

NEEDED = {
    "aws": {"Lustre file system", "EFS file system", "security group", "subnet", "VPC"},
    "gcp": {"Lustre instance", "Filestore instance", "address", "network"},
}


def protecting(spec, **values):
    storage = {
        name: store | ({"protect": values[name]} if name in values else {})
        for name, store in spec["storage"].items()
    }
    return spec | {"storage": storage}


@pytest.mark.parametrize(
    ("before", "said", "after"),
    [
        ([], {"data": True}, ["data"]),
        (["data"], {}, ["data"]),
        (["deleted"], {"data": True}, ["data", "deleted"]),
        (["data", "fast"], {"data": False}, ["fast"]),
    ],
)
def test_only_protect_false_ends_protection(before, said, after):
    spec = load(load(protecting(WORLDS["aws"].spec(), **said)).to_json())
    assert protection.in_force(Record("0" * 12, protected=before), spec) == after


def test_an_export_protects_too(tmp_path):
    spec = protecting(WORLDS["aws"].spec(), data=True)
    export(spec, tmp_path / "tofu")
    resources = json.loads((tmp_path / "tofu" / "main.tf.json").read_text())["resource"]
    guarded = [
        type
        for type, bodies in resources.items()
        for body in bodies.values()
        if body.get("lifecycle", {}).get("prevent_destroy")
    ]
    assert guarded == ["aws_efs_file_system"]
    written = export(spec, tmp_path / "pulumi", "pulumi").files
    assert sum(path.read_text().count("protect=True") for path in written) == 1


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("cloud", ["gcp"] + ["aws"] * EVERY_POINT)
def test_protected_storage_outlives_the_spec_and_down(cloud, tmp_path):
    world = WORLDS[cloud]
    plain, theirs = world.spec(), world.everything()
    path = write(tmp_path, protecting(plain, fast=True, data=True))
    gpuyard("up", path, "--yes", "--no-wait")
    data = world.file_systems(world.everything())

    write(tmp_path, plain | {"storage": {"fast": plain["storage"]["fast"]}})
    consent = ("--replace", "data", "--replace", "pets")
    assert "data, which is protected" in gpuyard("up", path, "--yes", *consent, code=1).stderr

    result = gpuyard_json("down", path, "--yes")
    assert result["state"] == "kept"
    assert {one["kind"] for one in result["kept"]} == NEEDED[cloud]
    assert result["hourly"] == pytest.approx({"aws": 0.23, "gcp": 7.62}[cloud], abs=0.01)
    assert world.file_systems(world.everything()) == data
    census = world.census(world.everything() - theirs)
    assert census[{"aws": "i", "gcp": "instances"}[cloud]] == 0
    assert gpuyard_json("list")["clusters"][0]["state"] == "kept"
    assert gpuyard_json("leftovers", "--cloud", cloud, "--region", world.region)["clusters"] == []

    write(tmp_path, plain)
    assert gpuyard_json("up", path, "--yes", "--no-wait")["state"] == "running"
    assert world.file_systems(world.everything()) == data
    assert world.census(world.everything() - theirs) == world.expected(3)

    assert "it protects data and fast" in gpuyard("down", "lab", "--unprotect", "x", code=1).stderr
    write(tmp_path, protecting(plain, fast=False))
    told = gpuyard("down", path, "--yes").stdout
    assert "This will destroy the file system fast with its data." in told
    assert "`gpuyard down lab --unprotect data` destroys it" in told
    assert len(world.file_systems(world.everything()) & data) == 1
    assert gpuyard_json("down", "lab", "--yes", "--unprotect", "data")["state"] == "gone"
    assert world.everything() == theirs
