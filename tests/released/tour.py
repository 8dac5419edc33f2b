"""Every command that has `--json`, called in the same way for the release and for this commit."""

import json

from tests.released import specs
from tests.safety.worlds import WORLDS, write
from tests.support import gpuyard

FEED = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone,Arch
g6.xlarge,L4,1.0,4.0,16.0,,9.0,3.0,us-east-1,use1-az1,x86_64
"""
STRAY = "0123456789ab"
TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
}


def keys(value, path=""):
    """Each key path, with the types found there. Null says nothing of a type."""
    found = {path: {TYPES[type(value)]} if value is not None else set()} if path else {}
    if isinstance(value, dict):
        inner = [(f"{path}.{key}", one) for key, one in value.items()]
    else:
        inner = [(f"{path}[]", one) for one in value] if isinstance(value, list) else []
    for below, one in inner:
        for key, types in keys(one, below).items():
            found[key] = found.get(key, set()) | types
    return found


def dropped(was, printed):
    """The pinned keys that these documents, by command, lack or hold with another type."""
    found = [f"{command} was not run" for command in was if command not in printed]
    for command in sorted(was.keys() & printed.keys()):
        now = keys(printed[command])
        for path, types in was[command].items():
            if path not in now:
                found.append(f"{command}: {path} is gone")
            elif not set(types.split()) <= now[path]:
                found.append(f"{command}: {path} is no {types}")
    return found


class Printed(dict):
    """Runs commands, and keeps what each printed."""

    def __call__(self, command, *arguments, case="", code=0):
        result = gpuyard(*command.split(), "--json", *arguments, code=code)
        self[f"{command} {case}".strip()] = document = json.loads(result.stdout)
        return document


def offline(folder):
    """It needs GPUYARD_PRICES to name a folder that it may write to."""
    printed = Printed()
    spec = specs.running("aws", folder)
    printed("gpus", "H100:8", "--region", "us-east-1")
    printed("fit", "Qwen/Qwen3-8B", "--sandbox")
    printed("fit", "Qwen/Qwen3-8B", "--sandbox", "--train", case="--train")
    printed("check", spec)
    printed("cost", spec)
    bad = write(folder, specs.spec("aws", {"machine": "g5.xlarg"}, name="bad"))
    printed("check", bad, case="of a bad spec", code=1)
    printed("cost", bad, case="of a bad spec", code=1)
    printed("status", "nobody", case="of no cluster", code=1)
    # The rest is JSON Schema's own vocabulary, with our class names in it.
    schema = printed("schema")
    printed["schema"] = dict.fromkeys(schema) | {"properties": dict.fromkeys(schema["properties"])}
    (folder / "aws").mkdir()
    (folder / "aws/vms.csv").write_text(FEED)
    printed("catalog refresh", "aws", "--from", folder)
    return printed


def use(printed, spec, outputs):
    """On the Google Cloud cluster of `specs.running`, which is up in the sandbox."""
    folder, changed = spec.parent, json.loads(spec.read_text())
    changed["pools"]["dev"]["env"] = {"GREETING": "another"}
    (other := folder / "changed.json").write_text(json.dumps(changed))
    printed("plan", other)
    printed("toolchain install", "gcp")
    printed("list")
    printed("status", "lab")
    printed("endpoint", "lab")
    printed("unlock", "lab", "--yes")
    printed("sync", "lab", spec, "--pool", "dev")
    printed("run", "lab", "--pool", "dev", "--", "exit 3", code=3)
    printed("run", "lab", "--pool", "dev", "--detach", "--", "sleep 60", case="--detach")
    printed("cancel", "lab")
    printed("jobs", "lab")
    printed("doctor", "lab", "--pool", "dev", "--quick", code=1)
    nodes = printed("scale", "lab", "llm=2", "--yes")["nodes"]
    printed("replace", "lab", next(x["name"] for x in nodes if x["pool"] == "llm"), "--yes")
    (file := folder / "outputs.json").write_text(json.dumps(outputs))
    printed("attach", "theirs", file)
    world = WORLDS["gcp"]
    world.call("POST", f"{world.COMPUTE}/global/networks", {"name": f"gy-stray-{STRAY}"})
    place = ("--cloud", "gcp", "--region", world.region, "--account", "example-project")
    printed("leftovers", *place)
    printed("leftovers", *place, "--remove", STRAY, "--yes", case="--remove")
