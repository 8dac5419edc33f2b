"""Runs under the released commit's code, so it names that commit's modules. See `record`."""

import inspect
import json
import os
import shutil
import sys
import typing
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from unittest import mock

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import gpuyard
import gpuyard.pulumi
from gpuyard import cli as command_line
from gpuyard.planning.record import Record
from gpuyard.sandbox import conditions, process
from gpuyard.tofu import render
from tests.released import mocked, specs, surface, tour
from tests.released.release import PINS
from tests.safety.worlds import WORLDS

ID = "0123456789ab"
OPAQUE = {"Store", "Site", "Cloud"}
# No annotation leads to these: what is raised, and what a `Progress` is told.
UNANNOTATED = [
    "gpuyard.errors:CloudError",
    "gpuyard.errors:Declined",
    "gpuyard.cluster.failures:LaunchFailed",
    "gpuyard.cluster.locks:Locked",
    "gpuyard.planning.sizing.shape:GatedModel",
    "gpuyard.planning.sizing.shape:NoSuchModel",
    "gpuyard.remote.transport:HostKeyChanged",
    "gpuyard.remote.transport:Unreachable",
    "gpuyard.tofu.runner:Step",
    "gpuyard.tofu.runner:TofuError",
]
IMAGES = {
    "aws": "ami-0123456789abcdef0",
    "gcp": "projects/example-images/global/images/example-v20261201",
    "openstack": specs.UUIDS[0],
}


def compact(value, indent=""):
    """JSON with each value on one line where it fits."""
    line = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict | list) or len(indent + line) <= 120:
        return line
    inner = indent + " "
    if isinstance(value, dict):
        rows = [f"{inner}{json.dumps(key)}: {compact(one, inner)}" for key, one in value.items()]
    elif all(isinstance(one, str) for one in value):
        return line
    else:
        rows = [inner + compact(one, inner) for one in value]
    return f"{line[0]}\n" + ",\n".join(rows) + f"\n{indent}{line[-1]}"


def write(name, value):
    (PINS / name).parent.mkdir(parents=True, exist_ok=True)
    (PINS / name).write_text(compact(value) + "\n", encoding="utf-8")


def path_of(target):
    return f"{target.__module__}:{target.__name__}"


def types_in(hint):
    if isinstance(hint, list | tuple):
        return [found for one in hint for found in types_in(one)]
    if typing.get_origin(hint):
        return types_in(typing.get_args(hint))
    return [hint] if isinstance(hint, type) and hint.__module__.startswith("gpuyard") else []


def types_of(target, with_methods):
    """Those that its annotations name: of a class, in its public fields and properties."""
    if not isinstance(target, type):
        return types_in(list(typing.get_type_hints(target).values()))
    found = []
    for cls in surface.own_classes(target):
        hints = inspect.get_annotations(cls, eval_str=True)
        found += types_in([hint for name, hint in hints.items() if not name.startswith("_")])
        for name, member in vars(cls).items():
            if name.startswith("_") and name != "__init__":
                continue
            if isinstance(member, property | cached_property):
                found += types_of(getattr(member, "fget", None) or member.func, False)
            elif with_methods and inspect.isfunction(member):
                found += types_in(list(inspect.get_annotations(member).values()))
    return found


def api():
    names = {module: list(module.__all__) for module in (gpuyard, gpuyard.pulumi)}
    for module in (conditions, process):
        names[module] = [
            name
            for name, value in vars(module).items()
            if not name.startswith("_")
            if getattr(value, "__module__", "") == module.__name__
            or (name.isupper() and isinstance(value, str | int))
        ]
    values = [getattr(module, name) for module in names for name in names[module]]
    roots = [value for value in values if callable(value)]
    waiting, found = [*roots, *map(surface.resolve, UNANNOTATED)], {}
    while waiting:
        if (path := path_of(target := waiting.pop())) in found:
            continue
        found[path] = {}
        if target.__name__ not in OPAQUE:
            found[path] = surface.describe(target)
            waiting += types_of(target, target in roots)
        if isinstance(target, type) and issubclass(target, Exception | tuple):
            found[path]["bases"] = [path_of(base) for base in target.__mro__[1:-1]]
    modules = {module.__name__: sorted(names[module]) for module in names}
    write("api.json", {"modules": modules, "objects": dict(sorted(found.items()))})


def cli():
    write("cli.json", surface.commands(command_line.main))


def graphs():
    """An example has the record that an export makes, and the others the one that `up` makes."""
    shutil.rmtree(PINS / "graphs", ignore_errors=True)
    for example in Path("examples").glob("*.yaml"):
        (folder := PINS / "graphs" / f"example-{example.stem}").mkdir(parents=True)
        shutil.copyfile(example, folder / "spec.yaml")
        graph(folder / "spec.yaml", Record(ID, public_key=specs.KEY))
    for name, spec in specs.pools():
        write(path := PINS / "graphs" / name / "spec.json", spec)
        draft = gpuyard.check(path, Record(ID, public_key=specs.KEY)).require().blueprint
        images = {image.name: IMAGES[spec["cloud"]] for image in draft.images}
        times = {"deadline": "2099-01-01T08:00:00Z", "ttl": draft.spec.ttl} if "ttl" in spec else {}
        graph(path, replace(draft.record, images=images, **times))


