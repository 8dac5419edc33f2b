"""`status` by the cloud's word, and an `up` that starts what was stopped."""

import json
from contextlib import nullcontext
from dataclasses import replace

import pytest

from gpuyard import CloudError, Cluster, Declined, clusters
from gpuyard.cluster import hosts
from gpuyard.errors import GpuyardError
from gpuyard.remote.readiness import Condition
from gpuyard.schedulers.ssh import protection
from tests.fake.world import Killed
from tests.stories.test_recovery import stray
from tests.support import gpuyard, gpuyard_json

PETS = {"nodes": 2, "group": "static"}


def leave_storage(lab, world):
    """Kill an `up` just as the cloud has made its file system, then go on without it."""
    Cluster(lab.spec(pets=PETS)).up()
    adding = Cluster(lab.spec({}, pets=PETS))
    while not world.of_type(lab.cloud.data_types):
        world.kill_after = 1
        with pytest.raises(Killed):
            adding.up(replace=["pets"])
    Cluster(lab.spec(pets=PETS)).up(replace=["pets"])
    [system] = world.of_type(lab.cloud.data_types)
    return system


def test_a_stray_file_system_is_shown_until_it_is_adopted(lab, world):
    system = leave_storage(lab, world)
    cluster = Cluster(lab.spec(pets=PETS))
    assert [one.id for one in cluster.status().strays] == [system.id]
    assert set(system.needs) <= set(world.resources)
    assert clusters()[0]["strays"] == [{"kind": system.type, "id": system.id, "hourly": 1}]
    assert f"{system.id}, which is not in its spec" in gpuyard("list").stdout
    assert "Billed, and not in the spec" in gpuyard("status", "lab").stdout
    plan = cluster.plan()
    [told] = (one for one in plan.warnings if one.code == "unclaimed-storage")
    assert (plan.empty, "$1.00/h" in told.message) == (True, True)

    status = Cluster(lab.spec({}, pets=PETS)).up(replace=["pets"])
    assert [one.id for one in world.of_type(lab.cloud.data_types)] == [system.id]
    assert list(status.strays) == clusters()[0]["strays"] == []


def test_a_stray_file_system_from_before_ids_were_kept_is_shown(lab, world):
    system = leave_storage(lab, world)
    path = Cluster("lab").store.folder / "applied.json"
    applied = json.loads(path.read_text())
    del applied["managed"], applied["strays"]
    path.write_text(json.dumps(applied))
    assert [one.id for one in Cluster("lab").status().strays] == [system.id]


def test_a_machine_that_someone_else_made_is_shown_and_never_removed(lab, world):
    system = leave_storage(lab, world)
    copy = stray(world, world.machines("pets")[0].resource, "pool_pets_0")
    assert {one.id for one in Cluster("lab").status().strays} == {system.id, copy.id}
    adopting = Cluster(lab.spec({}, pets=PETS))
    assert "stray" in [one.code for one in adopting.plan().warnings]
    assert [one.id for one in adopting.up(replace=["pets"]).strays] == [copy.id]
    assert copy.id in world.resources


def test_a_denied_listing_is_said_and_stops_nothing(lab, world):
    Cluster(lab.usual()).up()
    world.unlistable = set(lab.cloud.data_types)
    assert "More may be billed than is shown" in gpuyard("status", "lab").stdout
    assert Cluster("lab").up().state == "running"


def test_a_denied_listing_does_not_make_list_forget_a_stray(lab, world):
    system = leave_storage(lab, world)
    world.unlistable = {*lab.cloud.data_types, "azurerm_storage_account"}
    assert "unlisted" in [one.code for one in Cluster("lab").plan().warnings]
    # Azure's share lies in an account that the state knows, and that would go with its data.
    with pytest.raises(Declined, match="its data") if lab.name == "azure" else nullcontext():
        Cluster("lab").up()
    assert [one["id"] for one in clusters()[0]["strays"]] == [system.id]


def test_what_a_down_kept_is_shown_with_its_cost(lab, world):
    Cluster(lab.usual(protect=True)).up()
    Cluster("lab").down()
    [system] = world.of_type(lab.cloud.data_types)
    status = gpuyard_json("status", "lab")
    assert status["kept"] == [{"kind": system.type, "id": system.id, "hourly": 1}]
    assert "Cost: $1.00 an hour" in gpuyard("status", "lab").stdout


def forget_deadlines(world, index):
    """Of one static node."""
    id = world.machines("pets")[index].id
    world.resources[id].attributes.pop("scheduling", None)
    for one in list(world.resources.values()):
        if f'"{id}"' in one.attributes.get("target", {}).get("input", ""):
            world.delete(one.id)
        elif one.type == "azurerm_logic_app_action_custom":
            name = world.resources[id].attributes["name"]
            one.attributes["body"] = one.attributes["body"].replace(name, "another")


