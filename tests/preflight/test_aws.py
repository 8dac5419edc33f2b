"""AWS's preflight, paging and throttling, against moto under imposed conditions."""

import time

import pytest

from gpuyard.clouds.aws.live import preflight as checks
from gpuyard.clouds.aws.live.quotas import limit_of
from gpuyard.errors import CloudError
from gpuyard.planning.record import Record
from gpuyard.sandbox.conditions import impose
from tests.aws.helpers import BLOCK, spec
from tests.preflight.helpers import ID, account_of, brief, hence, preflight
from tests.support import compiled

P, P_SPOT = "L-417A185B", "L-7212CCBC"
IMAGE = "ami-0123456789abcdef0"
HELD = {"machine": "p4d.24xlarge", "zone": "use1-az6", "count": 2}


def api(url, service="ec2"):
    return account_of(url, spec()).client(service)


def run(url, count, machine="p4d.24xlarge", owner=None, **template):
    tags = {"gpuyard-id": owner, "gpuyard-pool": "train"} if owner else {"Name": "theirs"}
    tagged = {"ResourceType": "instance", "Tags": [{"Key": k, "Value": tags[k]} for k in tags]}
    data = {"ImageId": IMAGE, "InstanceType": machine, "TagSpecifications": [tagged], **template}
    name = {"LaunchTemplateName": f"t{time.monotonic_ns()}"}
    ec2 = api(url)
    ec2.create_launch_template(**name, LaunchTemplateData=data)
    if count:
        ec2.run_instances(LaunchTemplate=name, MinCount=count, MaxCount=count)
    return name


def reserved(kind="block", **pool):
    return spec({"capacity": {kind: BLOCK}, **pool}, zone="use1-az6")


@pytest.mark.parametrize(
    ("machine", "on_demand", "spot"),
    [
        ("p6-b200.48xlarge", P, P_SPOT),
        ("g5g.xlarge", "L-DB2E81BA", "L-3819A6DF"),
        ("gr6.4xlarge", "L-DB2E81BA", "L-3819A6DF"),
        ("t3a.medium", "L-1216C47A", "L-34B43A08"),
    ],
)
def test_each_family_has_its_quota(machine, on_demand, spot):
    assert (limit_of(machine).code, limit_of(machine, spot=True).code) == (on_demand, spot)


def test_families_with_quotas_of_their_own_are_not_standard():
    assert not any(map(limit_of, ("trn1.2xlarge", "inf2.xlarge", "dl1.24xlarge", "hpc7a.96xlarge")))


def test_quota_is_set_against_the_most_nodes_and_present_use(aws):
    cluster = spec({"nodes": {"min": 1, "max": 3}})
    assert preflight(aws, cluster) == []
    run(aws, 1)
    run(aws, 1, InstanceMarketOptions={"MarketType": "spot"})
    run(aws, 1, InstanceMarketOptions={"MarketType": "capacity-block"})
    impose(aws, quotas={P: 383})
    [found] = preflight(aws, cluster)
    assert (found.severity, found.code, found.path) == ("error", "over-quota", "pools.train")
    assert "288 vCPUs beside the 96 in use" in found.message
    assert f"--quota-code {P} --desired-value 384" in found.hint
    impose(aws, quotas={P: 384, P_SPOT: 0})
    assert preflight(aws, cluster) == []
    [found] = preflight(aws, spec({"capacity": "spot"}))
    assert f"{P_SPOT} --desired-value 288" in found.hint


def test_the_clusters_own_nodes_are_not_counted_twice(aws):
    run(aws, 2, owner=ID)
    impose(aws, quotas={P: 192})
    assert preflight(aws, spec()) == []
    assert brief(preflight(aws, spec({"nodes": 3}))) == [("error", "over-quota")]
    growing = spec({"nodes": {"min": 2, "max": 3}})
    assert brief(preflight(aws, growing)) == [("warning", "over-quota")]
    impose(aws, quotas={P: 0})
    assert preflight(aws, spec({"nodes": 1})) == [], "a lowered quota must not stop shrinking"


def test_an_empty_reservation_holds_quota_but_not_against_its_own_pool(aws):
    impose(aws, quotas={P: 192}, reservations={BLOCK: HELD})
    [found] = preflight(aws, spec())
    assert "beside the 192 in use" in found.message
    assert preflight(aws, reserved("reservation")) == []


