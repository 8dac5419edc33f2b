"""What `GpuCluster` asks of Pulumi's engine, as plain data."""

import json
import zlib

from google.protobuf.json_format import MessageToDict

from gpuyard.pulumi import GpuCluster
from tests.pulumi import engine

LOCK = "gpuyard.dev.lab.lock.json"
OPTIONS = {
    "aliases",
    "customTimeouts",
    "deleteBeforeReplace",
    "deletedWith",
    "dependencies",
    "ignoreChanges",
    "importId",
    "parent",
    "protect",
    "provider",
    "replaceOnChanges",
    "retainOnDelete",
}


def registered(spec, state):
    """By type and name. The stash is left out: it holds the record, whose format may grow."""
    run, found = engine.run(lambda: GpuCluster("lab", spec), state=state), {}
    for one in run.resources.values():
        if one.request.type != engine.STASH:
            options = {k: v for k, v in MessageToDict(one.request).items() if k in OPTIONS and v}
            options["dependencies"] = sorted(urn.split("::", 2)[2] for urn in one.needs)
            found[f"{one.request.type} {one.request.name}"] = {"inputs": one.inputs, **options}
    text = json.dumps(found, sort_keys=True)
    # A look-up's made-up answers end in a sum of its arguments, whose order varies by process.
    for _, arguments, owner, _ in run.lookups:
        text = text.replace(_sum(owner), _sum(json.dumps(arguments, sort_keys=True)))
    return json.loads(text)


def _sum(text):
    return f"/{zlib.crc32(text.encode()):x}"
