import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

import gpuyard as api
from gpuyard.discovery.schema import SHORT_FOR
from gpuyard.spec.models import Section
from tests.aws.strategies import specs as aws_specs
from tests.gcp.strategies import specs as gcp_specs
from tests.support import EXAMPLES, gpuyard

VALIDATOR = Draft202012Validator(api.schema())


def spec(pool="", top=""):
    return YAML(typ="safe").load(
        f"{{name: a, cloud: aws, region: r, pools: {{p: {{{pool}}}}}, {top}}}"
    )


def test_the_command_prints_a_sound_schema_that_explains_each_key():
    printed = json.loads(gpuyard("schema").stdout)
    Draft202012Validator.check_schema(printed)
    assert printed == api.schema()
    keys = printed["properties"] | printed["$defs"]["Pool"]["properties"]
    assert all(key["description"] for key in keys.values())
    assert "H100:8" in keys["gpus"]["examples"]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_is_valid(path):
    VALIDATOR.validate(YAML(typ="safe").load(path))
    VALIDATOR.validate(api.load(path).to_json())


@settings(max_examples=20)
@given(st.one_of(aws_specs(), gcp_specs()))
def test_generated_specs_are_valid(generated):
    VALIDATOR.validate(json.loads(json.dumps(generated)))


def test_every_short_form_is_known():
    assert set(SHORT_FOR) == {
        one.__name__ for one in Section.__subclasses__() if "expand" in vars(one)
    }


@pytest.mark.parametrize(
    ("pool", "top"),
    [
        ("nodes: 4, disk: 200 GiB, capacity: spot, serve: org/model", "budget: 100"),
        ("nodes: 1-4, disk: 200, capacity: On_Demand, scale_on: {gpu: 70%}", "budget: $2.50"),
        ("nodes: {max: 4}, disk: {size: 1 TiB, type: gp3}, capacity: {reservation: r}", "zone: a"),
        ("gpus: {A100: 8}, env: {A: 1, B: true}", "zone: [a, b], access: {ssh_from: 1.2.3.4}"),
        ("machine: [a, b], capacity: any, mix: false", "account: {aws: a}"),
        ("gpus: {memory: 80, count: 8}, mix: [a]", "prefer: order"),
        ("disk: , env: ", "storage: {s: {type: NFS, protect: yes}}, network: "),
    ],
)
def test_what_gpuyard_reads_is_valid(pool, top):
    api.load(spec(pool, top))
    VALIDATOR.validate(spec(pool, top))


@pytest.mark.parametrize(
    ("pool", "top"),
    [
        ("", "regoin: r"),
        ("num_nodes: 4", ""),
        ("nodes: {max: 4, most: 5}", ""),
        ("nodes: {min: 1}", ""),
        ("nodes: many", ""),
        ("disk: {kind: gp3}", ""),
        ("capacity: cheap", ""),
        ("fabric: [auto]", ""),
        ("", "storage: {s: {type: zfs}}"),
        ("", "access: {jumphost: {size: big}}"),
    ],
)
def test_what_gpuyard_refuses_is_not(pool, top):
    with pytest.raises(api.SpecError):
        api.load(spec(pool, top))
    assert not VALIDATOR.is_valid(spec(pool, top))
