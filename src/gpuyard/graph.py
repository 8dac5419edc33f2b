"""Infrastructure as plain data, shaped like the Terraform providers' resources.

A plain string is always literal text. Only a `Ref` refers to anything, so each engine can
escape what users wrote without having to guess.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Ref:
    """An attribute of a resource, known once that resource exists."""

    address: str
    path: tuple[str | int, ...]

    def __getitem__(self, step: str | int) -> Ref:
        return Ref(self.address, (*self.path, step))


@dataclass(frozen=True)
class Template:
    """Text joined from parts, some of them not yet known."""

    parts: tuple[Text, ...]


@dataclass(frozen=True)
class Json:
    """The JSON text of a value."""

    value: Value


@dataclass(frozen=True)
class Base64:
    """The base64 of a text's UTF-8 bytes."""

    text: Text


@dataclass(frozen=True)
class Digest:
    """The first hex digits of the SHA-256 of a text's UTF-8 bytes."""

    text: Text
    length: int


@dataclass(frozen=True)
class IfListed:
    """A name if a looked-up list holds it. If not, the attribute is left unset."""

    name: str
    among: Ref


Text: TypeAlias = str | Ref | Template | Json | Base64 | Digest
Value: TypeAlias = (
    "Text | IfListed | int | float | bool | Sequence[Value] | Mapping[str, Value] | None"
)


def join(*parts: Text) -> Text:
    """Concatenate; the result is a plain string when every part is."""
    literal = [part for part in parts if isinstance(part, str)]
    return "".join(literal) if len(literal) == len(parts) else Template(parts)


def references(value: Value) -> Iterator[Ref]:
    match value:
        case Ref():
            yield value
        case Template(inner) | Json(inner) | Base64(inner) | Digest(inner) | IfListed(_, inner):
            yield from references(inner)
        case Mapping():
            yield from references(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from references(item)


@dataclass
class Resource:
    """A resource to create or, with `lookup`, one to read. Nested blocks are dicts or lists."""

    type: str
    name: str
    attributes: dict[str, Value]
    lookup: bool = False
    depends_on: tuple[str, ...] = ()
    ignore_changes: tuple[str, ...] = ()
    """Attributes, keys of a map (`metadata["user-data"]`), or fields of a lone block
    (`autoscaling_policy[0].mode`). A resource that is replaced takes their new values."""
    create_before_destroy: bool = False
    protect: bool = False
    """The engine is to refuse any plan that destroys it."""
    long_timeouts: tuple[str, ...] = ()
    """Of create, update and delete, those that may outlast the provider's own time limit."""
    update_minutes: int = 0
    """For an update among those that may take more than an hour."""

    @property
    def timeouts(self) -> dict[str, str]:
        """A creation that times out is tainted, and the next `up` starts it all over again."""
        longer = {"update": f"{self.update_minutes}m"} if self.update_minutes > 60 else {}
        return dict.fromkeys(self.long_timeouts, "60m") | longer

    @property
    def address(self) -> str:
        return f"{'data.' if self.lookup else ''}{self.type}.{self.name}"

    @property
    def dependencies(self) -> set[str]:
        return {*self.depends_on, *(ref.address for ref in references(self.attributes))}

    def __getitem__(self, attribute: str) -> Ref:
        return Ref(self.address, (attribute,))


@dataclass(frozen=True)
class Provider:
    """A Terraform provider: the version we install, and the range that an export accepts."""

    name: str
    source: str
    version: str
    accepts: str


@dataclass
class Graph:
    provider: Provider
    settings: dict[str, Value] = field(default_factory=dict)
    resources: dict[str, Resource] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    released_order: frozenset[str] = frozenset()
    """Labels whose `create_before_destroy` Pulumi does not pass on, as in the first release."""

    def add(
        self,
        type: str,
        label: str,
        /,
        *,
        depends_on: Iterable[Resource] = (),
        ignore_changes: Iterable[str] = (),
        create_before_destroy: bool = False,
        long_timeouts: Iterable[str] = (),
        **attributes: Value,
    ) -> Resource:
        """Add a resource. An attribute that is None, at any depth, is left out."""
        resource = Resource(
            type,
            label,
            without_none(attributes),
            depends_on=tuple(other.address for other in depends_on),
            ignore_changes=tuple(ignore_changes),
            create_before_destroy=create_before_destroy,
            long_timeouts=tuple(long_timeouts),
        )
        if resource.address in self.resources:
            raise ValueError(f"{resource.address} is in the graph twice")
        self.resources[resource.address] = resource
        return resource

    def put(self, type: str, label: str, attributes: Mapping[str, Any]) -> Resource:
        """`add`, for attributes whose names are computed."""
        return self.add(type, label, **attributes)

    def lookup(self, type: str, label: str, /, **attributes: Value) -> Resource:
        """Read something that exists already. Asking again gives the same look-up."""
        resource = Resource(type, label, without_none(attributes), lookup=True)
        if self.resources.setdefault(resource.address, resource) != resource:
            raise ValueError(f"{resource.address} is in the graph twice")
        return resource

    def created_first(self) -> set[str]:
        """The addresses whose replacement is made before the old resource goes.

        What such a resource depends on is among them, since it stays in use until then.
        OpenTofu works this out by itself, and Pulumi must be told.
        """
        asking = [resource for resource in self if resource.create_before_destroy]
        pending = [resource for resource in asking if resource.name not in self.released_order]
        reached: set[str] = set()
        while pending:
            new = pending.pop().dependencies - reached
            reached |= new
            pending += (self.resources[address] for address in new)
        return reached | {resource.address for resource in asking}

    def of_type(self, type: str) -> list[Resource]:
        return [resource for resource in self if resource.type == type and not resource.lookup]

    def __iter__(self) -> Iterator[Resource]:
        return iter(self.resources.values())


def without_none(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [without_none(item) for item in value]
    return value
