"""Signals, a lost state and a deleted node, with the real OpenTofu."""

import signal

import pytest

from gpuyard import Cluster, environment
from gpuyard.sandbox import conditions, process
from gpuyard.tofu import state
from tests.safety.killing import EVERY_POINT, interrupt, on
from tests.safety.worlds import WORLDS, write
from tests.support import gpuyard, gpuyard_json

pytestmark = [pytest.mark.slow, pytest.mark.long]
CLOUDS = ["gcp"] + ["aws"] * EVERY_POINT
dear = pytest.mark.skipif(not EVERY_POINT, reason="run by `make test-kills`")
LUSTRE = {"aws": "aws_fsx_lustre_file_system", "gcp": "google_lustre_instance"}


def up(path, *more):
    return gpuyard_json("up", path, "--yes", "--no-wait", *more)


def assert_whole(world, theirs):
    assert world.census(world.everything() - theirs) == world.expected(3)


@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_signal_deleted_nodes_and_a_damaged_state_cost_no_file_system(cloud, tmp_path):
    world, work = WORLDS[cloud], Cluster("lab", sandbox=True).store.folder / "tofu"
    path, theirs = write(tmp_path, world.spec()), world.everything()
    lustre = f"{LUSTRE[cloud]}.storage_fast"
    # AWS's provider waits half a minute for a new file system, so there the signal taints it.
    when = {"aws": on("created aws_nat_gateway"), "gcp": on(f"created {lustre}")}[cloud]
    number = {"aws": signal.SIGINT, "gcp": signal.SIGTERM}[cloud]
    status, printed, _ = interrupt(
        ["up", path, "--no-wait"], when, work, lambda command, _: command.send_signal(number)
    )
    assert (status, "Traceback" in printed) == (1, False)
    assert "run `gpuyard up lab` to go on, or `gpuyard down lab`" in printed
    tofu = environment.choose(sandbox=True).engine(Cluster("lab").site(), work, print).tofu
    if cloud == "gcp":
        tofu.plain("taint", lustre)
    assert [entry.tainted for entry in state.read(tofu) if entry.address == lustre] == [True]
    data = world.file_systems(world.everything())

    first = up("lab")
    assert first["state"] == "running"
    assert_whole(world, theirs)

    world.delete_node(first["nodes"][0])
    healed = gpuyard_json("status", "lab")
    *herd, pet = healed["nodes"]
    assert (healed["state"], len(herd), first["nodes"][0] in herd) == ("running", 2, False)
    world.delete_node(first["jumphost"])
    told = gpuyard("status", "lab").stdout
    assert ("lab: degraded" in told, "jump host: not running" in told) == (True, True)
    world.delete_node(pet)
    (work / state.LOCAL_FILE).write_text('{"version": 4, "resour')
    last = up("lab")
    assert (last["state"], last["nodes"][:2]) == ("running", herd)
    assert (last["nodes"][2]["name"], last["nodes"][2]["id"] != pet["id"]) == (pet["name"], True)
    assert world.file_systems(world.everything()) >= data
    assert_whole(world, theirs)


@dear
def test_opentofu_that_outlives_gpuyard_is_stopped_first(tmp_path):
    world, work = WORLDS["aws"], Cluster("lab", sandbox=True).store.folder / "tofu"
    spec = world.spec(access={"via": "public"}, storage={"fast": {"type": "lustre"}})
    path, theirs = write(tmp_path, spec), world.everything()
    when = on("creating aws_fsx_lustre_file_system")
    interrupt(["up", path], when, work, lambda command, _: command.kill())
    assert "OpenTofu still runs" in gpuyard("down", "lab", "--yes").stderr
    assert world.everything() == theirs


@dear
@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_deleted_node_a_lost_state_and_a_denied_listing(cloud, tmp_path):
    world, work = WORLDS[cloud], Cluster("lab", sandbox=True).store.folder / "tofu"
    path, theirs = write(tmp_path, world.spec()), world.everything()
    *herd, pet = up(path)["nodes"]
    data = world.file_systems(world.everything())

    world.delete_node(pet)
    assert gpuyard_json("status", "lab")["state"] == "degraded"
    nodes = up(path)["nodes"]
    assert (nodes[:2], nodes[2]["name"]) == (herd, pet["name"])
    assert nodes[2]["id"] != pet["id"]
    assert_whole(world, theirs)

    for name in (state.LOCAL_FILE, state.BACKUP_FILE):
        (work / name).unlink()
    assert up(path)["nodes"] == nodes
    assert world.file_systems(world.everything()) == data
    assert_whole(world, theirs)

    denied = {"aws": "ec2:DescribeKeyPairs", "gcp": "compute.routers.aggregatedList"}[cloud]
    url = process.ensure(cloud).url
    conditions.impose(url, deny=[denied])
    result = gpuyard_json("down", "lab", "--yes")
    assert (result["state"], len(result["unverified"])) == ("unverified", 1)
    assert gpuyard_json("list")["clusters"][0]["state"] == "unverified"
    conditions.impose(url, deny=[])
    assert world.everything() == theirs
    assert gpuyard_json("down", "lab", "--yes")["state"] == "gone"
    assert gpuyard_json("list")["clusters"] == []
