"""Code and command lines that were written for the release still work."""

from dataclasses import dataclass, field, make_dataclass
from enum import StrEnum
from importlib import import_module

import click
import pytest

import gpuyard
from gpuyard import cli
from tests.released import surface
from tests.released.release import pinned

API = pinned("api.json")
OPAQUE = {"cluster.site:Site", "cluster.store:Store", "planning.cloud:Cloud"}

# The name that `gpuyard` exports, and the path at which the release had the type.
EXPORTS = {
    "Access": "spec.models:Access",
    "Bill": "planning.bill:Bill",
    "BillItem": "planning.bill:Item",
    "Blueprint": "planning.blueprint:Blueprint",
    "Budget": "spec.models:Budget",
    "Capacity": "spec.models:Capacity",
    "Change": "tofu.runner:Change",
    "CloudError": "errors:CloudError",
    "CloudResource": "planning.remnants:Remnant",
    "Cluster": "cluster.lifecycle:Cluster",
    "Compiled": "compiler:Compiled",
    "Conditions": "sandbox.conditions:Conditions",
    "Counts": "planning.blueprint:Counts",
    "Declined": "errors:Declined",
    "Diagnostic": "diagnostics:Diagnostic",
    "Disk": "spec.models:Disk",
    "DoctorReport": "remote.doctor:Report",
    "DoctorResult": "remote.doctor:Result",
    "Emulator": "sandbox:StandIn",
    "Endpoint": "cluster.endpoints:Endpoint",
    "EndpointOutputs": "planning.outputs:EndpointOutputs",
    "Estimate": "fitting:Estimate",
    "Export": "cluster.export:Export",
    "FitOffer": "fitting:Offer",
    "GatedModel": "planning.sizing.shape:GatedModel",
    "Gpus": "spec.values:Gpus",
    "GpuyardError": "errors:GpuyardError",
    "HostKeyChanged": "remote.transport:HostKeyChanged",
    "HostOutputs": "planning.outputs:HostOutputs",
    "Image": "planning.blueprint:Image",
    "Job": "remote.jobs:Job",
    "Jumphost": "spec.models:Jumphost",
    "JumphostPlan": "planning.blueprint:JumphostPlan",
    "LaunchFailed": "cluster.failures:LaunchFailed",
    "Leftovers": "planning.remnants:Leftovers",
    "Locked": "cluster.locks:Locked",
    "LogLine": "remote.jobs:Line",
    "Machine": "catalog:Machine",
    "ModelError": "planning.sizing.shape:ModelError",
    "ModelLoad": "planning.sizing.serving:Load",
    "ModelServer": "node.server:Server",
    "ModelShape": "planning.sizing.shape:Shape",
    "MountOutputs": "planning.outputs:MountOutputs",
    "Network": "spec.models:Network",
    "NoSuchModel": "planning.sizing.shape:NoSuchModel",
    "Node": "planning.account:Node",
    "Nodes": "spec.models:Nodes",
    "Offer": "discovery.offers:Offer",
    "Outputs": "planning.outputs:Outputs",
    "Plan": "cluster.plan:Plan",
    "PlanningContext": "planning.blueprint:Context",
    "Pool": "spec.models:Pool",
    "PoolOutputs": "planning.outputs:PoolOutputs",
    "PoolPlan": "planning.blueprint:PoolPlan",
    "Position": "diagnostics:Position",
    "Price": "catalog:Price",
    "Progress": "cluster.progress:Progress",
    "Record": "planning.record:Record",
    "Refresh": "discovery.refresh:Refresh",
    "Remnant": "planning.remnants:Remnant",
    "Report": "compiler:Report",
    "Sandbox": "sandbox.process:Sandbox",
    "ScaleOn": "spec.models:ScaleOn",
    "Serve": "spec.models:Serve",
    "ServePlan": "planning.blueprint:ServePlan",
    "Spec": "spec.models:Spec",
    "SpecDocument": "spec.document:Document",
    "SpecError": "diagnostics:SpecError",
    "Starter": "discovery.starter:Starter",
    "Status": "cluster.status:Status",
    "Step": "tofu.runner:Step",
    "Storage": "spec.models:Storage",
    "StoragePlan": "planning.blueprint:StoragePlan",
    "TofuError": "tofu.runner:TofuError",
    "Training": "planning.sizing.training:Training",
    "Unreachable": "remote.transport:Unreachable",
}
# These import Pulumi, an extra, so in `gpuyard` they would break `from gpuyard import *`.
PULUMI_EXPORTS = {x: f"pulumi.component:{x}" for x in ("GpuCluster", "Host", "Mount", "Pool")}


@pytest.mark.parametrize("module", API["modules"])
def test_a_public_module_has_its_released_names(module):
    found = import_module(module)
    names = API["modules"][module]
    assert [name for name in names if not hasattr(found, name)] == []
    assert set(names) <= set(getattr(found, "__all__", names))


@pytest.mark.parametrize("path", API["objects"])
def test_a_public_object_is_at_its_released_path_and_takes_the_released_calls(path):
    target = surface.resolve(path)
    assert callable(target)
    if was := API["objects"][path]:
        assert surface.breaks(was, target) == []


