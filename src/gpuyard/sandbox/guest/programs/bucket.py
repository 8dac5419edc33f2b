"""A mock of mount-s3, gcsfuse and blobfuse2: a copy of the bucket in memory.

Polling keeps it in step. Every call to the bucket is made with the node's own identity.
"""

import argparse
import functools
import hashlib
import hmac
import json
import os
import subprocess
import sys
import syslog
import tempfile
import time
from pathlib import Path
from typing import Protocol
from urllib.error import HTTPError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener
from xml.etree import ElementTree

PROGRAM = Path(sys.argv[0]).name
POLL_SECONDS = 2
RUN = Path("/run/gpuyard-sandbox")
_OPENER = build_opener(ProxyHandler({}))


def send(verb: str, url: str, headers: dict[str, str], body: bytes | None = None) -> bytes:
    headers = {"Content-Type": "application/octet-stream", **headers}
    try:
        with _OPENER.open(Request(url, body, headers, method=verb), timeout=60) as answer:
            return bytes(answer.read())
    except HTTPError as error:
        raise OSError(f"{verb} {url}: {error.code} {error.read().decode()}") from None


class Bucket(Protocol):
    def versions(self, prefix: str) -> dict[str, str]:
        """By key, a text that changes when the object does."""

    def get(self, key: str) -> bytes: ...
    def put(self, key: str, data: bytes) -> None: ...
    def delete(self, key: str) -> None: ...


class S3:
    def __init__(self, name: str) -> None:
        self._url = f"{os.environ['AWS_ENDPOINT_URL']}/{name}"
        root = os.environ["AWS_EC2_METADATA_SERVICE_ENDPOINT"].rstrip("/") + "/latest"
        token = send("PUT", f"{root}/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})

        def metadata(path: str) -> str:
            headers = {"X-aws-ec2-metadata-token": token.decode()}
            return send("GET", f"{root}/meta-data/{path}", headers).decode()

        roles = "iam/security-credentials/"
        self._region = metadata("placement/region")
        self._role = json.loads(metadata(roles + metadata(roles)))

    def versions(self, prefix: str) -> dict[str, str]:
        found, query = {}, {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self._call("GET", "", query))
            for item in page.iterfind("{*}Contents"):
                found[item.findtext("{*}Key", "")] = item.findtext("{*}ETag", "")
            if not (more := page.findtext("{*}NextContinuationToken")):
                return found
            query["continuation-token"] = more

    def get(self, key: str) -> bytes:
        return self._call("GET", key, {})

    def put(self, key: str, data: bytes) -> None:
        self._call("PUT", key, {}, data)

    def delete(self, key: str) -> None:
        self._call("DELETE", key, {})

    def _call(self, verb: str, key: str, query: dict[str, str], body: bytes | None = None) -> bytes:
        """Signed with Signature Version 4."""
        url = urlsplit(f"{self._url}/{quote(key)}" if key else self._url)
        url = url._replace(query=urlencode(sorted(query.items()), quote_via=quote))
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), _sha(body or b"")
        headers = {
            "host": url.netloc,
            "x-amz-content-sha256": digest,
            "x-amz-date": now,
            "x-amz-security-token": self._role["Token"],
        }
        names, scope = ";".join(headers), f"{now[:8]}/{self._region}/s3/aws4_request"
        lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
        request = "\n".join([verb, url.path, url.query, lines, names, digest])
        signed = "\n".join(["AWS4-HMAC-SHA256", now, scope, _sha(request.encode())])
        secret = f"AWS4{self._role['SecretAccessKey']}".encode()
        signature = functools.reduce(_mac, [*scope.split("/"), signed], secret).hex()
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self._role['AccessKeyId']}/{scope}, "
            f"SignedHeaders={names}, Signature={signature}"
        )
        return send(verb, url.geturl(), headers, body)


