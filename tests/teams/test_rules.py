"""What needs no bucket: the spec's rules for `state`, and the store on this machine."""

import json
import stat

import pytest

from gpuyard import Cluster, keys
from gpuyard.planning.record import Record
from gpuyard.state.store import Applied
from tests.support import KEY, findings, gpuyard, gpuyard_json, only
from tests.teams.helpers import ACCESS, spec

STATE = "s3://bucket/lab"


def written(folder, document):
    (path := folder / "ours.yaml").write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("changes", "path"),
    [
        ({"state": "gs://bucket/lab"}, "state"),
        ({"state": "s3://bucket/../lab"}, "state"),
        ({"access": {"ssh_key": KEY}}, "access.ssh_from"),
        ({"access": {"ssh_from": "10.0.0.0/8"}}, "access.ssh_key"),
    ],
)
def test_a_spec_that_a_team_could_not_share_is_refused(changes, path):
    assert findings(spec("aws", state=STATE)) == []
    assert [one.path for one in findings(spec("aws", **{"state": STATE, **changes}))] == [path]


@pytest.mark.parametrize(
    "changes",
    [{"state": "gs://bucket/a"}, {"state": "bucket"}, {"cloud": "awz"}, {"cloud": "openstack"}],
)
def test_no_bucket_is_opened_for_a_spec_that_is_wrong_about_it(changes, tmp_path, home):
    path = written(tmp_path, spec("aws", state=STATE) | changes)
    found = gpuyard_json("status", path, "--sandbox", code=1)["diagnostics"]
    assert {"state", "cloud"} & {one["path"] for one in found}
    assert list(home.iterdir()) == []


def test_each_person_finds_their_own_key(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (ssh := tmp_path / ".ssh").mkdir()
    (ssh / "work.pub").write_text(f"{KEY} peer@laptop\n")
    (ssh / "other.pub").write_text(keys.generate()[1])
    (ssh / "junk.pub").write_bytes(b"\xff")
    assert keys.own([keys.generate()[1], KEY]) == [ssh / "work"]
    personal = spec("aws", state=STATE, access=ACCESS | {"ssh_key": "~/.ssh/work.pub"})
    assert "personal-key" in [one.code for one in findings(personal, "warning")]
    assert only(personal | {"access": ACCESS | {"ssh_key": "~nobody-at-all/a.pub"}}, "bad-ssh-key")


@pytest.mark.parametrize("format", ["tofu", "pulumi"])
def test_an_export_refuses_state(format, tmp_path):
    path, out = written(tmp_path, spec("aws", state=STATE)), tmp_path / "out"
    told = gpuyard("export", path, "--format", format, "--out", out, code=1).stderr
    assert "state is for `gpuyard up`" in told
    assert not out.exists()


@pytest.fixture
def store():
    store = Cluster("ours", sandbox=True).store
    store.save(Record("a" * 12, "ours", "gcp", "us-central1"), Applied(spec("gcp"), {}, [], {}))
    return store


def test_the_store_is_private(store, home):
    keys.keep("a" * 12, "secret")
    store.folder.parent.chmod(0o755)
    with store.locked(), store.changing("up"):
        modes = {(one.is_dir(), stat.S_IMODE(one.stat().st_mode)) for one in home.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("{", "", "is damaged"),
        ('"version": 2', '"version": 99', "newer gpuyard"),
        ('"id": "', '"id": "../', "not a cluster's record"),
        ('"overrides": {}', '"overrides": {"p": 3}', "not a cluster's record"),
        ('"name": "ours"', '"name": "theirs"', "not the record of ours"),
    ],
)
def test_a_damaged_or_newer_record_is_left_as_it_is(store, tmp_path, old, new, words):
    path = store.folder / "record.json"
    path.write_text(text := path.read_text().replace(old, new, 1))
    for command in ("up", "down"):
        told = gpuyard(command, written(tmp_path, spec("gcp")), "-y", "--sandbox", code=1).stderr
        assert words in told
        assert str(path) in told
    assert gpuyard_json("list", "--sandbox")["clusters"][0]["state"] == "unreadable"
    assert path.read_text() == text


def test_a_state_whose_record_is_lost_gets_no_new_id(store, tmp_path):
    (state := store.work / "terraform.tfstate").write_text('{"resources": [{}]}')
    (store.folder / "record.json").unlink()
    told = gpuyard("up", written(tmp_path, spec("gcp")), "-y", "--sandbox", code=1).stderr
    assert "record.json is missing" in told
    assert state.exists()


def test_a_damaged_mark_still_counts_as_unfinished(store):
    assert store.unfinished() is None
    (store.folder / "unfinished.json").write_text("")
    assert Cluster("ours", sandbox=True).store.unfinished() == "up"


def test_a_pulumi_program_refuses_state(tmp_path, monkeypatch):
    import pulumi

    from gpuyard.pulumi import GpuCluster
    from tests.pulumi import engine

    monkeypatch.chdir(tmp_path)
    with pytest.raises(pulumi.RunError, match="state is for `gpuyard up`"):
        engine.run(lambda: GpuCluster("ours", spec("aws", state=STATE)))
    assert list(tmp_path.iterdir()) == []
