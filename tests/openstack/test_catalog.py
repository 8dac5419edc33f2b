"""Newer clouds list Cinder and Manila under names that the installed provider does not know."""

from types import SimpleNamespace

import pytest

from gpuyard.clouds.openstack.live import preflight
from gpuyard.clouds.openstack.live.offer import Offer
from tests.openstack.helpers import report, share

OLD, NEW = ["volumev3", "sharev2"], ["block-storage", "shared-file-system"]


@pytest.mark.parametrize(
    ("types", "keys", "missed"),
    [
        (OLD + NEW, {"storage": share()}, []),
        (NEW, {"storage": share()}, OLD),
        (NEW, {}, ["volumev3"]),
        (NEW, {"pool": {"disk": {"type": "ephemeral"}}}, []),
    ],
)
def test_a_service_that_the_provider_would_miss_is_told_of_first(types, keys, missed):
    connection = SimpleNamespace(
        service_catalog=[{"type": type, "endpoints": [{}]} for type in types],
        config=SimpleNamespace(get_endpoint_from_catalog=lambda service: service in types),
    )
    found = list(preflight._service_names(report(**keys).require().blueprint, Offer(connection)))
    assert [name for name in OLD for one in found if name in one.message] == missed
    assert all("GPUYARD_PROVIDERS=registry" in one.hint for one in found)
