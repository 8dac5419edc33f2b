"""Prints the calls: a Pulumi project of plain resources, which needs no gpuyard."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gpuyard.graph import Base64, Digest, Graph, Json, Resource, Template
from gpuyard.provider.pulumi import PULUMI
from gpuyard.pulumi.calls import Block, Call, Calls, Listed, Parsed, Read, camel, translate

WIDTH = 100
INDENT = "    "

_HEAD = '''"""The GPU cluster {name}.

Its names hold one id, so an account can have one stack of this project.
"""

import base64
import hashlib

import pulumi
import {sdk.package} as {sdk.name}


# These allow for an attribute that is None, as most are under a unit test's mocks.
def concat(*parts):
    return pulumi.Output.all(*parts).apply(lambda known: "".join(part or "" for part in known))


def nested(output, *steps):
    def follow(value):
        for step in steps:
            if not value:
                return None
            value = value[step] if isinstance(step, int) else getattr(value, step)
        return value

    return output.apply(follow)


def some(search):
    if search.resources == []:
        raise LookupError("found no resource named " + search.name)
    return search


def numeral(number):
    return None if number is None else str(number)


def listed(name, names):
    return names.apply(lambda known: name if name in (known or ()) else None)


def encode(text):
    return base64.b64encode(text.encode()).decode()


def digest(length, *parts):
    return concat(*parts).apply(lambda text: hashlib.sha256(text.encode()).hexdigest()[:length])

'''


def project(name: str, graph: Graph) -> dict[str, str]:
    """The text of each file. `name` is a spec's: only letters, digits and hyphens."""
    calls = translate(graph)
    description = json.dumps(f"The GPU cluster {name}")
    return {
        "Pulumi.yaml": f"name: {json.dumps(name)}\ndescription: {description}\n"
        "runtime:\n  name: python\n  options:\n    toolchain: pip\n    virtualenv: venv\n",
        "requirements.txt": f"{PULUMI}\n{calls.sdk.requirement}\n",
        "__main__.py": _Printer(name, calls).program(),
    }


@dataclass(frozen=True)
class _Group:
    """Items between brackets: on one line if they fit, else one to a line."""

    opening: str
    items: list[tuple[str, "_Code"]]
    """Each with what stands before it, such as `name=`."""
    closing: str
    comma: str = ","


_Code = str | _Group


def _flat(code: _Code) -> str:
    if isinstance(code, str):
        return code
    items = f"{code.comma} ".join(label + _flat(item) for label, item in code.items)
    return code.opening + items + code.closing


def _lines(code: _Code, before: str = "", after: str = "", indent: str = "") -> Iterator[str]:
    line = indent + before + _flat(code) + after
    if isinstance(code, str) or len(line) <= WIDTH:
        yield line
        return
    yield indent + before + code.opening
    for label, item in code.items:
        yield from _lines(item, label, code.comma, indent + INDENT)
    yield indent + code.closing + after


def _invocation(function: str, arguments: Iterable[_Code] = (), /, **named: _Code) -> _Group:
    items = [*(("", one) for one in arguments), *((f"{key}=", named[key]) for key in named)]
    return _Group(f"{function}(", items, ")")


def _quoted(text: str) -> str:
    """In ASCII, so that no editor or locale can change it."""
    escaped = text.encode("unicode_escape").decode()
    if '"' in text and "'" not in text:
        return f"'{escaped}'"
    return '"' + escaped.replace('"', '\\"') + '"'


def _string(text: str) -> _Code:
    """A long text is written as adjacent literals, one for each of its lines."""
    pieces = re.findall(r"[^\n]{1,160}\n?|\n", text)
    if len(pieces) < 2 or len(text) < 40:
        return _quoted(text)
    return _Group("(", [("", _quoted(piece)) for piece in pieces], ")", comma="")


