"""Turns a graph into calls of a Pulumi SDK, as plain data. `bridge` makes them, `program` prints.

The SDK differs from its Terraform provider by rule: a list's name is plural, a list of at most
one item is that item, and a number is not a string.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gpuyard.errors import GpuyardError
from gpuyard.graph import Base64, Digest, Graph, IfListed, Json, Ref, Resource, Template, Value
from gpuyard.provider.pulumi import ARGS_CLASS, Kind, Sdk
from gpuyard.pulumi import sdks

_NUMBERS = ("int", "float")


@dataclass(frozen=True)
class Block:
    """An instance of one of the SDK's `Args` classes, which refuse a key that they lack."""

    path: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Read:
    """An output of an earlier call, by the SDK's names."""

    address: str
    steps: tuple[str | int, ...]
    as_text: bool = False
    """It is a number, and text is wanted."""

    @property
    def shadowed(self) -> bool:
        """A look-up's result is an `Output`, whose own method hides a field of this name."""
        return self.address.startswith("data.") and self.steps[0] == "resources"


@dataclass(frozen=True)
class Listed:
    """The graph's `IfListed`, by the SDK's names."""

    name: str
    among: Read


@dataclass(frozen=True)
class Parsed:
    """A map from its JSON text, since only that can have keys that are not yet known."""

    text: Template


@dataclass(frozen=True)
class Call:
    resource: Resource
    path: str
    arguments: dict[str, Any]
    options: dict[str, Any]
    """Of `ResourceOptions`, those that are plain values."""


@dataclass(frozen=True)
class Calls:
    sdk: Sdk
    settings: dict[str, Any]
    """The provider's arguments."""
    calls: list[Call]
    """Each comes after those that it needs."""
    outputs: dict[str, Any]


def translate(graph: Graph) -> Calls:
    graph = sdks.for_provider(graph.provider).adapted(graph)
    translator = _Translator(graph)
    sdk = translator.sdk
    return Calls(
        sdk,
        translator.fields(graph.settings, sdk.shape("provider").inputs, "", "provider"),
        [translator.call(resource) for resource in _in_order(graph)],
        translator.plain(graph.outputs),
    )


def table_key(resource: Resource) -> str:
    return resource.address.rpartition(".")[0]


def sdk_name(key: str, fields: Mapping[str, Kind], where: str) -> str:
    for name in (key, f"{key}s", f"{key}es", f"{key[:-1]}ies", f"{key}_"):
        if name in fields:
            return name
    raise GpuyardError(f"{where}: Pulumi's SDK has no {key} here")


def _ignored(path: str, fields: Mapping[str, Kind], where: str) -> str:
    """The SDK puts a lone name into the engine's spelling, but passes a longer path as it is."""
    if found := re.fullmatch(r'(\w+)(\[".+"\])', path):
        name = sdk_name(found[1], fields, where)
        if fields[name] != "map":
            raise GpuyardError(f"{where}: {found[1]} is no map in Pulumi's SDK")
        # Before 3.250, Pulumi's CLI gives a replacement the old value of an ignored key.
        return name
    key, _, inner = path.partition("[0].")
    name = sdk_name(key, fields, where)
    if not inner:
        return name
    if not isinstance(block := fields[name], dict):
        raise GpuyardError(f"{where}: {key} is no lone block in Pulumi's SDK")
    return camel(f"{name}.{_ignored(inner, block, where)}")


def camel(name: str) -> str:
    return re.sub(r"_(.)", lambda at: at[1].upper(), name)


def _in_order(graph: Graph) -> Iterator[Resource]:
    """The builders' own order, which reads best, wherever dependencies allow it."""
    seen: set[str] = set()

    def visit(resource: Resource) -> Iterator[Resource]:
        if resource.address not in seen:
            seen.add(resource.address)
            for address in sorted(resource.dependencies):
                yield from visit(graph.resources[address])
            yield resource

    for resource in graph:
        yield from visit(resource)


