"""A trial's steps, and that nothing is left whichever of them fails."""

import json
import shutil
import signal
from contextlib import contextmanager

import pytest

from gpuyard import (
    CloudError,
    Cluster,
    Declined,
    Progress,
    TrialInterrupted,
    clusters,
    environment,
    trial,
)
from gpuyard.planning.quotas import OVER_QUOTA
from tests.fake import FakeEnvironment
from tests.fake.account import FakeAccount
from tests.fake.world import Killed
from tests.support import gpuyard, gpuyard_json
from tests.trial.test_shrink import SECRET


@pytest.fixture
def file(tmp_path):
    def write(spec):
        (path := tmp_path / "cluster.yaml").write_text(json.dumps(spec, indent=1))
        return path

    return write


def failures(report):
    return {(one.step, one.check): one.text for one in report.checks if one.status == "fail"}


def assert_gone(world, report):
    assert not world.resources
    assert not world.machines()
    assert clusters() == []
    assert (report.checks[-1].step, report.checks[-1].status) == ("down", "ok")


class When(Progress):
    """Acts when a trial tells of something."""

    def __init__(self, **actions):
        self.actions, self.notes = actions, []

    def note(self, text):
        self.notes.append(text)
        if text.startswith("Trial "):
            self.actions.pop(text.rpartition(" ")[2], lambda: None)()

    def step(self, step):
        self.actions.get(step.action, lambda: None)()


def test_a_trial_passes_on_one_small_node_and_leaves_nothing(lab, world):
    seen = []
    progress = When(job=lambda: seen.extend(one.design.machine for one in world.machines("train")))
    report = trial(lab.large(setup="true", env={"A": "1"}), progress=progress)
    assert report.ok, failures(report)
    cheapest = {"aws": "g4dn.xlarge", "azure": "Standard_NC4as_T4_v3", "gcp": "n1-standard-4"}
    assert seen == [cheapest.get(lab.name, "g1.a100")]
    passed = {(one.step, one.check) for one in report.checks if one.status == "ok"}
    assert passed >= {("boot", "ready"), ("doctor", "gpus"), ("job", "cuda"), ("job", "env")}
    assert (("up", "deadline") in passed) == (lab.name != "openstack")
    assert (report.spent is None) == (lab.name == "openstack")
    assert_gone(world, report)


def test_it_asks_first(aws, world, file):
    with pytest.raises(Declined):
        trial(aws.large(), confirm=lambda plan: plan.hourly < 0.1)
    said = gpuyard("trial", file(aws.large()), code=1)
    assert "in account account-1" in said.stderr
    assert "an hour: about $" in said.stderr
    assert "add --yes" in said.stderr
    assert not said.stdout
    assert "--boot is for the sandbox" in gpuyard("trial", file({}), "--boot", code=1).stderr
    assert not world.resources
    assert clusters() == []


def test_a_launch_that_fails(lab, world, file):
    world.launch_error = lambda design, zone: "the cloud says no" if design.pool else None
    report = trial(file(lab.large({})))
    [text] = failures(report).values()
    assert "pool train (cluster.yaml:" in text
    assert "the cloud says no" in text
    assert "`gpuyard down" not in text
    assert [one.step for one in report.checks if one.text == "not reached"] == [
        "boot",
        "doctor",
        "job",
    ]
    assert_gone(world, report)


def test_a_preflight_that_refuses(lab, world, file, monkeypatch):
    found = OVER_QUOTA.error(("pools", "train"), "this needs 4 vCPUs", "ask for more")
    monkeypatch.setattr(FakeAccount, "preflight", lambda self, blueprint: [found])
    spec = file(lab.large())
    line = spec.read_text().splitlines().index('  "train": {') + 1
    report = trial(spec)
    assert failures(report)["up", "result"].startswith(f"cluster.yaml:{line}:")
    assert (report.checks[-1].text, report.spent) == ("nothing had been created", 0)
    assert_gone(world, report)


def test_a_setup_that_fails(lab, world, nodes, file):
    nodes.status = {"state": "failed", "step": "setup", "log": "no module torch\nexit status 1"}
    said = gpuyard("trial", file(lab.large({})), "--yes", code=1).stdout
    assert "at step 'setup'" in said
    assert "no module torch" in said
    assert said.endswith("The trial FAILED: boot.\n")
    assert not world.resources
    assert clusters() == []


def test_a_setup_that_writes_to_the_users_data_is_told_why_it_cannot(aws, nodes):
    nodes.status = {"state": "failed", "step": "setup", "log": "mkdir: Read-only file system"}
    bucket = {"type": "bucket", "url": "s3://results", "mount": "/out", "access": "write"}
    report = trial(aws.large() | {"storage": {"out": bucket}})
    assert "$GPUYARD_TRIAL" in failures(report)["boot", "result"]


