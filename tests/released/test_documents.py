"""What the release left on disk and in a team's bucket opens whole."""

import json

import pytest

import gpuyard
from gpuyard.errors import GpuyardError
from gpuyard.sandbox import process
from tests.released import specs
from tests.released.release import pinned
from tests.safety.worlds import WORLDS
from tests.support import gpuyard_json

GCP = WORLDS["gcp"]


def lost(was, now, path=""):
    """The paths in `was` whose values `now` lacks. It may have more keys."""
    if isinstance(was, dict) and isinstance(now, dict):
        gone = [f"{path}.{key}" for key in was if key not in now]
        return gone + [x for k in was if k in now for x in lost(was[k], now[k], f"{path}.{k}")]
    if isinstance(was, list) and isinstance(now, list | tuple) and len(was) == len(now):
        return [x for pair in zip(was, now, strict=True) for x in lost(*pair, f"{path}[]")]
    return [] if was == now else [path]


def test_lost_finds_what_is_gone_or_changed_and_allows_more():
    was = {"a": None, "b": [{"c": 1}], "d": [1]}
    assert lost(was, {"a": None, "b": ({"c": 1, "new": 2},), "d": [1], "new": 3}) == []
    assert lost(was, {"b": [{"c": 2}], "d": []}) == [".a", ".b[].c", ".d"]


def unversioned(document):
    return {key: value for key, value in document.items() if key != "version"}


def lay_out(folder, files):
    for name, document in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(document))


def restore(case, root):
    store = pinned(f"stores/{case}.json")
    lay_out(root / "clusters" / store["listed"]["name"], store["files"])
    return store["listed"], store["files"]


def assert_holds(cluster, record, outputs):
    found = cluster.record()
    assert (
        lost(unversioned(record), {key: getattr(found, key) for key in unversioned(record)}) == []
    )
    if outputs:
        assert lost(unversioned(outputs), cluster.outputs().model_dump(mode="json")) == []


@pytest.mark.parametrize("case", ["running-aws", "running-gcp", "attached", "kept", "unfinished"])
def test_a_store_is_listed_and_read_as_the_release_did(case, home):
    listed, files = restore(case, home)
    assert lost([listed], gpuyard.clusters()) == []
    assert_holds(gpuyard.Cluster(listed["name"]), files["record.json"], files.get("outputs.json"))


@pytest.mark.parametrize("case", ["running-aws", "running-gcp", "attached", "kept"])
def test_a_stored_spec_means_the_same(case):
    spec = pinned(f"stores/{case}.json")["files"]["applied.json"]["spec"]
    assert lost(spec, gpuyard.load(spec).to_json()) == []


def test_a_cluster_whose_storage_was_kept_is_down(home):
    restore("kept", home)
    with pytest.raises(GpuyardError, match="lab is down"):
        gpuyard.Cluster("lab").outputs()


def test_an_attached_cluster_is_not_ours_to_remove_and_can_be_detached(home):
    restore("attached", home / "sandbox")
    with pytest.raises(GpuyardError, match="theirs is attached"):
        gpuyard.Cluster("theirs", sandbox=True).down()
    gpuyard.detach("theirs", sandbox=True)
    assert gpuyard.clusters(sandbox=True) == []


@pytest.mark.parametrize("cloud", specs.PLACES)
def test_exporting_over_a_released_export_changes_nothing(cloud, tmp_path):
    export = pinned(f"exports/{cloud}.json")
    lay_out(tmp_path, files := export["files"])
    for _ in range(2):  # the second reads the lock file that the first wrote
        gpuyard.export(export["spec"], tmp_path, fetch=False)
        now = {name: json.loads((tmp_path / name).read_text()) for name in files}
        assert now["main.tf.json"] == files["main.tf.json"]
        assert lost(unversioned(files["gpuyard.lock.json"]), now["gpuyard.lock.json"]) == []


def test_what_needs_a_cloud_to_be_read(home, tmp_path, monkeypatch):
    """In one test, since the emulator takes longer to start than all of these to run."""
    monkeypatch.setenv("GPUYARD_SANDBOX", "1")
    process.ensure("gcp")
    unfinished_mark_and_jobs(home / "sandbox")
    shared_cluster(home / "sandbox", tmp_path)


def unfinished_mark_and_jobs(root):
    _, files = restore("running-gcp", root)
    cluster = gpuyard.Cluster("lab")
    jobs = [document for name, document in files.items() if name.startswith("remote/jobs/")]
    jobs.sort(key=lambda job: job["started"])
    assert [job["state"] for job in jobs] == ["failed", "cancelled"]
    assert lost(jobs, gpuyard_json("jobs", "lab")["jobs"]) == []

    # Only the stored spec has these bounds, and the refusal comes before any change.
    with pytest.raises(GpuyardError, match="llm takes 1 to 2 nodes"):
        cluster.scale({"llm": 3})

    assert cluster.status().unfinished is None
    restore("unfinished", root)
    status = cluster.status()
    assert (status.state, status.unfinished) == ("incomplete", "scale")


def shared_cluster(root, folder):
    bucket = pinned("bucket.json")
    GCP.call("POST", "storage/v1/b?project=example-project", {"name": "team"})
    for name, body in bucket["objects"].items():
        GCP.call("POST", f"upload/storage/v1/b/team/o?uploadType=media&name=all/ours/{name}", body)
    documents, lock = bucket["objects"]["cluster.json"]["documents"], bucket["objects"]["lock.json"]

    with pytest.MonkeyPatch.context() as colleague:  # who has only the spec
        colleague.setenv(process.SERVERS_VARIABLE, str(process.servers()))
        colleague.setenv("GPUYARD_HOME", str(folder))
        assert_holds(gpuyard.Cluster(bucket["spec"]), documents["record"], documents["outputs"])

    listed, files = restore("shared", root)
    assert list(files) == ["shared.json"]
    assert lost([listed], [one for one in gpuyard.clusters() if one["name"] == "ours"]) == []
    cluster = gpuyard.Cluster("ours")
    assert_holds(cluster, documents["record"], documents["outputs"])

    with pytest.raises(GpuyardError, match=r"ours is locked.*alice"):
        cluster.plan()
    holder = cluster.unlock()
    assert [
        x for x in ("user", "host", "pid", "command", "since") if str(lock[x]) not in holder
    ] == []
    assert cluster.unlock() is None
    assert (
        lost(
            unversioned(files["shared.json"]),
            json.loads((root / "clusters/ours/shared.json").read_text()),
        )
        == []
    )
