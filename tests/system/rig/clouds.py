"""Machines, grants, objects and metrics by each cloud's own API, without gpuyard."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partialmethod
from xml.etree import ElementTree

import boto3
import requests
from botocore.config import Config

from gpuyard.planning.blueprint import POOL_TAG
from gpuyard.sandbox import azure


@dataclass(frozen=True)
class Instance:
    id: str
    private_ip: str
    public_ip: str | None
    pool: str | None
    handle: str
    """What the API's calls take."""
    running: bool = field(compare=False)


class Api:
    def __init__(self, url):
        self.url = url

    def bucket_url(self, path):
        return f"{self.scheme}://{path}"

    def nodes(self, pool=None):
        return [one for one in self.instances() if one.pool and pool in (None, one.pool)]

    def running(self, pool):
        return [one for one in self.nodes(pool) if one.running]

    def jumphost(self):
        [found] = [one for one in self.instances() if not one.pool]
        return found


def last_hour():
    now = datetime.now(UTC)
    return now - timedelta(hours=1), now + timedelta(minutes=1)


class Aws(Api):
    scheme = "s3"

    def client(self, service):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        config = Config(proxies={})
        return boto3.client(service, "us-east-1", endpoint_url=self.url(), config=config, **keys)

    def instances(self):
        pages = self.client("ec2").get_paginator("describe_instances").paginate()
        return [
            Instance(
                one["InstanceId"],
                one["PrivateIpAddress"],
                one.get("PublicIpAddress"),
                {tag["Key"]: tag["Value"] for tag in one.get("Tags", ())}.get(POOL_TAG),
                one["InstanceId"],
                one["State"]["Name"] == "running",
            )
            for one in pages.search("Reservations[].Instances[]")
            if one["State"]["Name"] != "terminated"
        ]

    def _act(self, call, instance):
        getattr(self.client("ec2"), call)(InstanceIds=[instance.handle])

    stop = partialmethod(_act, "stop_instances")
    start = partialmethod(_act, "start_instances")
    reboot = partialmethod(_act, "reboot_instances")
    terminate = partialmethod(_act, "terminate_instances")

    def data_disks(self):
        """By id: the GiB, and the instance that has it."""
        return {
            one["VolumeId"]: (one["Size"], *(link["InstanceId"] for link in one["Attachments"]))
            for one in self.client("ec2").describe_volumes()["Volumes"]
            if all(link["Device"] != "/dev/sda1" for link in one["Attachments"])
        }

    def revoke(self, secret):
        """Take from the nodes their right to read it."""
        iam = self.client("iam")
        for role in (one["RoleName"] for one in iam.list_roles()["Roles"]):
            for name in iam.list_role_policies(RoleName=role)["PolicyNames"]:
                if secret in str(iam.get_role_policy(RoleName=role, PolicyName=name)):
                    iam.delete_role_policy(RoleName=role, PolicyName=name)

    def put_object(self, bucket, key, text):
        self.client("s3").put_object(Bucket=bucket, Key=key, Body=text)

    def keys(self, bucket):
        listed = self.client("s3").list_objects_v2(Bucket=bucket)
        return [one["Key"] for one in listed.get("Contents", ())]

    def gpu_loads(self):
        return self.metric_values("GPUUtilization")

    def metric_values(self, name):
        """Those that nodes have published."""
        watch, (start, end) = self.client("cloudwatch"), last_hour()
        return {
            point["Maximum"]
            for metric in watch.list_metrics(Namespace="gpuyard", MetricName=name)["Metrics"]
            for point in watch.get_metric_statistics(
                **metric, StartTime=start, EndTime=end, Period=60, Statistics=["Maximum"]
            )["Datapoints"]
        }


