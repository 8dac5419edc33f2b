"""What a plan ends, which consent that needs, and which nodes go first."""

import itertools
import json
from dataclasses import replace
from functools import partial

import pytest

from gpuyard import Cluster, Declined, SpecError
from gpuyard.cli import views
from gpuyard.provider.account import NodeState
from gpuyard.remote.fleet import PARALLEL
from tests.fake.world import Killed
from tests.stories.test_launch_errors import Notes
from tests.stories.test_recovery import killed
from tests.support import KEY, gpuyard, gpuyard_json

OTHER_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB6vOFYbSzH9Xb1P0XUvS6zG4N1uFJ5w0Qm4m0yq8c3T"
either_kind = pytest.mark.parametrize("kind", [{}, {"group": "static"}], ids=["group", "static"])


@either_kind
def test_a_renamed_pool_needs_replace_and_its_job_force(lab, world, jobs, kind):
    Cluster(lab.spec(old={"nodes": 2} | kind)).up()
    before, job = world.ids(), jobs.start(world.machines("old")[:1])
    cluster = Cluster(lab.spec(new={"nodes": 2} | kind))
    with pytest.raises(Declined, match=rf"(?s)job {job}.*their disks.*add --replace old --force$"):
        cluster.up()
    with pytest.raises(Declined, match=r"add --force$"):
        cluster.up(replace=["old"])
    assert world.ids() == before
    cluster.up(replace=["old"], force=True)
    assert (len(world.ids("new")), world.ids("old"), jobs.running()) == (2, set(), {})


def test_a_plain_removal_names_what_it_ends_and_needs_no_flag(lab, world, jobs):
    Cluster(lab.spec(herd={"nodes": 2}, pets={"group": "static"})).up()
    gone = [one.name for one in world.machines("herd")]
    cluster = Cluster(lab.spec(pets={"group": "static"}))
    plan = cluster.plan()
    assert f"This will end {', '.join(gone)}, with their disks." in views.plan(plan)
    assert (plan.flags(), plan.causes) == ([], {"pool herd": ["pools.herd"]})
    cluster.up()
    assert world.ids("herd") == set()


@either_kind
@pytest.mark.parametrize("busy", range(3))
@pytest.mark.parametrize("command", ["scale", "up"])
def test_idle_nodes_go_first_and_a_busy_one_needs_force(lab, world, jobs, kind, busy, command):
    def shrink(count, **consent):
        if command == "scale":
            return Cluster("lab").scale({"train": count}, **consent)
        return Cluster(lab.spec(train={"nodes": count} | kind)).up(**consent)

    Cluster(lab.spec(train={"nodes": 3} | kind)).up()
    kept = world.machines("train")[busy]
    job = jobs.start([kept], own=False)
    assert shrink(1).state == "running"
    assert (world.ids("train"), Cluster("lab").plan().empty) == ({kept.id}, True)

    shrink(2)
    assert kept.id in world.ids("train")
    assert len(world.ids("train")) == 2
    with pytest.raises(Declined, match=f"end job {job}, which is running on {kept.name};"):
        shrink(0)
    assert list(jobs.running()) == [job]
    shrink(0, force=True)
    assert world.ids("train") == set()


def test_a_static_node_after_a_gap_can_be_replaced(lab, world, jobs):
    cluster = Cluster(lab.spec(train={"nodes": 3, "group": "static"}))
    cluster.up()
    first, _, last = world.machines("train")
    job = jobs.start([first, last])
    cluster.scale({"train": 2})
    jobs.finish(job)
    cluster.replace(last.name)
    assert {one.name for one in world.machines("train")} == {first.name, last.name}
    assert world.ids("train") & {first.id, last.id} == {first.id}


@pytest.mark.parametrize("command", ["scale", "up"])
def test_an_autoscaled_pool_keeps_its_busy_node_too(grouped, world, jobs, command):
    Cluster(grouped.spec(web={"nodes": {"min": 1, "start": 3, "max": 3}})).up()
    kept = world.machines("web")[-1]
    jobs.start([kept])
    if command == "scale":
        Cluster("lab").scale({"web": 2})
    else:
        Cluster(grouped.spec(web={"nodes": {"min": 1, "max": 2}})).up()
    assert len(world.ids("web")) == 2
    assert kept.id in world.ids("web")


def test_as_few_jobs_end_as_may_be(grouped, world, jobs):
    Cluster(grouped.spec(train={"nodes": 4})).up()
    nodes = world.machines("train")
    jobs.start(nodes[::2])
    jobs.start(nodes[1::2])
    Cluster("lab").scale({"train": 2}, force=True)
    assert len(jobs.running()) == 1


