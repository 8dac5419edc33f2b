"""The blob data plane: block blobs, with their ETags, metadata and leases."""

from base64 import b64encode
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import md5
from xml.etree import ElementTree

from werkzeug.http import http_date
from werkzeug.wrappers import Request, Response

from gpuyard.planning.blueprint import ID_TAG
from gpuyard.sandbox.azure import owned, resources
from gpuyard.sandbox.azure.api import DataCall, Json, Refusal, guid, not_emulated, serves
from gpuyard.sandbox.azure.roles import BLOBS, CONTAINERS
from gpuyard.sandbox.conditions import CONDITIONS

_META = "x-ms-meta-"
_IN_OWN_WORDS = {
    "AuthorizationFailed": (
        "AuthorizationPermissionMismatch",
        "This request is not authorized to perform this operation using this permission.",
        403,
    ),
    "TooManyRequests": ("ServerBusy", "The server is busy.", 503),
}


@dataclass
class Blob:
    data: bytes = b""
    content_type: str = ""
    md5: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    etag: str = ""
    changed: datetime | None = None
    lease_id: str | None = None
    lease_seconds: int = -1
    lease_end: datetime | None = None

    @property
    def lease(self) -> str | None:
        return None if self.lease_end and self.lease_end <= CONDITIONS.now() else self.lease_id

    def stamps(self) -> dict[str, str]:
        return {"ETag": self.etag, "Last-Modified": http_date(self.changed)}


@serves("blob", "blob.core.windows.net", "https://storage.azure.com")
def answer(call: DataCall) -> Response:
    container, _, name = call.path[1:].partition("/")
    account = owned.find(call.store, owned.ACCOUNTS, call.name)
    id = f"{(account or {}).get('id', call.name)}/blobServices/default/containers/{container}"
    try:
        keyed = call.request.headers.get("Authorization", "").startswith("SharedKey")
        if keyed and account and account["properties"].get("allowSharedKeyAccess") is False:
            message = "Key based authentication is not permitted on this storage account."
            raise Refusal("KeyBasedAuthenticationNotPermitted", message, 403)
        response = _on_blob(call, id, name) if name else _on_container(call, id, container)
    except Refusal as refusal:
        own = refusal.code, refusal.message, refusal.status
        code, message, status = _IN_OWN_WORDS.get(refusal.code, own)
        response = _xml(_element("Error", {"Code": code, "Message": message}), status)
        response.headers["x-ms-error-code"] = code
    response.headers["x-ms-version"] = call.request.headers.get("x-ms-version", "2023-11-03")
    return response


def _container(call: DataCall, id: str) -> Json:
    """One in the user's own account is made when a node first uses it."""
    account = owned.find(call.store, owned.ACCOUNTS, call.name)
    users = account and ID_TAG not in account.get("tags", {})
    if not call.store.get(id) and call.from_node and users:
        resources.put(call.store, id, {})
    if not (found := call.store.get(id)):
        raise Refusal("ContainerNotFound", "The specified container does not exist.", 404)
    return found


def _on_container(call: DataCall, id: str, name: str) -> Response:
    query = call.request.args
    if not name or query.get("restype") != "container":
        raise not_emulated("calls on a storage account's own URL")
    match call.request.method, query.get("comp"):
        case "GET", "list":
            call.permit(f"{BLOBS}/read", id, operation="Blob.List", prefix=query.get("prefix", ""))
            return _listing(call.request, _container(call, id))
        case "GET" | "HEAD", None:
            call.permit(f"{CONTAINERS}/read", id, data=False)
            _container(call, id)
            return Response()
        case "PUT", None:
            call.permit(f"{CONTAINERS}/write", id, data=False)
            if call.store.get(id):
                message = "The specified container already exists."
                raise Refusal("ContainerAlreadyExists", message, 409)
            account = owned.named(call.store, owned.ACCOUNTS, call.name)
            resources.put(call.store, f"{account['id']}/blobServices/default/containers/{name}", {})
            return Response(status=201)
        case "DELETE", None:
            call.permit(f"{CONTAINERS}/delete", id, data=False)
            call.store.drop(_container(call, id)["id"])
            return Response(status=202)
    raise not_emulated(f"{call.request.method} {query.get('comp')} on a container")


