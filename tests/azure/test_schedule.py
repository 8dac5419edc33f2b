"""The Logic App of `ttl`."""

from dataclasses import replace

import pytest

from gpuyard import Cluster
from gpuyard.planning.record import Record
from tests.azure.helpers import ID, attributes_of, graph
from tests.azure.test_lifecycle import T4, assert_gone, azure, spec  # noqa: F401
from tests.azure.test_serving import serving
from tests.support import evaluated, gpuyard, gpuyard_json

DEADLINE = "2026-12-26T12:00:00Z"


def test_it_ends_every_pool_and_the_controller_and_waits_for_none():
    pools = {"a": {"gpus": "T4:1"}, "b": {"gpus": "T4:1", "group": "static", "nodes": 2}}
    record = replace(Record(ID), deadline=DEADLINE)
    made = graph(record=record, pools=pools, ttl="1d", scheduler="slurm")
    assert attributes_of(made, "logic_app_trigger_recurrence")["start_time"] == DEADLINE
    [action] = made.of_type("azurerm_logic_app_action_custom")
    calls = {
        (call["method"], evaluated(call["uri"]).partition("?")[0].split("/", 6)[6])
        for call in action.attributes["body"].value["foreach"]
    }
    static = ("pool_b_0", "pool_b_1", "pool_controller_0")
    names = [attributes_of(made, "linux_virtual_machine", label)["name"] for label in static]
    group = attributes_of(made, "linux_virtual_machine_scale_set")["name"]
    assert calls == {("DELETE", group), *(("POST", f"{name}/deallocate") for name in names)}
    assert not [address for address in action.dependencies if "virtual_machine" in address]


def test_it_cancels_a_roll_which_would_keep_the_scale_set():
    made = graph(serving(), record=replace(Record(ID), deadline=DEADLINE), ttl="1d")
    cancel, end = attributes_of(made, "logic_app_action_custom")["body"].value["foreach"]
    assert evaluated(cancel["uri"]) == evaluated(end["uri"]).replace(
        "?", "/rollingUpgrades/cancel?"
    )
    assert (cancel["method"], end["method"]) == ("POST", "DELETE")


def test_with_no_deadline_nothing_may_end_the_nodes():
    assert not [one for one in graph() if one.name.startswith("deadline")]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.extra
def test_azure_ends_the_nodes_by_itself_and_renewing_brings_them_back(azure, tmp_path):  # noqa: F811
    grows = {"machine": T4, "nodes": "1-3", "scale_on": {"cpu": 70}}
    path = spec(tmp_path, {"g": grows, "s": {"machine": T4, "group": "static"}}, ttl="2h")
    status = Cluster(path).up()
    assert status.to_json()["deadlines"] == dict.fromkeys("gs", status.record.deadline)
    assert gpuyard_json("plan", path)["empty"]

    azure.impose(ahead=7000)
    assert (len(azure.members("g")), azure.powers()) == (1, {"s-0": "running"})
    azure.impose(ahead=7300)
    assert not list(azure.compute.virtual_machine_scale_sets.list_all())
    assert azure.powers() == {"s-0": "deallocated"}

    azure.impose(ahead=0)
    gpuyard("up", path, "--yes", "--renew")
    assert (len(azure.members("g")), azure.powers()) == (1, {"s-0": "running"})
    assert gpuyard_json("plan", path)["empty"]
    assert_gone(azure, "lab")