def test_a_job_that_begins_during_the_question_is_not_ended(lab, world, jobs):
    Cluster(lab.spec(train={"nodes": 1})).up()
    with pytest.raises(Declined, match="add --force"):
        Cluster("lab").scale({"train": 0}, confirm=lambda _: jobs.start(world.machines("train")))
    assert len(jobs.running()) == 1


def test_nodes_that_cannot_be_asked_are_named_and_a_recorded_job_still_counts(lab, world, jobs):
    cluster = Cluster(lab.spec(train={"nodes": 2}))
    cluster.up()
    busy, idle = world.machines("train")
    job, plans = jobs.start([busy]), []
    world.machines(None)[0].stopped = True
    with pytest.raises(Declined, match=f"job {job} was last seen running on {busy.name}"):
        cluster.replace(busy.name)
    cluster.scale({"train": 1}, confirm=lambda plan: plans.append(views.plan(plan)) or True)
    assert f"Could not learn whether a job runs on {idle.name}: " in plans[0]
    assert world.ids("train") == {busy.id}


def test_when_no_node_answers_the_rest_are_not_waited_for(grouped, world, jobs, monkeypatch):
    Cluster(grouped.spec(train={"nodes": PARALLEL + 5})).up()
    jobs.silent, asked, answer, plans = world.ids(), [], jobs._condition, []
    monkeypatch.setattr(jobs, "_condition", lambda host: asked.append(host) or answer(host))
    Cluster("lab").down(confirm=lambda plan: plans.append(plan) or True)
    assert (len(asked), len(plans[0].ends.unasked)) == (PARALLEL, PARALLEL + 5)


def test_down_names_its_machines_data_and_jobs(lab, world, jobs):
    Cluster(lab.usual()).up()
    [pet] = world.machines("pets")
    job = jobs.start([pet], own=False)
    said = " ".join(gpuyard("down", "lab", "--yes").stdout.split())
    assert f"This will end job {job}, which is running on {pet.name}." in said
    assert f"This will end {pet.name}, with its disk." in said
    assert "This will destroy the file system data with its data." in said
    assert world.resources == {}


def test_a_plan_names_the_key_that_changed_and_the_disk(lab, world, jobs, tmp_path):
    spec, path = lab.spec(pets={"group": "static"}), tmp_path / "lab.yaml"
    Cluster(spec).up()
    [pet] = world.machines("pets")
    spec["pools"]["pets"] |= {"disk": 150, "price": 2}
    path.write_text(json.dumps(spec | {"budget": None}))
    said = " ".join(gpuyard("plan", path).stdout.split())
    assert "(pools.pets.disk changed)" in said
    assert f"This will end {pet.name}, with its disk." in said
    plan = gpuyard_json("plan", path)
    assert plan["ends"] == {
        "machines": [pet.name],
        "data": [],
        "jobs": {},
        "unasked": {},
        "stops": [],
    }
    assert ["pools.pets.disk"] in [change["keys"] for change in plan["changes"]]
    assert "the spec changed in pools.pets.disk" in gpuyard("up", path, "--yes", code=1).stderr


@pytest.mark.parametrize(
    "access", [{"via": "public"}, {"user": "alice"}, {"ssh_key": OTHER_KEY}], ids=str
)
@pytest.mark.parametrize("released", [False, True])
def test_a_group_whose_members_would_be_out_of_reach_is_replaced(grouped, world, access, released):
    spec = grouped.spec(herd={"nodes": 2})
    Cluster(spec).up()
    if released:  # its record says nothing of the login
        path = Cluster(spec).store.folder / "record.json"
        record = json.loads(path.read_text())
        del record["choices"]["pools.herd.login"]
        path.write_text(json.dumps(record))
        assert Cluster(spec).plan().empty
    spec["access"] |= access
    if grouped.name == "azure" and "via" in access:
        with pytest.raises(SpecError, match="Basic public addresses"):
            Cluster(spec).up(replace=["herd", "jumphost"])
        return
    with pytest.raises(Declined, match="--replace herd"):
        Cluster(spec).up(replace=["jumphost"])
    Cluster(spec).up(replace=["herd", "jumphost"])
    for node in world.machines("herd"):
        assert world.is_public(node) == ("via" in access)
        assert node.admits(spec["access"].get("user", "ubuntu"), [spec["access"]["ssh_key"]])
    assert Cluster(spec).plan().empty


def test_a_group_stays_while_one_of_its_keys_does(grouped, world):
    spec = grouped.spec(herd={"nodes": 1})
    Cluster(spec).up()
    before = world.ids("herd")
    spec["access"]["ssh_key"] = [f"{KEY} a new comment", OTHER_KEY]
    Cluster(spec).up(replace=["jumphost"])
    assert world.ids("herd") == before
    spec["access"]["ssh_key"] = [OTHER_KEY]
    assert "herd" in Cluster(spec).plan().losses