class _Translator:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sdk = sdks.for_provider(graph.provider)
        self.created_first = graph.created_first()

    def call(self, resource: Resource) -> Call:
        shape, where = self.sdk.shape(table_key(resource)), resource.address
        module = shape.path.rpartition(".")[0]
        arguments = self.fields(resource.attributes, shape.inputs, module, where)
        if resource.lookup:
            return Call(resource, f"{shape.path}_output", arguments, {})
        # Names are explicit, so as in OpenTofu the old resource must make way for the new.
        # False is not the same as unset, which a provider takes for True if a name is explicit.
        options: dict[str, Any] = {"delete_before_replace": where not in self.created_first}
        if ignored := [_ignored(key, shape.inputs, where) for key in resource.ignore_changes]:
            options["ignore_changes"] = ignored
        if resource.protect:
            options["protect"] = True
        return Call(resource, shape.path, arguments, options)

    def fields(
        self, body: Mapping[str, Value], kinds: Mapping[str, Kind], module: str, where: str
    ) -> dict[str, Any]:
        names = {key: sdk_name(key, kinds, where) for key in body}
        return {
            name: self._as(kinds[name], body[key], module, f"{where}.{key}")
            for key, name in names.items()
        }

    def _as(self, kind: Kind, value: Value, module: str, where: str) -> Any:
        if isinstance(kind, list):
            if isinstance(value, Ref):
                return self.plain(value)
            items = value if isinstance(value, list | tuple) else [value]
            return [self._as(kind[0], item, module, where) for item in items]
        if isinstance(value, list | tuple) and kind != "any":
            if len(value) > 1:
                raise GpuyardError(f"{where}: Pulumi's SDK takes one item, not {len(value)}")
            return self._as(kind, value[0], module, where) if value else None
        if isinstance(kind, dict):
            if not isinstance(value, Mapping):
                raise GpuyardError(f"{where}: Pulumi's SDK takes a block here")
            path = f"{module}.{kind[ARGS_CLASS]}".lstrip(".")  # some look-ups are in no module
            return Block(path, self.fields(value, kind, module, where))
        if kind == "map" and isinstance(value, Template):
            return Parsed(self.plain(value))
        if kind == "str":
            return self._text(value)
        if kind in (*_NUMBERS, "bool") and isinstance(value, str):
            return json.loads(value)
        return self.plain(value)

    def _text(self, value: Value) -> Any:
        if isinstance(value, Ref):
            return self._read(value, want_text=True)
        return json.dumps(value) if isinstance(value, int | float) else self.plain(value)

    def plain(self, value: Value) -> Any:
        """A value that no schema describes: only its references change."""
        match value:
            case Ref():
                return self._read(value, want_text=False)
            case Template(parts):
                return Template(tuple(map(self._text, parts)))
            case Base64(inner):
                return Base64(self._text(inner))
            case Digest(inner, length):
                return Digest(self._text(inner), length)
            case Json(inner):
                return Json(self.plain(inner))
            case IfListed(name, among):
                return Listed(name, self._read(among, want_text=False))
            case Mapping():
                return {key: self.plain(item) for key, item in value.items()}
            case list() | tuple():
                return [self.plain(item) for item in value]
        return value

    def _read(self, ref: Ref, want_text: bool) -> Read:
        source = self.graph.resources[ref.address]
        shape = self.sdk.shape(table_key(source))
        kind: Kind = shape.outputs if source.lookup else shape.inputs | shape.outputs
        steps: list[str | int] = []
        for step in ref.path:
            if isinstance(step, int):
                if isinstance(kind, list):
                    steps.append(step)
                    kind = kind[0]
            else:
                fields = kind if isinstance(kind, dict) else {}
                steps.append(name := sdk_name(step, fields, ref.address))
                kind = fields[name]
        return Read(ref.address, tuple(steps), want_text and kind in _NUMBERS)
