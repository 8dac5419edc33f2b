"""Makes the calls: registers a graph's resources with Pulumi, as children of one component."""

import base64
import hashlib
import json
from collections.abc import Mapping
from functools import reduce
from importlib import import_module
from typing import Any

import pulumi
from pulumi import Output, ResourceOptions

from gpuyard.errors import GpuyardError, needs_extra
from gpuyard.graph import Base64, Digest, Json, Template, without_none
from gpuyard.provider.pulumi import Kind
from gpuyard.pulumi.calls import Block, Call, Calls, Listed, Parsed, Read, camel, table_key
from gpuyard.pulumi.placeholders import Placeholders

# Settings of a provider that most resources can also be given one by one.
_PLACE = ("region", "project")


class Bridge:
    def __init__(self, calls: Calls, placeholders: Placeholders, parent: pulumi.Resource) -> None:
        self.calls = calls
        self.placeholders = placeholders
        self.parent = parent
        self.prefix = parent.pulumi_resource_name
        self.made: dict[str, Any] = {}
        """Each resource, and each look-up's result, by its address in the graph."""
        with needs_extra(f"pulumi-{calls.sdk.name}"):
            self.package: Any = import_module(calls.sdk.package)
        users_own = parent.get_provider(f"{calls.sdk.name}:index:Provider")
        if users_own and (reason := calls.sdk.no_own_provider):
            hint = f"pass none, and give its settings in the stack's {calls.sdk.name}: config"
            raise GpuyardError(f"GpuCluster cannot use your provider: {reason}", hint)
        self.provider = users_own or self._new_provider()
        # The user's provider may be set to another region or project than the spec.
        self.place = {k: v for k, v in calls.settings.items() if users_own and k in _PLACE}

    def _new_provider(self) -> Any:
        """Unlike the default provider, this one does not read the stack's config by itself."""
        sdk = self.calls.sdk
        config, settings = pulumi.Config(sdk.name), {}
        for name, kind in sdk.shape("provider").inputs.items():
            key = camel(name)
            if (text := pulumi.runtime.get_config(config.full_key(key))) is not None:
                value = _setting(config.full_key(key), kind, text)
                secret = pulumi.runtime.is_config_secret(config.full_key(key))
                settings[name] = Output.secret(value) if secret else value
        settings |= self.value(self.calls.settings)
        options = ResourceOptions(parent=self.parent)
        return self._call("Provider", self.prefix, opts=options, **settings)

    def register(self, inherited: ResourceOptions) -> None:
        """`inherited` holds what every child waits for."""
        for call in self.calls.calls:
            self.made[call.resource.address] = self._make(call, inherited)

    def _make(self, call: Call, inherited: ResourceOptions) -> Any:
        resource = call.resource
        takes = self.calls.sdk.shape(table_key(resource)).inputs
        arguments = {key: value for key, value in self.place.items() if key in takes}
        arguments |= self.value(call.arguments)
        if resource.lookup:
            options = pulumi.InvokeOutputOptions(
                parent=self.parent, provider=self.provider, depends_on=inherited.depends_on
            )
            return self._call(call.path, opts=options, **arguments)
        earlier = (self.made[address] for address in dict.fromkeys(resource.depends_on))
        own = ResourceOptions(
            parent=self.parent,
            provider=self.provider,
            depends_on=[other for other in earlier if isinstance(other, pulumi.Resource)],
            custom_timeouts=pulumi.CustomTimeouts(**resource.timeouts)
            if resource.long_timeouts
            else None,
            **call.options,
        )
        name = f"{self.prefix}-{resource.name}"
        return self._call(call.path, name, opts=ResourceOptions.merge(inherited, own), **arguments)

    def _call(self, path: str, /, *names: str, **arguments: Any) -> Any:
        sdk = self.calls.sdk
        try:
            return reduce(getattr, path.split("."), self.package)(*names, **arguments)
        except (AttributeError, TypeError) as error:
            message = f"{sdk.package}.{path} does not take what gpuyard gives it: {error}"
            raise GpuyardError(message, f"gpuyard is made for {sdk.requirement}") from error

    def value(self, value: Any) -> Any:
        match value:
            case str():
                return self.placeholders.swapped(value)
            case Read(address) if value.shadowed:
                return self.made[address].apply(lambda found: self._among(found, value))
            case Read(address, steps, as_text):
                first, *rest = steps
                found = getattr(self.made[address], str(first))
                return found.apply(lambda start: _follow(start, rest, as_text))
            case Block(path, fields):
                return self._call(path, **self.value(fields))
            case Template(parts):
                return self._text(*parts)
            case Base64(inner):
                return self._text(inner).apply(_base64)
            case Digest(inner, length):
                return self._text(inner).apply(lambda text: _sha256(text)[:length])
            case Listed(name, among):
                return self.value(among).apply(
                    lambda names: name if name in (names or ()) else None
                )
            case Parsed(text):
                return self.value(text).apply(json.loads)
            case Json(inner):
                return Output.from_input(self.value(inner)).apply(_json)
            case Mapping():
                return {key: self._field(key, item) for key, item in value.items()}
            case list():
                return [self.value(item) for item in value]
        return value

    def _among(self, found: Any, read: Read) -> Any:
        """A search that finds nothing is no error to the provider, and no preflight runs here."""
        if found.resources == []:
            [call] = (one for one in self.calls.calls if one.resource.address == read.address)
            message = f"found no {call.arguments['type']} named {found.name}"
            raise GpuyardError(message, "correct the name, or get the right to read it")
        return _follow(found, [*read.steps], read.as_text)

    def _text(self, *parts: Any) -> Output[str]:
        """Mocks that return only a resource's inputs leave every other attribute None."""
        known = Output.all(*map(self.value, parts))
        return known.apply(lambda texts: "".join(text or "" for text in texts))

    def _field(self, key: str, item: Any) -> Any:
        """A grant's condition on a prefix falls away once the URL turns out to have none."""
        prefix = self.placeholders.prefix_in(repr(item)) if key.lower() == "condition" else None
        if prefix is None:
            return self.value(item)
        return Output.all(prefix, self.value(item)).apply(lambda both: both[1] if both[0] else None)


def _setting(key: str, kind: Kind, text: str) -> Any:
    try:
        return text if kind == "str" else json.loads(text.lower() if kind == "bool" else text)
    except ValueError:
        hint = "set a list or an object with `pulumi config set --path`"
        raise GpuyardError(f"the stack's {key} is not in the provider's form", hint) from None


def _follow(value: Any, steps: list[str | int], as_text: bool) -> Any:
    """None where the provider left something out, as it may in a preview, or a mock did."""
    for step in steps:
        if not value:
            return None
        value = value[step] if isinstance(step, int) else getattr(value, step)
    return str(value) if as_text and value is not None else value


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _json(value: Any) -> str:
    return json.dumps(without_none(value), sort_keys=True, separators=(",", ":"))
