"""Finds and deletes the bucket that holds a cluster's boot objects. Its name holds the id."""

import re
from collections.abc import Iterator

from botocore.exceptions import BotoCoreError, ClientError

from gpuyard import log
from gpuyard.clouds.aws.live.kinds import Api, Item
from gpuyard.clouds.aws.plan.boot_objects import LABEL, PREFIX, bucket_name
from gpuyard.errors import Denied
from gpuyard.planning.blueprint import ID_TAG
from gpuyard.provider.inventory import PART_TAG, CloudResource

_ID = "([0-9a-f]{12})"


def listing(api: Api, cluster_id: str | None) -> Iterator[Item]:
    account = _account(api)

    def name_of(id: str) -> str:
        return str(bucket_name(id, account, api.target.region))

    if cluster_id:
        legal = re.fullmatch(_ID, cluster_id)  # `leftovers --remove` passes on what was typed
        ids = [cluster_id] if legal and _exists(api, name_of(cluster_id), account) else []
    else:
        names = api.items("s3", "list_buckets", "Buckets[].Name", Prefix=PREFIX)
        ids = [found[1] for name in names if (found := re.fullmatch(name_of(_ID), name))]
    for id in ids:
        tags = [{"Key": ID_TAG, "Value": id}, {"Key": PART_TAG, "Value": LABEL}]
        yield {"Name": name_of(id), "Tags": tags}


def remove(api: Api, bucket: CloudResource) -> None:
    s3, which = api.client("s3"), {"Bucket": bucket.id, "ExpectedBucketOwner": _account(api)}
    with log.ignoring(s3.exceptions.NoSuchBucket, why="it is gone already"):
        for key in api.items("s3", "list_objects_v2", "Contents[].Key", **which):
            s3.delete_object(Key=key, **which)
        s3.delete_bucket(**which)


def _account(api: Api) -> str:
    return str(api.client("sts").get_caller_identity()["Account"])


def _exists(api: Api, name: str, account: str) -> bool:
    """S3 tells anyone that a bucket does not exist, so most clusters need no S3 permission."""
    try:
        api.client("s3").head_bucket(Bucket=name, ExpectedBucketOwner=account)
    except BotoCoreError as error:  # a proxy may allow only the services that the cluster uses
        raise Denied(f"could not reach S3: {error}") from error
    except ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status == 403:
            raise Denied(f"these credentials may not read the bucket {name}") from error
        if status != 404:
            raise
        return False
    return True
