"""Launch templates keep their own tags apart from their data, in every version."""

from typing import Any

from moto.core.types import Base64EncodedString
from moto.ec2.models.launch_templates import LaunchTemplate, LaunchTemplateBackend
from moto.ec2.utils import parse_user_data

from gpuyard.sandbox.aws.patch import Method, around


@around(LaunchTemplate, "create_version")
def _clean_version(original: Method, template: Any, data: dict[str, Any], description: str) -> Any:
    tags = data.get("TagSpecifications", [])
    data["TagSpecifications"] = [one for one in tags if one["ResourceType"] != "launch-template"]
    if not isinstance(data.get("UserData"), Base64EncodedString):
        data["UserData"] = parse_user_data(data.get("UserData"))
    return original(template, data, description)


@around(LaunchTemplateBackend, "describe_launch_templates")
def _current_tags(original: Method, backend: Any, *arguments: Any, **keywords: Any) -> Any:
    templates = original(backend, *arguments, **keywords)
    for template in templates:
        template.tags = template.get_tags()
    return templates
