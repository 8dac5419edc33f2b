"""What goes wrong before any call is made."""

import os

import pytest
from openstack.config import loader

from gpuyard import Cluster, GpuyardError, clouds
from gpuyard.provider.account import Target
from tests.openstack.helpers import spec
from tests.support import gpuyard

ENTRY = "{auth: {auth_url: 'http://127.0.0.1:1/v3', username: me}, regions: [RegionOne]}"


@pytest.fixture
def clouds_yaml(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(loader, "CONFIG_FILES", [str(tmp_path / "clouds.yaml")])
    monkeypatch.setattr(loader, "SECURE_FILES", [])
    return tmp_path / "clouds.yaml"


@pytest.mark.parametrize(
    ("text", "target", "words"),
    [
        (None, Target("RegionOne"), "found no OpenStack credentials"),
        (None, Target("RegionOne", "lab"), "found no clouds.yaml with an entry 'lab'"),
        (f"clouds: {{lab: {ENTRY}}}", Target("RegionOne", "labs"), "did you mean lab?"),
        (f"clouds: {{a: {ENTRY}, b: {ENTRY}}}", Target("RegionOne"), "choose from a or b"),
        (f"clouds: {{lab: {ENTRY}}}", Target("RegionTwo", "lab"), "RegionOne"),
        (f"clouds: {{lab: {ENTRY}}}", Target("RegionOne", "lab"), "set OS_PASSWORD"),
        ("clouds:\n  lab: {password: hunter2: x}\n", Target("RegionOne"), 'clouds.yaml", line 2'),
        ("clouds: {lab: }", Target("RegionOne", "lab"), "could not read"),
        ("clouds: {lab: {auth: text}}", Target("RegionOne", "lab"), "could not read"),
        ("- a list", Target("RegionOne"), "not a valid mapping"),
    ],
)
def test_unusable_credentials_are_told_in_words(clouds_yaml, text, target, words):
    if text:
        clouds_yaml.write_text(text)
    with pytest.raises(GpuyardError) as caught:
        clouds.get("openstack").account(target).identity()
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_there_is_no_sandbox(clouds_yaml, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))
    with pytest.raises(GpuyardError, match="there is no sandbox for openstack"):
        Cluster(spec(), sandbox=True).up()
    refused = gpuyard("gpus", "--cloud", "openstack", "--sandbox", code=1)
    assert "there is no sandbox for openstack" in refused.stderr
