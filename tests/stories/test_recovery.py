"""Commands that are killed, states that are lost, and clouds that refuse."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from gpuyard import CloudError, Cluster, GpuyardError, clusters
from gpuyard.planning import planner
from tests.fake.world import Killed
from tests.support import gpuyard, gpuyard_json

FRACTIONS = [0, 0.3, 0.6, 0.9, 1]


def killed(world, command, changes):
    world.kill_after = changes
    with pytest.raises(Killed):
        command()


def census(world):
    return Counter(f"{one.type}.{one.label}" for one in world.resources.values())


@pytest.mark.parametrize("fraction", FRACTIONS)
def test_up_goes_on_after_a_kill_and_makes_nothing_twice(lab, world, fraction):
    cluster = Cluster(lab.usual())
    wanted = Counter(change.address for change in cluster.plan().changes)
    killed(world, cluster.up, max(1, round(fraction * len(wanted))))
    made = set(world.resources)
    assert cluster.status().state == "incomplete"

    assert cluster.up().state == "running"
    assert census(world) == wanted
    assert made <= set(world.resources)
    assert cluster.plan().empty


@pytest.mark.parametrize("fraction", FRACTIONS)
@pytest.mark.parametrize("command", ["up", "down"])
def test_down_leaves_nothing_after_a_kill(lab, world, command, fraction):
    cluster = Cluster(lab.usual())
    changes = len(cluster.plan().changes)
    if command == "down":
        cluster.up()
    killed(world, getattr(cluster, command), max(1, round(fraction * changes)))
    Cluster("lab").down()
    assert (world.resources, world.ids(), clusters()) == ({}, set(), [])


@pytest.mark.parametrize("format", [1, 2])
def test_a_cluster_that_is_half_down_is_not_scaled_back_to_life(lab, world, format, monkeypatch):
    monkeypatch.setattr(planner, "BOOT_VERSION", 1)  # the only one that format 1 can hold
    cluster = Cluster(lab.usual())
    cluster.up()
    killed(world, cluster.down, 3)
    if format == 1:
        record = json.loads((path := cluster.store.folder / "record.json").read_text())
        del record["desired_state"]
        path.write_text(json.dumps(record | {"version": 1}))
    left = set(world.resources)
    for call in (lambda: cluster.scale({"herd": 3}), lambda: cluster.replace("jumphost")):
        with pytest.raises(GpuyardError, match="`gpuyard down` of lab did not finish"):
            call()
    assert set(world.resources) == left
    assert cluster.up().state == "running"
    assert cluster.scale({"herd": 3}).running("herd") == 3


def test_a_lost_state_is_rebuilt_from_the_cloud(lab, world):
    cluster = Cluster(lab.usual())
    cluster.up()
    before = set(world.resources), world.ids()
    world.states.clear()
    assert {change.action for change in cluster.plan().changes} == {"import"}
    cluster.up()
    assert (set(world.resources), world.ids()) == before
    world.states.clear()
    cluster.down()
    assert world.resources == {}


def stray(world, like, label):
    resource = replace(like, id=world.new_id(), label=label, attributes={}, design=None)
    world.resources[resource.id] = resource
    return resource


def test_a_stray_is_removed_unless_it_holds_data(lab, world):
    cluster = Cluster(lab.usual())
    cluster.up()
    [system] = world.of_type(lab.cloud.data_types)
    machine = stray(world, world.machines("pets")[0].resource, "pool_old_0")
    data = stray(world, system, "storage_old")
    world.states.clear()

    plan = cluster.plan()
    assert [one.address for one in plan.changes if one.destroys] == [f"{machine.type} {machine.id}"]
    assert "unclaimed-storage" in [warning.code for warning in plan.warnings]
    cluster.up()
    assert (machine.id in world.resources, data.id in world.resources) == (False, True)


def test_a_stray_stays_if_the_state_has_one_of_its_type_that_is_not_listed(lab, world):
    cluster = Cluster(lab.usual())
    cluster.up()
    killed(world, lambda: cluster.scale({"pets": 2}), 1)
    host = world.machines(None)[0].resource
    doubtful = stray(world, host, "pool_old_0")
    host.cluster_id = "another-spelling"
    plan = cluster.plan()
    assert "unmatched" in [warning.code for warning in plan.warnings]
    assert not any(doubtful.id in change.address for change in plan.changes)


def test_recovery_waits_for_what_the_cloud_is_still_making(lab, world):
    cluster = Cluster(lab.usual())
    killed(world, cluster.up, 2)
    list(world.resources.values())[-1].busy_until = 600
    cluster.plan()
    assert 600 <= world.clock.elapsed < 610
    list(world.resources.values())[-1].busy_until = 10**6
    with pytest.raises(CloudError, match="still being created or deleted"):
        cluster.up()


def test_down_says_what_stays_and_keeps_the_record(lab, world):
    cluster = Cluster(lab.usual())
    cluster.up()
    world.states.clear()
    world.undeletable = set(lab.cloud.data_types)
    [system] = world.of_type(lab.cloud.data_types)
    with pytest.raises(CloudError, match=f"(?s)lab is not gone.*{system.id}: AccessDenied"):
        cluster.down()
    assert world.ids() == set()
    assert world.clock.elapsed < 300, "waiting gains no permission"

    world.undeletable, world.unlistable = set(), {"disk"}
    assert cluster.down().unverified == ("disk",)
    assert (world.resources, cluster.status().state) == ({}, "unverified")
    cluster.down(forget=True)
    assert clusters() == []


def test_leftovers_finds_a_forgotten_cluster_and_spares_its_data(lab, world):
    cluster = Cluster(lab.usual())
    record = cluster.up().record
    search = ("leftovers", "--cloud", lab.name, "--region", record.region)
    assert gpuyard_json(*search)["clusters"] == []
    cluster.store.forget_here()
    assert [one["id"] for one in gpuyard_json(*search)["clusters"]] == [record.id]
    gpuyard(*search, "--remove", record.id, "--yes")
    assert (world.ids(), len(world.of_type(lab.cloud.data_types))) == (set(), 1)
    gpuyard(*search, "--remove", record.id, "--yes", "--with-data")
    assert world.resources == {}
