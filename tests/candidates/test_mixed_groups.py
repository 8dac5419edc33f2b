"""Mixed groups that run, on the fake cloud."""

from dataclasses import replace

import pytest

from gpuyard import Cluster, GpuyardError
from gpuyard.clouds.aws.live import account as aws
from gpuyard.clouds.aws.live.usage import Usage as AwsUsage
from gpuyard.clouds.gcp.live import account as gcp
from gpuyard.cluster.failover import zones
from gpuyard.planning import quotas
from gpuyard.provider.account import Target
from gpuyard.remote import samples
from gpuyard.remote.samples import GpuSample, Sample
from tests.candidates.test_mixing import (
    A100,
    BASE,
    BOTH,
    G4,
    G5,
    G6,
    G6_LARGE,
    G6E,
    L4,
    SERVE,
    spec,
)
from tests.support import compiled


def running(world):
    return sorted((one.design.machine, one.design.market) for one in world.machines("work"))


@pytest.mark.parametrize(("cloud", "first", "second"), [("aws", G6, G5), ("gcp", L4, A100)])
def test_the_group_takes_the_next_machine_only_while_the_first_is_short(
    world, cloud, first, second
):
    world.capacity = {f"*/{first}": 0}
    cluster = Cluster(spec(cloud, machine=[first, second]))
    cluster.up()
    world.capacity = {}
    cluster.scale({"work": 2})
    assert running(world) == sorted([(first, "on-demand"), (second, "on-demand")])
    assert cluster.plan().empty


def test_on_demand_nodes_come_first(world):
    status = Cluster(spec(machine=[G6, G5], nodes="3-4", **BASE)).up()
    assert running(world) == [(G6, "on-demand"), (G6, "spot"), (G6, "spot")]
    assert [node.market for node in status.nodes if node.pool].count("spot") == 2


def test_up_turns_to_the_next_market_and_the_pool_stays_there(world):
    world.capacity = {"*/spot": 0}
    keys = {"machine": [G6, G5], "capacity": BOTH, "mix": {"on_demand": 1}, "nodes": "2-4"}
    cluster = Cluster(spec(top={"prefer": "order"}, **keys))
    cluster.up()
    world.capacity = {}
    assert running(world) == [(G6, "on-demand")] * 2
    assert cluster.plan().empty


def test_a_higher_budget_replaces_nothing(world):
    def within(hourly):
        return Cluster(spec(machine=[G6, G6E], top={"budget": {"hourly": hourly}}))

    within(5).up()
    assert within(30).plan().empty


def test_a_node_of_a_machine_that_left_the_list_stays_and_is_outdated(world):
    world.capacity = {f"*/{G6}": 0}
    Cluster(spec(machine=[G6, G5])).up()
    before, status = world.ids(), Cluster(spec(machine=[G6, G6_LARGE])).up()
    assert world.ids() == before
    assert [node.machine for node in status.nodes if status.outdated(node)] == [G5]


def test_each_node_is_held_to_its_own_gpu_and_compared_with_its_like(world, monkeypatch):
    world.capacity, expected = {f"*/{G6}": 1}, set()

    def take(transport, host):
        expected.add(host.gpu)
        return Sample([GpuSample(0, host.gpu, 98 if host.gpu == "L4" else 30)])

    monkeypatch.setattr(samples, "take", take)
    cluster = Cluster(spec(machine=[G6, G5], nodes="3-4"))
    cluster.up()
    [pool] = cluster.top().pools
    assert expected == {"L4", "A10G"}
    assert pool.gpu == "A10G/L4"
    assert [node.odd for node in pool.nodes] == [[]] * 3


def test_another_machine_for_a_serving_pool_is_planned_as_a_roll(world):
    Cluster(spec(machine=[G6, G6_LARGE], serve=SERVE)).up(wait=False)
    plan = Cluster(spec(machine=[G6, "g6.4xlarge"], serve=SERVE)).plan()
    assert plan.serving["work"].impact.name == "ROLL"


def test_a_pool_moves_only_to_zones_that_sell_all_of_its_machines():
    built = compiled(spec(machine=[G4, G6], top={"region": "ap-northeast-1"}))
    pool = built.blueprint.pools["work"]
    assert zones.elsewhere(built, {"work": pool.zones}, ["work"]) is None
    alone = replace(built.blueprint, pools={"work": replace(pool, mix=())})
    assert zones.elsewhere(replace(built, blueprint=alone), {"work": pool.zones}, ["work"])


def test_a_shortage_offers_more_machines_beside_the_whole_mix(world):
    world.capacity = {"*/g*": 0}
    with pytest.raises(GpuyardError, match=rf"machine: \[{G6}, {G6E}, (?!.*{G6E})"):
        Cluster(spec(machine=G6, mix=[G6E])).up()


@pytest.mark.parametrize(
    ("module", "kind", "source"),
    [
        (aws, aws.AwsAccount, spec(machine=[G6, G5])),
        (gcp, gcp.GcpAccount, spec("gcp", machine=[L4, A100])),
    ],
)
def test_each_clouds_preflight_sees_each_machine_and_counts_all_as_the_pools(
    monkeypatch, module, kind, source
):
    blueprint, seen = compiled(source).blueprint, []
    machines = source["pools"]["work"]["machine"]
    tags = {aws.ID_TAG: blueprint.id, aws.POOL_TAG: "work"}
    node = {"labels": tags, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}
    node |= dict.fromkeys(("InstanceType", "machineType"), machines[1])

    def findings(given, *more, emulated=None):
        usage = given if module is gcp else AwsUsage(None, given)
        usage.instances, pool = [node], quotas.consumers(usage.blueprint)[0]
        assert usage.nodes_of(pool) if module is gcp else usage.runs(pool)
        seen.append(pool.machine.name)
        return []

    monkeypatch.setattr(module.preflight, "findings", findings)
    kind(Target(source["region"], source.get("account"))).preflight(blueprint)
    assert seen == machines
