"""A fake cloud whose nodes are local processes that a trial takes for booted ones."""

import json
import os
from dataclasses import replace

import pytest

from gpuyard import environment
from gpuyard.cluster import hosts
from gpuyard.remote.local import Local
from tests.fake import FakeEnvironment
from tests.stories.conftest import PLACES, Lab

NVIDIA_SMI = """#!/bin/sh
case $1 in --query-gpu*) echo "0, NVIDIA $(cat .gpu), 580.1, 0" ;; esac
"""
# In place of libcuda, which the node's Python loads through ctypes.
SITE = """import ctypes, importlib.util, os
class Driver:
    def cuInit(self, flags): return int(os.environ.get("CUDA_ERROR", 0))
    def cuDeviceGetCount(self, count): count._obj.value = 1; return 0
    def cuDeviceGet(self, device, index): return 0
    def cuDevicePrimaryCtxRetain(self, context, device): return 0
load, find = ctypes.CDLL, importlib.util.find_spec
ctypes.CDLL = lambda name, *a, **k: Driver() if name == "libcuda.so.1" else load(name, *a, **k)
importlib.util.find_spec = lambda name, *a: None if name == "torch" else find(name, *a)
"""


class Nodes:
    """What each node will show."""

    def __init__(self):
        self.status = {"state": "ready"}
        self.gpu = None
        self.secrets = {}

    def write(self, home, host):
        (run := home / ".root/run/gpuyard").mkdir(parents=True, exist_ok=True)
        (run / "status.json").write_text(json.dumps(self.status))
        (run / "secrets").write_text("".join(f"export {k}={v}\n" for k, v in self.secrets.items()))
        (home / ".gpu").write_text(self.gpu or host.gpu or "GPU")


@pytest.fixture
def nodes(world, monkeypatch, tmp_path):
    nodes = Nodes()

    class Booted(FakeEnvironment):
        nodes_boot = True

        def transport(self, fleet):
            transport = Local(fleet)
            for host in fleet.hosts:
                nodes.write(transport.home(host), host)
            return transport

    (tools := tmp_path / "tools").mkdir()
    (tools / "nvidia-smi").write_text(NVIDIA_SMI)
    (tools / "nvidia-smi").chmod(0o755)
    (tools / "sitecustomize.py").write_text(SITE)
    monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(tools))
    monkeypatch.setattr(environment, "choose", lambda sandbox: Booted(world))
    # A job on nodes that are not local would edit this machine's /etc/hosts.
    empty = hosts._empty_fleet
    monkeypatch.setattr(hosts, "_empty_fleet", lambda *given: replace(empty(*given), local=True))
    return nodes


class TrialLab(Lab):
    def large(self, storage=None, **pool):
        machine = {"aws": {"machine": "p4d.24xlarge"}, "gcp": {"machine": "a2-highgpu-8g"}}
        machine |= {"azure": {"machine": "Standard_ND96asr_v4"}}
        machine = machine.get(self.name, {"gpus": "A100:1"})
        return self.spec(storage, train={"nodes": 4, **machine, **pool})


@pytest.fixture(params=PLACES)
def lab(request, nodes):
    return TrialLab(request.param)


@pytest.fixture
def aws(nodes):
    return TrialLab("aws")