def graph(spec, record):
    compiled = gpuyard.check(spec, record, fetch=False).require()
    write(spec.with_name("record.json"), compiled.blueprint.record.to_json())
    write(spec.with_name("main.tf.json"), render.document(compiled.graph()))


def read(path):
    return json.loads(path.read_text())


def new_folder(name):
    (folder := Path(name).absolute()).mkdir()
    return folder


@contextmanager
def repeatable():
    """With one id and one key, recording again gives the same files."""
    key = Ed25519PrivateKey.from_private_bytes(bytes(32))
    with (
        mock.patch("gpuyard.compiler.new_record", return_value=Record(ID)),
        mock.patch.object(Ed25519PrivateKey, "generate", return_value=key),
    ):
        yield


@repeatable()
def exports():
    for cloud in specs.PLACES:
        spec = specs.unattended(cloud)
        files = gpuyard.export(spec, new_folder(f"export-{cloud}")).files
        write(f"exports/{cloud}.json", {"spec": spec, "files": {x.name: read(x) for x in files}})


@repeatable()
def stacks():
    for cloud in specs.PLACES:
        spec, state = specs.unattended(cloud), {}
        with chdir(new_folder(f"stack-{cloud}")):
            mocked.registered(spec, state)
            resources, lock = mocked.registered(spec, state), read(Path(mocked.LOCK))
        [(urn, stashed)] = state.items()
        assert json.loads(stashed) == lock
        write(
            f"stacks/{cloud}.json",
            {"spec": spec, "lock": lock, "stash": urn, "resources": resources},
        )


def write_keys(name, printed):
    paths = {command: tour.keys(document) for command, document in printed.items()}
    write(name, {x: {path: " ".join(sorted(t)) for path, t in paths[x].items()} for x in paths})


def offline():
    write_keys("json-offline.json", tour.offline(new_folder("offline")))


def live():
    os.environ.update(GPUYARD_SANDBOX="1", LOGNAME="alice")
    try:
        own_cluster()
        shared_cluster()
        gpuyard.Cluster(specs.running("aws", new_folder("aws"))).up()
        write_store("running-aws", "lab")
    finally:
        for cloud in ("aws", "gcp"):
            process.stop(cloud)


def write_store(case, name):
    """The cluster's folder, without OpenTofu's own files, and what `list` said of it."""
    folder = process.root() / "clusters" / name
    paths = sorted([*folder.glob("*.json"), *folder.glob("remote/jobs/*.json")])
    files = {str(path.relative_to(folder)): read(path) for path in paths}
    [listed] = (one for one in gpuyard.clusters() if one["name"] == name)
    text = json.dumps({"listed": listed, "files": files}).replace(str(Path.cwd()), "/home/alice")
    write(f"stores/{case}.json", json.loads(text))


def own_cluster():
    printed, spec = tour.Printed(), specs.running("gcp", new_folder("gcp"))
    printed("up", spec, "--yes")
    cluster = gpuyard.Cluster("lab")
    with suppress(KeyboardInterrupt), cluster.store.changing("scale"):
        raise KeyboardInterrupt
    write_store("unfinished", "lab")
    cluster.up()
    tour.use(printed, spec, cluster.outputs().model_dump(mode="json"))
    write_store("running-gcp", "lab")
    write_store("attached", "theirs")
    gpuyard.detach("theirs")
    printed("down", "lab", "--yes", case="that keeps storage")
    write_store("kept", "lab")
    printed("down", "lab", "--yes", "--unprotect", "fast")
    write_keys("json-live.json", printed)


def shared_cluster():
    def bucket_has(file):
        return WORLDS["gcp"].call("GET", f"storage/v1/b/team/o/all%2Fours%2F{file}?alt=media")

    spec = specs.spec("gcp", specs.STATIC, name="ours", state="gs://team/all")
    cluster = gpuyard.Cluster(spec | {"access": specs.ACCESS | {"ssh_key": "gcp/key.pub"}})
    cluster.up()
    write_store("shared", "ours")
    with (
        mock.patch("socket.gethostname", return_value="workstation"),
        cluster.store.locked("scale"),
    ):
        objects = {file: bucket_has(file) for file in ("cluster.json", "lock.json")}
    spec["access"] = specs.ACCESS | {"ssh_key": specs.KEY}
    write("bucket.json", {"spec": spec, "objects": objects})


if __name__ == "__main__":
    globals()[sys.argv[1]]()
