"""Two people share a pool that starts empty, on real Slurm. The tests run in this order."""

import re
import time
from itertools import pairwise

import pytest

from tests.system.rig import PLACES
from tests.system.slurm.lab import COUNTS, Lab


@pytest.fixture(
    scope="module",
    params=["aws", *(pytest.param(one, marks=pytest.mark.extra) for one in ("azure", "gcp"))],
)
def lab(request, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("rig"), request.param) as lab:
        (lab.folder / "project").mkdir()
        (lab.folder / "project/version").write_text("first")
        lab.up(lab.write(access={}, capacity="spot", idle="1m"))
        yield lab


def test_the_pool_starts_empty_and_a_job_that_can_never_fit_is_refused(lab):
    refused = lab.as_("alice", "run", "lab", "--nodes", "3", "--", "true", code=1)
    assert "the job needs 3 node(s), and train has at most 2" in refused.stderr
    assert lab.slurm("sbatch --gpus-per-node=2 --wrap true", check=False) is None
    assert (lab.jobs(), lab.cloud.nodes("train")) == ({}, [])


def test_jobs_bring_nodes_run_in_turn_survive_a_preemption_and_leave_none(lab):
    both = ("--nodes", "2", "--workdir", "project")
    first = lab.submit("alice", *both, "--", 'echo "$USER has the $(cat version)"; sleep 3')
    (lab.folder / "project/version").write_text("second")
    counting = f'[ "$NODE_RANK" = 0 ] || exit 0; cat version; echo; {COUNTS}'
    second = lab.submit("bob", *both, "--restarts", "1", "--", counting)
    batch = "sbatch --parsable -N2 --gpus-per-node=1 -J plain --wrap 'srun nvidia-smi -L'"
    third = lab.as_("alice", "ssh", "lab", "--", batch).stdout.strip()
    lab.ids = first, second, third

    # From here on no command of gpuyard's runs, but for the one that writes an SSH config.
    lab.until(lambda: len(lab.cloud.running("train")) == 2)
    lab.wait_for(second, "RUNNING")
    began = lab.cloud.running("train")
    [leader] = lab.until(
        lambda: [one for one in began if lab.on(one, "ls /tmp/counting", check=False)]
    )
    time.sleep(2)
    lab.preempt(leader, seconds=30)
    lab.until(lambda: {one.id for one in lab.cloud.running("train")} - {one.id for one in began})
    lab.wait_for(second, "COMPLETED")
    lab.wait_for(third, "COMPLETED")
    lab.until(lambda: lab.cloud.nodes("train") == [])

    jobs = [lab.jobs()[id] for id in lab.ids]
    assert [(job["user"], job["state"]) for job in jobs] == [
        ("alice", "succeeded"),
        ("bob", "succeeded"),
        ("alice", "succeeded"),
    ]
    in_turn = sorted(jobs, key=lambda job: job["started"])
    assert in_turn[0]["id"] == first
    assert all(a["ended"] <= b["started"] for a, b in pairwise(in_turn))


def test_the_logs_can_be_read_with_no_node_left(lab):
    first, second, third = (lab.as_("bob", "logs", "lab", id) for id in lab.ids)
    assert sorted(first.stdout.splitlines()) == [
        "[train-0] alice has the first",
        "[train-1] alice has the first",
    ]
    assert second.stdout.count("] second\n") == 2
    [before, after] = re.findall(r"from step (\d+), try (\d)", second.stdout)
    assert (before, after[1]) == (("0", "0"), "1")
    assert int(after[0]) >= 2
    assert "restart 1" in second.stderr
    assert third.stdout.count("GPU 0: ") == 2
    assert lab.cloud.nodes("train") == []


def test_the_munge_key_is_in_no_user_data_and_no_file_here(lab):
    forms = lab.slurm(
        "sudo base64 -w0 /etc/munge/munge.key; echo; sudo od -An -v -tx1 /etc/munge/munge.key | tr -d ' \\n'"
    ).split()
    secrets = [bytes.fromhex(forms[1]), *(form.encode() for form in forms)]
    assert len(secrets[0]) == 128
    kept = [
        path.read_bytes()
        for path in (lab.folder / "home").rglob("*")
        if path.is_file() and path.stat().st_size < 1 << 22
    ]
    texts = [*kept, *(one.user_data for one in lab.machines())]
    assert any(b"gpuyard" in text for text in texts)
    assert not any(secret in text for secret in secrets for text in texts)


def test_down_leaves_nothing(lab):
    lab.submit("bob", "--", "sleep 600")
    lab.until(lambda: lab.cloud.nodes("train"))
    done = lab.gpuyard("down", "lab", "--yes")
    assert "/home and the queue" in done.stdout
    assert (lab.cloud.instances(), lab.cloud.data_disks()) == ([], {})
    assert (
        lab.json("leftovers", "--cloud", lab.cloud_name, "--region", PLACES[lab.cloud_name][0])[
            "clusters"
        ]
        == []
    )
