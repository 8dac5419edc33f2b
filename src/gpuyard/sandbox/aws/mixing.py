"""A group with a mixed instances policy launches the first of its types that has room."""

from contextvars import ContextVar
from typing import Any

from moto.autoscaling.exceptions import ValidationError
from moto.autoscaling.models import FakeAutoScalingGroup
from moto.ec2.models.instances import InstanceBackend

from gpuyard.sandbox.aws.limits import NoCapacity
from gpuyard.sandbox.aws.patch import Method, around

_LAUNCHING: ContextVar[Any] = ContextVar("launching", default=None)
"""The group whose launch is under way."""


@around(FakeAutoScalingGroup, "update")
def _keep_the_policy(original: Method, group: Any, **request: Any) -> None:
    """moto forgets it in any update that does not name it."""
    named = request.get("mixed_instances_policy") or request["launch_template"]
    if not named and (policy := group.mixed_instances_policy):
        # moto has added the name to the id, and would refuse the two.
        del policy["LaunchTemplate"]["LaunchTemplateSpecification"]["LaunchTemplateName"]
        request["mixed_instances_policy"] = policy
    original(group, **request)


@around(FakeAutoScalingGroup, "_set_launch_configuration")
def _no_market_in_the_template(original: Method, group: Any, *given: Any, **more: Any) -> None:
    original(group, *given, **more)
    if group.mixed_instances_policy:
        data = group.ec2_launch_template.get_version(group.launch_template_version).data
        if data.get("InstanceMarketOptions", {}).get("MarketType") == "spot":
            raise ValidationError(
                "Incompatible launch template: You cannot use a launch template that is set to "
                "request Spot Instances (InstanceMarketOptions) when you configure an Auto "
                "Scaling group with a mixed instances policy."
            )


_own_template = FakeAutoScalingGroup.launch_template.fget
# A group has a template or a policy, never both.
FakeAutoScalingGroup.launch_template = property(
    lambda group: None if group.mixed_instances_policy else _own_template(group)
)


@around(FakeAutoScalingGroup, "replace_autoscaling_group_instances")
def _note_the_group(original: Method, group: Any, count: int, tags: Any) -> None:
    token = _LAUNCHING.set(group)
    try:
        original(group, count, tags)
    finally:
        _LAUNCHING.reset(token)


@around(InstanceBackend, "run_instances")
def _first_with_room(original: Method, backend: Any, *arguments: Any, **request: Any) -> Any:
    """A group never takes the other market in a shortage."""
    if not ((group := _LAUNCHING.get()) and (policy := group.mixed_instances_policy)):
        return original(backend, *arguments, **request)
    request["instance_market_options"] = _market(group, policy["InstancesDistribution"])
    overrides = [one["InstanceType"] for one in policy["LaunchTemplate"]["Overrides"]]
    *preferred, last = overrides or [request["instance_type"]]
    for machine in preferred:
        try:
            return original(backend, *arguments, **request | {"instance_type": machine})
        except NoCapacity:
            continue
    return original(backend, *arguments, **request | {"instance_type": last})


def _market(group: Any, shares: dict[str, Any]) -> str | None:
    """Of its next member. AWS rounds the on-demand share up."""
    members = [state.instance for state in group.active_instances()]
    base = int(shares.get("OnDemandBaseCapacity", 0))
    percent = int(shares.get("OnDemandPercentageAboveBaseCapacity", 100))
    due = base + max(0, len(members) + 1 - base) * percent / 100
    return None if sum(one.lifecycle != "spot" for one in members) < due else "spot"
