"""What plans and `status` say of a serving pool."""

import json
import re

import pytest

from gpuyard import Cluster, Declined, cost
from gpuyard.cli import views
from gpuyard.cluster import hosts
from gpuyard.planning import planner
from gpuyard.remote.readiness import Condition
from tests.fake import FakeEnvironment
from tests.serving.helpers import public
from tests.stories.conftest import Lab
from tests.stories.test_stop import shown
from tests.support import gpuyard, gpuyard_json

RANGE = {"min": 1, "max": 4}


def chat(lab, serve=None, **pool):
    serve = {"model": "Qwen/Qwen3-8B", "command": "serve", **(serve or {})}
    return lab.spec(llm={"serve": serve, **pool}, other={"nodes": 1})


def started(lab, **pool):
    cluster = Cluster(chat(lab, **pool))
    cluster.up()
    return cluster


def impact(plan):
    return [f"{one['impact']}: {one['reason']}" for one in plan.to_json()["serving"].values()]


def counts(plan, name="llm"):
    [line] = (i for i in plan.bill.items if i.kind == "machine" and i.owner[-1] == name)
    return line.counts


def test_a_new_setting_rolls_and_the_plan_and_the_refusal_say_so(grouped):
    started(grouped)
    changed = Cluster(chat(grouped, env={"A": "b"}))
    assert "This will roll llm, with no outage: new nodes answer" in views.plan(changed.plan())
    with pytest.raises(Declined, match="it would roll llm, with no outage"):
        changed.up()


def test_a_roll_that_clients_will_notice_is_an_outage(grouped):
    started(grouped)
    key = public(grouped.name)["api_key"]

    def said(**serve):
        [one] = impact(Cluster(chat(grouped, serve)).plan())
        return one

    assert re.match("partial-outage: .* only for new, and old ones for Qwen/", said(name="new"))
    if grouped.name == "azure":  # each node asks its own server
        assert said(health="/up").startswith("roll: ")
    else:
        both = said(health="/up", name="x")
        assert re.match("outage: unless .* answer /up too.* only for x", both)
    assert re.match("partial-outage: .* lack the API key", said(api_key=key))
    Cluster(chat(grouped, {"api_key": key})).up(replace=["llm"])
    assert re.match("partial-outage: .* only the new API key", said(api_key=f"{key[:-1]}2"))
    assert said().startswith("roll: ")


def test_a_static_pool_that_gains_a_balancer_moves(grouped):
    started(grouped, group="static")
    [said] = impact(Cluster(chat(grouped, group="managed")).plan())
    assert re.fullmatch("outage: .*, and its URL changes", said)


def test_a_new_group_or_balancer_or_no_server_is_an_outage(grouped):
    started(grouped)
    gone = chat(grouped)
    del gone["pools"]["llm"]
    moved = chat(grouped)
    moved["access"]["user"] = "other"
    for document, words in [
        (moved, "its group is replaced, so it is down until a new node has loaded the model"),
        (chat(grouped, public(grouped.name)), "its balancer is set up anew, and its URL changes"),
        (chat(grouped, group="static"), "its URL changes"),
        (chat(grouped, nodes=0), "none of its nodes will run"),
        (gone, "it will serve no model"),
    ]:
        plan = Cluster(document).plan()
        [said] = impact(plan)
        assert said.startswith("outage")
        assert words in said
        assert "This will cause an outage of llm: " in views.plan(plan)


def test_static_nodes_do_not_roll(lab):
    cluster = started(lab, group="static", nodes=2)
    [said] = impact(Cluster(chat(lab, group="static", nodes=2, env={"A": "b"})).plan())
    assert said.startswith("outage: no node will be left running")
    [said] = impact(shown(cluster.scale, {"llm": 1}))
    assert said.startswith("partial-outage: it has no balancer, so requests to")


def test_what_disturbs_no_client_says_nothing(grouped):
    cluster = Cluster(chat(grouped, nodes=3))
    assert impact(cluster.plan()) == []
    cluster.up()
    other = chat(grouped, nodes=3)
    other["pools"]["other"]["env"] = {"A": "b"}
    assert impact(Cluster(other).plan()) == impact(Cluster(chat(grouped, nodes=2)).plan()) == []
    assert impact(shown(cluster.stop, ["other"])) == []
    assert impact(shown(cluster.stop, ["llm"])) == ["outage: none of its nodes will run"]
    assert impact(Cluster(chat(grouped, nodes=3, env={"A": "b"})).plan()) == []


