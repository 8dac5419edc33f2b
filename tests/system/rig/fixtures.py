"""Import these in a conftest.py. Each runs a test on each cloud."""

import pytest

from tests.system.rig import PLACES, Rig

CLOUDS = ["aws", pytest.param("azure", marks=pytest.mark.extra), "gcp"]
"""CI has time for only one story on Azure, which is `boot/test_azure.py`."""


def ci_runs_on(cloud, fixture="module_rig"):
    """A mark that leaves the other clouds to `make test-extra`."""
    params = [pytest.param(one, marks=() if one == cloud else pytest.mark.extra) for one in PLACES]
    return pytest.mark.parametrize(fixture, params, indirect=True)


@pytest.fixture(params=CLOUDS)
def rig(request, tmp_path):
    """An empty sandbox, whose nodes will see this Python."""
    with Rig(tmp_path, request.param, python=True) as rig:
        yield rig


@pytest.fixture(scope="module", params=CLOUDS)
def module_rig(request, tmp_path_factory):
    """The same, for a cluster that a module's tests share."""
    with Rig(tmp_path_factory.mktemp("rig"), request.param, python=True) as rig:
        yield rig
