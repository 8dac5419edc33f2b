"""One node on each cloud, whose boot fails in one way after another."""

import pytest

from tests.serving.helpers import SECRETS
from tests.system.rig.fixtures import ci_runs_on

pytestmark = ci_runs_on("gcp")

SETUP = "echo try >>runs\nprintf 'a \"b\" \\377\\n'\ncat fixed\ntouch done"
DENIAL = {
    "aws": "is not authorized to perform: secretsmanager:GetSecretValue",
    "azure": "Caller is not authorized to perform action on resource",
    "gcp": "Permission 'secretmanager.versions.access' denied",
}


@pytest.fixture(scope="module")
def first_up(module_rig):
    spec = module_rig.smallest(setup=SETUP, secrets={"TOKEN": module_rig.secret("hf", "value")})
    return module_rig.up(spec, code=1).stderr


@pytest.fixture
def lab(module_rig, first_up):
    return module_rig


@pytest.fixture
def node(lab):
    return lab.cloud.nodes()[0]


def test_a_failed_setup_fails_up_says_why_and_runs_again(lab, node, first_up):
    log = ['a "b" \ufffd', "cat: fixed: No such file or directory", "exit status 1"]
    assert "failed to boot at step 'setup'" in first_up
    assert all(line in first_up for line in log)
    assert lab.boot_result(node)["log"].splitlines() == log
    lab.on(node, "touch fixed")
    assert lab.rerun_boot(node) == {"state": "ready", "step": "", "log": ""}
    assert lab.on(node, "cat runs done") == "try\ntry"


def test_a_denied_secret_fails_up_and_says_why(lab, node):
    secret = SECRETS[lab.cloud_name].format("hf")
    lab.cloud.revoke(secret)
    assert lab.rerun_boot(node)["state"] == "failed"
    said = " ".join(lab.gpuyard("up", "lab", "--yes", code=1).stderr.split())
    assert "failed to boot at step 'secrets'" in said
    assert DENIAL[lab.cloud_name] in said
    assert f"could not read the secret TOKEN from {secret}" in said
    # That `up` also put the grant back.
    assert lab.rerun_boot(node)["state"] == "ready"


def test_a_boot_that_is_stopped_is_not_ready(lab, node):
    stop = "sudo systemctl stop --no-block gpuyard-boot; sleep 600"
    lab.on(
        node, f"echo '{stop}' | sudo tee /etc/gpuyard/setup; sudo rm /var/lib/gpuyard/setup-done"
    )
    status = lab.rerun_boot(node)
    assert status == {"state": "failed", "step": "setup", "log": "stopped before it finished"}
