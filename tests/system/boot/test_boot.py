"""Real cloud-init runs our user data. `aws`, `nvidia-smi` and the good NFS server are mocks."""

import json
import os
import time
from importlib import resources
from pathlib import Path

import pytest

from gpuyard.node import overflow
from gpuyard.node.boot import Boot, Mount
from gpuyard.node.userdata import jumphost_user_data, user_data
from tests.boot import metadata
from tests.boot.helpers import LONG_SETUP
from tests.system.boot.container import Container, run

AWKWARD = 'it\'s "$HOME" `id` ${x} %{y} {{ z }} \\n\n\ttwo\r\x01 e\u0301 \U0001f680\u2028 '
TOKEN = "hf_s3cr3t'$(id)&*"
SETUP = f"""\
# {AWKWARD!r} e\u0301 \U0001f680
id -un >>runs
printf %s "$AWKWARD" >env-seen
printf %s "$HF_TOKEN" >secret-seen
echo "the token is $HF_TOKEN"
mkdir -p "$HF_HOME"
echo kept >'/my data/file'
sleep 600 &
"""
PROGRAMS = {
    "/usr/local/bin/aws": """
        case "$*" in
        *get-secret-value*) cat /srv/secret.json ;;
        *) echo "$*" >>/srv/aws-calls ;;
        esac""",
    "/usr/local/bin/nvidia-smi": """
        if [ "$1" = -L ]; then printf 'GPU 0: A\\nGPU 1: A\\n'; else printf '10\\n35\\n'; fi""",
    "/usr/sbin/mount.nfs": 'mkdir -p /srv/export && mount --bind /srv/export "$2"',
}


def start(node, **asked):
    boot = Boot(
        "bert",
        "train",
        node.user,
        (node.public_key,),
        hooks=resources.files("gpuyard").joinpath("clouds/aws/node.sh").read_text(),
        facts={"REGION": "us-east-1", "GROUP": "bert-train", "PATIENCE": "2"},
        **asked,
    )
    node.boot(user_data(boot))
    return node.wait()


@pytest.fixture
def node(tmp_path):
    with Container(tmp_path) as container:
        yield container


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    with Container(tmp_path_factory.mktemp("node")) as node:
        for path, body in PROGRAMS.items():
            node.put(path, f"#!/bin/sh\n{body}\n", 0o755)
        node.put("/srv/secret.json", json.dumps({"SecretString": TOKEN}))
        status = start(
            node,
            gpus=2,
            mounts=(Mount("data", "nfs", "files.invalid:/", "/my data"),),
            env={"AWKWARD": AWKWARD},
            secrets={"HF_TOKEN": "arn:aws:secretsmanager:us-east-1:123456789012:secret:hf-AbCdEf"},
            setup=SETUP,
            publish_gpu_load=True,
        )
        assert status == {"state": "ready", "step": "", "log": ""}
        yield node


def test_cloud_init_accepts_the_document(healthy):
    assert "done" in healthy.ssh("cloud-init status --wait")
    assert "Valid" in healthy.ssh("sudo cloud-init schema --system")


def test_the_node_has_no_way_out(healthy):
    assert [route["dst"] for route in json.loads(healthy.ssh("ip -j route"))] == [
        f"{healthy.link}/30"
    ]


def test_setup_ran_as_the_login_user_with_env_and_secrets(healthy):
    assert healthy.ssh("cat /etc/gpuyard/setup") == SETUP
    assert healthy.ssh("cat runs") == "trainer\n"
    assert healthy.ssh("cat env-seen") == AWKWARD
    assert healthy.ssh("cat secret-seen") == TOKEN
    assert healthy.ssh("stat -c %U /scratch/huggingface") == "trainer\n"


def test_a_login_shell_has_the_environment(healthy):
    assert healthy.ssh("""sh -lc 'printf %s "$AWKWARD$HF_TOKEN"'""") == AWKWARD + TOKEN


def test_a_node_with_no_way_to_its_packages_goes_on_without_the_tools(healthy):
    assert "going on without rsync python3-pip" in healthy.ssh("cat /var/log/gpuyard-boot.log")


def test_shared_memory_outlives_a_login(healthy):
    logind = "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"
    assert healthy.ssh(f"busctl get-property {logind} RemoveIPC") == "b false\n"


def test_a_secret_is_private_and_in_no_log(healthy):
    assert healthy.ssh("stat -c '%a %U' /run/gpuyard/secrets") == "600 trainer\n"
    assert healthy.ssh("stat -fc %T /run/gpuyard/secrets") == "tmpfs\n"
    assert "the token is ***\n" in healthy.ssh("cat /var/log/gpuyard-boot.log")
    # sudo logs this command, so its pattern must not match itself.
    search = "sudo grep -rl 's3cr[3]t' /var/log /var/lib/cloud /etc /run/gpuyard"
    assert healthy.ssh(search) == "/run/gpuyard/secrets\n"