def _sha(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _mac(key: bytes, text: str) -> bytes:
    return hmac.digest(key, text.encode(), "sha256")


class CloudStorage:
    def __init__(self, name: str, endpoint: str) -> None:
        self._objects = f"{endpoint}/storage/v1/b/{name}/o"
        self._uploads = f"{endpoint}/upload/storage/v1/b/{name}/o"
        root = f"http://{os.environ['GCE_METADATA_HOST']}/computeMetadata/v1/instance"
        token = send("GET", f"{root}/service-accounts/default/token", {"Metadata-Flavor": "Google"})
        self._headers = {"Authorization": f"Bearer {json.loads(token)['access_token']}"}

    def versions(self, prefix: str) -> dict[str, str]:
        found, query = {}, {"prefix": prefix}
        while True:
            page = json.loads(send("GET", f"{self._objects}?{urlencode(query)}", self._headers))
            found.update({item["name"]: item["generation"] for item in page.get("items", ())})
            if "nextPageToken" not in page:
                return found
            query["pageToken"] = page["nextPageToken"]

    def get(self, key: str) -> bytes:
        return send("GET", f"{self._objects}/{quote(key, safe='')}?alt=media", self._headers)

    def put(self, key: str, data: bytes) -> None:
        query = urlencode({"uploadType": "media", "name": key})
        send("POST", f"{self._uploads}?{query}", self._headers, data)

    def delete(self, key: str) -> None:
        send("DELETE", f"{self._objects}/{quote(key, safe='')}", self._headers)


class BlobContainer:
    def __init__(self, name: str) -> None:
        self._url = f"https://{os.environ['AZURE_STORAGE_ACCOUNT']}.blob.core.windows.net/{name}"
        query = {
            "api-version": "2018-02-01",
            "resource": "https://storage.azure.com",
            "client_id": os.environ["AZURE_STORAGE_IDENTITY_CLIENT_ID"],
        }
        root = f"{os.environ['AZURE_POD_IDENTITY_AUTHORITY_HOST']}/metadata/identity"
        token = send("GET", f"{root}/oauth2/token?{urlencode(query)}", {"Metadata": "true"})
        self._headers = {
            "Authorization": f"Bearer {json.loads(token)['access_token']}",
            "x-ms-version": "2023-11-03",
        }

    def versions(self, prefix: str) -> dict[str, str]:
        found, query = {}, {"restype": "container", "comp": "list", "prefix": prefix}
        while True:
            text = send("GET", f"{self._url}?{urlencode(query)}", self._headers)
            page = ElementTree.fromstring(text)
            for item in page.iterfind("Blobs/Blob"):
                found[item.findtext("Name", "")] = item.findtext("Properties/Etag", "")
            if not (more := page.findtext("NextMarker")):
                return found
            query["marker"] = more

    def get(self, key: str) -> bytes:
        return send("GET", f"{self._url}/{quote(key)}", self._headers)

    def put(self, key: str, data: bytes) -> None:
        headers = self._headers | {"x-ms-blob-type": "BlockBlob"}
        send("PUT", f"{self._url}/{quote(key)}", headers, data)

    def delete(self, key: str) -> None:
        send("DELETE", f"{self._url}/{quote(key)}", self._headers)


class Mirror:
    """A folder and the objects under a prefix. Where both have changed, the folder wins."""

    def __init__(self, bucket: Bucket, prefix: str, folder: Path, owner: tuple[int, int]) -> None:
        self._bucket, self._prefix, self._folder, self._owner = bucket, prefix, folder, owner
        self._versions: dict[str, str] = {}
        self._stamps: dict[str, tuple[int, int]] = {}

    def push(self) -> None:
        files = [path for path in self._folder.rglob("*") if path.is_file()]
        now = {str(p.relative_to(self._folder)): _stamp(p) for p in files if not p.is_symlink()}
        for name in self._stamps.keys() - now.keys():
            self._bucket.delete(self._prefix + name)
            del self._stamps[name]
            self._versions.pop(name, None)
        for name, stamp in now.items():
            if self._stamps.get(name) != stamp:
                self._bucket.put(self._prefix + name, (self._folder / name).read_bytes())
                self._stamps[name] = stamp
                self._versions.setdefault(name, "")

    def pull(self) -> None:
        listed = self._bucket.versions(self._prefix).items()
        now = {key.removeprefix(self._prefix): version for key, version in listed}
        # As in Mountpoint, a folder hides an object of the same name.
        for folder in {str(parent) for name in now for parent in Path(name).parents}:
            now.pop(folder, None)
        for name in self._versions.keys() - now.keys():
            if self._untouched(name):
                (self._folder / name).unlink()
                del self._stamps[name]
            del self._versions[name]
        for name, version in now.items():
            # Like the real ones, it hides keys that no path can stand for.
            if self._versions.get(name) != version and {"", ".", ".."}.isdisjoint(name.split("/")):
                data = self._bucket.get(self._prefix + name)
                if self._untouched(name):
                    self._write(name, data)
                    self._versions[name] = version

    def _untouched(self, name: str) -> bool:
        path = self._folder / name
        return self._stamps.get(name) == (_stamp(path) if path.exists() else None)

    def _write(self, name: str, data: bytes) -> None:
        path = self._folder / name
        if path.exists() and path.read_bytes() == data:
            return  # it came from here, and a program may still be writing it
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        for made in (Path(name), *Path(name).parents):
            os.chown(self._folder / made, *self._owner)
        self._stamps[name] = _stamp(path)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    if PROGRAM == "blobfuse2":
        parser.add_argument("command", choices=["mount"])
        parser.add_argument("--container-name", dest="bucket", required=True)
        parser.add_argument("--tmp-path", help="accepted, and has no effect")
    else:
        parser.add_argument("bucket")
    parser.add_argument("path", type=Path)
    parser.add_argument("-o", action="append", dest="flags", default=[])
    parser.add_argument("--read-only", action="append_const", dest="flags", const="ro")
    parser.add_argument("--prefix", "--only-dir", "--subdirectory", default="")
    parser.add_argument("--uid", type=int, default=os.getuid())
    parser.add_argument("--gid", type=int, default=os.getgid())
    for flag in ("allow-other", "allow-delete", "allow-overwrite", "implicit-dirs"):
        parser.add_argument(f"--{flag}", action="store_true", help="accepted, and has no effect")
    options = parser.parse_args()
    for flag in ",".join(options.flags).split(","):
        name, _, number = flag.partition("=")
        if name in ("uid", "gid"):
            setattr(options, name, int(number))
    return options


def mount(options: argparse.Namespace) -> Mirror:
    bucket: Bucket
    if PROGRAM == "gcsfuse":
        bucket = CloudStorage(options.bucket, "https://storage.googleapis.com")
    elif PROGRAM == "blobfuse2":
        bucket = BlobContainer(options.bucket)
    else:
        bucket = S3(options.bucket)
    prefix = options.prefix.rstrip("/") + "/" if options.prefix else ""
    bucket.versions(prefix)  # a node that may not list it mounts nothing
    RUN.mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=RUN))
    owner = f"mode=755,uid={options.uid},gid={options.gid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", owner, options.bucket, folder], check=True)
    mirror = Mirror(bucket, prefix, folder, (options.uid, options.gid))
    mirror.pull()
    mode = "ro" if "ro" in ",".join(options.flags).split(",") else "rw"
    subprocess.run(["mount", "--bind", "-o", mode, folder, options.path], check=True)
    with (RUN / "mounts").open("a") as mounts:
        print("fuse", options.path.resolve(), file=mounts)
    return mirror


def main() -> None:
    options = parse()
    try:
        mirror = mount(options)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"could not mount the bucket {options.bucket}: {error}")
    if os.fork():
        return
    os.setsid()
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    while options.path.is_mount():
        time.sleep(POLL_SECONDS)
        for step in (mirror.push, mirror.pull):
            try:
                step()
            except OSError as error:
                syslog.syslog(str(error))


if __name__ == "__main__":
    main()
