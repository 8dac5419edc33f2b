import pytest

from gpuyard.clouds.openstack.plan.machines import Flavor
from gpuyard.spec.values import gpus

ALIAS = "pci_passthrough:alias"


def flavor(extra_specs):
    return Flavor("f", 8, 8192, 20, extra_specs)


@pytest.mark.parametrize(
    ("extra_specs", "fits", "does_not_fit"),
    [
        ({ALIAS: "a100:2"}, "A100:2", "A100:4"),
        ({ALIAS: "a100:2"}, "A100-80GB:2", "A10:2"),
        ({ALIAS: "nvidia_l40s_48g:4"}, "L40S:4", "L4:4"),
        ({ALIAS: "TeslaV100S:1"}, "V100", "T4"),
        ({ALIAS: "gpu:2"}, "H100:2", "H100:1"),
        ({ALIAS: "cx6:1, h100:8"}, "H100:8", "H100:1"),
        ({ALIAS: "gpu:4,nvme:2,ib_card:1"}, "T4:4", "T4:2"),
        ({"resources:VGPU": "1"}, "A40", "A40:2"),
        ({"resources1:VGPU": "1", "resources2:VGPU": "1"}, "A40:2", "A40"),
    ],
)
def test_extra_specs_are_compared_with_gpus(extra_specs, fits, does_not_fit):
    devices = flavor(extra_specs).devices
    assert any(device.could_be(gpus(fits)) for device in devices)
    assert not any(device.could_be(gpus(does_not_fit)) for device in devices)


@pytest.mark.parametrize(
    ("extra_specs", "accelerators"),
    [
        ({}, "no GPU"),
        ({ALIAS: "mlx5_vf:1", "resources:VGPU": "0"}, "no GPU"),
        ({ALIAS: "nonsense", "resources:VGPU": "many"}, "no GPU"),
        (None, "GPUs unknown"),
        ({"resources:CUSTOM_BAREMETAL_GOLD": "1"}, "GPUs unknown"),
        ({"accel:device_profile": "gpu"}, "GPUs unknown"),
        ({ALIAS: "a100-80:2"}, "2 x A100"),
        ({ALIAS: "big:2"}, "2 x big"),
    ],
)
def test_what_a_flavor_is_listed_as(extra_specs, accelerators):
    assert flavor(extra_specs).machine().accelerators == accelerators
