"""Copies the shapes of resources from the installed Pulumi SDKs into each cloud's data/pulumi.json.

python tools/pulumi_types.py                                    refresh every type
python tools/pulumi_types.py aws_lb=lb.LoadBalancer             add a resource
python tools/pulumi_types.py data.aws_vpc=ec2.get_vpc           add a look-up
"""

import inspect
import json
import sys
import typing
from collections.abc import Mapping, Sequence
from importlib import import_module, metadata

import pulumi

from gpuyard import clouds
from gpuyard.pulumi import sdks

SCALARS = {str: "str", bool: "bool", int: "int", float: "float"}


def kind_of(annotation, module):
    """In the notation of `gpuyard.provider.pulumi.Kind`."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, pulumi.Output):
        return kind_of(inner[0], module)  # Input[T] and Optional[T] both start with T
    if origin is Sequence:
        return [kind_of(inner[0], module)]
    if origin is Mapping:
        return "map"
    name = getattr(annotation, "__forward_arg__", annotation)
    if not isinstance(name, str):
        return SCALARS.get(name, "any")
    if name.startswith("outputs."):
        return outputs_of(getattr(module.outputs, name.removeprefix("outputs.")), module)
    if name.endswith("Args") and hasattr(module, name):
        return {"@": name, **inputs_of(getattr(module, name).__init__, module)}
    return "any"


def inputs_of(function, module):
    parameters = inspect.signature(function).parameters.values()
    return {
        one.name: kind_of(one.annotation, module)
        for one in parameters
        if one.name not in ("__self__", "opts")
    }


def outputs_of(cls, module):
    return {
        name: kind_of(inspect.signature(member.fget).return_annotation, module)
        for name, member in vars(cls).items()
        if isinstance(member, property)
    }


def shape_of(package, path):
    folder, _, name = path.rpartition(".")
    module = import_module(f"{package}.{folder}".rstrip("."))
    target = getattr(module, name)
    if not inspect.isclass(target):
        outputs = outputs_of(inspect.unwrap(target).__annotations__["return"].__base__, module)
        return {"path": path, "inputs": inputs_of(target, module), "outputs": outputs}
    home = sys.modules[target.__module__]
    # It is named ...InitArgs where a nested block took the plain name.
    arguments = getattr(home, f"{name}InitArgs", None) or getattr(home, f"{name}Args")
    inputs = inputs_of(arguments.__init__, module)
    if not folder:  # a provider's blocks are only passed on
        inputs = {key: kind if isinstance(kind, str) else "any" for key, kind in inputs.items()}
    outputs = {key: kind for key, kind in outputs_of(target, module).items() if key not in inputs}
    return {"path": path, "inputs": inputs, "outputs": {"id": "str", **outputs}}


def table(sdk, paths):
    """The file's text, with one line for each type."""
    rows = {"version": metadata.version(sdk.package)}
    rows |= {type: shape_of(sdk.package, paths[type]) for type in sorted(paths)}
    lines = (f'"{key}": {json.dumps(row, separators=(",", ":"))}' for key, row in rows.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main(arguments):
    added = dict(argument.split("=") for argument in arguments)
    for sdk in map(sdks.of, clouds.names()):
        own = {t: p for t, p in added.items() if t.removeprefix("data.").startswith(sdk.provider)}
        if added and not own:
            continue
        file = sdk.table_file
        rows = json.loads(file.read_text()) if file.exists() else {}
        paths = {type: row["path"] for type, row in rows.items() if type != "version"}
        file.write_text(table(sdk, {"provider": "Provider", **paths, **own}))


if __name__ == "__main__":
    main(sys.argv[1:])
