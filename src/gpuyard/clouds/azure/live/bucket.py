"""A blob container that holds a team's state, or what a cluster's agents report."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from azure.core import MatchConditions
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.exceptions import AzureError, HttpResponseError
from azure.storage.blob import BlobClient, BlobLeaseClient, BlobServiceClient, ContainerClient

from gpuyard import log
from gpuyard.clouds.azure.live.inventory import ACCOUNT, Inventory
from gpuyard.clouds.azure.live.rest import Client
from gpuyard.clouds.azure.plan import agent
from gpuyard.errors import CloudError, Denied
from gpuyard.provider.bucket import STATE_FILE, Bucket, Changed, Stored

_LEASE = ".lease"
_HOLDER = "terraformlockid"
_SANDBOX_GROUP = "gpuyard-state"
_PERMISSIONS = (
    "it takes the role Storage Blob Data Contributor on the container, even for an Owner; "
    "the account's firewall must also admit this machine"
)


class BlobBucket(Bucket):
    """`name` is ACCOUNT/CONTAINER, or else ACCOUNT, and then each key begins with its container."""

    state_lock = STATE_FILE + _LEASE
    """OpenTofu locks with a lease on the state, which is shown here as an object beside it."""

    def __init__(self, name: str, client: Client) -> None:
        self._name, self._client = name, client
        self._account = name.partition("/")[0]
        self._containers: dict[str, ContainerClient] = {}
        self._creates = False

    def get(self, key: str) -> Stored | None:
        with self._calling("read", key), _unless_missing():
            if key.endswith(self.state_lock):
                return self._lease(key)
            download = self._blob(key).download_blob()
            return Stored(download.readall(), download.properties.etag)
        return None

    def put(self, key: str, data: bytes, tag: str | None) -> str:
        with self._calling("write", key):
            condition = {"overwrite": True, **_if_match(tag)} if tag else {}
            return str(self._blob(key).upload_blob(data, **condition)["etag"])

    def delete(self, key: str, tag: str) -> None:
        with self._calling("delete", key), _unless_missing():
            if not key.endswith(self.state_lock):
                self._blob(key).delete_blob(delete_snapshots="include", **_if_match(tag))
            elif self._lease(key):
                lease = BlobLeaseClient(self._blob(key.removesuffix(_LEASE)))
                lease.break_lease(lease_break_period=0, **_if_match(tag))

    def keys(self, prefix: str) -> list[str]:
        with self._calling("list", prefix):
            container, start = self._located(prefix)
            names = container.list_blob_names(name_starts_with=start)
            return [prefix + name.removeprefix(start) for name in names]

    def backend(self, folder: str) -> dict[str, Any]:
        account, container, key = f"{self._name}/{folder}/{STATE_FILE}".split("/", 2)
        settings = {"storage_account_name": account, "container_name": container, "key": key}
        return {"azurerm": {**settings, "use_azuread_auth": True}}

    def create(self) -> None:
        """A container is made when a key first names it."""
        client, self._creates = self._client, True
        group = f"{client.subscription}/resourceGroups/{_SANDBOX_GROUP}"
        path = f"{group}/providers/Microsoft.Storage/storageAccounts/{self._account}"
        account = {"location": client.region, "kind": "StorageV2", "sku": {"name": "Standard_LRS"}}
        with log.ignoring(CloudError, why="it exists, or its first use reports the fault"):
            if not client.find(group):
                client.call("PUT", group, {"location": client.region})
            if not client.find(path):
                client.finish("PUT", path, account)

    def _lease(self, key: str) -> Stored | None:
        state = self._blob(key.removesuffix(_LEASE)).get_blob_properties()
        if state.lease.status != "locked":
            return None
        # OpenTofu names itself only after it has the lease.
        holders = (text for name, text in state.metadata.items() if name.lower() == _HOLDER)
        return Stored(base64.b64decode(next(holders, "")), state.etag)

    def _blob(self, key: str) -> BlobClient:
        container, name = self._located(key)
        return container.get_blob_client(name)

    def _located(self, key: str) -> tuple[ContainerClient, str]:
        _, container, name = f"{self._name}/{key}".split("/", 2)
        if container not in self._containers:
            found = self._containers[container] = self._service().get_container_client(container)
            if self._creates:
                with log.ignoring(HttpResponseError, why="it exists, or its use will fail"):
                    found.create_container()
        return self._containers[container], name

    def _service(self) -> BlobServiceClient:
        client = self._client
        options: dict[str, Any] = {"transport": client.transport(), "retry_total": 3}
        # The library's first pause is 15 seconds.
        options |= {"initial_backoff": 0.5, "increment_base": 2, "random_jitter_range": 0}
        url = f"https://{self._account}.blob.core.windows.net"
        if client.emulator:
            url = f"{client.emulator}/blob/{self._account}"
        if key := self._own_key():
            return BlobServiceClient(url, AzureNamedKeyCredential(self._account, key), **options)
        if client.emulator:  # the library gives a token only to HTTPS
            headers = {"Authorization": f"Bearer {client.token()}"}
            return BlobServiceClient(url, headers=headers, **options)
        return BlobServiceClient(url, client.login, **options)

    def _own_key(self) -> str | None:
        """Of the agents' account. Even an Owner has no role for blobs, but may read its keys."""
        cluster_id = self._account.removeprefix("gy").removesuffix(agent.LABEL)
        if self._name != agent.bucket_name(cluster_id):
            return None
        with log.ignoring(Denied, why="the credentials may have a role for its blobs"):
            for one in Inventory(self._client, cluster_id).items(ACCOUNT):
                if one["name"] == self._account:
                    keys = self._client.call("POST", f"{one['id']}/listKeys")["keys"]
                    return str(keys[0]["value"])
        return None

    @contextmanager
    def _calling(self, verb: str, key: str) -> Iterator[None]:
        url = f"az://{self._name}/{key}"
        container = "/".join(url.split("/")[:4])
        try:
            yield
        except HttpResponseError as error:
            code, reason = _code(error), error.message.partition("\n")[0]
            if code in ("ConditionNotMet", "BlobAlreadyExists", "BlobNotFound"):
                raise Changed(f"someone else changed {url}") from error
            if error.status_code == 404:
                hint = "correct `state`, or create it with `az storage container create`"
                raise CloudError(f"there is no container {container}", hint) from error
            if error.status_code in (401, 403):
                message = f"these credentials may not {verb} {url}. {reason}"
                raise CloudError(message, _PERMISSIONS) from error
            raise CloudError(f"could not {verb} {url}: {reason} ({code})") from error
        except AzureError as error:
            hint = f"is there a storage account {self._account}? Its name is part of the host's"
            raise CloudError(f"could not reach {container}: {error}", hint) from error


def _if_match(tag: str) -> dict[str, Any]:
    return {"etag": tag, "match_condition": MatchConditions.IfNotModified}


def _code(error: HttpResponseError) -> str:
    code = getattr(error, "error_code", None)
    return str(getattr(code, "value", code))


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except HttpResponseError as error:
        if _code(error) != "BlobNotFound":
            raise
