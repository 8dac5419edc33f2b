"""The id, the choices and the key, from run to run and from machine to machine."""

import json
import stat

import pulumi
import pytest

from gpuyard import keys
from gpuyard.pulumi import GpuCluster
from tests.pulumi import engine, specs

# The cloud with the fewest resources, since there are many runs.
KEYED = specs.small(
    cloud="gcp", region="us-central1", account="example-project", pools={"train": {"gpus": "L4:1"}}
)
KEYLESS = KEYED | {"access": {"ssh_from": "203.0.113.0/24"}}
JUMPHOST = "google_compute_instance.jumphost"
LOCK = "gpuyard.dev.bert.lock.json"


def up(spec=KEYLESS, name="bert", **options):
    return engine.run(lambda: GpuCluster(name, spec), **options)


def built(run):
    return {address: run.resources[urn].inputs for address, urn in run.by_address("bert").items()}


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """Call it to go on with another machine's store."""
    return lambda: monkeypatch.setenv("GPUYARD_HOME", str(tmp_path_factory.mktemp("home")))


def test_a_preview_writes_no_lock_and_shows_the_key_that_is_then_used(project):
    preview = up(preview=True)
    assert not list(project.iterdir())
    first = up()
    for run in (preview, first):
        assert keys.public_half(first.result.cluster_id) in str(built(run)[JUMPHOST])
    assert built(up()) == built(first)
    key = keys.path_of(first.result.cluster_id)
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    secret = key.read_text().splitlines()[3]
    assert secret not in str(first.resources) + (project / LOCK).read_text()


def test_a_choice_in_the_lock_file_holds(project):
    up()
    record = json.loads((project / LOCK).read_text())
    record["choices"]["jumphost.machine"]["value"] = "e2-standard-8"
    (project / LOCK).write_text(json.dumps(record))
    assert built(up())[JUMPHOST]["machineType"] == "e2-standard-8"


def test_each_stack_and_name_has_its_own_id_and_file(project):
    runs = [up(), up(stack="prod"), up(stack="Prod"), up(name="a/b"), up(name="a_b")]
    assert len({run.result.cluster_id for run in runs}) == 5
    assert len({path.name.lower() for path in project.iterdir()}) == 5


def test_a_colleague_with_the_lock_file_changes_nothing_and_is_told_of_the_key(elsewhere):
    state = {}
    first = up(state=state)
    elsewhere()
    second = up(state=state)
    assert built(second) == built(first)
    assert not first.warnings
    assert "is not on this machine" in second.warnings[0]


@pytest.mark.parametrize("preview", [True, False])
def test_a_run_without_the_lock_file_stops_and_restores_it(project, elsewhere, preview):
    state = {}
    first = up(state=state)
    (project / LOCK).unlink()
    elsewhere()
    with pytest.raises(pulumi.RunError, match="has been restored") as error:
        up(state=state, preview=preview)
    assert not built(error.value.run)
    assert not keys.path_of(first.result.cluster_id).exists()
    assert built(up(state=state)) == built(first)


def test_a_run_without_the_lock_file_goes_on_if_it_chooses_the_same(project, elsewhere):
    state = {}
    first = up(KEYED, state=state)
    (project / LOCK).unlink()
    elsewhere()
    assert built(up(KEYED, state=state)) == built(first)


def test_a_cluster_moves_only_after_a_destroy():
    state, moved = {}, KEYLESS | {"region": "us-west1"}
    first = up(state=state)
    with pytest.raises(pulumi.RunError, match="exists with region us-central1") as error:
        up(moved, state=state)
    assert not built(error.value.run)
    assert built(up(state={})) == built(first)
    assert "us-west1" in built(up(moved, state={}))[JUMPHOST]["zone"]


def test_a_damaged_lock_file_is_left_as_it_is(project):
    (project / LOCK).write_text("<<<<<<< HEAD")
    with pytest.raises(pulumi.RunError, match="is not a cluster's record"):
        up()
    assert (project / LOCK).read_text() == "<<<<<<< HEAD"


def test_an_older_boot_is_kept_with_a_warning_until_it_is_upgraded(project):
    current = built(up(KEYED))
    record = json.loads((project / LOCK).read_text())
    (project / LOCK).write_text(json.dumps(record | {"boot_versions": {"train": 1}}))
    old = up(KEYED)
    assert built(old) != current
    assert "upgrade=True" in old.warnings[0]
    upgraded = engine.run(lambda: GpuCluster("bert", KEYED, upgrade=True))
    assert (built(upgraded), upgraded.warnings) == (current, [])
    assert built(up(KEYED)) == current
    template = upgraded.one("gcp:compute/instanceTemplate:InstanceTemplate")
    assert list(template.request.ignoreChanges) == ["namePrefix", "metadata"]
