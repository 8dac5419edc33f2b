"""Holds a request's body to the model in Microsoft's SDK, which itself accepts any dictionary.

The models are read from the SDK's source, one class at a time. Importing them takes seconds.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from gpuyard.sandbox.azure.api import Refusal

_FOLDERS = {
    "authorization": "authorization/v2022_04_01",
    "msi": "msi/v2024_11_30",
    "resource": "resource/resources",
}
_SCALARS: dict[str, tuple[type, ...]] = {
    "str": (str,),
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
    "datetime": (str,),
    "timedelta": (str,),
}
_OLD_NAMES = {"iso-8601": "datetime", "duration": "timedelta", "long": "int", "object": "Any"}
_OUTDATED = ("VirtualMachineSizeTypes",)  # its own description says so


@dataclass(frozen=True)
class Field:
    shape: "Shape"
    required: bool = False


Shape: TypeAlias = "str | tuple[str, Shape] | dict[str, Field]"
"""A scalar's or a class's name; `list` or `dict` with its items' shape; or an object's fields."""


def check(model: str, body: object, partial: bool = False) -> None:
    """`partial` is for a PATCH, which needs no field."""
    package, name = model.split(".")
    if name not in _classes(package):
        raise LookupError(f"azure-mgmt-{package} has no model {name}")
    if fault := next(_faults(package, name, body, name, partial), None):
        raise Refusal("InvalidRequestContent", f"The request content was invalid: {fault}.")


def _faults(package: str, shape: Shape, value: Any, at: str, partial: bool) -> Iterator[str]:
    if value is None or shape == "Any":
        return
    if isinstance(shape, tuple):
        if type(value).__name__ != shape[0]:
            yield f"{at} is {value!r}, which is no {shape[0]}"
            return
        for key, item in value.items() if shape[0] == "dict" else enumerate(value):
            yield from _faults(package, shape[1], item, f"{at}[{key}]", partial)
    elif isinstance(shape, str) and shape in _SCALARS:
        if type(value) not in _SCALARS[shape]:
            yield f"{at} is {value!r}, which is no {shape}"
    elif isinstance(shape, str) and (choices := _choices(package, shape)):
        # The provider sends an empty text for some that are not set.
        known = isinstance(value, str) and (value.lower() in choices or shape in _OUTDATED)
        if value != "" and not known:
            yield f"{at} is {value!r}, which is no {shape}"
    elif not isinstance(value, dict):
        yield f"{at} is {value!r}, which is no object"
    else:
        fields = _fields(package, shape) if isinstance(shape, str) else shape
        for name, item in value.items():
            if name in fields:
                yield from _faults(package, fields[name].shape, item, f"{at}.{name}", partial)
            else:
                yield f"could not find member '{name}' on {at}"
        for name, field in fields.items():
            if field.required and not partial and value.get(name) is None:
                yield f"{at}.{name} is required"


@cache
def _classes(package: str) -> dict[str, str]:
    """The source of each model and enumeration."""
    spec = find_spec("azure.mgmt")
    roots = map(Path, (spec and spec.submodule_search_locations) or ())
    paths = (
        p for root in roots for p in root.glob(f"{_FOLDERS.get(package, package)}/models/_*.py")
    )
    texts = (text for path in paths for text in path.read_text("utf-8").split("\nclass ")[1:])
    return {re.split(r"[(:]", text[:200])[0]: f"class {text}" for text in texts}


@cache
def _definition(package: str, name: str) -> ast.ClassDef:
    found = ast.parse(_classes(package)[name]).body[0]
    assert isinstance(found, ast.ClassDef)
    return found


@cache
def _choices(package: str, name: str) -> frozenset[str]:
    """Empty unless it is an enumeration."""
    definition = _definition(package, name)
    if not any(re.search(r"\bEnum\b", ast.unparse(base)) for base in definition.bases):
        return frozenset()
    values = (one.value for one in definition.body if isinstance(one, ast.Assign))
    return frozenset(str(ast.literal_eval(value)).lower() for value in values)


@cache
def _fields(package: str, name: str) -> dict[str, Field]:
    definition = _definition(package, name)
    assigned = {
        ast.unparse(one.targets[0]): one.value
        for one in definition.body
        if isinstance(one, ast.Assign)
    }
    if "_attribute_map" in assigned:
        return _old_fields(definition, assigned)
    fields: dict[str, Field] = {}
    for base in filter(_classes(package).__contains__, map(ast.unparse, definition.bases)):
        fields |= _fields(package, base)
    for one in definition.body:
        if isinstance(one, ast.AnnAssign) and isinstance(one.value, ast.Call):
            options = {word.arg: word.value for word in one.value.keywords}
            key = (
                ast.literal_eval(options["name"]) if "name" in options else ast.unparse(one.target)
            )
            written = "visibility" not in options or "create" in ast.unparse(options["visibility"])
            optional = ast.unparse(one.annotation).startswith("Optional")
            fields[key] = Field(_shape(one.annotation), written and not optional)
    return fields


def _old_fields(definition: ast.ClassDef, assigned: dict[str, ast.expr]) -> dict[str, Field]:
    """From the SDK's older generator, whose keys are paths such as `properties.scope`."""
    rules = ast.literal_eval(assigned["_validation"]) if "_validation" in assigned else {}
    hints = {one.arg: one.annotation for one in ast.walk(definition) if isinstance(one, ast.arg)}
    fields: dict[str, Field] = {}
    for name, about in ast.literal_eval(assigned["_attribute_map"]).items():
        *outer, key = about["key"].split(".")
        required, into = rules.get(name, {}).get("required", False), fields
        for step in outer:
            inner = into[step].shape if step in into else {}
            assert isinstance(inner, dict)
            into[step] = Field(inner, required or (step in into and into[step].required))
            into = inner
        hint = hints.get(name)
        into[key] = Field(_shape(hint) if hint else _old_shape(about["type"]), required)
    return fields


def _old_shape(text: str) -> Shape:
    if text[0] in "[{":
        return "list" if text[0] == "[" else "dict", _old_shape(text[1:-1])
    return _OLD_NAMES.get(text, text)


def _shape(hint: ast.expr) -> Shape:
    if isinstance(hint, ast.Subscript):
        # The last is a dictionary's values, and the enumeration in Union[str, Enum].
        inner = hint.slice.elts[-1] if isinstance(hint.slice, ast.Tuple) else hint.slice
        outer = ast.unparse(hint.value).lower()
        if outer == "literal":
            return "str"
        return (outer, _shape(inner)) if outer in ("list", "dict") else _shape(inner)
    name = ast.unparse(hint).strip("'").rpartition(".")[2]
    return "Any" if name in ("JSON", "bytes") else name
