"""A node's own code fetches its boot, with real bash and curl, on loopback."""

import json
import os
import re
import subprocess
import threading
from dataclasses import replace
from http.server import HTTPServer

import pytest
import yaml
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from gpuyard.node import overflow, userdata
from gpuyard.sandbox import conditions, process
from tests.aws.helpers import client
from tests.boot.helpers import LONG_SETUP, installed, moved, steps_in
from tests.boot.metadata import CREDENTIALS, Metadata
from tests.node.test_userdata import FULL, files, hooks
from tests.support import evaluated

BOOT = replace(FULL, hooks=hooks("aws"), setup=LONG_SETUP, user=str(os.getuid()))
INSTALLER = evaluated(overflow.installer(BOOT), lambda ref: "fs-1.example")


class Node:
    """Its files are under `root`. It runs the loader up to where that starts the pool's boot."""

    def __init__(self, root, metadata):
        self.root, self.metadata = root, metadata
        self.url = f"http://127.0.0.1:{metadata.server_port}"
        text = overflow.loader(BOOT, "s3://boots/train-1")
        written = {one["path"]: one["content"] for one in yaml.safe_load(text)["write_files"]}
        *lines, last = written[userdata.BOOT_FILE].splitlines()
        assert last == f"exec bash {userdata.BOOT_FILE}"
        self.script = moved("\n".join(["systemctl() { :; }", *lines, "trap - EXIT"]), root)
        for folder in ("etc/gpuyard", "var/log"):
            (root / folder).mkdir(parents=True)
        (root / overflow.LOADER_FILE[1:]).write_text(moved(steps_in(text), root))

    def load(self, s3, patience=0):
        env = {
            "PATH": os.environ["PATH"],
            "PATIENCE": str(patience),
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
            "AWS_ENDPOINT_URL": s3,
        }
        subprocess.run(["bash", "-c", self.script], env=env, timeout=60)
        return json.loads((self.root / "run/gpuyard/status.json").read_text())

    @property
    def setup(self):
        return (self.root / "etc/gpuyard/setup").read_text()


@pytest.fixture
def node(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Node(tmp_path, server)
        server.shutdown()


def test_the_object_writes_what_user_data_would_and_the_boot_script_last(tmp_path):
    system = set(userdata.SYSTEM_FILES)
    expected = {path: text for path, text in files(BOOT).items() if path not in system}
    assert installed(INSTALLER, tmp_path) == expected
    assert os.access(tmp_path / "etc/gpuyard/setup", os.X_OK)
    assert re.findall(r"\bput (/\S+)", INSTALLER)[-1] == userdata.BOOT_FILE
    assert INSTALLER.isascii()


def test_the_signature_is_botocores_and_a_denial_is_tried_again(node):
    seen = []

    def answer(request):
        seen.append((request.path, request.headers))
        return (200, moved(INSTALLER, node.root)) if len(seen) > 1 else (403, "")

    node.metadata.object = answer
    assert node.load(node.url, patience=30)["state"] == "booting"
    assert node.setup == LONG_SETUP
    path, headers = seen[-1]
    signed = {name: value for name, value in headers.items() if name.startswith("x-amz-")}
    assert signed["x-amz-security-token"] == CREDENTIALS["Token"]
    request = AWSRequest("GET", node.url + path, signed)
    request.context["timestamp"] = signed["x-amz-date"]
    signer = S3SigV4Auth(Credentials(*CREDENTIALS.values()), "s3", "us-east-1")
    text = signer.string_to_sign(request, signer.canonical_request(request))
    signer._inject_signature_to_request(request, signer.signature(text, request))
    assert headers["Authorization"] == request.headers["Authorization"]


@pytest.mark.slow
@pytest.mark.long
def test_against_the_emulator_a_failure_says_why_and_a_second_run_works(node):
    url, s3 = process.ensure("aws").url, client("s3")
    s3.create_bucket(Bucket="boots")
    assert "S3 answered 404 NoSuchKey" in node.load(url)["log"]
    s3.put_object(Bucket="boots", Key="train-1", Body=moved(INSTALLER, node.root).encode())
    conditions.impose(url, deny=["s3:GetObject"])
    status = node.load(url)
    assert (status["state"], status["step"]) == ("failed", "download")
    assert "403 AccessDenied" in status["log"]
    assert "s3://boots/train-1" in status["log"]
    conditions.impose(url, deny=[])
    assert node.load(url)["state"] == "booting"
    assert node.setup == LONG_SETUP
    assert "dummy" not in (node.root / "var/log/gpuyard-boot.log").read_text()
