import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gpuyard import compiler
from gpuyard.diagnostics import dotted
from tests.azure.helpers import (
    ACCESS,
    IMAGE,
    NETWORK,
    RESERVATION,
    SUBSCRIPTION,
    compiled,
    finding,
    report,
    spec,
)
from tests.support import KEY

T4, H100 = {"gpus": "T4:1"}, {"gpus": "H100:8", "nodes": 2}
RESERVED = {"capacity": {"reservation": RESERVATION}}
OWN = {"id": NETWORK, "subnets": "nodes"}


def found(severity, pool, keys):
    every = report(pool, **keys).diagnostics
    return [(one.code, dotted(one.at)) for one in every if one.severity == severity]


@pytest.mark.parametrize(
    ("pool", "keys", "code", "at"),
    [
        ({"gpus": "A10:1"}, {}, "unsupported", "pools.p.gpus"),
        ({"machine": "ND128isr_NDR_GB200_v6"}, {}, "unsupported", "pools.p.machine"),
        ({"gpus": "V100:1"}, {}, "retired-machine", "pools.p.gpus"),
        ({"machine": "Standard_NC24rs_v3"}, {}, "retired-machine", "pools.p.machine"),
        ({"machine": "p5.48xlarge"}, {}, "unknown-machine", "pools.p.machine"),
        ({"machine": "NC4as_T4_v3", "gpus": "T4:4"}, {}, "conflict", "pools.p.gpus"),
        ({"gpus": "H100-NVL:8"}, {}, "unknown-gpu", "pools.p.gpus"),
        (T4, {"region": "ukwest"}, "not-sold", "pools.p.gpus"),
        (T4 | {"image": "ubuntu"}, {}, "bad-value", "pools.p.image"),
        (T4 | {"image": "Canonical:u:server-arm64:latest"}, {}, "conflict", "pools.p.image"),
        (T4 | {"disk": 20}, {}, "bad-value", "pools.p.disk"),
        (T4 | {"disk": 4096}, {}, "bad-value", "pools.p.disk"),
        (T4 | {"disk": {"type": "PremiumV2_LRS"}}, {}, "bad-value", "pools.p.disk.type"),
        (T4 | {"nodes": 1001}, {}, "over-limit", "pools.p.nodes"),
        (H100 | {"nodes": 301}, {}, "over-limit", "pools.p.nodes"),
        (H100 | {"group": "static"}, {}, "unsupported", "pools.p.group"),
        (H100, {"network": {"cidr": "172.16.0.0/12"}}, "conflict", "network.cidr"),
        (H100 | RESERVED, {"zone": 1}, "not-sold", "pools.p.capacity"),
        (T4 | RESERVED, {}, "zone-required", "pools.p.capacity"),
        (
            T4 | {"capacity": {"reservation": "cr-1"}},
            {"zone": 1},
            "bad-value",
            "pools.p.capacity.reservation",
        ),
        (T4 | {"capacity": "flex-start"}, {}, "unsupported", "pools.p.capacity"),
        (T4, {"zone": "eastus-1"}, "unknown-zone", "zone[0]"),
        (T4, {"zone": [1, "none"]}, "conflict", "zone[1]"),
        (T4, {"access": ACCESS | {"via": "public"}}, "unsupported", "access.via"),
        ({"machine": "ND96isr_MI300X_v5"}, {}, "unsupported", "pools.p.machine"),
        ({"machine": "NV4ads_V710_v5"}, {}, "unsupported", "pools.p.machine"),
        (T4, {"account": "Research"}, "bad-value", "account"),
        (T4, {"network": {"cidr": "168.63.0.0/16"}}, "bad-value", "network.cidr"),
        (T4, {"network": {"id": "corp", "subnets": "a"}}, "bad-value", "network.id"),
        (T4, {"network": {"id": NETWORK}}, "missing-key", "network.subnets"),
        (T4, {"network": OWN | {"subnets": ["a", "b"]}}, "conflict", "network.subnets"),
        (T4, {"network": OWN | {"subnets": "a/b"}}, "bad-value", "network.subnets[0]"),
        (T4, {"tags": {"a/b": "c"}}, "bad-value", "tags.a/b"),
        (T4, {"tags": {"a": "é" * 129}}, "over-limit", "tags.a"),
        (T4, {"tags": {"team": "a", "Team": "b"}}, "conflict", "tags.Team"),
        (T4, {"tags": {f"t{n}": "a" for n in range(43)}}, "over-limit", "tags"),
        (T4 | {"setup": "echo hello\n" * 6000}, {}, "over-limit", "pools.p.setup"),
    ],
)
def test_refused(pool, keys, code, at):
    assert found("error", pool, keys) == [(code, at)]


