"""Spares the provider its fixed sleeps after a deletion: ten minutes for a file system.

It skips the sleep when told that the thing is already gone, which here is true at once.
Every other client gets the usual answer.
"""

from typing import Any

from moto.core.exceptions import JsonRESTError
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.responses import EC2Response
from moto.fsx.responses import FSxResponse

from gpuyard.sandbox.aws.patch import Method, around


def _gone_at_once(owner: type, name: str, error: type[Exception], code: str) -> None:
    @around(owner, name)
    def delete(original: Method, call: Any) -> Any:
        result = original(call)
        if "terraform-provider-aws" in call.headers.get("User-Agent", ""):
            raise error(code, "It has been deleted.")
        return result


_gone_at_once(FSxResponse, "delete_file_system", JsonRESTError, "FileSystemNotFound")
_gone_at_once(
    FSxResponse,
    "delete_data_repository_association",
    JsonRESTError,
    "DataRepositoryAssociationNotFound",
)
_gone_at_once(EC2Response, "delete_nat_gateway", EC2ClientError, "NatGatewayNotFound")
_gone_at_once(EC2Response, "terminate_instances", EC2ClientError, "InvalidInstanceID.NotFound")