class Gcp(Api):
    scheme = "gs"

    def call(self, verb, path, **parts):
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": "Bearer test"}
            answer = session.request(verb, f"{self.url()}/{path}", headers=headers, **parts)
        assert answer.ok, answer.text
        return answer.json()

    def instances(self):
        zones = self.call("GET", "compute/v1/projects/example-project/aggregated/instances")
        return [
            Instance(
                one["id"],
                one["networkInterfaces"][0]["networkIP"],
                (one["networkInterfaces"][0].get("accessConfigs") or [{}])[0].get("natIP"),
                one["labels"].get(POOL_TAG),
                one["selfLink"][one["selfLink"].index("compute/v1/") :],
                one["status"] == "RUNNING",
            )
            for zone in zones.get("items", {}).values()
            for one in zone.get("instances", ())
        ]

    def _act(self, verb, tail, instance):
        self.call(verb, instance.handle + tail)

    stop = partialmethod(_act, "POST", "/stop")
    start = partialmethod(_act, "POST", "/start")
    reboot = partialmethod(_act, "POST", "/reset")
    terminate = partialmethod(_act, "DELETE", "")

    def data_disks(self):
        zones = self.call("GET", "compute/v1/projects/example-project/aggregated/disks")
        return {
            one["id"]: (int(one["sizeGb"]), *(u.rpartition("/")[2] for u in one.get("users", ())))
            for zone in zones.get("items", {}).values()
            for one in zone.get("disks", ())
            if not one.get("sourceImage")
        }

    def revoke(self, secret):
        self.call("POST", f"secretmanager/v1/{secret}:setIamPolicy", json={"policy": {}})

    def put_object(self, bucket, key, text):
        query = {"uploadType": "media", "name": key}
        self.call("POST", f"upload/storage/v1/b/{bucket}/o", params=query, data=text)

    def keys(self, bucket):
        return [
            one["name"] for one in self.call("GET", f"storage/v1/b/{bucket}/o").get("items", ())
        ]

    def gpu_loads(self):
        return self.metric_values("gpu_utilization")

    def metric_values(self, name):
        start, end = last_hour()
        query = {
            "filter": f'metric.type = "custom.googleapis.com/gpuyard/{name}"',
            "interval.startTime": start.isoformat(),
            "interval.endTime": end.isoformat(),
        }
        found = self.call("GET", "monitoring/v3/projects/example-project/timeSeries", params=query)
        points = (point for series in found.get("timeSeries", ()) for point in series["points"])
        return {point["value"]["doubleValue"] for point in points}


class Azure(Api):
    ACCOUNT = "teamdata"
    HOME = f"/subscriptions/{azure.SUBSCRIPTION}"

    def bucket_url(self, path):
        return f"az://{self.ACCOUNT}/{path}"

    def call(self, verb, path, headers=None, params=None, **parts):
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": "Bearer test", **(headers or {})}
            params = {"api-version": "2024-11-01", **(params or {})}
            answer = session.request(verb, self.url() + path, params, headers=headers, **parts)
        assert answer.ok, answer.text
        return answer

    def listed(self, path, **query):
        page = self.call("GET", path, params=query).json()
        assert "nextLink" not in page
        return page["value"]

    def every(self, type, **query):
        return self.listed(f"{self.HOME}/providers/{type}", **query)

    def instances(self):
        """Those that have had hardware."""
        query = {"$expand": "instanceView"}
        found = self.every("Microsoft.Compute/virtualMachines", **query)
        for group in self.every("Microsoft.Compute/virtualMachineScaleSets"):
            found += self.listed(f"{group['id']}/virtualMachines", **query)
        return [one for one in map(self._instance, found) if one]

    def _instance(self, machine):
        def read(link):
            return self.call("GET", link["id"]).json()["properties"]

        own = machine["properties"]
        power = [one["code"] for one in own["instanceView"]["statuses"] if "Power" in one["code"]]
        if not power:
            return None
        try:
            card = read(own["networkProfile"]["networkInterfaces"][0])
        except AssertionError:  # a node's agent has deleted it since the listing
            return None
        address = card["ipConfigurations"][0]["properties"]
        public = address.get("publicIPAddress")
        return Instance(
            own["vmId"],
            address["privateIPAddress"],
            public and read(public)["ipAddress"],
            machine["tags"].get(POOL_TAG),
            machine["id"],
            power == ["PowerState/running"],
        )

    def _act(self, verb, tail, instance):
        self.call(verb, instance.handle + tail)

    stop = partialmethod(_act, "POST", "/deallocate")
    start = partialmethod(_act, "POST", "/start")
    reboot = partialmethod(_act, "POST", "/restart")
    terminate = partialmethod(_act, "DELETE", "")

    def data_disks(self):
        return {
            own["uniqueId"]: (own["diskSizeGB"], *one.get("managedBy", "").split("/")[8:])
            for one in self.every("Microsoft.Compute/disks")
            if "osType" not in (own := one["properties"])
        }

    def revoke(self, secret):
        for one in self.every("Microsoft.Authorization/roleAssignments"):
            if one["properties"]["scope"].endswith(secret[secret.index("/secrets/") :]):
                self.call("DELETE", one["id"])

    def put_object(self, bucket, key, text):
        kind = {"x-ms-blob-type": "BlockBlob"}
        self.call("PUT", f"/blob/{self.ACCOUNT}/{bucket}/{key}", kind, data=text)

    def read_object(self, bucket, key):
        return self.call("GET", f"/blob/{self.ACCOUNT}/{bucket}/{key}").text

    def keys(self, bucket):
        query = {"restype": "container", "comp": "list"}
        listing = self.call("GET", f"/blob/{self.ACCOUNT}/{bucket}", params=query).content
        return [one.text for one in ElementTree.fromstring(listing).iterfind("Blobs/Blob/Name")]


BY_NAME = {"aws": Aws, "azure": Azure, "gcp": Gcp}
