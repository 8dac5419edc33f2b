"""SIGKILL on the real control plane. It takes minutes, so only `make test-kills` runs it."""

import signal

import pytest

from tests.safety.killing import EVERY_POINT, interrupt, seeded
from tests.safety.worlds import near

pytestmark = pytest.mark.skipif(not EVERY_POINT, reason="run by `make test-kills`")

POOL = {"machine": "gpu.vgpu", "gpus": "A100", "nodes": 1}
SHARE = {"type": "nfs", "size": 1, "tier": "attached", "share_network": "new"}


def owned(member, but=frozenset()):
    found = {kind: {one.id for one in items} - but for kind, items in member.belongings().items()}
    return {kind: ids for kind, ids in found.items() if ids}


def flat(by_kind):
    return set().union(*by_kind.values())


def add_neighbour(member):
    pool = POOL | {"disk": {"type": "ephemeral"}}
    access = {"via": "public", "ssh_from": "203.0.113.0/24"}
    member.gpuyard("up", member.write_spec(pool, name="llm-2", access=access), "--yes")


def add_strangers(member, id):
    made = []
    for other in near(id):
        marks = {"name": f"gy-llm-{other}", "description": f"gpuyard-id={other}"}
        made += [
            member.sdk.network.create_network(**marks),
            member.sdk.block_storage.create_volume(size=1, metadata={"gpuyard-id": other}, **marks),
        ]
    return {one.id for one in made}


def converge(member, spec, theirs):
    shares = owned(member, theirs).get("share", set())
    assert member.json("up", spec, "--yes")["state"] == "running"
    ours = owned(member, theirs)
    assert ours["share"] >= shares
    single = ("key pair", "server group", "share", "share network", "floating IP", "router")
    expected = dict.fromkeys((*single, "subnet", "network"), 1)
    expected |= {"server": 2, "volume": 2, "security group": 2}
    assert {kind: len(ids) for kind, ids in ours.items() if kind != "port"} == expected
    assert member.json("plan", spec)["changes"] == []
    return ours["share"]


@pytest.mark.parametrize(("seed", "then"), [(0, "up"), (5, "down")])
def test_a_kill_leaves_no_duplicates_and_no_leaks(member, seed, then):
    member.use_clouds_yaml()
    add_neighbour(member)
    theirs = flat(owned(member))
    spec = member.write_spec(POOL, storage={"data": SHARE | {"protect": then == "up"}})
    work = member.folder / "store" / "clusters" / "llm" / "tofu"
    status, _, event = interrupt(
        ["up", spec, "--no-wait"], seeded(seed), work, cwd=member.folder, env=member.env
    )
    print(f"openstack up, killed at {event}; then {then}")
    assert status == -signal.SIGKILL
    assert flat(owned(member)) > theirs
    theirs |= add_strangers(member, member.json("status", "llm")["id"])
    flags = []
    if then == "up":
        share = converge(member, spec, theirs)
        kept = member.json("down", "llm", "--yes")["kept"]
        assert [one["kind"] for one in kept] == ["share", "share network", "subnet", "network"]
        assert owned(member, theirs).keys() - {"port"} == {one["kind"] for one in kept}
        assert converge(member, spec, theirs) == share
        flags = ["--unprotect", "data"]
    assert member.json("down", "llm", "--yes", *flags)["state"] == "gone"
    assert flat(owned(member)) == theirs
    assert member.json("plan", "llm-2")["changes"] == []