def test_a_setup_that_outlasts_the_deadline(aws, world, nodes):
    nodes.status = {"state": "booting", "step": "setup"}
    world.launch_seconds = 0
    world.clock.sleep = lambda seconds: setattr(world.clock, "elapsed", world.clock.elapsed + 600)
    report = trial(aws.large(), ttl="20m")
    assert "--ttl" in failures(report)["boot", "result"]
    assert_gone(world, report)


def test_doctor_and_the_job_both_report(lab, world, nodes, monkeypatch):
    nodes.gpu = "K80"
    monkeypatch.setenv("CUDA_ERROR", "802")
    report = trial(lab.large({"mount": "/not-mounted"}))
    assert failures(report).keys() == {
        ("doctor", "gpus"),
        ("doctor", "mount /not-mounted"),
        ("job", "mount /not-mounted"),
        ("job", "cuda"),
    }
    assert not report.ok
    assert failures(report)["job", "cuda"] == "cuInit gave CUDA error 802"
    assert_gone(world, report)


def test_secrets_are_looked_for_and_never_shown(aws, nodes, file):
    nodes.secrets = {"GOOD": "hunter2-value", "EMPTY": ""}
    spec = file(aws.large(secrets={"GOOD": SECRET, "EMPTY": SECRET}))
    said = gpuyard("trial", spec, "--yes", "--json", "--debug", code=1)
    found = {one["check"]: one["status"] for one in json.loads(said.stdout)["checks"]}
    assert (found["secret GOOD"], found["secret EMPTY"]) == ("ok", "fail")
    assert "hunter2" not in said.output


def test_a_job_that_dies(aws, world, monkeypatch):
    monkeypatch.setattr("gpuyard.trials.steps.program", lambda name: "exit('no luck')")
    report = trial(aws.large())
    assert "no luck" in failures(report)["job", "run"]
    assert_gone(world, report)


@pytest.mark.parametrize("error", [CloudError("it is down"), OSError("disk"), KeyError("bug")])
@pytest.mark.parametrize(
    ("step", "method"), [("boot", "wait_until_ready"), ("doctor", "doctor"), ("job", "run")]
)
def test_any_error_at_any_step(aws, world, monkeypatch, step, method, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Cluster, "doctor", lambda *_, **__: type("Report", (), {"results": ()}))
    monkeypatch.setattr(Cluster, method, fail)
    report = trial(aws.large())
    assert list(failures(report)) == [(step, "result")]
    assert_gone(world, report)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("moment", ["up", "create", "boot", "doctor"])
def test_a_signal_stops_the_checks_and_no_other_stops_down(lab, world, number, moment):
    def send():
        if moment != "create" or len(world.resources) > 3 or "Stopping" in "".join(progress.notes):
            signal.raise_signal(number)

    progress = When(**{moment: send, "delete": send})
    before = signal.signal(number, signal.SIG_DFL if number != signal.SIGINT else print)
    try:
        with pytest.raises(TrialInterrupted) as stopped:
            trial(lab.large({}), progress=progress)
    finally:
        assert signal.signal(number, before) in (signal.SIG_DFL, print)
    report = stopped.value.report
    assert report.interrupted
    assert not report.ok
    assert not failures(report)
    assert [one.step for one in report.checks if one.text == "interrupted"] == [
        moment.replace("create", "up")
    ]
    assert moment == "up" or any("Please wait" in note for note in progress.notes)
    assert_gone(world, report)


def test_the_command_reports_an_interruption(aws, world, file, monkeypatch):
    monkeypatch.setattr(Cluster, "doctor", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    report = gpuyard_json("trial", file(aws.large()), "--yes", code=1)
    assert (report["ok"], report["interrupted"], report["remains"]) == (False, True, [])
    assert not world.resources


def test_a_terminal_that_is_gone_does_not_stop_down(aws, world, nodes):
    class Gone(Progress):
        def note(self, *_):
            raise OSError(5, "Input/output error")

        step = note

        @contextmanager
        def applying(self, changes):
            yield
            self.note()

    nodes.status = {"state": "failed", "step": "setup"}
    assert_gone(world, trial(aws.large(), progress=Gone()))


def test_a_store_that_is_deleted_meanwhile_does_not_stop_down(lab, world, home):
    report = trial(lab.large({}), progress=When(boot=lambda: shutil.rmtree(home)))
    assert_gone(world, report)
    assert report.checks[-1].text == "the cloud lists nothing with the trial's id"


def test_a_signal_while_the_terminal_is_written_to(aws, world, file, monkeypatch):
    def say(*_, **__):
        raise RuntimeError("reentrant call inside <_io.BufferedWriter name='<stderr>'>")

    def doctor(*_, **__):
        with monkeypatch.context() as patch:
            patch.setattr("gpuyard.cli.text.say", say)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Cluster, "doctor", doctor)
    said = gpuyard("trial", file(aws.large()), "--yes", "--debug", code=1)
    assert said.stdout.endswith("The trial was interrupted.\n")
    assert not world.resources


