"""Trials with the real OpenTofu, on nodes that boot. The emulator says what is left."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.safety import worlds
from tests.system.rig import eventually
from tests.system.rig.fixtures import ci_runs_on
from tests.system.rig.host import Traces

LARGE = {"aws": "p4d.24xlarge", "azure": "Standard_ND96asr_v4", "gcp": "a2-highgpu-8g"}
SMALL = {"aws": "g4dn.xlarge", "azure": "Standard_NC4as_T4_v3", "gcp": "n1-standard-4"}


def large(rig, top=None, **pool):
    return rig.spec(top=top, machine=LARGE[rig.cloud_name], nodes=4, **pool)


def everything(rig):
    if rig.cloud_name == "azure":
        return set(rig.cloud.call("GET", "/inventory").json()["resources"])
    with rig.in_process():
        return {"aws": worlds.Aws, "gcp": worlds.Gcp}[rig.cloud_name]().everything()


def assert_as_before(rig, before):
    assert everything(rig) == before
    assert rig.json("list") == {"clusters": []}
    eventually(lambda: not Traces(rig).all().keys() & {"disks", "nodes' processes"})


@ci_runs_on("aws", "rig")
def test_a_trial_passes_and_leaves_nothing(rig):
    url = rig.cloud.bucket_url("zzresults/run")
    storage = {
        "data": {"type": "nfs", "size": 4096, "protect": True},
        "out": {"type": "bucket", "url": url, "mount": "/out", "access": "write"},
    }
    setup = 'test "$TOKEN$COLOUR$GPUYARD_TRIAL" = zzvalueblue1\ntouch /data/x\n! touch /out/x'
    secrets = {"TOKEN": rig.secret("zzsecret", "zzvalue")}
    spec = large(rig, {"storage": storage}, setup=setup, secrets=secrets, env={"COLOUR": "blue"})
    before = everything(rig)

    said = rig.gpuyard("trial", spec, "--boot", "--yes", "--json")

    report = json.loads(said.stdout)
    found = {(one["step"], one["check"]): one["status"] for one in report["checks"]}
    assert report["machines"] == {"train": SMALL[rig.cloud_name]}
    assert {check for check, status in found.items() if status == "ok"} >= {
        ("up", "deadline"),
        ("boot", "ready"),
        ("doctor", "mount /data"),
        ("job", "mount /data"),
        ("job", "mount /out"),
        ("job", "secret TOKEN"),
        ("job", "env"),
        ("down", "removed"),
    }
    assert (found["doctor", "gpus"], found["job", "cuda"]) == ("skipped", "skipped")
    assert (report["ok"], report["complete"]) == (True, False)
    assert "zz" not in said.stdout
    assert "zzvalue" not in said.stderr
    assert_as_before(rig, before)


@pytest.mark.parametrize("rig", ["gcp"], indirect=True)
def test_a_failed_setup_is_reported_without_addresses(rig):
    spec = large(rig, setup='echo "on $(hostname) at $(hostname -I)"\ncat no-such-file')
    before = everything(rig)
    said = rig.gpuyard("trial", spec, "--boot", "--yes", code=1)
    host, address = re.search(r"on (\S+) at (\d\S+)", said.stderr).groups()
    assert "at step 'setup'" in said.stdout
    assert "cat: no-such-file: No such file or directory" in said.stdout
    for private in (host, address, "example-project", str(rig.folder)):
        assert private not in said.stdout
    assert_as_before(rig, before)


@pytest.mark.extra
@pytest.mark.parametrize("rig", ["aws"], indirect=True)
def test_ctrl_c_during_up_and_again_during_down(rig):
    """As a terminal sends it: to the whole process group."""
    before, log = everything(rig), rig.folder / "stderr"
    argv = [sys.executable, "-m", "gpuyard", "trial", large(rig), "--boot", "--yes"]
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            argv,
            env=os.environ | rig.env,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        ) as trial,
    ):

        def wait_for(words):
            eventually(lambda: words in log.read_text() or trial.poll() is not None)

        wait_for("created aws_vpc")
        during = everything(rig)
        os.killpg(trial.pid, signal.SIGINT)
        wait_for("Planning the removal")
        os.killpg(trial.pid, signal.SIGINT)
        report = trial.communicate(timeout=600)[0]
    assert during > before
    assert trial.returncode == 1
    assert report.endswith("The trial was interrupted.\n"), report + log.read_text()
    assert "Please wait" in log.read_text()
    assert_as_before(rig, before)