def _listing(request: Request, container: Json) -> Response:
    prefix, delimiter = request.args.get("prefix", ""), request.args.get("delimiter")
    found: dict[str, Blob | None] = {}
    for name, blob in sorted(container["_blobs"].items()):
        if name.startswith(prefix):
            folder, mark, _ = name[len(prefix) :].partition(delimiter) if delimiter else ("",) * 3
            found[prefix + folder + mark if mark else name] = None if mark else blob
    names = [name for name in found if name >= request.args.get("marker", "")]
    most = request.args.get("maxresults", 5000, int)
    root = _element("EnumerationResults", {"Prefix": prefix, "Blobs": ""})
    root.attrib.update(ServiceEndpoint=request.host_url, ContainerName=container["name"])
    for name in names[:most]:
        if (blob := found[name]) is None:
            root[-1].append(_element("BlobPrefix", {"Name": name}))
            continue
        properties = {
            "Last-Modified": http_date(blob.changed),
            "Etag": blob.etag.strip('"'),
            "Content-Length": str(len(blob.data)),
            "BlobType": "BlockBlob",
            "LeaseStatus": "locked" if blob.lease else "unlocked",
        }
        root[-1].append(_element("Blob", {"Name": name, "Properties": properties}))
    ElementTree.SubElement(root, "NextMarker").text = next(iter(names[most:]), "")
    return _xml(root)


def _on_blob(call: DataCall, id: str, name: str) -> Response:
    request = call.request
    verb = {"GET": "read", "HEAD": "read", "DELETE": "delete"}.get(request.method, "write")
    call.permit(f"{BLOBS}/{verb}", id, path=name)
    container, part = _container(call, id), request.args.get("comp")
    blobs: dict[str, Blob] = container["_blobs"]
    if (request.method, part) == ("PUT", "block"):
        container["_blocks"][name, request.args["blockid"]] = request.get_data()
        return Response(status=201)
    uploads = request.method == "PUT" and part in (None, "blocklist")
    if name not in blobs and not uploads:
        raise Refusal("BlobNotFound", "The specified blob does not exist.", 404)
    blob = blobs.get(name) or Blob()
    _check_conditions(request, blob, uploads)
    if part == "lease":
        return _lease(request, blob)
    _check_lease(request, blob, writes=verb != "read")
    if verb == "read":
        return _download(request, blob)
    if verb == "delete":
        del blobs[name]
        return Response(status=202)
    if uploads:
        blob.data = _joined(container, name, request) if part else _whole(request)
    elif part not in ("metadata", "properties"):
        raise not_emulated(f"{part} on a blob")
    if part != "metadata":
        blob.content_type = request.headers.get("x-ms-blob-content-type", "")
        # Only a whole upload computes it. Setting the properties clears what is not given.
        computed = (
            "" if part else b64encode(md5(blob.data, usedforsecurity=False).digest()).decode()
        )
        blob.md5 = request.headers.get("x-ms-blob-content-md5") or computed
    if part != "properties":
        given = ((key.lower(), value) for key, value in request.headers.items())
        blob.metadata = {key: value for key, value in given if key.startswith(_META)}
    blob.etag, blob.changed = f'"0x8DE{next(call.store.serial):012X}"', CONDITIONS.now()
    blobs[name] = blob
    return Response(status=201 if uploads else 200, headers=blob.stamps())


def _whole(request: Request) -> bytes:
    if not (type := request.headers.get("x-ms-blob-type")):
        message = "An HTTP header that's mandatory for this request is not specified."
        raise Refusal("MissingRequiredHeader", f"{message} x-ms-blob-type")
    if type != "BlockBlob":
        raise not_emulated(f"a {type}")
    return request.get_data()


def _joined(container: Json, name: str, request: Request) -> bytes:
    try:
        ids = [one.text for one in ElementTree.fromstring(request.get_data())]
        data = b"".join(container["_blocks"][name, id] for id in ids)
    except (ElementTree.ParseError, KeyError):
        raise Refusal("InvalidBlockList", "The specified block list is invalid.") from None
    container["_blocks"] = {key: one for key, one in container["_blocks"].items() if key[0] != name}
    return data


