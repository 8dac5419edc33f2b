"""What goes wrong around a queue, on real Slurm. The tests run in this order."""

import pytest

from tests.system.rig import PLACES
from tests.system.rig.fixtures import CLOUDS
from tests.system.slurm.lab import Lab

pytestmark = pytest.mark.extra

WAITS = "echo begun; until [ -e ~/{0} ]; do sleep 0.5; done; echo ended"
SHORTAGE = {
    "aws": "sufficient g5.xlarge capacity",
    "azure": "sufficient capacity",
    "gcp": "does not have enough resources",
}


@pytest.fixture(scope="module", params=CLOUDS)
def lab(request, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("rig"), request.param) as lab:
        lab.zone = {
            "zone": {"aws": "use1-az1", "azure": "1", "gcp": "us-central1-a"}[request.param]
        }
        lab.up(lab.write(top=lab.zone))
        yield lab


def output(lab, id):
    return [
        line.partition("] ")[2] for line in lab.gpuyard("logs", "lab", id, "-f").stdout.splitlines()
    ]


def test_a_shortage_requeues_the_job_bills_nothing_and_shows_the_clouds_reason(lab):
    lab.impose(capacity={f"*/{PLACES[lab.cloud_name][1]}": 1})
    plain = lab.slurm("sbatch --parsable --no-requeue -N2 --gpus-per-node=1 --wrap 'srun true'")
    job = lab.submit("alice", "--nodes", "2", "--", "echo ran $GPUYARD_RESTART")
    lab.until(lambda: lab.cloud.nodes("train"))
    lab.until(lambda: SHORTAGE[lab.cloud_name] in (lab.jobs()[job]["reason"] or ""))
    # Each holds only during a pause, and on a slow machine the next try may have begun.
    lab.until(lambda: lab.cloud.nodes("train") == [])
    lab.until(lambda: lab.state(job) == lab.state(plain) == "PENDING")
    lab.until(lambda: SHORTAGE[lab.cloud_name] in lab.gpuyard("jobs", "lab").stdout)
    lab.until(lambda: SHORTAGE[lab.cloud_name] in lab.slurm("sinfo -R -o %E"))
    lab.impose(capacity={})
    lab.wait_for(job, "COMPLETED")
    assert output(lab, job) == ["ran 0", "ran 0"]
    lab.wait_for(plain, "COMPLETED")


def test_a_node_that_fails_its_checks_is_replaced_before_it_gets_a_job(lab):
    good, bad = sorted(lab.cloud.running("train"), key=lambda one: lab.on(one, "hostname"))
    lab.on(bad, """sudo sed -i 's/"count": 1/"count": 2/' /etc/gpuyard-sandbox/gpus.json""")
    lab.on(bad, "sudo sed -i '1a sleep 8' /etc/slurm/prolog")  # the first node is ready before
    job = lab.submit("bob", "--nodes", "2", "--", "nvidia-smi -L | wc -l")
    lab.wait_for(job, "COMPLETED")
    assert output(lab, job) == ["1", "1"]
    running = lab.cloud.running("train")
    assert (len(running), good in running, bad in running) == (2, True, False)
    assert "failed a check: gpus: 2 x" in lab.slurm("sudo journalctl -u gpuyard-slurm")


def test_the_queue_survives_a_reboot_and_a_replacement_of_the_controller(lab):
    running = lab.submit("alice", "--nodes", "2", "--", WAITS.format("go"))
    queued = lab.submit("bob", "--", "echo my turn")
    lab.wait_for(running, "RUNNING")
    nodes, old = lab.cloud.running("train"), lab.controller()
    lab.reboot(old)
    assert (lab.state(running), lab.state(queued)) == ("RUNNING", "PENDING")
    lab.gpuyard("replace", "lab", "controller", "--yes")
    assert lab.controller().id != old.id
    assert (lab.state(running), lab.state(queued)) == ("RUNNING", "PENDING")
    lab.slurm("sudo touch ~alice/go")
    lab.wait_for(queued, "COMPLETED")
    assert sorted(output(lab, running)) == ["begun", "begun", "ended", "ended"]
    assert lab.cloud.running("train") == nodes
    assert [job["state"] for job in lab.jobs().values()] == ["succeeded"] * 5


