import os
import pickle
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from gpuyard.remote.fleet import Fleet, Host
from gpuyard.remote.jobs import Task
from gpuyard.remote.local import Local
from gpuyard.schedulers.ssh.jobs import Jobs
from tests.remote.helpers import attached, eventually, examined, processes

EXAMPLE = Path(__file__).parents[3] / "examples/train"
CLIENT = """
import pickle, sys
from gpuyard.remote.openssh import OpenSsh
from gpuyard.schedulers.ssh.jobs import Jobs
from gpuyard.schedulers.ssh.run import run
fleet, task = pickle.load(sys.stdin.buffer)
run(Jobs(fleet, OpenSsh(fleet)), task, lambda line: print(line.text, flush=True))
"""


def assert_it_trains(jobs):
    job, lines = attached(jobs, "torchrun", "train.py", workdir=EXAMPLE)
    output = "\n".join(line.text for line in lines)
    assert job.code == 0, output
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    weights = dict(re.findall(r"rank (\d) of 2 weights (\w+)", output))
    assert losses[-1] < losses[0] / 4
    assert weights["0"] == weights["1"]


def test_a_bare_torchrun_trains_across_nodes(torch_jobs):
    assert_it_trains(torch_jobs)


def test_the_same_command_trains_on_local_nodes(fleet, tmp_path):
    hosts = tuple(Host(f"n{n}", f"i-{n}", "10.9.9.9", "ubuntu", "train", gpus=8) for n in range(2))
    local = Fleet("local", hosts, tmp_path, local=True)
    assert_it_trains(Jobs(local, Local(local)))


def test_a_job_outlives_its_client_but_not_one_of_its_ranks(torch_jobs):
    steps = str(10**9 + os.getpid())
    task = Task(["torchrun", "train.py", "--steps", steps], workdir=EXAMPLE)
    pipe = subprocess.PIPE
    argv = [sys.executable, "-c", CLIENT]
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, start_new_session=True) as client:
        with client.stdin:
            pickle.dump((torch_jobs.fleet, task), client.stdin)
        assert any(b"loss" in line for line in client.stdout)
        os.killpg(client.pid, signal.SIGKILL)
    torch_jobs.transport.close()

    def progress():
        lines = []
        assert torch_jobs.logs(job, lines.append).state == "running"
        return len(lines)

    job = torch_jobs.find()
    before = progress()
    eventually(lambda: progress() > before + 1, 60)
    torch_jobs.transport.close()

    [rank] = [
        pid
        for pid in processes(steps)
        if b"\0RANK=1\0" in Path(f"/proc/{pid}/environ").read_bytes()
    ]
    os.kill(rank, signal.SIGKILL)
    killed = time.monotonic()
    eventually(lambda: not processes(steps), 30)
    job = torch_jobs.logs(job, lambda line: None, follow=True)
    assert time.monotonic() - killed < 30
    assert (job.state, job.node) == ("failed", "train-1")
    assert "SIGKILL" in job.error


def test_doctor_runs_a_real_all_reduce(torch_jobs):
    result = examined(torch_jobs).results[-1]
    assert (result.check, result.status) == ("all-reduce", "ok"), result.text
    assert re.fullmatch(r"[\d.]+ GB/s bus bandwidth on the CPU with gloo", result.text)
