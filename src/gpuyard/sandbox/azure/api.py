"""What every emulated service is made of: calls, refusals, the store, kinds and handlers."""

import itertools
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from werkzeug.wrappers import Request, Response

from gpuyard.sandbox.conditions import CONDITIONS

Json: TypeAlias = dict[str, Any]

GROUPS = "Microsoft.Resources/subscriptions/resourceGroups"
_RESOURCE_ID = re.compile(r"/subscriptions/[^/]+/resourcegroups/[^/]+/providers/.+", re.IGNORECASE)


class Refusal(Exception):
    """An error answer, in Resource Manager's form. The call changes nothing."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.code, self.message, self.status = code, message, status

    def body(self) -> Json:
        return {"error": {"code": self.code, "message": self.message}}


class Failure(Refusal):
    """The error of an operation that was accepted. What it has made stays."""


def invalid(message: str) -> Refusal:
    return Refusal("InvalidParameter", message)


def not_emulated(what: str) -> Refusal:
    """As the client's fault, since a server's would be tried again for minutes."""
    return Refusal("NotEmulated", f"The sandbox does not emulate {what}.")


def not_found(id: str) -> Refusal:
    group, resource = last(group_of(id)), id.rpartition("/providers/")[2]
    if id == group_of(id):
        return Refusal(
            "ResourceGroupNotFound", f"Resource group '{group}' could not be found.", 404
        )
    message = f"The Resource '{resource}' under resource group '{group}' was not found."
    return Refusal("ResourceNotFound", message, 404)


def last(id: str) -> str:
    return id.rpartition("/")[2]


def parent_of(id: str) -> str:
    return id.rsplit("/", 2)[0]


def subscription_of(id: str) -> str:
    return "/".join(id.split("/")[:3])


def group_of(id: str) -> str:
    return "/".join(id.split("/")[:5])


def same(one: str | None, other: str | None) -> bool:
    """Azure ignores letter case in ids, and in most names."""
    return (one or "").lower() == (other or "").lower()


def within(id: str, scope: str) -> bool:
    return f"{id}/".lower().startswith(f"{scope.rstrip('/')}/".lower())


def split(path: str) -> tuple[str, str]:
    """The scope of a path, and its type: the namespace and the steps without their names."""
    steps, start, namespace = path.split("/")[1:], 0, "Microsoft.Resources"
    scope = ""
    for at in range(0, len(steps) - 2, 2):
        if steps[at].lower() == "providers":
            scope, namespace, start = "/".join(["", *steps[:at]]), steps[at + 1], at + 2
    return scope, "/".join([namespace, *steps[start::2]])


def dig(value: Any, *names: str) -> Any:
    """None where a step is missing."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def references(value: Any) -> Iterator[str]:
    """The ids of resources that it names."""
    if isinstance(value, dict):
        for name, item in value.items():
            if name == "userAssignedIdentities":
                yield from references(list(item or ()))
            elif name != "tags" and not name.startswith("_"):
                yield from references(item)
    elif isinstance(value, list):
        for item in value:
            yield from references(item)
    elif isinstance(value, str) and _RESOURCE_ID.fullmatch(value):
        yield value


def guid() -> str:
    return str(uuid.uuid4())


def timestamp() -> str:
    return CONDITIONS.now().isoformat()


@dataclass
class Store:
    """All that exists, in every subscription. A resource's keys that start with `_` are hidden."""

    resources: dict[str, Json] = field(default_factory=dict)
    """By id, in lower case."""
    operations: dict[str, Json] = field(default_factory=dict)
    serial: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    addresses: dict[tuple[str, str], str] = field(default_factory=dict)
    """By subnet and address: the resource that has it, for as long as that exists."""
    addresses_given: Counter[str] = field(default_factory=Counter)
    """How many were ever chosen, by subnet."""

    def get(self, id: str | None) -> Json | None:
        return self.resources.get((id or "").lower())

    def __getitem__(self, id: str) -> Json:
        if (found := self.get(id)) is None:
            raise not_found(id)
        return found

    def add(self, id: str, resource: Json) -> Json:
        """With no check."""
        kind = kind_of(id)
        resource.update(id=id, name=resource.get("name") or last(id))
        resource["type"] = kind.type if kind else split(id)[1]
        resource.setdefault("properties", {}).setdefault("provisioningState", "Succeeded")
        self.resources[id.lower()] = resource
        return resource

    def drop(self, id: str) -> None:
        """With all that is below it, and no check."""
        for resource in self.inside(id):
            del self.resources[resource["id"].lower()]

    def of(self, type: str) -> list[Json]:
        return [one for one in self.resources.values() if one["type"] == type]

    def under(self, collection: str) -> list[Json]:
        wanted = collection.lower()
        return [one for id, one in self.resources.items() if id.rpartition("/")[0] == wanted]

    def inside(self, scope: str) -> list[Json]:
        """It, and all that is below it."""
        own = scope.lower()
        below = f"{own}/"
        return [one for id, one in self.resources.items() if id == own or id.startswith(below)]

    def users(self, id: str) -> list[Json]:
        """The resources outside it that name it, or a part of it."""
        return [
            one
            for one in self.resources.values()
            if not within(one["id"], id)
            and (kind := kind_of(one["id"]))
            and kind.refers
            and any(within(named, id) for named in references(one))
        ]


