"""FSx for Lustre: states, mount names, growth, and links to S3."""

import json
import secrets
from typing import Any

from moto.core.exceptions import JsonRESTError
from moto.fsx.models import FileSystem, FSxBackend
from moto.fsx.responses import FSxResponse

from gpuyard.sandbox.aws.patch import Method, action, around, table

_REPOSITORY_KEYS = ("ImportPath", "ExportPath", "AutoImportPolicy", "ImportedFileChunkSize")


@around(FSxBackend, "create_file_system")
def _create(original: Method, backend: Any, **request: Any) -> Any:
    lustre = request["lustre_configuration"] or {}
    if lustre.get("DeploymentType") == "PERSISTENT_2" and "ImportPath" in lustre:
        raise JsonRESTError("BadRequest", "PERSISTENT_2 takes no ImportPath.")
    system = original(backend, **request)
    system.version = request["file_system_type_version"]
    return system


@around(FileSystem, "to_dict")
def _describe(original: Method, system: Any) -> dict[str, Any]:
    described = {**original(system), "Lifecycle": "AVAILABLE", "OwnerId": system.backend.account_id}
    if system.file_system_type == "LUSTRE":
        lustre = {**(system.lustre_configuration or {}), "MountName": system.file_system_id[-8:]}
        if repository := {key: lustre.pop(key) for key in _REPOSITORY_KEYS if key in lustre}:
            defaults = {"Lifecycle": "AVAILABLE", "ImportedFileChunkSize": 1024}
            lustre["DataRepositoryConfiguration"] = defaults | repository
        described |= {
            "LustreConfiguration": lustre,
            "FileSystemTypeVersion": system.version or "2.10",
        }
    return described


def _system(call: Any, id: str) -> Any:
    if id not in call.fsx_backend.file_systems:
        raise JsonRESTError("FileSystemNotFound", f"File system {id} does not exist.")
    return call.fsx_backend.file_systems[id]


@action(FSxResponse)
def update_file_system(call: Any) -> str:
    request = json.loads(call.body)
    system = _system(call, request["FileSystemId"])
    system.storage_capacity = request.get("StorageCapacity", system.storage_capacity)
    system.lustre_configuration |= request.get("LustreConfiguration", {})
    return json.dumps({"FileSystem": system.to_dict()})


@action(FSxResponse)
def create_data_repository_association(call: Any) -> str:
    request = json.loads(call.body)
    system, id = _system(call, request["FileSystemId"]), f"dra-{secrets.token_hex(9)[:17]}"
    if "ImportPath" in system.lustre_configuration:
        raise JsonRESTError("BadRequest", "A file system with an ImportPath takes no association.")
    arn = f"{system.resource_arn.replace(':file-system/', ':association/')}/{id}"
    call.fsx_backend.tagger.tag_resource(arn, request.get("Tags", []))
    link = {"ImportedFileChunkSize": 1024, **request, "AssociationId": id, "ResourceARN": arn}
    table(call.fsx_backend, "links")[id] = link | {"Lifecycle": "AVAILABLE"}
    return json.dumps({"Association": link | {"Lifecycle": "CREATING"}})


@action(FSxResponse)
def describe_data_repository_associations(call: Any) -> str:
    backend, asked = call.fsx_backend, json.loads(call.body).get("AssociationIds")
    links = [
        link | {"Tags": backend.list_tags_for_resource(link["ResourceARN"])}
        for id, link in table(backend, "links").items()
        if (not asked or id in asked) and link["FileSystemId"] in backend.file_systems
    ]
    return json.dumps({"Associations": links})


@action(FSxResponse)
def delete_data_repository_association(call: Any) -> str:
    id = json.loads(call.body)["AssociationId"]
    if not table(call.fsx_backend, "links").pop(id, None):
        raise JsonRESTError("DataRepositoryAssociationNotFound", f"{id} does not exist.")
    return json.dumps({"AssociationId": id, "Lifecycle": "DELETING"})
