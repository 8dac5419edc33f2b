"""A bucket has the tags that it was created with."""

from typing import Any
from xml.etree import ElementTree

from moto.s3.responses import S3Response

from gpuyard.sandbox.aws.patch import Method, around


@around(S3Response, "_bucket_response_put")
def _tags_at_creation(original: Method, call: Any, request: Any, bucket: str, query: Any) -> Any:
    answer = original(call, request, bucket, query)
    if call.data.get("Action") == "CreateBucket" and call.body:
        found = ElementTree.fromstring(call.body).findall("{*}Tags/{*}Tag")
        if tags := {tag.findtext("{*}Key"): tag.findtext("{*}Value") for tag in found}:
            call.backend.put_bucket_tagging(bucket, tags)
    return answer
