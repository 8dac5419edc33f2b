import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from gpuyard import environment, files, sandbox
from gpuyard.sandbox import process
from tests.fake import FakeEnvironment
from tests.fake.world import World

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Else it also draws the constants of whichever modules are loaded, which differs from run to run.
assert providers._get_local_constants
providers._get_local_constants = providers.Constants

CREDENTIALS = ("AWS_", "GOOGLE_", "CLOUDSDK_", "GCLOUD_", "OS_", "TF_", "PULUMI_")


def pytest_configure():
    """No test may find a real account. Only the toolchain's cache is shared with the user."""
    os.environ["GPUYARD_CACHE"] = str(files.cache())
    for name in list(os.environ):
        if name.startswith((*CREDENTIALS, "GPUYARD_SANDBOX", "GPUYARD_PROVIDERS")):
            del os.environ[name]
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        CLOUDSDK_CONFIG=os.devnull,
        NO_GCE_CHECK="true",
        # Neither the calendar nor the user's own `catalog refresh` may change a result.
        GPUYARD_TODAY="2026-12-25",
        GPUYARD_PRICES=os.devnull,
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Slow tests first, so that parallel workers end together."""
    for item in items:
        if item.nodeid.startswith("tests/system/"):
            item.add_marker("long")
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test has a store of its own, and the sandboxes that it starts end with it."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("GPUYARD_HOME", str(folder))
    yield folder
    monkeypatch.setenv("GPUYARD_HOME", str(folder))
    for cloud in sandbox.names():
        process.stop(cloud)


@pytest.fixture
def world(monkeypatch):
    """Every command works on this in-memory cloud."""
    world = World()
    monkeypatch.setattr(environment, "choose", lambda sandbox: FakeEnvironment(world))
    return world
