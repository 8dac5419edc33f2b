"""What recovery adopts beside the resources that are listed."""

from gpuyard.provider import adoption
from tests.serving import helpers as serving
from tests.support import graph_of


def test_what_hangs_on_an_attachment_is_found_too():
    graph = graph_of(serving.spec("aws", serve=serving.public("aws")))
    finders = {
        "aws_lb_listener": lambda wanted: wanted["load_balancer_arn"] + "/listener",
        "aws_lb_listener_rule": lambda wanted: wanted["listener_arn"] + "/rule",
    }
    found = adoption.attached(graph, {"aws_lb.pool_llm": "lb"}, finders)
    assert found["aws_lb_listener_rule.pool_llm"] == "lb/listener/rule"
