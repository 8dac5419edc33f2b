"""Keeps each test away from real accounts and from the user's store. It works on any release."""

import os
import signal

import pytest

from gpuyard import files, sandbox
from gpuyard.sandbox import process

CREDENTIALS = ("ARM_", "AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "GCLOUD_", "OS_", "TF_", "PULUMI_")


def pytest_configure():
    """No test may find a real account. Only the toolchain's cache is shared with the user."""
    os.environ["GPUYARD_CACHE"] = str(files.cache())
    for name in list(os.environ):
        if name.startswith((*CREDENTIALS, "GPUYARD_SANDBOX", "GPUYARD_PROVIDERS")):
            del os.environ[name]
    os.environ.update(
        ARM_USE_CLI="false",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        CLOUDSDK_CONFIG=os.devnull,
        NO_GCE_CHECK="true",
        # Neither the calendar nor the user's own `catalog refresh` may change a result.
        GPUYARD_TODAY="2026-12-25",
        GPUYARD_PRICES=os.devnull,
    )
    # A background job or nohup ignores these, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test has a store of its own, and the sandboxes that it starts end with it."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("GPUYARD_HOME", str(folder))
    yield folder
    monkeypatch.setenv("GPUYARD_HOME", str(folder))
    for cloud in sandbox.names():
        process.stop(cloud)