def test_the_package_exports_the_very_objects_at_the_released_paths():
    paths = {path.partition(":")[2]: path for path in API["objects"]}
    for name in API["modules"]["gpuyard"]:
        assert getattr(gpuyard, name) is surface.resolve(paths[name]), name


def test_a_cluster_has_its_released_attributes():
    spec, progress = pinned("graphs/aws-static/spec.json"), surface.resolve(_path("Progress"))()
    cluster = gpuyard.Cluster(spec, sandbox=True, progress=progress)
    assert (cluster.name, cluster.sandbox, cluster.source) == ("lab", True, spec)
    assert cluster.progress is progress
    assert isinstance(cluster.store, surface.resolve("gpuyard.cluster.store:Store"))
    by_name = gpuyard.Cluster("lab")
    assert (by_name.name, by_name.sandbox, by_name.source) == ("lab", False, None)


def _path(name):
    return f"gpuyard.{EXPORTS[name]}"


def test_each_released_type_has_a_name_to_be_exported_under():
    types = {path.removeprefix("gpuyard.") for path in API["objects"] if not path.islower()}
    assert types == {*EXPORTS.values(), *PULUMI_EXPORTS.values(), *OPAQUE}


@pytest.mark.parametrize("package", ["gpuyard", "gpuyard.pulumi"])
def test_each_released_type_is_exported(package):
    exports, module = EXPORTS if package == "gpuyard" else PULUMI_EXPORTS, import_module(package)
    assert sorted(exports.keys() - set(module.__all__)) == []
    for name, path in exports.items():
        assert getattr(module, name) is surface.resolve(f"gpuyard.{path}"), name


def test_each_command_takes_its_released_arguments_and_options():
    was, now = pinned("cli.json"), surface.commands(cli.main)
    assert sorted(was.keys() - now.keys()) == []
    assert [f"{x}: {text}" for x in was for text in surface.command_breaks(was[x], now[x])] == []


class Color(StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda a, b="red", *, c=1: None, []),
        (lambda a, b=Color.RED, d=0, *, e=0, c=1: None, []),
        (lambda a=0, b="red", c=1: None, []),
        (lambda a, b="red": None, ["c is gone"]),
        (lambda x, b="red", *, c=1: None, ["a is gone", "x is new and required"]),
        (lambda a, d=0, b="red", *, c=1: None, ["b has moved"]),
        (lambda a, *, b="red", c=1: None, ["b has moved"]),
        (lambda a, /, b="red", *, c=1: None, ["a parameter lost its keyword"]),
        (lambda a, b="red", *, c=True: None, ["c defaulted to 1, and now to True"]),
        (lambda a, b, *, c=1: None, ["b defaulted to 'red', and now to nothing"]),
    ],
)
def test_a_signature_may_only_grow(changed, expected):
    was = surface.describe(lambda a, b="red", *, c=1: None)
    assert surface.breaks(was, changed) == expected


@dataclass
class Sample:
    a: int
    b: list = field(default_factory=list)

    @property
    def size(self): ...

    def grow(self, by=1): ...


A, B = ("a", str), ("b", tuple, ())


@pytest.mark.parametrize(
    ("fields", "members", "expected"),
    [
        ([A, B, ("c", int, 0)], {"more": 1}, []),
        ([A], {}, ["b is gone", "b is no attribute"]),
        ([("b", list), A], {}, ["a has moved", "b has moved"]),
        ([A, ("b", dict, field(default_factory=dict))], {}, ["b defaulted to [], and now to {}"]),
        ([A, B], {"size": lambda self: 0}, ["size is no attribute"]),
        ([A, B], {"grow": None}, ["grow is no method"]),
        ([A, B], {"grow": lambda self: 0}, ["grow(): by is gone"]),
    ],
)
def test_a_class_may_only_grow(fields, members, expected):
    members = {"size": 0, "grow": Sample.grow} | members
    changed = make_dataclass("Renamed", fields, namespace=members)
    assert surface.breaks(surface.describe(Sample), changed) == expected


def test_an_error_keeps_its_bases():
    was = {"parameters": ["*args"], "bases": ["builtins:OSError"]}
    assert surface.breaks(was, type("Failed", (TimeoutError,), {})) == []
    assert surface.breaks(was, type("Failed", (Exception,), {})) == ["it is no builtins:OSError"]


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ([click.Option(["--out", "-o", "--to"], default="a"), click.Option(["--new"])], []),
        ([], ["--out is gone"]),
        ([click.Option(["--out"], default="a")], ["--out: also was ['-o'], is None"]),
        ([click.Option(["--out", "-o"], default="b")], ["--out: default was a, is b"]),
        ([click.Option(["--out", "-o"], default="a"), click.Argument(["x"])], ["argument 1 is new and required"]),
    ],
)  # fmt: skip
def test_a_command_may_only_grow(changed, expected):
    was, now = (
        surface.commands(click.Command("x", params=params))["gpuyard"]
        for params in ([click.Option(["--out", "-o"], default="a")], changed)
    )
    assert surface.command_breaks(was, now) == expected
