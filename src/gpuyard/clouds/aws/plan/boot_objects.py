"""The private bucket for boots that do not fit in user data, with an object for each such pool."""

from dataclasses import dataclass, replace

from gpuyard.clouds.aws.plan import roles
from gpuyard.graph import Graph, Resource, Text, Value, join
from gpuyard.node import overflow
from gpuyard.node.boot import Boot
from gpuyard.node.userdata import UserData
from gpuyard.planning.blueprint import Blueprint, PoolPlan

LABEL = "boot"
PREFIX = "gy-boot-"


def bucket_name(cluster_id: str, account: Text, region: str) -> Text:
    """Unique in all of AWS, also where two accounts derive one id, as Pulumi stacks may.

    It follows from these three alone, so that `down` can ask for it with no right to list.
    """
    return join(PREFIX, cluster_id, "-", account, "-", region)


@dataclass(frozen=True)
class BootObject:
    user_data: UserData
    """What fetches it."""
    statement: Value
    """Lets a role read it."""


def build(graph: Graph, blueprint: Blueprint, pool: PoolPlan, boot: Boot) -> BootObject:
    whole, account = UserData.of(boot), graph.lookup("aws_caller_identity", LABEL)["account_id"]
    bucket, private = _bucket(graph, blueprint, account)
    made = graph.add(
        "aws_s3_object",
        pool.label,
        bucket=bucket["bucket"],
        # A new key makes a new object, which takes the content that would else be ignored.
        key=whole.stamped(pool.name),
        content=overflow.installer(boot),
        ignore_changes=["content"],
        server_side_encryption="AES256",
        # An object takes only ten tags, so the user's stay on the bucket.
        tags=blueprint.own_tags(pool),
        depends_on=[private],
    )
    url = join("s3://", made["bucket"], "/", made["key"])
    # Nodes run it as root, and anyone can take the name of a bucket that was deleted.
    ours: Value = {"StringEquals": {"s3:ResourceAccount": account}}
    return BootObject(
        replace(whole, text=overflow.loader(boot, url)),
        roles.allow(["s3:GetObject"], [made["arn"]], ours),
    )


def _bucket(graph: Graph, blueprint: Blueprint, account: Text) -> tuple[Resource, Resource]:
    """With its block on public access. The first pool that needs them adds them."""
    if not graph.of_type("aws_s3_bucket"):
        name = bucket_name(blueprint.id, account, blueprint.spec.region)
        bucket = graph.add("aws_s3_bucket", LABEL, bucket=name, force_destroy=True)
        graph.add(
            "aws_s3_bucket_public_access_block",
            LABEL,
            bucket=bucket["bucket"],
            block_public_acls=True,
            block_public_policy=True,
            ignore_public_acls=True,
            restrict_public_buckets=True,
        )
    return (
        graph.resources[f"aws_s3_bucket.{LABEL}"],
        graph.resources[f"aws_s3_bucket_public_access_block.{LABEL}"],
    )