def _variables(resources: Iterable[Resource]) -> dict[str, str]:
    """Each holds an underscore, as no keyword and none of the program's other names does."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    for resource in resources:
        kind = re.sub(r"^[a-z]+_(compute_|networking_)?|_v\d$", "", resource.type)
        name = re.sub(r"\W", "_", f"{resource.name}_{kind}")
        while name in taken:
            name += "_"
        taken.add(name)
        names[resource.address] = name
    return names


def _parts(value: Any) -> list[Any]:
    """A template's parts, with nested ones opened and neighbouring texts joined."""
    if not isinstance(value, Template):
        return [value]
    parts: list[Any] = []
    for piece in (piece for part in value.parts for piece in _parts(part)):
        if parts and isinstance(piece, str) and isinstance(parts[-1], str):
            parts[-1] += piece
        else:
            parts.append(piece)
    return parts


class _Printer:
    def __init__(self, name: str, calls: Calls) -> None:
        self.name = name
        self.calls = calls
        self.sdk = calls.sdk
        self.variables = _variables(call.resource for call in calls.calls)

    def program(self) -> str:
        statements = [("provider = ", self._provider())]
        statements += [
            (f"{self.variables[call.resource.address]} = ", self._call(call))
            for call in self.calls.calls
        ]
        statements += [
            ("", _invocation("pulumi.export", [_quoted(key), self._value(value)]))
            for key, value in self.calls.outputs.items()
        ]
        body = ("\n".join(_lines(code, target)) for target, code in statements)
        return _HEAD.format(name=self.name, sdk=self.sdk) + "\n" + "\n\n".join(body) + "\n"

    def _provider(self) -> _Code:
        sdk = self.sdk
        from_config = {sdk.account: f'pulumi.Config("{sdk.name}").get("{camel(sdk.account)}")'}
        settings = {**from_config, **self._fields(self.calls.settings)}
        return _invocation(f"{sdk.name}.Provider", [_quoted(self.name)], **settings)

    def _call(self, call: Call) -> _Code:
        resource, function = call.resource, f"{self.sdk.name}.{call.path}"
        arguments = self._fields(call.arguments)
        if resource.lookup:
            lookup = _invocation("pulumi.InvokeOutputOptions", provider="provider")
            return _invocation(function, **arguments, opts=lookup)
        options = {"provider": "provider", **self._fields(call.options)}
        earlier = [key for key in dict.fromkeys(resource.depends_on) if not key.startswith("data.")]
        if earlier:
            options["depends_on"] = _Group("[", [("", self.variables[key]) for key in earlier], "]")
        if resource.long_timeouts:
            limits = self._fields(resource.timeouts)
            options["custom_timeouts"] = _invocation("pulumi.CustomTimeouts", **limits)
        name = _quoted(f"{self.name}-{resource.name}")
        return _invocation(
            function, [name], **arguments, opts=_invocation("pulumi.ResourceOptions", **options)
        )

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, _Code]:
        return {key: self._value(value) for key, value in fields.items()}

    def _value(self, value: Any) -> _Code:
        match value:
            case str():
                return _string(value)
            case Read(address, steps, as_text):
                first, *rest = steps
                read = f"{self.variables[address]}.{first}"
                if value.shadowed:
                    read, rest = f"{self.variables[address]}.apply(some)", [*steps]
                if rest:
                    read = _flat(_invocation("nested", [read, *map(self._value, rest)]))
                return read + (".apply(numeral)" if as_text else "")
            case Listed(name, among):
                return _invocation("listed", [_quoted(name), self._value(among)])
            case Block(path, fields):
                return _invocation(f"{self.sdk.name}.{path}", **self._fields(fields))
            case Template():
                return _invocation("concat", map(self._value, _parts(value)))
            case Base64(str() as text):
                return _invocation("encode", [_string(text)])
            case Base64(inner):
                parts = [("", self._value(part)) for part in _parts(inner)]
                return _Group("concat(", parts, ").apply(encode)")
            case Digest(inner, length):
                return _invocation("digest", [str(length), *map(self._value, _parts(inner))])
            case Parsed(text):
                return _invocation("pulumi.Output.json_loads", [self._value(text)])
            case Json(inner):
                style = {"sort_keys": "True", "separators": '(",", ":")'}
                return _invocation("pulumi.Output.json_dumps", [self._value(inner)], **style)
            case Mapping():
                items = [(f"{_quoted(key)}: ", self._value(value[key])) for key in value]
                return _Group("{", items, "}")
            case list():
                return _Group("[", [("", self._value(item)) for item in value], "]")
        return repr(value)