def test_up_says_that_scale_overrides_the_spec_and_its_hint_undoes_that(lab, world):
    cluster = Cluster(lab.spec(train={"nodes": 4}))
    cluster.up()
    cluster.scale({"train": 0})
    [found] = [one for one in cluster.plan().warnings if one.code == "overridden"]
    assert found.message == "`scale` overrides the spec: train has 0 nodes, not 4"
    gpuyard(*found.hint.split("`")[1].split()[1:], "--yes")
    assert len(world.ids("train")) == 4
    assert "overridden" not in [one.code for one in cluster.plan().warnings]


def test_a_fixed_pool_that_begins_to_autoscale_keeps_and_protects_its_job(grouped, world, jobs):
    Cluster(grouped.spec(web={"nodes": 4})).up()
    kept = world.machines("web")[-1]
    jobs.start([kept], own=False)
    cluster = Cluster(grouped.spec(web={"nodes": {"min": 1, "max": 2}}))
    assert len(cluster.plan().ends.machines) == 2
    assert list(cluster.up().protected) == [kept.id]
    assert len(world.ids("web")) == 2


def copy_of(world, machine):
    """Made by hand, with the tags of a group's member."""
    own = replace(machine.resource, id=world.new_id(), label="copy", size=None, attributes={})
    world.put(own, None, "copy")
    return own


def test_a_copy_of_a_member_is_no_reason_to_end_one(grouped, world, jobs):
    spec = grouped.spec(herd={"nodes": 3})
    Cluster(spec).up()
    members = world.ids("herd")
    copy = copy_of(world, world.machines("herd")[0])
    tagged = Cluster(spec | {"tags": {"team": "a"}})
    assert tagged.plan().ends.machines == []
    tagged.up()
    plans = []
    tagged.scale({"herd": 2}, confirm=lambda plan: plans.append(plan) or True)
    assert {one.id for one in plans[0].ends.machines} == members - world.ids("herd")
    assert len(members & world.ids("herd")) == 2
    assert copy.id in world.ids()


@pytest.mark.parametrize(("old", "new"), [("static", "managed"), ("managed", "static")])
def test_what_a_killed_up_made_shrinks_around_its_job_too(grouped, world, jobs, old, new):
    def herd(nodes, group=new):
        return Cluster(grouped.spec(herd={"nodes": nodes, "group": group}))

    herd(1, old).up()
    while len(world.ids("herd")) < 3:
        killed(world, partial(herd(3).up, replace=["herd"]), 1)
    world.clock.sleep(60)
    kept = world.machines("herd")[-1]
    job = jobs.start([kept], own=False)
    with pytest.raises(Declined, match=f"end job {job}"):
        herd(0).up()
    herd(1).up()
    assert world.ids("herd") == {kept.id}


def test_a_node_that_is_still_stopping_is_named_too(lab, world, monkeypatch):
    Cluster(lab.spec(old={"group": "static"})).up()
    [pet], node, until = world.machines("old"), world.node, world.clock.elapsed + 20
    pet.stopped = True

    def slowly(machine):
        late = machine.stopped and world.clock.elapsed < until
        return replace(node(machine), state=NodeState.STOPPING) if late else node(machine)

    monkeypatch.setattr(world, "node", slowly)
    plan = Cluster(lab.spec(old={"group": "static", "nodes": 0})).plan()
    assert [one.id for one in plan.ends.machines] == [pet.id]


def test_with_nobody_to_confirm_a_node_that_cannot_be_asked_is_noted_once(lab, world, jobs):
    Cluster(lab.spec(train={"nodes": 2})).up()
    jobs.silent = world.ids("train")
    Cluster("lab", progress=(notes := Notes())).scale({"train": 1})
    assert notes.text.count("Could not learn whether a job runs") == 1
    result = gpuyard("replace", "lab", world.machines("train")[0].name, "--yes")
    assert result.output.count("Could not learn whether a job runs") == 1


def test_a_group_that_only_the_cloud_knows_ends_with_its_nodes_named(grouped, world):
    Cluster(grouped.spec(old={})).up()
    for changes in itertools.count(1):  # until the kill falls just after the group is made
        world.kill_after = changes
        with pytest.raises(Killed):
            Cluster(grouped.spec(old={}, new={})).up()
        if world.ids("new"):
            break
        Cluster(grouped.spec(old={})).up()
    cluster = Cluster(grouped.spec(old={}))
    assert {node.id for node in cluster.plan().ends.machines} == world.ids("new")
    cluster.up()
    assert world.ids("new") == set()