@dataclass(frozen=True)
class Call:
    """A request to Resource Manager."""

    store: Store
    verb: str
    path: str
    query: Mapping[str, str]
    body: Json

    @property
    def named(self) -> bool:
        """Whether the path ends in a name, and not in a collection or an action."""
        return self.path.count("/") % 2 == 0

    @property
    def id(self) -> str:
        """Of the resource that the path names, or whose collection or action it names."""
        return self.path if self.named else self.path.rpartition("/")[0]

    @property
    def subject(self) -> Json:
        return self.store[self.id]

    def name_after(self, step: str) -> str:
        steps = self.path.split("/")[1:]
        return steps[2 * [one.lower() for one in steps[::2]].index(step.lower()) + 1]

    def expands(self, what: str) -> bool:
        return what.lower() in self.query.get("$expand", "").lower()


KINDS: dict[str, "Kind"] = {}
"""By type, in lower case."""


class Kind:
    """A type of resource. Each subclass with a `type` gets PUT, PATCH, GET, DELETE and lists."""

    type: ClassVar[str]
    model: ClassVar[str | None] = None
    """In Microsoft's SDK, such as `network.Subnet`. Without one, only Azure makes these."""
    patch_model: ClassVar[str | None] = None
    inline: ClassVar[tuple[str, ...]] = ()
    """Lists in its properties whose items are also resources of their own."""
    parts: ClassVar[tuple[str, ...]] = ()
    """Lists in its properties whose items have only an id of their own."""
    in_use: ClassVar[str | None] = None
    """The code that refuses its deletion while another resource names it."""
    linked: ClassVar[str | None] = None
    """The permission on it that a request takes to name it, such as `join/action`."""
    refers: ClassVar[bool] = True
    """Whether the resources that it names must exist, and are in use."""
    slow: ClassVar[bool] = True
    """Whether a change is a long-running operation."""
    created: ClassVar[int] = 201

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls):
            KINDS[cls.type.lower()] = cls()

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        """Check it and fill in what Azure computes, before it is stored."""

    def settle(self, store: Store, new: Json, old: Json | None) -> None:
        """Do what follows once it is stored. May raise a `Failure`."""

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        """Add what is computed on reading, to a copy without the hidden keys."""

    def delete(self, store: Store, resource: Json) -> None:
        """Refuse, or do what goes with its deletion."""


def kind_of(id: str) -> Kind | None:
    return KINDS.get(split(id)[1].lower())


Handler: TypeAlias = Callable[[Call], Any]


@dataclass(frozen=True)
class Route:
    type: str
    handler: Handler
    model: str | None
    slow: bool


ROUTES: dict[tuple[str, str], Route] = {}
"""By verb, and type in lower case. A route comes before what a kind does by itself."""


def handles(
    verb: str, *types: str, model: str | None = None, slow: bool = False
) -> Callable[[Handler], Handler]:
    """The handler returns the answer's JSON. A list is sent in pages."""

    def register(handler: Handler) -> Handler:
        ROUTES.update({(verb, one.lower()): Route(one, handler, model, slow) for one in types})
        return handler

    return register


TICKS: list[Callable[[Store], None]] = []


def ticks(function: Callable[[Store], None]) -> Callable[[Store], None]:
    """It runs before each request, to do what Azure does by itself."""
    TICKS.append(function)
    return function


@dataclass(frozen=True)
class DataCall:
    """A request to a data plane."""

    store: Store
    request: Request
    name: str
    """The first label of the host, such as a storage account."""
    path: str
    permit: Callable[..., None]
    """Given an action, a scope and any attributes for conditions, raises a `Refusal` or not."""
    from_node: bool


@dataclass(frozen=True)
class Plane:
    suffix: str
    audience: str
    handler: Callable[[DataCall], Response]


PLANES: dict[str, Plane] = {}


def serves(
    name: str, suffix: str, audience: str
) -> Callable[[Callable[[DataCall], Response]], Callable[[DataCall], Response]]:
    """The data plane at `https://X.SUFFIX/`, which is also at `/NAME/X/` on the emulator."""

    def register(handler: Callable[[DataCall], Response]) -> Callable[[DataCall], Response]:
        PLANES[name] = Plane(suffix, audience, handler)
        return handler

    return register
