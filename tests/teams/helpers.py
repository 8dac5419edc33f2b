"""Several people with one spec, and their bucket and machines as the emulator sees them."""

import itertools
import json
from dataclasses import replace
from urllib.parse import quote

import requests

from gpuyard import Cluster, compiler
from gpuyard.sandbox import process
from gpuyard.state.store import Applied
from tests.aws.helpers import client, instances
from tests.support import KEY

PLACES = {
    "aws": {"region": "us-east-1", "pools": {"p": {"machine": "g5.xlarge", "nodes": 1}}},
    "gcp": {"region": "us-central1", "pools": {"p": {"machine": "g2-standard-4", "nodes": 1}}},
}
ACCESS = {"via": "direct", "ssh_from": "10.0.0.0/8", "ssh_key": KEY}
_numbers = itertools.count()


def spec(cloud, **keys):
    document = {"name": "ours", "cloud": cloud, **PLACES[cloud], "access": ACCESS, **keys}
    return {key: value for key, value in document.items() if value is not None}


def create(cluster, identity_files=()):
    """What `up` does to the store, without OpenTofu."""
    with cluster.store.locked("up"):
        compiled = compiler.check(cluster.source, cluster.store.record() or compiler.new_record())
        blueprint = compiled.require().blueprint
        applied = Applied(blueprint.spec.to_json(), {}, list(identity_files), {})
        cluster.store.save(blueprint.record, applied)
    return blueprint.record


def override(cluster, nodes):
    with cluster.store.locked("scale"):
        record = replace(cluster.record(), overrides={"p": {"nodes": nodes, "spec": 1}})
        cluster.store.save(record, cluster.store.applied())


class Team:
    def __init__(self, cloud, folder, patch):
        self.cloud, self.folder, self._patch = cloud, folder, patch
        self.url = process.ensure(cloud).url
        self.bucket = f"team-{next(_numbers)}"
        self.state = f"{'s3' if cloud == 'aws' else 'gs'}://{self.bucket}/lab"
        self.common = {"state": self.state}
        self.tofu_lock = "default.tfstate.tflock" if cloud == "aws" else "default.tflock"
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.headers["Authorization"] = "Bearer test"
        self._s3 = client("s3") if cloud == "aws" else None

    def be(self, person, **keys):
        """Move to this person's machine, and give the path of their copy of the spec."""
        (folder := self.folder / person).mkdir(exist_ok=True)
        self._patch.setenv("GPUYARD_HOME", str(folder / "home"))
        self._patch.setenv("LOGNAME", person)
        path = folder / "ours.yaml"
        path.write_text(json.dumps(spec(self.cloud, **self.common | keys)))
        return path

    def cluster(self, person, **keys):
        return Cluster(self.be(person, **keys))

    def objects(self):
        """By file name; all must lie under the cluster's own prefix."""
        if self._s3:
            listed = self._s3.list_objects_v2(Bucket=self.bucket).get("Contents", [])
            keys = [item["Key"] for item in listed]
        else:
            keys = [item["name"] for item in self._gcs("GET", "").json().get("items", [])]
        assert all(key.startswith("lab/ours/") for key in keys), keys
        return {key.removeprefix("lab/ours/"): self._read(key) for key in keys}

    def put(self, file, text):
        key = f"lab/ours/{file}"
        if self._s3:
            self._s3.put_object(Bucket=self.bucket, Key=key, Body=text.encode())
        else:
            self._gcs("POST", "", "upload/", data=text, params={"uploadType": "media", "name": key})

    def delete(self, file):
        if self._s3:
            self._s3.delete_object(Bucket=self.bucket, Key=f"lab/ours/{file}")
        else:
            self._gcs("DELETE", f"/{quote(f'lab/ours/{file}', safe='')}")

    def machines(self):
        if self._s3:
            return sorted(instance["InstanceId"] for instance in instances())
        everything = self._session.get(f"{self.url}/inventory").json()["resources"]
        return sorted(path for path in everything if "/instances/" in path)

    def _read(self, key):
        if self._s3:
            return self._s3.get_object(Bucket=self.bucket, Key=key)["Body"].read().decode()
        return self._gcs("GET", f"/{quote(key, safe='')}", params={"alt": "media"}).text

    def _gcs(self, verb, tail, head="", **parts):
        url = f"{self.url}/{head}storage/v1/b/{self.bucket}/o{tail}"
        answer = self._session.request(verb, url, **parts)
        assert answer.ok, answer.text
        return answer
