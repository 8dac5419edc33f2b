"""Booted Azure nodes. CI runs only the first story; `make test-extra` also has the shared ones."""

import pytest

from tests.system.rig import Rig, eventually

DIRECT = {"via": "direct", "ssh_from": "10.0.0.0/8"}
REPORT = 'echo "$HF_TOKEN $(cat ~/greeting) $(nvidia-smi -L | grep -c T4)" >/out/$(hostname)'


def test_a_job_runs_on_a_scale_set_with_its_secret_and_its_bucket(tmp_path):
    with Rig(tmp_path, "azure") as rig:
        out = {"type": "bucket", "url": rig.cloud.bucket_url("results/run"), "mount": "/out"}
        top = {"access": DIRECT, "storage": {"out": out | {"access": "write"}}}
        secrets = {"HF_TOKEN": rig.secret("hf", "hf_dummy")}
        spec = rig.spec(top=top, secrets=secrets, setup="echo hello >greeting")
        assert "2 of 2 nodes ready" in rig.up(spec).stderr

        rig.gpuyard("run", "lab", "--", REPORT)
        eventually(lambda: len(rig.cloud.keys("results")) == 2)
        for key in rig.cloud.keys("results"):
            assert rig.cloud.read_object("results", key) == "hf_dummy hello 1\n"

        assert rig.json("down", "lab", "--yes")["state"] == "gone"
        assert rig.cloud.call("GET", "/inventory").json() == {"resources": []}


@pytest.mark.extra
def test_a_node_pulls_from_its_own_registry_and_is_lent_a_token_for_another(tmp_path):
    with Rig(tmp_path, "azure", registry=True) as rig:
        own = rig.registry.publish("trainers.azurecr.io/trainer:1")
        other = rig.registry.publish("others.azurecr.io/trainer:2")
        rig.up(rig.smallest(container=own))
        [node] = rig.cloud.nodes()
        assert rig.on(node, "sudo docker images --format {{.Repository}}:{{.Tag}}") == own
        assert rig.gpuyard("run", "lab", "--", "echo $IMAGE_MARK").stdout.split()[-1] == "1"

        pull = f"PATIENCE=0 pull_image {other} others.azurecr.io"
        said = rig.on(
            node, f"sudo bash -c '. /etc/gpuyard/facts; . /etc/gpuyard/steps; {pull}' 2>&1; true"
        )
        assert "pull access denied" in said
        assert "lending" in rig.gpuyard("run", "lab", "--container", other, "--", "true").stderr
