import json
import re
from pathlib import Path

import pytest

import gpuyard as api
from gpuyard import clouds
from gpuyard.cli import starting
from tests.support import findings, gpuyard

SPEC = Path("cluster.yaml")


@pytest.mark.parametrize("cloud", clouds.names())
def test_the_starter_passes_check_and_so_does_all_that_it_suggests(cloud):
    gpuyard("init", "--cloud", cloud.upper())
    assert "OK: 0 errors, 0 warnings" in gpuyard("check", SPEC).stdout
    text = SPEC.read_text()
    schema = re.match(r"# yaml-language-server: \$schema=(.+)\n", text)[1]
    assert json.loads(Path(schema).read_text()) == api.schema()
    SPEC.write_text(re.sub(r"(?m)^( *)# (?= *[a-z_]+:( |$))", r"\1", text))
    assert not findings(SPEC)
    assert api.load(SPEC).storage


@pytest.mark.parametrize(
    ("flags", "cloud", "region", "machine"),
    [
        ("", "aws", "us-east-1", "g6.xlarge"),
        ("--gpus 8xh100 --nodes 2-4", "aws", "us-east-1", "p5.48xlarge"),
        ("--gpus A100", "gcp", "us-central1", "a2-highgpu-1g"),
        ("--machine e2-medium", "gcp", "us-central1", "e2-medium"),
        ("--region Europe-West4", "gcp", "europe-west4", "g2-standard-4"),
        ("--region us-west-1", "aws", "us-west-1", "g4dn.xlarge"),
        ("--machine a3-megagpu-8g --capacity spot", "gcp", "us-central1", "a3-megagpu-8g"),
        ("--cloud openstack --machine G.2 --region Lab", "openstack", "Lab", "G.2"),
    ],
)
def test_what_is_left_open_is_chosen(flags, cloud, region, machine):
    gpuyard("init", *flags.split())
    blueprint = api.check(SPEC).require().blueprint
    assert (blueprint.spec.cloud, blueprint.spec.region, blueprint.pools["train"].machine.name) == (
        cloud,
        region,
        machine,
    )


@pytest.mark.parametrize(
    "word", ["no", "22.10", "0123", "a: b # c", '{{ x }} "${y}" \\', "naïve ✓ 🙂"]
)
def test_the_users_text_stays_text(word):
    api.init(cloud="openstack", image=word, account=word, name="123")
    spec = api.load(SPEC)
    assert (spec.pools["train"].image, spec.account, spec.name) == (word, word, "123")


def test_no_file_is_overwritten(workplace):
    SPEC.write_text("mine")
    Path("gpuyard.schema.json").write_text("mine too")
    Path("link.yaml").symlink_to("elsewhere")
    for taken in (SPEC, "link.yaml"):
        assert "overwrites nothing" in gpuyard("init", taken, code=1).stderr
    assert "is a folder" in gpuyard("init", ".", code=1).stderr
    assert api.init("other.yaml").files == [Path("other.yaml")]
    assert (SPEC.read_text(), Path("gpuyard.schema.json").read_text()) == ("mine", "mine too")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gpus H100:3", "H100:8"),
        ("--gpus ::", "does not name a GPU"),
        ("--name My_Cluster", "try my-cluster"),
        ("--region us-eats-1", "us-east-1"),
        ("--cloud gpc", "no cloud"),
        ("--nodes many", "whole number"),
        ("--cloud gcp --gpus H200:8", "spot"),
    ],
)
def test_a_wrong_flag_writes_nothing(workplace, flags, words):
    assert words in gpuyard("init", "new/a.yaml", *flags.split(), code=1).stderr
    assert not list(workplace.iterdir())


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(starting, "_on_a_terminal", lambda: True)


@pytest.mark.usefixtures("terminal")
def test_on_a_terminal_it_asks_until_an_answer_will_do():
    answers = ["My Lab", "lab", "vultr", "GCP", "H200:3", "h200x8", "us-west2", "", "", "lots", "2"]
    asked = gpuyard("init", input="\n".join(answers) + "\n").stderr
    for advice in (
        "try my-lab",
        "no cloud 'vultr'",
        "Try H200:8",
        "us-west2 does not sell H200:8",
        "whole number",
    ):
        assert advice in asked
    spec = api.load(SPEC)
    pool = spec.pools["train"]
    assert (spec.name, spec.cloud, spec.region) == ("lab", "gcp", "us-central1")
    assert (str(pool.gpus), pool.capacity.kind, pool.nodes.max) == ("H200:8", "spot", 2)


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize("flags", ["--gpus H100:3", "--region us-eats-1"])
def test_a_flag_that_no_answer_can_mend_ends_the_questions(flags):
    assert (
        "error: " in gpuyard("init", "--name", "a", "--cloud", "aws", *flags.split(), code=1).stderr
    )


@pytest.mark.usefixtures("terminal")
def test_it_asks_only_what_the_flags_leave_open():
    asked = gpuyard(
        "init", "--name", "a", "--cloud", "openstack", "--nodes", "3", input="g1\nrocky\n"
    ).stderr
    assert "Name" not in asked
    assert (api.load(SPEC).pools["train"].machine, api.load(SPEC).pools["train"].image) == (
        "g1",
        "rocky",
    )
    assert not gpuyard("init", "b.yaml", "--yes").stderr
