"""What `up` does with a listed resource that has no place in the graph."""

from unittest.mock import Mock

import pytest

from gpuyard import clouds
from gpuyard.cluster.reconcile import recovery
from gpuyard.provider import adoption
from gpuyard.provider.inventory import CloudResource, Leftovers
from gpuyard.tofu.state import Entry
from tests.safety.worlds import WORLDS
from tests.serving import helpers as serving
from tests.support import graph_of

NODE = CloudResource("instance", "i-1", type="aws_instance")
SUBNET = CloudResource("subnet", "subnet-1", type="aws_subnet")
DATA = CloudResource("file system", "fs-1", type="aws_fsx_lustre_file_system", needs=(SUBNET.id,))


@pytest.mark.parametrize(
    ("listed", "in_state", "deleted", "warnings"),
    [
        ([NODE, SUBNET], [], [NODE, SUBNET], []),
        ([NODE, SUBNET], ["i-1"], [SUBNET], []),
        ([NODE, DATA, SUBNET], [], [NODE], ["unclaimed-storage"]),
        ([NODE, SUBNET], ["another/spelling/of/i-1"], [SUBNET], ["unmatched"]),
    ],
)
def test_it_goes_unless_it_may_be_needed(listed, in_state, deleted, warnings, monkeypatch):
    entries = [Entry("aws_instance.jumphost", id, False, ()) for id in in_state]
    monkeypatch.setattr(recovery, "open_state", lambda *_: (entries, True))
    monkeypatch.setattr(recovery.state, "read", lambda _: entries)
    account = Mock(leftovers=lambda _: Leftovers(tuple(listed)), attachments=lambda *_: {})
    site, tofu = Mock(cloud=clouds.get("aws"), account=account), Mock(plan=lambda _: [])
    planner = recovery.Recovery(site, Mock(outputs=lambda: None), tofu, Mock())

    changes = planner.plan(graph_of(WORLDS["aws"].spec()), {"terraform": {}, "provider": {}}, ())
    assert [(one.action, one.address) for one in changes] == [("delete", str(x)) for x in deleted]
    assert [one.code for one in planner.warnings] == warnings


def test_what_hangs_on_an_attachment_is_found_too():
    graph = graph_of(serving.spec("aws", serve=serving.public("aws")))
    finders = {
        "aws_lb_listener": lambda wanted: wanted["load_balancer_arn"] + "/listener",
        "aws_lb_listener_rule": lambda wanted: wanted["listener_arn"] + "/rule",
    }
    found = adoption.attached(graph, {"aws_lb.pool_llm": "lb"}, finders)
    assert found["aws_lb_listener_rule.pool_llm"] == "lb/listener/rule"
