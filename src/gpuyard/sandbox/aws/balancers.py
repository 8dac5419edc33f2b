"""Load balancers, and the instance refresh that rolls a group behind one."""

import uuid
from typing import Any

from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import ActionResult
from moto.elbv2 import models

from gpuyard.sandbox.aws.groups import group_of
from gpuyard.sandbox.aws.patch import Method, action, around, table

# A spec's certificate is the user's own, like its secrets and buckets, so any is taken.
models.register_certificate = lambda **_: None
models.ELBv2Backend._certificate_exists = lambda *_, **__: True


@around(models.FakeLoadBalancer, "__init__")
def _public_by_default(original: Method, balancer: Any, *arguments: Any, **keywords: Any) -> None:
    original(balancer, *arguments, **keywords)
    balancer.scheme = balancer.scheme or "internet-facing"


@action(AutoScalingResponse)
def start_instance_refresh(call: Any) -> Any:
    """Every node is healthy here, so it ends at once."""
    backend, group = call.autoscaling_backend, group_of(call)
    for state in list(group.instance_states):
        backend.terminate_instance(state.instance.id, should_decrement=False)
    backend.update_attached_target_groups(group.name)
    refresh = {
        "InstanceRefreshId": str(uuid.uuid4()),
        "AutoScalingGroupName": group.name,
        "Status": "Successful",
        "Preferences": call._get_param("Preferences"),
    }
    table(backend, "refreshes").setdefault(group.name, []).insert(0, refresh)
    return ActionResult({"InstanceRefreshId": refresh["InstanceRefreshId"]})


@action(AutoScalingResponse)
def describe_instance_refreshes(call: Any) -> Any:
    refreshes = table(call.autoscaling_backend, "refreshes").get(group_of(call).name, [])
    return ActionResult({"InstanceRefreshes": refreshes})