def test_vpcs_addresses_and_the_jump_host_have_quotas(aws):
    api(aws).allocate_address()
    impose(aws, quotas={"L-F678F1CE": 1, "L-0263D0A3": 1, "L-1216C47A": 0})
    hints = [found.hint.partition("--service-code ")[2] for found in preflight(aws, spec())]
    assert hints == [
        "ec2 --quota-code L-1216C47A --desired-value 2",
        "vpc --quota-code L-F678F1CE --desired-value 2",
        "ec2 --quota-code L-0263D0A3 --desired-value 2",
    ]


def test_a_denied_check_is_a_warning_and_the_others_still_run(aws):
    impose(aws, deny=["service-quotas:*", "ec2:DescribeCapacityReservations"], unsold=["*/t3a.*"])
    found = preflight(aws, reserved())
    assert brief(found) == [("error", "not-in-zone"), *[("warning", "not-checked")] * 3]
    assert "GetServiceQuota" in found[2].hint


def test_the_zone_must_offer_the_machine(aws):
    impose(aws, unsold=["use1-az6/p4d.24xlarge"])
    [found] = preflight(aws, spec(zone="use1-az6"))
    assert (found.severity, found.code) == ("error", "not-in-zone")
    assert "use1-az2" in found.hint
    assert "use1-az6" not in found.hint


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        ({"machine": "p5.48xlarge"}, "is for p5.48xlarge, not p4d.24xlarge"),
        ({"zone": "use1-az2"}, "is in use1-az2, not use1-az6"),
        ({"count": 1}, "has room for 1 of these 2 nodes"),
        ({"count": 1, "start": hence(days=1)}, "has room for 1 of these 2 nodes"),
        ({"block": False}, "is a reservation"),
        ({"end": hence(days=-1)}, "is expired"),
    ],
)
def test_a_block_must_match_the_pool(aws, actual, words):
    impose(aws, reservations={BLOCK: {**HELD, "block": True, **actual}})
    [found] = preflight(aws, reserved())
    assert (found.severity, found.message) == ("error", f"{BLOCK} {words}")


def test_a_reservation_is_not_filled_by_the_clusters_own_nodes(aws):
    impose(aws, reservations={BLOCK: {**HELD, "placement_group": "theirs"}})
    [found] = preflight(aws, reserved("reservation"))
    assert found.hint == "set placement_group: theirs"
    impose(aws, reservations={BLOCK: HELD})
    target = {"CapacityReservationTarget": {"CapacityReservationId": BLOCK}}
    run(aws, 1, owner=ID, CapacityReservationSpecification=target)
    assert preflight(aws, reserved("reservation")) == []
    run(aws, 1, CapacityReservationSpecification=target)
    [found] = preflight(aws, reserved("reservation"))
    assert "room for 1 of these 2" in found.message


def test_only_a_group_can_wait_for_a_block(aws):
    dates = {"start": hence(days=1), "end": hence(days=2)}
    impose(aws, reservations={BLOCK: {**HELD, "block": True, **dates}})
    assert brief(preflight(aws, reserved())) == [("warning", "reservation-ends")]
    assert "has not begun" in preflight(aws, reserved(group="static"))[0].message


def test_an_unknown_reservation_can_be_rehearsed_but_not_bought(aws):
    assert brief(preflight(aws, reserved())) == [("warning", "not-checked")]
    blueprint, ask = compiled(reserved(), Record(ID)).blueprint, account_of(aws, spec()).ask
    assert brief(checks.findings(blueprint, ask, emulated=False)) == [("error", "bad-reservation")]


def test_throttling_is_retried_until_it_is_hopeless(aws, monkeypatch):
    run(aws, 1, owner=ID)
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    impose(aws, throttle={"ec2:DescribeInstances": 3, "service-quotas:*": 2})
    assert preflight(aws, spec()) == []
    assert len(pauses) == 5
    impose(aws, throttle={"ec2:*": 100})
    with pytest.raises(CloudError, match="RequestLimitExceeded"):
        account_of(aws, spec()).nodes(ID)


def test_schedules_are_found_and_removed_by_the_clusters_id(aws):
    scheduler, account = api(aws, "scheduler"), account_of(aws, spec())
    for name in (f"gy-test-dev-0-{ID}", f"gy-test-dev-0-{'f' * 12}", f"theirs-{ID}"):
        scheduler.create_schedule(
            Name=name,
            ScheduleExpression="at(2099-01-01T00:00:00)",
            FlexibleTimeWindow={"Mode": "OFF"},
            Target={"Arn": "arn:aws:sqs:::any", "RoleArn": "arn:aws:iam::123456789012:role/any"},
        )
    [found] = account.leftovers(ID).found
    account.remove(found)
    left = {one["Name"] for one in scheduler.list_schedules()["Schedules"]}
    assert left == {f"gy-test-dev-0-{'f' * 12}", f"theirs-{ID}"}
