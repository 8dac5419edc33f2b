"""Launches that fail for a while, for good, or for want of room."""

import pytest

from gpuyard import CloudError, Cluster, Progress, clouds
from gpuyard.provider.errors import ErrorKind, classify

PASSING = {
    "aws": "Authentication Failure. Launching EC2 instance failed.",
    "azure": "PrincipalNotFound: Principal 0a1b does not exist in the directory 2c3d.",
    "gcp": "The resource 'a@p.iam.gserviceaccount.com' of type 'serviceAccount' was not found.",
    "openstack": "Build of instance 1 aborted: Failed to allocate the network(s).",
}
LASTING = {
    "aws": "You have requested more vCPU capacity than your current vCPU limit of 0 allows",
    "azure": "OperationNotAllowed: it results in exceeding approved Total Regional Cores quota.",
    "gcp": "Quota 'NVIDIA_L4_GPUS' exceeded.  Limit: 0.0 in region us-central1.",
    "openstack": "Quota exceeded for cores",
}
UNKNOWN = "Something new went wrong."

either_kind = pytest.mark.parametrize("group", [None, "static"])


class Notes(Progress):
    text = ""

    def note(self, text):
        self.text += f"{text}\n"


def fail(world, words, seconds, pool="train"):
    until = world.clock.elapsed + seconds
    world.launch_error = lambda design, zone: (
        words if design.pool == pool and world.clock.elapsed < until else None
    )


@either_kind
@pytest.mark.parametrize("known", [True, False])
def test_an_error_that_may_pass_is_shown_and_waited_out(lab, world, group, known):
    fail(world, words := PASSING[lab.name] if known else UNKNOWN, 100)
    cluster = Cluster(lab.spec(train={"nodes": 2, "group": group}), progress=(notes := Notes()))
    assert cluster.up().state == "running"
    assert len(world.ids("train")) == 2
    assert words in notes.text
    assert cluster.plan().empty


def test_the_jump_host_and_scale_and_replace_try_again_too(lab, world):
    fail(world, PASSING[lab.name], 20, pool=None)
    cluster = Cluster(lab.spec(train={"nodes": 1, "group": "static"}))
    assert cluster.up().jumphost.running
    fail(world, PASSING[lab.name], 20)
    old, kept = cluster.scale({"train": 2}).nodes
    fail(world, PASSING[lab.name], 20)
    assert cluster.replace(old.name).running("train") == 2
    assert world.ids("train") & {old.id, kept.id} == {kept.id}


@either_kind
def test_an_error_that_does_not_pass_is_named_when_the_wait_ends(lab, world, group):
    fail(world, UNKNOWN, 10**6)
    with pytest.raises(CloudError, match=f"pool train: {UNKNOWN}"):
        Cluster(lab.spec(train={"nodes": 2, "group": group})).up()
    assert 5 * 60 <= world.clock.elapsed < 25 * 60


@either_kind
def test_a_lasting_error_stops_at_once(lab, world, group):
    fail(world, LASTING[lab.name], 10**6)
    with pytest.raises(CloudError, match="quota"):
        Cluster(lab.spec(train={"nodes": 2, "group": group})).up()
    assert world.clock.elapsed < 5


def test_a_failure_is_none_once_every_node_has_launched(grouped, world):
    errors = [LASTING[grouped.name]]
    world.launch_error = lambda design, zone: errors.pop() if errors and design.pool else None
    assert Cluster(grouped.spec(train={"nodes": 2})).up().running("train") == 2
    assert not errors


def test_one_full_zone_is_no_failure_while_the_group_grows_in_another(grouped, world):
    words = {
        "aws": "Insufficient capacity.",
        "azure": "ZonalAllocationFailed",
        "gcp": "ZONE_RESOURCE_POOL_EXHAUSTED",
    }[grouped.name]
    full = []

    def one_node_a_minute(design, zone):
        if design.pool and not full:
            full.append(zone)
            return words
        return UNKNOWN if design.pool and len(world.ids("web")) > world.clock.elapsed / 60 else None

    world.launch_error = one_node_a_minute
    status = Cluster(grouped.spec(web={"nodes": {"min": 5, "max": 6}})).up()
    assert status.running("web") == 5
    assert full[0] in status.outputs.pools["web"].zones


@pytest.mark.parametrize(
    ("cloud", "kind", "words"),
    [
        ("aws", "SHORTAGE", "Insufficient capacity. Launching EC2 instance failed."),
        ("aws", "SHORTAGE", "Could not launch Spot Instances. UnfulfillableCapacity - Unable to"),
        ("aws", "SHORTAGE", "Termination Reason: Server.InsufficientInstanceCapacity"),
        ("aws", "SHORTAGE", "(p5.48xlarge) is not supported in your requested Availability Zone"),
        ("aws", "PASSING", "api error InvalidParameterValue: Invalid IAM Instance Profile name"),
        ("aws", "PASSING", "Termination Reason: Server.InternalError: Internal error on launch"),
        ("aws", "LASTING", "Termination Reason: Client.InternalError: Client error on launch"),
        ("aws", "LASTING", "api error InvalidParameterValue: Invalid device name"),
        ("aws", "LASTING", "The requested configuration is currently not supported."),
        ("gcp", "SHORTAGE", "Try later. (ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS)"),
        ("gcp", "PASSING", "Operation rate exceeded (RESOURCE_OPERATION_RATE_EXCEEDED)"),
        ("gcp", "PASSING", "Quota exceeded for quota metric 'Queries' and limit 'X per minute'"),
        ("gcp", "PASSING", "googleapi: Error 400: The resource is not ready, resourceNotReady"),
        ("gcp", "LASTING", "googleapi: Error 400: Invalid value for field 'resource.name'"),
        ("openstack", "SHORTAGE", "Exceeded maximum number of retries. Exhausted all hosts"),
    ],
)
def test_wordings(cloud, kind, words):
    assert classify(clouds.get(cloud).known_errors, words) == ErrorKind[kind]


def test_a_change_to_a_group_does_not_wait_for_a_node_that_another_pool_lacks(grouped, world):
    cluster = Cluster(grouped.spec(herd={"nodes": {"min": 1, "max": 3}}, pets={"group": "static"}))
    [old] = (node for node in cluster.up().nodes if node.pool == "herd")
    world.delete(*world.ids("pets"))
    assert cluster.replace(old.id).state == "degraded"
    assert cluster.scale({"herd": 2}).running("herd") == len(world.ids("herd") - {old.id}) == 2
