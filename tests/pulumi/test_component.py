"""`GpuCluster` among the rest of a Pulumi program."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pulumi
import pulumi_aws as aws
import pytest
from pulumi import Output, ResourceOptions

import gpuyard
from gpuyard.pulumi import GpuCluster
from gpuyard.pulumi import program as exported
from tests.pulumi import engine, specs
from tests.support import EXAMPLES, ROOT, graph_of

PROVIDER = "pulumi:providers:aws"


def children(run, name="bert"):
    found = [run.resources[urn] for urn in run.by_address(name).values()]
    assert found
    return found


def test_typed_outputs():
    pools = {"train": {"gpus": "A10G:1", "nodes": 2}, "dev": {"gpus": "T4:1", "group": "static"}}
    spec = specs.small(pools=pools, storage={"data": {"type": "nfs"}})

    def program():
        cluster = GpuCluster("bert", gpuyard.load(spec))
        train, [node] = cluster.pools["train"], cluster.pools["dev"].nodes
        assert (train.nodes, cluster.pools["dev"].group) == ([], None)
        assert cluster.mounts["data"].path == "/data"
        group = cluster.resources["aws_autoscaling_group.pool_train"]
        machine = cluster.resources["aws_instance.pool_dev_0"]
        pairs = [
            (train.group, group.name),
            (train.link, group.arn),
            (node.name, "dev-0"),
            (node.private_ip, machine.private_ip),
            (cluster.jumphost_ip, cluster.resources["aws_instance.jumphost"].public_ip),
            (cluster.mounts["data"].source, cluster.outputs["mounts"]["data"]["source"]),
            (cluster.endpoints, {}),
            (cluster.hourly_cost["max"], gpuyard.cost(spec).hourly["max"]),
            (cluster.outputs["id"], cluster.cluster_id),
        ]
        pulumi.export("pairs", [list(pair) for pair in pairs])

    for got, expected in engine.run(program).exports["pairs"]:
        assert got == expected is not None


def test_options_reach_the_children():
    seen = []

    def program():
        parent = pulumi.ComponentResource("team:index:Platform", "platform")
        first = aws.ec2.Eip("first")
        options = ResourceOptions(
            parent=parent,
            protect=True,
            depends_on=[first],
            transformations=[lambda args: seen.append(args.name)],
        )
        GpuCluster("bert", specs.small(), options)

    run = engine.run(program)
    assert run.one("gpuyard:index:GpuCluster").request.parent.endswith("::platform")
    for child in children(run):
        assert child.request.parent.endswith("GpuCluster::bert")
        assert child.request.protect
        assert any(need.endswith("::first") for need in child.needs)
        assert child.request.name in seen


def test_transforms_are_registered_where_the_engine_passes_them_down():
    options = ResourceOptions(transforms=[lambda args: None])
    run = engine.run(lambda: GpuCluster("bert", specs.small(), options))
    assert len(run.one("gpuyard:index:GpuCluster").request.transforms) == 1


def test_its_own_provider_takes_the_stacks_config_and_leaves_the_default_alone():
    config = {
        "aws:region": "eu-west-1",
        "aws:profile": "team",
        "aws:token": "hush",
        "aws:skipMetadataApiCheck": "True",
        "aws:assumeRoles": '[{"roleArn":"arn:aws:iam::123456789012:role/deploy"}]',
    }

    def program():
        GpuCluster("bert", specs.small())
        aws.s3.Bucket("other")

    run = engine.run(program, config=config, secrets=["aws:token"])
    inputs = run.one(PROVIDER).inputs
    assert (inputs["region"], inputs["profile"]) == ("us-east-1", "team")
    assert inputs["skipMetadataApiCheck"] == "true"
    assert json.loads(inputs["assumeRoles"]) == json.loads(config["aws:assumeRoles"])
    assert inputs["token"][pulumi.runtime.rpc._special_sig_key]
    assert not run.one("aws:s3/bucket:Bucket").request.provider


def test_a_setting_that_cannot_be_read_is_named():
    with pytest.raises(pulumi.RunError, match="the stack's aws:assumeRoles is not"):
        engine.run(lambda: GpuCluster("bert", specs.small()), config={"aws:assumeRoles": "arn"})


def test_the_outputs_tell_attach_of_a_project_that_the_spec_does_not_name():
    spec = specs.small(cloud="gcp", region="us-central1", pools={"train": {"gpus": "L4:1"}})

    def program():
        cluster = GpuCluster("bert", spec)
        pulumi.export("told", cluster.outputs["account"])
        pulumi.export("used", cluster.resources["google_compute_network.main"].project)

    exports = engine.run(program, config={"gcp:project": "of-the-stack"}).exports
    assert exports["told"] == exports["used"] is not None


@pytest.mark.parametrize("way", ["provider", "providers", "parent"])
def test_the_users_provider_is_used_in_the_specs_region(way):
    def program():
        theirs = aws.Provider("theirs", region="eu-west-1")
        parent = pulumi.ComponentResource("a:b:C", "c", opts=ResourceOptions(providers=[theirs]))
        given = {"provider": theirs, "providers": [theirs], "parent": parent}
        GpuCluster("bert", specs.small(), ResourceOptions(**{way: given[way]}))

    run = engine.run(program)
    assert run.one(PROVIDER).request.name == "theirs"
    for child in children(run):
        assert "::theirs::" in child.request.provider
        assert child.inputs.get("region") == (
            None if ":iam/" in child.request.type else "us-east-1"
        )
    assert {arguments["region"] for _, arguments, *_ in run.lookups} == {"us-east-1"}


def test_two_clusters_of_one_spec_share_no_name():
    run = engine.run(lambda: [GpuCluster(name, specs.small()) for name in ("one", "two")])
    one, two = ({child.inputs.get("name") for child in children(run, n)} for n in ("one", "two"))
    assert len(one) > 3
    assert one & two == {None}


def test_errors_stop_the_program_with_their_line(project):
    text = (EXAMPLES / "aws-autoscaling.yaml").read_text().replace("gpus:", "gpu:")
    Path("cluster.yaml").write_text(text)
    with pytest.raises(pulumi.RunError, match=r"cluster.yaml:\d+:5: error\[unknown-key\]") as error:
        engine.run(lambda: GpuCluster("bert", "cluster.yaml"))
    assert isinstance(error.value, gpuyard.SpecError)
    assert not error.value.run.resources
    assert [path.name for path in project.iterdir()] == ["cluster.yaml"]


def test_warnings_go_to_the_log():
    run = engine.run(lambda: GpuCluster("bert", specs.small(access={})))
    assert any("warning[no-way-in]" in line for line in run.warnings)


def test_a_missing_sdk_gives_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pulumi_aws", None)
    with pytest.raises(pulumi.RunError, match=re.escape("pip install '.[pulumi-aws]'")):
        engine.run(lambda: GpuCluster("bert", specs.small()))


@pytest.mark.slow
def test_only_the_sdk_in_use_is_imported(home):
    script = (
        "import sys; from gpuyard.pulumi import GpuCluster; from tests.pulumi import engine, specs;"
        "engine.run(lambda: GpuCluster('bert', specs.own('openstack')));"
        "print(*sorted(m for m in sys.modules if m.startswith('pulumi_') and '.' not in m))"
    )
    env = {"PYTHONPATH": f"{ROOT / 'src'}:{ROOT}", "GPUYARD_HOME": str(home)}
    assert subprocess.check_output([sys.executable, "-c", script], env=env) == b"pulumi_openstack\n"


MANUAL = re.findall(
    r"```python\n(import pulumi\n.*?)```", (ROOT / "docs/pulumi.md").read_text(), re.S
)


@pytest.mark.parametrize("source", MANUAL, ids=range(len(MANUAL)))
def test_the_manuals_programs_run(source):
    given = {"checkpoints": {"url": "gs://checkpoints-1"}}
    for preview in (True, False):
        run = engine.run(lambda: exec(source, {}), preview=preview, given=given)
    assert run.exports["gpuyard"]["pools"]
    assert not any("no-way-in" in line for line in run.warnings)


def test_the_manual_has_a_program_for_each_cloud():
    used = {re.search(r'"cloud": "(\w+)"', source)[1] for source in MANUAL}
    assert used == set(gpuyard.clouds.names())


def test_an_output_in_the_wrong_place_is_refused():
    def program():
        GpuCluster("bert", specs.small(pools={"a": {"gpus": "T4", "nodes": Output.from_input(2)}}))

    with pytest.raises(gpuyard.SpecError, match=r"pools.a.nodes: .* cannot be an Output"):
        engine.run(program)


def test_on_azure_a_provider_of_the_users_is_refused_since_it_would_reimage_nodes():
    def program():
        import pulumi_azure

        theirs = ResourceOptions(provider=pulumi_azure.Provider("theirs"))
        GpuCluster("bert", specs.own("azure"), theirs)

    with pytest.raises(gpuyard.GpuyardError, match="reimage running nodes") as refusal:
        engine.run(program)
    assert not refusal.value.run.by_address("bert")


AZURE = {"cloud": "azure", "region": "eastus"}


def test_an_export_reads_the_subscription_by_the_key_that_the_sdk_reads():
    graph = graph_of(specs.small(**AZURE, pools={"p": {"gpus": "T4:1"}}))
    text = "".join(exported.project("lab", graph).values())
    [key] = re.findall(r'pulumi.Config\("azure"\).get\("(\w+)"\)', text)
    folder = Path(find_spec("pulumi_azure").origin).parent
    assert f"__config__.get('{key}')" in (folder / "config/vars.py").read_text()


def test_a_vault_that_is_not_found_is_named(monkeypatch):
    answer = engine._Engine.call

    def nothing(self, args):
        found = answer(self, args)
        return found | args.args | {"resources": []} if "resources" in found else found

    monkeypatch.setattr(engine._Engine, "call", nothing)
    pool = {"gpus": "T4:1", "secrets": {"A": "https://team.vault.azure.net/secrets/a"}}
    with pytest.raises(Exception, match=r"found no Microsoft\.KeyVault/vaults named team"):
        engine.run(lambda: GpuCluster("lab", specs.small(**AZURE, pools={"p": pool})))