def test_ending_the_last_node_is_an_outage(grouped, world):
    cluster = started(grouped, nodes={"min": 0, "start": 2, "max": 4})
    assert impact(shown(cluster.replace, world.machines("llm")[0].name)) == []
    assert impact(shown(cluster.scale, {"llm": 1})) == []
    assert (
        "no node will be left" in impact(shown(cluster.replace, world.machines("llm")[0].name))[0]
    )
    assert impact(shown(cluster.scale, {"llm": 0})) == ["outage: none of its nodes will run"]


def test_a_plans_bill_counts_the_nodes_that_will_run(grouped, world):
    document = chat(grouped, nodes=RANGE)
    assert Cluster(document).plan().bill == cost(document)
    cluster = started(grouped, nodes=RANGE)
    scaling = shown(cluster.scale, {"llm": 3})
    assert (
        counts(scaling)
        == counts(Cluster(chat(grouped, nodes=RANGE, env={"A": "b"})).plan())
        == (1, 3, 4)
    )
    assert (
        scaling.bill.hourly["start"]
        == cluster.plan().bill.hourly["start"]
        == cluster.status().hourly
    )
    assert counts(Cluster(chat(grouped, nodes={"min": 1, "max": 2})).plan()) == (1, 2, 2)
    document["access"]["user"] = "other"  # a new group begins at `start`
    assert counts(Cluster(document).plan()) == (1, 1, 4)


@pytest.mark.parametrize("pools", [["llm"], []])
@pytest.mark.parametrize("keys", [{"nodes": RANGE}, {"group": "static"}])
def test_it_leaves_out_what_stays_stopped(grouped, pools, keys):
    cluster = started(grouped, **keys)
    cluster.stop(pools)
    assert counts(cluster.plan()).start == 0
    assert cluster.plan().bill.hourly["start"] == cluster.status().hourly > 0


def test_status_reports_the_nodes_that_health_checks_ended(grouped, world):
    cluster, names = started(grouped), []
    assert "health" not in gpuyard("status", "lab").stdout
    for hours in (20, 5, 1):
        [machine] = world.machines("llm")
        names.insert(0, machine.name)
        world.fail_health_check(machine)
        cluster.status()
        world.clock.sleep(hours * 3600)
    found = gpuyard_json("status", "lab")["pools"]
    assert [one["node"] for one in found["llm"]["health_terminations"]] == names[:2]
    assert found["other"]["health_terminations"] == []
    told = gpuyard("status", "lab").stdout
    assert (
        f"replaced 2 nodes for failed health checks: the last was {names[0]} on 2026-12-26 13:0"
        in told
    )
    assert "`gpuyard logs lab --pool llm`" in told
    world.unlistable.add("activity")
    assert "failed health checks is unknown: AccessDenied" in gpuyard("status", "lab").stdout


def test_a_wait_for_nodes_that_keep_being_replaced_says_so(grouped, world, monkeypatch):
    cluster, notes = started(grouped), []

    def wait_until_ready(transport, listing, expected, report, clock):
        report([Condition(host, "booting") for host in listing()])
        world.fail_health_check(world.machines("llm")[0])
        report([Condition(host, "booting") for host in listing()])

    monkeypatch.setattr(FakeEnvironment, "nodes_boot", True)
    monkeypatch.setattr(hosts, "wait_until_ready", wait_until_ready)
    cluster.progress.note = notes.append
    cluster.wait_until_ready()
    assert ["llm: the cloud replaced 1 node" in note for note in notes] == [False, True]


@pytest.mark.parametrize("cloud", ["aws", "gcp"])  # those that had it
def test_an_upgrade_from_boot_version_2_rolls_only_the_serving_pool(cloud, world, tmp_path):
    spec = Lab(cloud).usual()
    spec["pools"]["llm"] = {"gpus": "L4:1", "nodes": RANGE, "serve": "Qwen/Qwen3-8B"}
    (path := tmp_path / "lab.yaml").write_text(json.dumps(spec))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "SERVING_BOOT_VERSION", 2)
        Cluster(path).up()
    assert gpuyard_json("plan", path)["empty"]
    assert "newer boot for llm." in gpuyard("status", "lab").stdout
    plan = gpuyard_json("plan", path, "--upgrade")
    assert {change["part"] for change in plan["changes"]} == {"pool llm"}
    assert (plan["needs_replace"], plan["serving"]["llm"]["impact"]) == (["llm"], "roll")
    gpuyard("up", path, "--upgrade", "--yes", "--replace", "llm")
    assert gpuyard_json("plan", path, "--upgrade")["empty"]