@pytest.mark.parametrize(
    ("pool", "keys", "code"),
    [
        (H100 | {"nodes": 101}, {}, "unverified"),
        (T4 | {"disk": 50}, {}, "unverified"),
        ({"gpus": "A100:8", "capacity": "spot"}, {}, "not-sold"),
        ({"machine": "Standard_E8as_v6"}, {}, "unknown-machine"),
        (T4, {"region": "northcentralus", "zone": 1}, "unknown-zone"),
        (T4, {"network": OWN | {"subnets": f"{NETWORK}2/subnets/a"}}, "conflict"),
    ],
)
def test_warned(pool, keys, code):
    assert found("error", pool, keys) == []
    assert [one for one, _ in found("warning", pool, keys)] == [code]


@pytest.mark.parametrize(
    ("pool", "keys"),
    [
        ({"gpus": "A10:1", "image": IMAGE}, {}),
        (H100 | {"nodes": 100}, {}),
        (H100, {"zone": 2}),
        (T4, {"zone": "None"}),
        (T4 | {"group": "static"}, {"access": ACCESS | {"via": "public"}}),
        (H100 | {"group": "static", "fabric": "none"}, {}),
        (H100 | {"fabric": "none"}, {"network": {"cidr": "172.16.0.0/16"}}),
        (T4 | RESERVED, {"region": "northcentralus"}),
        (T4, {"region": "EastUS", "account": SUBSCRIPTION.upper(), "zone": [1, "3"]}),
        (T4, {"access": ACCESS | {"user": "admin"}}),
    ],
)
def test_accepted(pool, keys):
    assert list(report(pool, **keys).diagnostics) == []


@pytest.mark.parametrize(
    ("pool", "name"),
    [
        ({"machine": "standard_nd96isr_h100_v5"}, "Standard_ND96isr_H100_v5"),
        ({"machine": "NC24ADS_A100_V4"}, "Standard_NC24ads_A100_v4"),
        ({"machine": "standard_E8as_v6"}, "Standard_E8as_v6"),
        ({"gpus": "H100:1"}, "Standard_NC40ads_H100_v5"),
        ({"gpus": "H100-NVL:2"}, "Standard_NC80adis_H100_v5"),
        ({"gpus": "A100-80GB:8"}, "Standard_ND96amsr_A100_v4"),
        ({"machine": ["p5.48xlarge", "nd96isr_h100_v5"]}, "Standard_ND96isr_H100_v5"),
        ({"machine": "*_NC4as_*"}, "Standard_NC4as_T4_v3"),
    ],
)
def test_a_size_gets_azures_spelling(pool, name):
    assert compiled(pool).blueprint.pools["p"].machine.name == name


def test_a_typo_in_a_size_gets_a_hint():
    hint = finding(report({"machine": "ND96isr_H100_v4"}), "unknown-machine").hint
    assert "did you mean Standard_ND96isr_H100_v5?" in hint


def public(key):
    return (
        key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()
    )


def test_one_key_must_be_of_a_kind_that_azure_takes():
    curve = public(ec.generate_private_key(ec.SECP256R1()))
    short, long = (public(rsa.generate_private_key(65537, bits)) for bits in (1024, 2048))
    for keys, fits in (([curve, short], False), ([curve, long], True), ([short, KEY], True)):
        errors = found("error", T4, {"access": ACCESS | {"ssh_key": keys}})
        assert errors == ([] if fits else [("unsupported", "access.ssh_key")])


def test_a_search_takes_azure_and_leaves_out_the_sizes_that_it_would_refuse():
    wanted = spec({"gpus": ["A10:1", "T4:1"]}, cloud="any", region=["eastus", "northcentralus"])
    candidates = compiler.check(wanted).candidates
    assert {
        (one.blueprint.spec.region, one.blueprint.pools["p"].machine.gpu) for one in candidates
    } == {("eastus", "T4"), ("northcentralus", "T4")}
