"""The user's own vaults, registries, storage accounts and images, which are taken to exist."""

from gpuyard.sandbox.azure import SUBSCRIPTION
from gpuyard.sandbox.azure.api import Json, Store, group_of, same, split

VAULTS = "Microsoft.KeyVault/vaults"
REGISTRIES = "Microsoft.ContainerRegistry/registries"
ACCOUNTS = "Microsoft.Storage/storageAccounts"
GLOBALLY_NAMED = (VAULTS, REGISTRIES, ACCOUNTS)
_OTHERS = tuple(
    f"Microsoft.Compute/{one}" for one in ("galleries", "images", "capacityReservationGroups")
)
_GROUP, _REGION = "my-resources", "eastus"


def may_exist(store: Store, id: str) -> bool:
    """Whether it is of such a type, and in a group that nobody made through the API."""
    group, type = store.get(group_of(id)), "/".join(split(id)[1].split("/")[:2])
    theirs = group is None or "_owned" in group
    return theirs and any(same(type, one) for one in (*GLOBALLY_NAMED, *_OTHERS))


def notice(store: Store, id: str) -> None:
    """Make it, if it is the user's own."""
    if may_exist(store, id):
        assume(store, id)


def find(store: Store, type: str, name: str) -> Json | None:
    return next((one for one in store.of(type) if same(one["name"], name)), None)


def named(store: Store, type: str, name: str, subscription: str | None = None) -> Json:
    """The one with that name, which is made if there is none."""
    group = f"{subscription or f'/subscriptions/{SUBSCRIPTION}'}/resourceGroups/{_GROUP}"
    return find(store, type, name) or assume(store, f"{group}/providers/{type}/{name.lower()}")


def assume(store: Store, id: str, location: str = _REGION) -> Json:
    """Make the resource that `id` is or lies in, unless it exists."""
    id = "/".join(id.split("/")[:9])
    if found := store.get(id):
        return found
    if not store.get(group_of(id)):
        store.add(group_of(id), {"location": location, "_owned": True})
    made: Json = {"location": location, "_owned": True}
    # Its name is global, so one that was first known only by its name is this one.
    for type in GLOBALLY_NAMED:
        earlier = same(split(id)[1], type) and find(store, type, id.rpartition("/")[2])
        for one in store.inside(earlier["id"]) if earlier and "_owned" in earlier else ():
            del store.resources[one["id"].lower()]
            store.add(id + "/".join(["", *one["id"].split("/")[9:]]), one)
    return store.get(id) or store.add(id, made)