def test_gpu_load_is_published_at_boot_and_by_the_timer(healthy):
    before = healthy.ssh("cat /srv/aws-calls").splitlines()
    assert before[0].endswith("AutoScalingGroupName=bert-train --unit Percent --value 22.5")
    assert "OnUnitActiveUSec=1min" in healthy.ssh("systemctl show gpuyard-load.timer")
    assert healthy.ssh("systemctl is-active gpuyard-load.timer") == "active\n"
    healthy.ssh("sudo systemctl start gpuyard-load.service")
    assert len(healthy.ssh("cat /srv/aws-calls").splitlines()) > len(before)


def test_a_reboot_brings_back_all_but_setup(healthy):
    healthy.ssh("sudo sed -i s/hf_/rotated_/ /srv/secret.json")
    healthy.reboot()
    assert healthy.wait()["state"] == "ready"
    assert healthy.ssh("cat runs '/my data/file'") == "trainer\nkept\n"
    assert healthy.ssh(". /run/gpuyard/secrets; printf %s $HF_TOKEN").startswith("rotated")
    assert healthy.ssh("systemctl is-active gpuyard-load.timer") == "active\n"
    healthy.ssh("sudo sed -i s/rotated_/hf_/ /srv/secret.json /run/gpuyard/secrets")


def test_a_failed_mount_says_why_and_stops_the_boot(node):
    mount = Mount("data", "nfs", "files.invalid:/", "/data")
    status = start(node, mounts=(mount,), setup="touch ran")
    assert (status["state"], status["step"]) == ("failed", "mount data")
    assert "mount.nfs" in status["log"]
    assert "could not mount files.invalid:/ at /data" in status["log"]
    assert node.ssh("ls") == ""


def test_a_kernel_with_no_lustre_module_is_named(node):
    status = start(node, mounts=(Mount("data", "lustre", "files.invalid@tcp:/abc", "/fsx"),))
    assert (status["state"], status["step"]) == ("failed", "mount data")
    assert f"no Lustre module for the running kernel, {os.uname().release}" in status["log"]


def test_a_failed_setup_says_why_and_runs_again(node):
    status = start(node, setup="echo try >>runs\nprintf 'a \"b\" \\377\\n'\ncat fixed\ntouch done")
    assert (status["state"], status["step"]) == ("failed", "setup")
    assert status["log"].splitlines() == [
        'a "b" \ufffd',
        "cat: fixed: No such file or directory",
        "exit status 1",
    ]
    node.ssh("touch fixed && sudo systemctl restart gpuyard-boot")
    node.wait(["ready"])
    assert node.ssh("cat runs done") == "try\ntry\n"


def test_a_boot_that_is_stopped_is_not_ready(node):
    status = start(node, setup="sudo systemctl stop --no-block gpuyard-boot; sleep 600")
    assert status == {"state": "failed", "step": "setup", "log": "stopped before it finished"}


def test_a_jump_host_admits_the_images_own_user_and_many_connections(tmp_path):
    with Container(tmp_path, user="debian") as host:
        host.boot(jumphost_user_data(host.user, (host.public_key,)))
        deadline = time.monotonic() + 240
        while not host.ssh("echo up", check=False) and time.monotonic() < deadline:
            time.sleep(0.5)
        assert "maxstartups 200:30:400" in host.ssh("sudo sshd -T")


def test_a_boot_from_an_object_is_fetched_once(node):
    url = "http://127.0.0.1:8081"
    boot = Boot(
        "bert",
        "train",
        node.user,
        (node.public_key,),
        setup=LONG_SETUP,
        hooks=resources.files("gpuyard").joinpath("clouds/aws/node.sh").read_text(),
        facts={
            "REGION": "us-east-1",
            "PATIENCE": "2",
            "AWS_ENDPOINT_URL": url,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": url,
        },
    )
    run("ip", "-n", node.name, "link", "set", "lo", "up")
    node.put("/srv/metadata.py", Path(metadata.__file__).read_text())
    node.put("/srv/object", overflow.installer(boot))
    node.boot(overflow.loader(boot, "s3://boots/train-1"))
    status = node.wait()
    assert (status["state"], status["step"]) == ("failed", "download")
    node.ssh("sudo systemd-run python3 /srv/metadata.py 8081 /srv/object")
    node.ssh(f"until curl -s {url}/object -o /dev/null; do sleep 0.2; done")
    node.ssh("sudo systemctl restart gpuyard-boot")
    node.wait(["ready"])
    assert node.ssh("cat last").startswith("999 ")
    node.reboot()  # the server does not start again
    assert node.wait()["state"] == "ready"
