"""Machine images: an AMI's id, or the SSM parameter that names the latest one."""

from gpuyard.catalog import Machine
from gpuyard.graph import Graph, Text
from gpuyard.planning.blueprint import Image
from gpuyard.provider.names import digest

DEEP_LEARNING = (
    "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
UBUNTU = "/aws/service/canonical/ubuntu/server/24.04/stable/current/{}/hvm/ebs-gp3/ami-id"


def default(machine: Machine) -> str:
    if machine.gpu or machine.fabric or not machine.known:
        return DEEP_LEARNING.format(machine.arch)
    return UBUNTU.format("amd64" if machine.arch == "x86_64" else machine.arch)


def is_parameter(name: str) -> bool:
    return name.startswith("/")


def floats(image: Image) -> bool:
    """Whether a look-up could give another AMI tomorrow, a change that must be ignored."""
    return is_parameter(image.name) and not image.pinned


def ami(graph: Graph, image: Image) -> Text:
    if not floats(image):
        return image.pinned or image.name
    return graph.lookup("aws_ssm_parameter", _label(image), name=image.name)["insecure_value"]


def root_device(graph: Graph, image: Image) -> Text:
    """A mapping under any other name would add a second disk, and leave the first unencrypted."""
    if "ubuntu" in image.name and image.name.startswith("/aws/service/"):
        return "/dev/sda1"
    found = graph.lookup(
        "aws_ami",
        _label(image),
        include_deprecated=True,
        filter=[{"name": "image-id", "values": [ami(graph, image)]}],
    )
    return found["root_device_name"]


def _label(image: Image) -> str:
    return f"image_{digest(image.name, 8)}"
