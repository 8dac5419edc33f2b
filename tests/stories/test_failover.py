"""Zones that have no machines."""

import pytest

from gpuyard import CloudError, Cluster, check


def planned_zones(spec, pool):
    return check(spec).blueprint.pools[pool].zones


def used_zones(world, pool):
    return {machine.zone for machine in world.machines(pool)}


@pytest.mark.parametrize("group", [None, "static"])
def test_a_new_pool_moves_to_zones_that_have_room_and_stays_there(grouped, world, group):
    spec = grouped.spec(train={"nodes": 2, "group": group})
    full = planned_zones(spec, "train")
    world.capacity = {f"{zone}/{grouped.machine}": 0 for zone in full}
    assert Cluster(spec).up().state == "running"
    assert len(world.ids("train")) == 2
    assert not used_zones(world, "train") & set(full)
    world.capacity = {}
    assert Cluster(spec).plan().empty


def test_a_pool_that_finds_room_nowhere_ends_with_no_nodes(lab, world):
    world.capacity = {f"*/{lab.machine}": 1}
    cluster = Cluster(lab.spec(train={"nodes": 20}))
    with pytest.raises(CloudError, match=r"(?s)found no room in.*now has no nodes"):
        cluster.up()
    assert world.ids("train") == set()
    assert cluster.status().state == "incomplete"
    world.capacity = {}
    assert cluster.up().running("train") == 20


def test_a_pool_that_ran_before_is_neither_moved_nor_ended(lab, world):
    spec = lab.spec(train={"nodes": 2})
    Cluster(spec).up()
    before = world.ids("train")
    world.capacity = {f"*/{lab.machine}": 0}
    spec["pools"]["train"]["nodes"] = 4
    for call in (lambda: Cluster("lab").scale({"train": 4}), Cluster(spec).up):
        with pytest.raises(CloudError, match="train has 2 of 4 nodes, which are billed"):
            call()
        assert world.ids("train") == before


def test_a_new_file_system_moves_with_its_pool_but_one_with_data_holds_it(grouped, world):
    lustre = {"type": "lustre", "size": {"aws": 1200, "azure": 4096, "gcp": 9000}[grouped.name]}
    spec = grouped.spec(lustre, train={"nodes": 2})
    [first] = planned_zones(spec, "train")
    world.capacity = {f"{first}/{grouped.machine}": 0}
    Cluster(spec).up()
    [second], [system] = used_zones(world, "train"), world.of_type(grouped.cloud.data_types)
    assert second != first

    world.capacity = {f"{second}/{grouped.machine}": 2}
    spec["pools"]["more"] = spec["pools"]["train"]
    with pytest.raises(CloudError, match=f"more found no room in {second}"):
        Cluster(spec).up()
    assert [one.id for one in world.of_type(grouped.cloud.data_types)] == [system.id]
    assert len(world.ids("train")) == 2
