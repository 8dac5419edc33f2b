"""The JSON that digests and recorded choices are made from.

It is frozen, since another text renames resources and replaces machines. So each type that JSON
lacks is spelled out here, where renaming a class or adding a field to it changes nothing.
"""

import json

from gpuyard.graph import Ref, Template
from gpuyard.spec.values import Gpus


def encode(value: object) -> str:
    return json.dumps(value, default=_text)


def _text(value: object) -> str:
    match value:
        case Ref():
            return f"Ref(address={value.address!r}, path={value.path!r})"
        case Template():
            parts = [repr(part) if isinstance(part, str) else _text(part) for part in value.parts]
            return f"Template(parts=({', '.join(parts)}{',' if len(parts) == 1 else ''}))"
        case Gpus():
            return f"{value.model}:{value.count}"
    raise TypeError(f"a {type(value).__name__} has no frozen encoding: give plain JSON data")
