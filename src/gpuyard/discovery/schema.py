"""The spec's JSON Schema, for editors: the models' own, widened to the short forms."""

import re
from typing import Any

from gpuyard import clouds
from gpuyard.spec import Spec

Schema = dict[str, Any]

_NULL = {"type": "null"}
# A section's short form is the value of one of its keys.
SHORT_FOR = {
    "Budget": "hourly",
    "Capacity": "market",
    "Container": "image",
    "Controller": "machine",
    "Disk": "size",
    "JobSpec": "run",
    "Mix": "machines",
    "Nodes": "max",
    "Serve": "model",
}
_SPAN = {"type": "string", "pattern": r"^[0-9]+ ?(-|\.\.) ?[0-9]+$"}
_OTHER_SHORT_FORMS: dict[str, list[Schema]] = {"Nodes": [_SPAN], "Mix": [{"type": "boolean"}]}
# What YAML gives as text, and the spec reads as that type all the same.
_AS_TEXT = {
    "integer": r"^\+?[0-9]+%?$",
    "boolean": r"^([Yy](es|ES)|[Nn][Oo]|[Oo]([Nn]|ff|FF)|[Tt](rue|RUE)|[Ff](alse|ALSE))$",
}


def schema() -> Schema:
    """It knows keys and types. Only `check` knows the clouds' rules."""
    document = Spec.model_json_schema()
    sections = document["$defs"]
    for section in (document, *sections.values()):
        del section["title"]
        required = section.get("required", ())
        section["properties"] = {
            name: _key(key, name in required) for name, key in section["properties"].items()
        }
    _suggest(document["properties"], sections["Pool"]["properties"])
    for name, key in SHORT_FOR.items():
        forms = sections[name]["properties"][key]["anyOf"]
        short = [form for form in forms if form != _NULL] + _OTHER_SHORT_FORMS.get(name, [])
        sections[name] = {"anyOf": [*short, sections[name]]}
    _allow_lists(document["properties"], sections["Pool"]["properties"])
    draft = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": draft, "title": "gpuyard spec", **document}


def _key(key: Schema, required: bool) -> Schema:
    """A key that is left blank takes its default."""
    notes = {name: key.pop(name, None) for name in ("title", "description", "default")}
    forms = [wide for form in key.get("anyOf", [key]) if form != _NULL for wide in _widened(form)]
    result = {"description": notes["description"], "anyOf": forms if required else [*forms, _NULL]}
    if isinstance(notes["default"], str | int):
        result["default"] = notes["default"]
    return result


def _widened(form: Schema) -> list[Schema]:
    kind = form.get("type")
    if kind == "array":
        return [form, form["items"]]
    if "enum" in form:
        return [form, _in_any_case(form["enum"])]
    if isinstance(kind, str) and kind in _AS_TEXT:
        return [form, {"type": "string", "pattern": _AS_TEXT[kind]}]
    return [form]


def _in_any_case(words: list[str]) -> Schema:
    """JSON Schema's patterns take no flags."""
    either = re.sub(r"[a-z]", lambda found: f"[{found[0]}{found[0].upper()}]", "|".join(words))
    return {"type": "string", "pattern": f"^({either.replace('-', '[-_ ]?')})$"}


def _allow_lists(top: Schema, pool: Schema) -> None:
    by_memory = {
        "type": "object",
        "properties": {"memory": {"type": ["integer", "string"]}, "count": {"type": "integer"}},
        "required": ["memory"],
        "additionalProperties": False,
    }
    pool["gpus"]["anyOf"].append(by_memory)
    for key in (top["cloud"], pool["capacity"]):
        key["anyOf"].append({"type": "string", "pattern": "[*?]|^[Aa][Nn][Yy]$"})
    for key in (top["cloud"], top["region"], pool["gpus"], pool["machine"], pool["capacity"]):
        entry = {"anyOf": [form for form in key["anyOf"] if form != _NULL]}
        key["anyOf"].append({"type": "array", "items": entry, "minItems": 1})
    top["account"]["anyOf"].append({"type": "object", "propertyNames": {"enum": clouds.names()}})


def _suggest(top: Schema, pool: Schema) -> None:
    """Editors offer `examples` as completions, and accept other values too."""
    catalogs = [clouds.get(name).catalog for name in clouds.names()]
    machines = [machine for catalog in catalogs for machine in catalog.machines()]
    top["cloud"]["anyOf"] = _widened({"type": "string", "enum": clouds.names()})
    top["region"]["examples"] = [name for catalog in catalogs for name in catalog.regions()]
    pool["machine"]["examples"] = sorted({machine.name for machine in machines})
    pool["gpus"]["examples"] = sorted({f"{m.gpu}:{m.gpus}" for m in machines if m.gpus})
    pool["gpus"]["anyOf"].append({"type": "object", "minProperties": 1, "maxProperties": 1})
