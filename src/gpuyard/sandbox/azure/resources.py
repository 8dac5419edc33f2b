"""What Resource Manager does alike for every kind: parents, references, children and lists."""

import copy
import re
from typing import Any

from gpuyard.sandbox.azure import owned
from gpuyard.sandbox.azure.api import (
    GROUPS,
    Call,
    Failure,
    Json,
    Kind,
    Refusal,
    Store,
    group_of,
    kind_of,
    last,
    parent_of,
    references,
    same,
    split,
    within,
)

MOST_TAGS = 50


def view(store: Store, resource: Json, call: Call | None = None) -> Json:
    shown: Json = _without_hidden(resource)
    if kind := kind_of(resource["id"]):
        for name in kind.inline:
            children = store.under(f"{resource['id']}/{name}")
            shown["properties"][name] = [view(store, child) for child in children]
        kind.show(store, shown, call)
    return shown


def _without_hidden(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_hidden(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: copy.copy(item) if name == "tags" else _without_hidden(item)
        for name, item in value.items()
        if not name.startswith("_")
    }


def listing(call: Call, kind: Kind) -> list[Json]:
    """One of a subscription spans its groups."""
    scope = call.id if _is_child(kind) else split(call.path)[0] or call.id
    if _is_child(kind):
        require_parent(call.store, f"{call.path}/-")
    found = (one for one in call.store.of(kind.type) if within(one["id"], scope))
    return [view(call.store, one, call) for one in found]


def is_tracked(resource: Json) -> bool:
    """Whether it lies directly in a group, with a location and tags."""
    extension = resource["type"].startswith("Microsoft.Authorization/")
    return resource["id"].count("/") == 8 and not extension


def _is_child(kind: Kind) -> bool:
    return kind.type.count("/") > 1 and kind.type != GROUPS


def require_parent(store: Store, id: str) -> Json | None:
    """The nearest that is a resource: a container's `blobServices/default` may be none."""
    while split(id)[1].count("/") > 1 and split(id)[0]:
        id = parent_of(id)
        if kind_of(id) and last(id) != "default":
            if parent := store.get(id):
                return parent
            message = f"The parent resource '{id}' could not be found."
            raise Refusal("ParentResourceNotFound", message, 404)
    return None


def put(store: Store, id: str, body: Json) -> Json:
    """Create or replace it. After a `Failure` it exists, and says that it has failed."""
    kind, old = kind_of(id), store.get(id)
    assert kind
    parent = require_parent(store, id)
    if old:
        id = old["id"]
    elif owner := parent or (kind.type != GROUPS and store.get(group_of(id))):
        id = owner["id"] + id[len(owner["id"]) :]
    hidden = {name: value for name, value in (old or {}).items() if name.startswith("_")}
    new: Json = hidden | _without_nulls(body) | {"id": id, "name": last(id), "type": kind.type}
    properties = new.setdefault("properties", {})
    properties["provisioningState"] = "Succeeded"
    if is_tracked(new) or kind.type == GROUPS:
        _check_envelope(new, old)
    children = {name: properties.pop(name) for name in kind.inline if name in properties}
    for name in kind.parts:
        for part in properties.setdefault(name, []):
            part["id"] = f"{id}/{name}/{part['name']}"
            part.setdefault("properties", {})["provisioningState"] = "Succeeded"
        _check_dropped(store, properties[name], old["properties"].get(name, []) if old else [])
    if kind.refers:
        _check_references(store, new)
    kind.write(store, new, old)
    store.resources[id.lower()] = new
    for name, listed in children.items():
        _replace_children(store, f"{id}/{name}", listed)
    try:
        kind.settle(store, new, old)
    except Failure:
        properties["provisioningState"] = "Failed"
        raise
    return new


def patch(store: Store, id: str, body: Json) -> Json:
    return put(store, id, _merged(_without_hidden(store[id]), body))


def _merged(old: Json, change: Json) -> Json:
    for name, value in change.items():
        nested = isinstance(value, dict) and isinstance(old.get(name), dict) and name != "tags"
        old[name] = _merged(old[name], value) if nested else value
    return old


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def delete(store: Store, id: str) -> None:
    resource, kind = store[id], kind_of(id)
    assert kind
    for inner in store.inside(id):
        if (held := kind_of(inner["id"])) and held.in_use:
            for user in store.users(inner["id"]):
                if not within(user["id"], id):
                    message = f"{inner['id']} is in use by {user['id']} and cannot be deleted."
                    raise Refusal(held.in_use, message)
    kind.delete(store, resource)
    store.drop(id)


def _check_envelope(new: Json, old: Json | None) -> None:
    if not new.get("location"):
        raise Refusal("LocationRequired", "The location property is required for this definition.")
    new["location"] = new["location"].replace(" ", "").lower()
    if old and old["location"] != new["location"]:
        code = (
            "InvalidResourceGroupLocation" if new["type"] == GROUPS else "InvalidResourceLocation"
        )
        message = f"The resource '{new['name']}' already exists in location '{old['location']}'."
        raise Refusal(code, message, 409)
    tags = new.get("tags", {})
    if len(tags) > MOST_TAGS:
        raise Refusal("InvalidTag", f"Too many tags: the most is {MOST_TAGS}.")
    for name, value in tags.items():
        if re.search(r"[<>%&\\?/]", name):
            message = f"The tag name '{name}' has reserved characters '<,>,%,&,\\,?,/'."
            raise Refusal("InvalidTagNameCharacters", message)
        if len(value) > 256:
            message = f"The value of the tag '{name}' is longer than 256 characters."
            raise Refusal("InvalidTagValueLength", message)


def _check_references(store: Store, new: Json) -> None:
    own = "/".join(new["id"].split("/")[:9])
    for id in references(new):
        if within(id, own) or owned.may_exist(store, id):
            continue
        target = store.get(id) or _part(store, id)
        top = store.get("/".join(id.split("/")[:9])) or {}
        regional = split(id)[1].lower().startswith(("microsoft.network/", "microsoft.compute/"))
        elsewhere = (
            regional and "location" in new and not same(top.get("location"), new["location"])
        )
        if target is None or elsewhere:
            raise Refusal(
                "InvalidResourceReference",
                f"Resource {id} referenced by resource {new['id']} was not found. Please make sure "
                "that the referenced resource exists, and that both are in the same region.",
            )


def _part(store: Store, id: str) -> Json | None:
    owner, kind = store.get(parent_of(id)), kind_of(parent_of(id))
    parts = (
        (one for name in kind.parts for one in owner["properties"][name]) if owner and kind else ()
    )
    return next((one for one in parts if same(one["id"], id)), None)


def _check_dropped(store: Store, parts: list[Json], before: list[Json]) -> None:
    for id in {one["id"].lower() for one in before} - {one["id"].lower() for one in parts}:
        for user in store.users(id):
            if not within(user["id"], parent_of(id)):
                message = f"{id} is in use by {user['id']} and cannot be removed."
                raise Refusal("InUseCannotBeDeleted", message)


def _replace_children(store: Store, collection: str, listed: list[Json]) -> None:
    names = {child["name"].lower() for child in listed}
    for child in store.under(collection):
        if child["name"].lower() not in names:
            delete(store, child["id"])
    for child in listed:
        if not re.fullmatch(r"\w([\w.-]{0,78}\w)?", child["name"]):
            raise Refusal("InvalidResourceName", f"Resource name {child['name']} is invalid.")
        put(store, f"{collection}/{child['name']}", child)
