"""Pools that stop themselves on booted nodes, while no client runs. The tests run in this order."""

import json
import subprocess
import time

import pytest

from tests.system.rig import eventually
from tests.system.rig.fixtures import ci_runs_on

pytestmark = ci_runs_on("gcp")

PAST_IDLE = 120
"""Seconds in which a pool with `idle: 1m` would have stopped."""
DIRECT = {"access": {"via": "direct", "ssh_from": "10.0.0.0/8"}}
# A node runs this with its own identity, through the agent's own calls.
STOP = """
import importlib, json, sys
config = json.load(open("/etc/gpuyard/agent.json"))
agent = importlib.import_module("gpuyard.clouds." + config["cloud"] + ".agent")
if config["cloud"] == "azure":  # where a target's names are in the node's own resource group
    agent._this_machine()["resourceGroupName"] = sys.argv[3].split("/")[4]
try:
    agent.Api(config).stop(json.loads(sys.argv[1]), sys.argv[2:3], [])
except OSError as error:
    print(error.status)
"""
UNTIL_DONE = "until [ -e ~/done ]; do sleep 1; done; echo finished"


@pytest.fixture(scope="module")
def lab(module_rig):
    """`idle` comes later, so that the pools are not stopped while the others boot."""
    rig = module_rig
    rig.up(spec(rig))
    return rig


def spec(rig, **idle):
    others = {
        "box": {"nodes": 1, "group": "static", **idle},
        "auto": rig.autoscaled(1, 2),
    }
    return rig.spec(top=DIRECT, others=others, **idle)


def pool(rig, name):
    return rig.json("status", "lab")["pools"][name]


def detach(rig, name, *flags):
    words = ["run", "lab", "--pool", name, "--detach", "--yes", *flags, "--", UNTIL_DONE]
    return rig.gpuyard(*words).stdout.strip()


def finish(rig, name):
    for node in rig.cloud.running(name):
        rig.on(node, "touch ~/done")


def test_protection_is_lifted_after_a_job_that_nobody_watched(lab):
    def protected():
        return [one["name"] for one in lab.json("status", "lab")["nodes"] if one["protected"]]

    detach(lab, "auto")
    assert protected()
    finish(lab, "auto")
    eventually(lambda: not protected())


def test_a_job_on_one_node_keeps_its_pool_and_an_unused_connection_keeps_nothing(lab):
    before = lab.cloud.nodes()
    [box] = lab.cloud.nodes("box")
    job = detach(lab, "train", "--nodes", "1")
    lab.on(box, "echo kept >~/file")
    holding = [
        "ssh",
        "-F",
        "lab.ssh",
        "-N",
        next(
            block.split()[1]
            for block in (lab.folder / "lab.ssh").read_text().split("\n\n")
            if box.id in block
        ),
    ]
    with subprocess.Popen(holding, cwd=lab.folder) as connection:
        try:
            lab.up(spec(lab, idle="1m"))
            began = time.monotonic()
            assert lab.cloud.nodes() == before
            eventually(lambda: not lab.cloud.running("box"))
        finally:
            connection.terminate()
    time.sleep(max(began + PAST_IDLE - time.monotonic(), 0))
    assert len(lab.cloud.running("train")) == 2
    assert list(pool(lab, "train")["idle"]["busy"]) == [f"job {job}"]
    assert pool(lab, "box")["stopped"]["cause"] == "idle"


def test_a_node_cannot_stop_another_clusters_machines(lab):
    spec = lab.spec("other", DIRECT, {"box": {"group": "static", "idle": "9h"}}, nodes=1, idle="9h")
    before = lab.cloud.nodes()
    lab.gpuyard("up", spec, "--yes")
    theirs = [one for one in lab.cloud.nodes() if one not in before]
    with lab.in_process():
        from gpuyard import Cluster
        from gpuyard.cluster.agents import AgentBucket

        other = Cluster("other")
        bucket = AgentBucket(other.site(), other.outputs())
        targets = {name: bucket.settings(name)["target"] for name in ("box", "train")}
    lab.gpuyard("ssh", "lab", "box", "--yes", "--", "true")
    for name, target in targets.items():
        [victim] = [one for one in theirs if one.pool == name]
        mine = next(one for one in lab.cloud.running(name) if one in before)
        line = f"cd /etc/gpuyard/lib && sudo python3 -BES - '{json.dumps(target)}' {victim.id}"
        assert lab.on(mine, f"{line} {victim.handle}", input=STOP) == "403"
    assert all(one.running for one in lab.cloud.nodes() if one in theirs)
    lab.gpuyard("down", "other", "--yes")


def test_a_group_stops_though_a_node_is_cut_off_and_its_log_can_be_read(lab):
    [job] = [one for one in lab.json("jobs", "lab")["jobs"] if one["state"] == "running"]
    [idle] = [one for one in lab.cloud.nodes("train") if one.id not in job["instances"]]
    finish(lab, "train")
    lab.gpuyard("sandbox", "cut", "lab", idle.id)
    eventually(lambda: not lab.cloud.nodes("train") and not lab.cloud.running("box"), 400)
    read = lab.gpuyard("logs", "lab", job["id"])
    assert ("finished" in read.stdout, "succeeded" in read.stderr) == (True, True)
    assert lab.json("plan", "lab")["empty"]


def test_run_wakes_a_pool_and_its_disk_is_as_it_was(lab):
    refused = lab.gpuyard("run", "lab", "--pool", "box", "--", "cat file", code=1)
    assert "--yes" in refused.stderr
    done = lab.gpuyard("run", "lab", "--pool", "box", "--yes", "--then", "stop", "--", "cat file")
    assert ("kept" in done.stdout, lab.cloud.running("box")) == (True, [])


def test_a_detached_job_stops_its_pool_which_then_returns(lab):
    detach(lab, "auto", "--then", "stop")
    eventually(lambda: not lab.cloud.nodes("auto"))
    assert lab.json("status", "lab")["state"] == "stopped"
    assert lab.json("plan", "lab")["empty"]
    assert lab.json("start", "lab", "--pool", "auto", "--yes")["pools"]["auto"]["running"] == 1
    assert lab.json("plan", "lab")["empty"]


def test_down_leaves_nothing(lab):
    assert lab.json("down", "lab", "--yes")["state"] == "gone"
    assert lab.cloud.instances() == []