def test_a_change_to_pools_and_people_keeps_the_queue_and_the_machines(lab):
    running = lab.submit("alice", "--nodes", "2", "--", WAITS.format("go-on"))
    queued = lab.submit("bob", "--", "true")
    lab.wait_for(running, "RUNNING")
    before = lab.cloud.instances()
    users = {name: lab.key_of(name) for name in ("alice", "bob", "carol")}
    access = {"via": "direct", "ssh_from": "10.0.0.0/8", "users": users}
    box = {"box": {"nodes": 1, "group": "static"}}
    jobs = {"tune": {"pool": "train", "run": WAITS.format("never")}}
    lab.keys = {"access": access, "top": lab.zone | {"jobs": jobs}, "others": box}
    spec = lab.write(**lab.keys, nodes={"min": 0, "max": 3})
    lab.gpuyard("up", spec, "--yes")
    assert {*before} < {*lab.cloud.instances()}
    assert lab.state(running) == "RUNNING"
    assert lab.slurm("sinfo -h -o '%R %D' -s | sort").splitlines() == ["box 1", "train 3"]
    done = lab.as_("carol", "run", "lab", "--pool", "box", "--", "id -u")
    ids = {lab.until(lambda one=one: lab.on(one, "id -u carol", check=False)) for one in before}
    assert ids == {done.stdout.split()[1]}
    lab.wait_for(queued, "COMPLETED")  # on the third node
    lab.slurm("sudo touch ~alice/go-on")
    lab.wait_for(running, "COMPLETED")


def test_a_colleagues_job_is_cancelled_only_by_its_id_and_does_not_restart(lab):
    job = lab.submit("alice", "--job", "tune", "--restarts", "3")
    lab.until(lambda: "begun" in lab.gpuyard("logs", "lab", job).stdout)
    assert f"give its id: {job}" in lab.as_("bob", "cancel", "lab", "tune", code=1).stderr
    lab.as_("bob", "cancel", "lab", job)
    assert lab.state(job) == "CANCELLED"


def test_a_smaller_partition_keeps_the_job_on_its_first_node(lab):
    sleeps = "sbatch --parsable -p train -w train-{} --wrap 'sleep 600'"
    first, last = (lab.slurm(sleeps.format(number)) for number in (0, 2))
    lab.wait_for(first, "RUNNING")
    lab.wait_for(last, "RUNNING")
    spec = lab.write(**lab.keys, nodes={"min": 0, "max": 2})
    assert f"end job {last}," in lab.gpuyard("up", spec, "--yes", code=1).stderr
    lab.gpuyard("up", spec, "--yes", "--force")
    assert lab.slurm("sinfo -h -p train -o %D -s") == "2"
    assert (lab.state(first), lab.state(last) == "RUNNING") == ("RUNNING", False)
    lab.slurm(f"scancel {first} {last}", check=False)


def test_a_job_with_no_restarts_fails_when_it_loses_a_node(lab):
    job = lab.submit("alice", "--pool", "train", "--", "touch /tmp/mine; sleep 600")
    lab.wait_for(job, "RUNNING")
    nodes = lab.cloud.running("train")
    [node] = lab.until(lambda: [one for one in nodes if lab.on(one, "ls /tmp/mine", check=False)])
    lab.cloud.terminate(node)
    lab.until(lambda: lab.jobs()[job]["state"] == "failed")
    assert lab.jobs()[job]["error"] == "it lost a node"


def test_then_stop_empties_the_pool_and_a_machine_that_slurm_does_not_know_is_ended(lab):
    lab.as_("bob", "run", "lab", "--pool", "train", "--then", "stop", "--", "true")
    lab.until(lambda: lab.cloud.nodes("train") == [], seconds=120)
    lab.resize("train", 1)
    lab.until(lambda: lab.cloud.nodes("train"))
    lab.until(lambda: lab.cloud.nodes("train") == [], seconds=120)
    assert "which Slurm does not know" in lab.slurm("sudo journalctl -u gpuyard-slurm -n 3")


def test_a_stop_keeps_what_is_queued(lab):
    held = lab.slurm("sbatch --parsable --hold -p box --wrap 'echo later'")
    lab.gpuyard("stop", "lab", "--yes")
    assert [one for one in lab.cloud.instances() if one.running] == []
    lab.gpuyard("start", "lab", "--yes")
    lab.slurm(f"scontrol release {held}")
    lab.wait_for(held, "COMPLETED")
    assert output(lab, held) == ["later"]