def _check_conditions(request: Request, blob: Blob, uploads: bool) -> None:
    def matches(header: str) -> bool:
        return bool(blob.etag) and request.headers[header].strip('"') in ("*", blob.etag.strip('"'))

    message = "The condition specified using HTTP conditional header(s) is not met."
    if "If-Match" in request.headers and not matches("If-Match"):
        raise Refusal("ConditionNotMet", message, 412)
    if "If-None-Match" in request.headers and matches("If-None-Match"):
        if uploads and request.headers["If-None-Match"] == "*":
            raise Refusal("BlobAlreadyExists", "The specified blob already exists.", 409)
        raise Refusal("ConditionNotMet", message, 304 if request.method in ("GET", "HEAD") else 412)


def _check_lease(request: Request, blob: Blob, writes: bool) -> None:
    given = request.headers.get("x-ms-lease-id")
    if given and not blob.lease:
        message = "There is currently no lease on the blob."
        raise Refusal("LeaseNotPresentWithBlobOperation", message, 412)
    if given and given != blob.lease:
        message = "The lease ID specified did not match the lease ID for the blob."
        raise Refusal("LeaseIdMismatchWithBlobOperation", message, 412)
    if writes and blob.lease and not given:
        message = "There is currently a lease on the blob and no lease ID was specified."
        raise Refusal("LeaseIdMissing", message, 412)


def _lease(request: Request, blob: Blob) -> Response:
    """A broken lease ends at once."""
    action, headers = request.headers.get("x-ms-lease-action"), blob.stamps()
    proposed = request.headers.get("x-ms-proposed-lease-id")
    if action == "acquire":
        if blob.lease not in (None, proposed):
            raise Refusal("LeaseAlreadyPresent", "There is already a lease present.", 409)
        seconds = request.headers.get("x-ms-lease-duration", 0, int)
        if seconds != -1 and not 15 <= seconds <= 60:
            raise Refusal("InvalidHeaderValue", "A lease lasts -1, or from 15 to 60 seconds.")
        blob.lease_id, blob.lease_seconds = proposed or guid(), seconds
    elif not blob.lease_id:
        message = "There is currently no lease on the blob."
        raise Refusal("LeaseNotPresentWithLeaseOperation", message, 409)
    elif action != "break" and request.headers.get("x-ms-lease-id") != blob.lease_id:
        message = "The lease ID specified did not match the lease ID for the blob."
        raise Refusal("LeaseIdMismatchWithLeaseOperation", message, 409)
    elif action in ("release", "break"):
        blob.lease_id = None
        return Response(
            status=202 if action == "break" else 200, headers=headers | {"x-ms-lease-time": "0"}
        )
    elif action != "renew":
        raise not_emulated(f"the lease action {action}")
    timed = blob.lease_seconds > 0
    blob.lease_end = CONDITIONS.now() + timedelta(seconds=blob.lease_seconds) if timed else None
    headers["x-ms-lease-id"] = blob.lease_id
    return Response(status=201 if action == "acquire" else 200, headers=headers)


def _download(request: Request, blob: Blob) -> Response:
    headers = blob.stamps() | blob.metadata
    headers["x-ms-blob-type"], headers["x-ms-access-tier"] = "BlockBlob", "Hot"
    headers["x-ms-lease-status"] = "locked" if blob.lease else "unlocked"
    headers["x-ms-lease-state"] = "leased" if blob.lease else "available"
    headers["Content-Type"] = blob.content_type or "application/octet-stream"
    wanted = request.headers.get("x-ms-range") or request.headers.get("Range")
    if not wanted:
        return Response(
            blob.data, headers=headers | ({"Content-MD5": blob.md5} if blob.md5 else {})
        )
    first, _, final = wanted.removeprefix("bytes=").partition("-")
    if not (first + final).isdecimal() or not first or int(first) >= len(blob.data):
        message = "The range specified is invalid for the current size of the resource."
        raise Refusal("InvalidRange", message, 416)
    piece = blob.data[int(first) : int(final) + 1 if final else None]
    headers["Content-Range"] = f"bytes {first}-{int(first) + len(piece) - 1}/{len(blob.data)}"
    return Response(piece, 206, headers)


def _element(name: str, content: Json | str) -> ElementTree.Element:
    element = ElementTree.Element(name)
    if isinstance(content, str):
        element.text = content
    else:
        element.extend([_element(*item) for item in content.items()])
    return element


def _xml(root: ElementTree.Element, status: int = 200) -> Response:
    text = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return Response(text, status, content_type="application/xml")
