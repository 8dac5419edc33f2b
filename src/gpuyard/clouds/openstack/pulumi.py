"""The cloud's Pulumi SDK, and the keys of a spec that may be `Output`s there."""

from pathlib import Path

from gpuyard.provider.pulumi import Sdk, whole_value

_UUID = whole_value("an id", "00000000-0000-4000-8000-{hex}", "[0-9a-f]{8}(?:-[0-9a-f]+){4}")

SDK = Sdk(
    "openstack",
    provider="openstack",
    account="cloud",
    table_file=Path(__file__).parent / "data" / "pulumi.json",
    forms={
        "network.id": _UUID,
        "network.subnets": _UUID,
        "network.security_groups": _UUID,
        "network.external": _UUID,
        "storage.*.existing": whole_value("an export, HOST:/PATH", "h{hex}:/share"),
        "storage.*.share_network": _UUID,
    },
)
