"""Placement groups, which moto lacks."""

import secrets
from typing import Any

from moto.core.responses import ActionResult, EmptyResult
from moto.ec2 import utils
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.responses import EC2Response

from gpuyard.sandbox.aws.patch import action, table, tag_list

utils.EC2_RESOURCE_TO_PREFIX["placement-group"] = "pg"
utils.EC2_PREFIX_TO_RESOURCE["pg"] = "placement-group"


def find(backend: Any, name: str) -> dict[str, Any]:
    if not (group := table(backend, "placement").get(name)):
        raise EC2ClientError("InvalidPlacementGroup.Unknown", f"Placement group {name} is unknown.")
    return {**group, "Tags": tag_list(backend.tags.get(group["GroupId"], {}))}


@action(EC2Response)
def create_placement_group(call: Any) -> ActionResult:
    backend, name = call.ec2_backend, call._get_param("GroupName")
    if name in table(backend, "placement"):
        raise EC2ClientError("InvalidPlacementGroup.Duplicate", f"Placement group {name} exists.")
    id = f"pg-{secrets.token_hex(9)[:17]}"
    table(backend, "placement")[name] = {
        "GroupId": id,
        "GroupName": name,
        "GroupArn": f"arn:aws:ec2:{call.region}:{call.current_account}:placement-group/{name}",
        "State": "available",
        "Strategy": call._get_param("Strategy"),
    }
    backend.create_tags([id], call._parse_tag_specification().get("placement-group", {}))
    return ActionResult({"PlacementGroup": find(backend, name)})


@action(EC2Response)
def describe_placement_groups(call: Any) -> ActionResult:
    backend = call.ec2_backend
    groups = [
        find(backend, name) for name in call._get_param("GroupNames") or table(backend, "placement")
    ]
    for name, values in call._filters_from_querystring().items():
        tags = [(group, backend.tags.get(group["GroupId"], {})) for group in groups]
        if name == "tag-key":
            groups = [group for group, own in tags if own.keys() & set(values)]
        elif name.startswith("tag:"):
            groups = [group for group, own in tags if own.get(name[4:]) in values]
        else:
            raise EC2ClientError("InvalidParameterValue", f"The sandbox has no filter {name}.")
    return ActionResult({"PlacementGroups": groups})


@action(EC2Response)
def delete_placement_group(call: Any) -> ActionResult:
    backend, name = call.ec2_backend, call._get_param("GroupName")
    group = find(backend, name)
    if any(
        i.placement.group_name == name and i.state != "terminated" for i in backend.all_instances()
    ):
        raise EC2ClientError("InvalidPlacementGroup.InUse", f"Placement group {name} is in use.")
    del table(backend, "placement")[name]
    backend.tags.pop(group["GroupId"], None)
    return EmptyResult()
