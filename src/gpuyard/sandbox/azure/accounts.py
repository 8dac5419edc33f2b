"""Storage accounts and their blob containers, as Resource Manager has them."""

import re
from base64 import b64encode

from gpuyard.sandbox.azure import owned, roles
from gpuyard.sandbox.azure.api import (
    Call,
    Json,
    Kind,
    Refusal,
    Store,
    handles,
    not_found,
    parent_of,
    same,
    timestamp,
)

KEY = b64encode(b"sandbox".ljust(64)).decode()


class Accounts(Kind):
    type = owned.ACCOUNTS
    model = "storage.StorageAccountCreateParameters"
    patch_model = "storage.StorageAccountUpdateParameters"
    slow, created = False, 200

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        name, properties = new["name"], new["properties"]
        if not re.fullmatch(r"[a-z0-9]{3,24}", name):
            message = f"{name} is not 3 to 24 numbers and lower-case letters."
            raise Refusal("AccountNameInvalid", message)
        if (other := owned.find(store, self.type, name)) and not same(other["id"], new["id"]):
            if "_owned" not in other or len(store.inside(other["id"])) > 1:
                message = f"The storage account named {name} is already taken."
                raise Refusal("StorageAccountAlreadyTaken", message, 409)
            store.drop(other["id"])  # it was only asked after
        if new.get("kind") == "FileStorage" and not new["sku"]["name"].startswith("Premium"):
            message = "Values for request parameters are invalid: kind, sku."
            raise Refusal("InvalidValuesForRequestParameters", message)
        for rule in properties.get("networkAcls", {}).get("virtualNetworkRules", ()):
            endpoints = store[rule["id"]]["properties"].get("serviceEndpoints", ())
            if not any(one["service"].startswith("Microsoft.Storage") for one in endpoints):
                message = f"Subnet {rule['id']} has no service endpoint for Microsoft.Storage."
                raise Refusal("NetworkAclsValidationFailure", message)
        properties.setdefault("creationTime", timestamp())

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        sku = shown.setdefault("sku", {"name": "Standard_LRS"})
        sku["tier"] = sku["name"].partition("_")[0]
        files_only = shown.setdefault("kind", "StorageV2") == "FileStorage"
        services = ("file",) if files_only else ("blob", "dfs", "file", "queue", "table", "web")
        endpoints = {one: f"https://{shown['name']}.{one}.core.windows.net/" for one in services}
        shown["properties"].update(primaryEndpoints=endpoints, primaryLocation=shown["location"])


@handles("POST", f"{Accounts.type}/listKeys")
def list_keys(call: Call) -> Json:
    if not call.store.get(call.id):
        raise not_found(call.id)
    return {"keys": [{"keyName": f"key{n}", "value": KEY, "permissions": "FULL"} for n in (1, 2)]}


@handles("GET", f"{Accounts.type}/blobServices")
@handles("PUT", f"{Accounts.type}/blobServices", model="storage.BlobServiceProperties")
def blob_service(call: Call) -> Json:
    settings = call.store[parent_of(call.path)].setdefault("_blob_service", {})
    settings.update(call.body.get("properties", {}))
    return {"id": call.path, "name": "default", "properties": settings}


class Containers(Kind):
    type = roles.CONTAINERS
    model = "storage.BlobContainer"
    slow = False

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        if not re.fullmatch(r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*", new["name"]):
            message = "The specified resource name contains invalid characters."
            raise Refusal("InvalidResourceName", message)
        account = store[parent_of(parent_of(new["id"]))]
        if account.get("kind") == "FileStorage":
            raise Refusal("FeatureNotSupportedForAccount", "Blob is not supported for the account.")
        if "_owned" in account:
            new["_owned"] = True
        del new["properties"]["provisioningState"]
        new["properties"].setdefault("publicAccess", "None")
        new.setdefault("_blobs", {})
        new.setdefault("_blocks", {})