def test_a_down_that_fails_once_is_tried_again(aws, world, nodes, monkeypatch):
    nodes.status, errors, down = {"state": "failed"}, [CloudError("no network")], Cluster.down

    def flaky(cluster):
        if errors:
            raise errors.pop()
        return down(cluster)

    monkeypatch.setattr(Cluster, "down", flaky)
    assert_gone(world, trial(aws.large()))


def test_a_down_that_fails_says_what_is_billed(lab, world, nodes, file):
    nodes.status, write = {"state": "failed"}, nodes.write
    # With the state lost, only the account can delete.
    nodes.write = lambda *given: (write(*given), world.states.clear())
    world.undeletable |= lab.cloud.data_types
    said = gpuyard("trial", file(lab.large({})), "--yes", code=1)
    [left] = clusters()
    [system] = world.of_type(lab.cloud.data_types)
    for stream in (said.stdout, said.stderr):
        assert f"{left['name']} IS NOT GONE" in stream
        assert f"1 x {system.type}" in stream
        assert "Cost an hour: $1.00" in stream
        assert stream.endswith(f"To end it, run `gpuyard down {left['name']}`.\n")
    assert system.id in said.stderr
    assert system.id not in said.stdout
    world.undeletable.clear()
    gpuyard("down", left["name"], "--yes")
    assert not world.resources


def test_a_down_that_cannot_ask_the_cloud(aws, world, nodes):
    nodes.status = {"state": "failed"}
    report = trial(aws.large(), progress=When(down=lambda: setattr(world, "identity", "other-2")))
    [remains] = report.remains
    assert (remains.state, remains.kinds, remains.hourly) == ("left", None, None)
    assert "account <account>, and these credentials are for <account>" in report.checks[-1].text


def test_a_down_with_no_proof_is_a_failure(aws, world, file):
    world.unlistable.add("aws_eip")
    said = gpuyard("trial", file(aws.large()), "--yes", code=1)
    assert "FAILED: down" in said.stdout
    assert "MAY STILL BE BILLED" in said.stderr


@pytest.mark.parametrize("changes", [1, 6])
def test_a_killed_trial_is_listed_and_the_next_removes_it(lab, world, nodes, file, changes):
    nodes.status, world.kill_after = {"state": "failed"}, changes
    with pytest.raises(Killed):
        trial(lab.large({}))
    [left] = clusters()
    assert world.resources
    assert left["trial"] == "abandoned"
    assert f"{left['name']} is a trial that did not remove itself" in gpuyard("list").stdout
    said = gpuyard("trial", file(lab.large()), "--yes", "--json", code=1)
    assert f"{left['name']} is an earlier trial" in said.stderr
    first = json.loads(said.stdout)["checks"][0]
    assert (first["step"], first["check"], first["status"]) == ("cleanup", left["name"], "ok")
    assert not world.resources
    assert clusters() == []


def test_an_earlier_trial_that_will_not_go_is_named_again(aws, world, nodes, file):
    world.kill_after = 6
    with pytest.raises(Killed):
        trial(aws.large())
    [left], world.identity = clusters(offline=True), "another-account"
    said = gpuyard("trial", file(aws.large()), "--yes")
    assert f"{left['name']} MAY STILL BE BILLED" in said.stderr
    assert f"Warnings: cleanup ({left['name']})" in said.stdout
    assert clusters(offline=True) == [left]


def test_a_trial_touches_neither_the_real_cluster_nor_one_that_runs(lab, world, nodes, file):
    spec = file(lab.large({"protect": True}))
    Cluster(spec).up(wait=False)
    real, inner = dict(world.resources), []

    def another():
        assert {one["trial"] for one in clusters()} == {None, "running"}
        during = dict(world.resources)
        inner.append(trial(spec))
        inner.append(world.resources == during)

    nodes.status = {"state": "failed"}
    trial(spec, progress=(progress := When(boot=another)))
    assert inner[1]
    assert not [one for one in inner[0].checks if one.step == "cleanup"]
    assert world.resources == real
    assert Cluster(spec).plan().empty
    assert not [note for note in progress.notes if "gpuyard down lab" in note]


def test_a_teams_bucket_is_not_written(aws, world, nodes):
    nodes.status, seen = {"state": "failed"}, []
    trial(
        aws.large() | {"state": "s3://team/lab"},
        progress=When(boot=lambda: seen.append({**world.objects})),
    )
    assert seen == [{}]


def test_where_nothing_boots_it_does_not_claim_a_pass(aws, world, file, monkeypatch):
    monkeypatch.setattr(environment, "choose", lambda sandbox: FakeEnvironment(world))
    said = gpuyard("trial", file(aws.large()), "--yes", "--sandbox").stdout
    assert said.endswith("Nothing failed. Not checked: boot, doctor, job.\n")
    assert "add --boot" in said
    assert "Nothing was billed" in said
    assert not world.resources