def test_nodes_that_outlive_the_deadline_are_not_expired(grouped, world):
    status = Cluster(grouped.spec(pets=PETS) | {"ttl": "8h"}).up()
    assert status.to_json()["deadline"] == "2026-12-25T20:00:00Z"
    forget_deadlines(world, 1)
    assert gpuyard_json("status", "lab")["deadline"] is None
    assert f"no deadline for {status.nodes[1].name}, though" in gpuyard("status", "lab").stdout

    world.clock.sleep(9 * 3600)
    told = gpuyard("status", "lab").stdout
    ended = [one.stopped for one in world.machines("pets")]
    assert ended == ([True, False] if grouped.name == "azure" else [False])
    assert "lab: overdue" in told
    assert "1 node still runs" in told
    assert "`gpuyard up lab --renew` sets one" in told


def test_a_deadline_that_cannot_be_read_is_not_promised(grouped, world):
    Cluster(grouped.spec(pets=PETS) | {"ttl": "8h"}).up()
    world.unlistable = {"deadline"}
    status = gpuyard_json("status", "lab")
    assert (status["deadline"], "deadlines" in status["unread"]) == (None, True)
    assert "the cloud holds no" not in gpuyard("status", "lab").stdout


def test_a_deadline_that_the_record_lacks_is_shown(grouped, world):
    cluster = Cluster(grouped.spec(pets=PETS) | {"ttl": "8h"})
    record = cluster.up().record
    cluster.store.save(replace(record, deadline=None, ttl=None), cluster.store.applied())
    [remark] = cluster.status().remarks()
    assert "the nodes end on 2026-12-25 20:00 UTC" in remark
    assert "though the spec has no ttl" in remark


@pytest.mark.parametrize("pool", ["pets", None])
def test_up_starts_a_stopped_machine(lab, world, pool):
    cluster = Cluster(lab.usual())
    cluster.up()
    before, machine = world.ids(), world.machines(pool)[0]
    machine.stopped = True
    assert [(one.address, one.action) for one in cluster.plan().changes] == [
        (machine.name, "start")
    ]
    assert machine.stopped
    assert (cluster.up().state, machine.stopped, world.ids()) == ("running", False, before)
    assert cluster.plan().empty


def test_a_start_with_no_room_keeps_the_machine_and_its_hint_works(lab, world):
    cluster = Cluster(lab.spec(pets=PETS))
    cluster.up()
    before, machine = world.ids(), world.machines("pets")[0]
    machine.stopped, world.capacity = True, {f"*/{lab.machine}": 0}
    with pytest.raises(CloudError, match=f"(?s){machine.name} did not start.*disks are kept"):
        cluster.up()
    assert (world.ids(), cluster.status().state) == (before, "degraded")
    world.capacity = {}
    assert cluster.replace(machine.name).state == "running"


def test_a_stopped_machine_that_is_to_go_is_not_started(lab, world):
    Cluster(lab.spec(pets=PETS)).up()
    world.machines("pets")[1].stopped = True
    plan = Cluster(lab.spec(pets=PETS | {"nodes": 1})).plan()
    assert {one.action for one in plan.changes} == {"delete"}


def test_a_node_that_does_not_answer_stays_protected(grouped, world, monkeypatch):
    Cluster(grouped.spec(web={"nodes": {"min": 1, "start": 2, "max": 2}})).up()
    silent, idle = world.machines("web")
    silent.protected = idle.protected = True
    assert set(Cluster("lab").status().protected) == {silent.id, idle.id}

    def survey(transport, asked):
        error = GpuyardError("no answer")
        return [
            Condition(one, "ready", error=error if one.id == silent.id else None) for one in asked
        ]

    monkeypatch.setattr(protection, "survey", survey)
    assert f"no answer from {silent.name}" in gpuyard("jobs", "lab").stderr
    assert (silent.protected, idle.protected) == (True, False)


def test_a_job_that_starts_while_its_node_is_freed_is_protected_again(monkeypatch):
    host, calls = hosts.Host("a", "i-1", "10.0.0.1", "ubuntu"), []
    looks = iter([(), ("late",)])
    monkeypatch.setattr(
        protection, "survey", lambda *_: [Condition(host, "ready", jobs=next(looks))]
    )
    protection.follow_jobs(None, {host: True}, lambda *asked: calls.append(asked), ())
    assert calls == [([], [host]), ([host], ())]
