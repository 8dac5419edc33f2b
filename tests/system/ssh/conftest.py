import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gpuyard.remote.openssh import OpenSsh
from gpuyard.schedulers.ssh.jobs import Jobs
from tests.system.ssh.hosts import hosts


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def fleet(lab):
    with hosts(lab, 2) as fleet:
        yield fleet


@pytest.fixture
def jobs(fleet):
    return Jobs(fleet, OpenSsh(fleet))


@pytest.fixture
def torch_jobs(fleet, lab):
    """Nodes on which a login shell finds torchrun."""
    programs = shlex.quote(str(Path(sys.executable).parent))
    for host in fleet.hosts:
        (lab / host.name / "home/root/.profile").write_text(f"PATH={programs}:$PATH\n")
    fleet = replace(fleet, hosts=tuple(replace(host, user="root") for host in fleet.hosts))
    return Jobs(fleet, OpenSsh(fleet))
