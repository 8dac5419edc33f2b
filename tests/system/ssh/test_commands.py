"""The commands over real SSH. Only the cloud's list of machines is made up."""

import json
from types import SimpleNamespace

import pytest

from gpuyard import Cluster, GpuyardError, files, keys
from gpuyard.cluster.hosts import hang_up
from gpuyard.environment.real import RealEnvironment
from gpuyard.planning.outputs import Outputs
from gpuyard.planning.record import Record
from gpuyard.provider.account import Node, Role
from gpuyard.state.store import Applied
from tests.support import gpuyard, gpuyard_json


@pytest.fixture
def cluster(fleet, lab, monkeypatch):
    record = Record("0123456789ab", "lab", "aws")
    nodes = [Node(h.id, h.name, h.pool, "running", "m", None, h.address) for h in fleet.hosts]
    nodes.append(
        Node(
            "i-jump",
            "jumphost",
            None,
            "running",
            "m",
            None,
            None,
            "203.0.113.10",
            role=Role.JUMPHOST,
        )
    )
    account = SimpleNamespace(nodes=lambda id: nodes, desired=lambda pool: 2, identity=str)
    monkeypatch.setattr(RealEnvironment, "account", lambda *_: account)
    cluster = Cluster("lab", sandbox=False)
    files.write_json(files.private_folder(cluster.store.folder) / "record.json", record.to_json())
    pools = {"train": {"machine": "m", "min": 2, "max": 2}}
    where = {"cloud": "", "region": "", "via": "jumphost", "user": "ubuntu"}
    cluster.store.save_outputs(Outputs(version=1, id=record.id, name="lab", pools=pools, **where))
    keys.keep(record.id, (lab / "key").read_text())
    yield cluster
    hang_up(cluster._workspace)


def test_run_ssh_and_doctor(cluster, capfd):
    assert "[train-1] host-train-1" in gpuyard("run", "lab", "--", "hostname").stdout
    gpuyard("ssh", "lab", "train-1", "--", "printf", "%s|", "a b", "$HOME")
    gpuyard("ssh", "lab", "jumphost", "--", "hostname; exit 3", code=3)
    assert capfd.readouterr().out == "a b|$HOME|host-jump\n"
    results = gpuyard_json("doctor", "lab", "--quick")["results"]
    assert (results[0]["text"], results[0]["nodes"]) == ("ready", ["train-0", "train-1"])


def test_waiting_tells_of_progress_and_then_of_the_failure(cluster, lab, monkeypatch):
    status, notes = lab / "train-1/status/status.json", []
    status.write_text(json.dumps({"state": "booting", "step": "setup"}))

    def note(text):
        notes.append(text)
        if len(notes) == 1:
            status.write_text(json.dumps({"state": "failed", "step": "setup", "log": "pip: no"}))

    monkeypatch.setattr(cluster.progress, "note", note)
    with pytest.raises(GpuyardError, match=r"(?s)train-1 .*'setup'.*pip: no.*gpuyard down lab"):
        cluster.wait_until_ready()
    assert notes[0] == "1 of 2 nodes ready, 1 at setup"
    status.write_text(json.dumps({"state": "ready"}))
    cluster.wait_until_ready()
    assert notes[-1] == "2 of 2 nodes ready"


def test_a_colleague_logs_in_with_their_own_listed_key(cluster, lab, tmp_path, monkeypatch):
    record, ssh = cluster.store.record(), tmp_path / ".ssh"
    public = keys.public_half(record.id)
    ssh.mkdir()
    keys.path_of(record.id).replace(ssh / "work")
    (ssh / "work.pub").write_text(f"{public} a comment")
    monkeypatch.setenv("HOME", str(tmp_path))
    spec = {"pools": {}, "access": {"ssh_key": [keys.generate()[1], public]}}
    cluster.store.save(record, Applied(spec, {}, [], {}))
    assert "[train-1] host-train-1" in gpuyard("run", "lab", "--", "hostname").stdout
    gpuyard("ssh", "lab", "train-0", "--", "exit 3", code=3)
