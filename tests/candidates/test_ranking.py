"""What lists and patterns stand for, offline."""

import json

import pytest

from gpuyard import SpecError, check, clock, clouds, cost, export, load
from gpuyard.catalog import refreshed
from gpuyard.planning.candidates.expansion import MAX_CANDIDATES
from tests.candidates.specs import LUSTRE, described, spec
from tests.support import EXAMPLES, gpuyard

TWO = ["us-west-2", "us-east-1"]


def machines(report):
    return {one.blueprint.pools["train"].machine for one in report.candidates}


def regions(report):
    return list(dict.fromkeys(one.region for one in report.candidates))


def errors(source):
    found = check(source).diagnostics
    return {one.path: one.code for one in found if one.severity == "error"}


def test_the_example_ranks_whole_bills_within_its_budget():
    report = check(EXAMPLES / "anywhere.yaml")
    listed = report.to_json()["candidates"]
    known = [one["hourly"] for one in listed if one["hourly"] is not None]
    assert known == sorted(known, key=lambda hourly: round(hourly, 2))
    assert [one["hourly"] for one in listed[: len(known)]] == known
    assert max(one["at_most"] for one in listed) <= 150
    assert {one["cloud"] for one in listed} == {"aws", "gcp"}
    assert all(one["region"].startswith("us-") for one in listed)
    assert listed[0]["pools"] == report.to_json()["pools"]
    for one in report.candidates:
        alone = check(one.spec)
        assert (alone.require().bill, len(alone.candidates)) == (one.bill, 1)
        assert one.spec.account == {"gcp": "example-project"}.get(one.cloud.name)
    assert {"over-budget", "not-sold"} <= {one.code for one in report.dropped}


def test_a_plain_spec_is_its_own_only_candidate():
    [only] = check(spec()).to_json()["candidates"]
    assert only["hourly"] == cost(spec()).hourly["max"]
    assert load(spec(cloud=["aws"], region=["us-east-1"])) == load(spec())


def test_order_as_written_varies_the_market_first_and_the_cloud_last():
    pool = {"machine": ["g5.xlarge", "g6.xlarge", "g2-standard-4"], "gpus": None}
    wanted = spec(
        pool | {"capacity": ["on-demand", "spot"]},
        cloud=["gcp", "aws"],
        region=[*TWO, "us-central1"],
        prefer="order",
    )
    assert described(check(wanted).candidates) == [
        f"{place}, {machine} {market}"
        for place, names in {
            "gcp us-central1": ["g2-standard-4"],
            "aws us-west-2": ["g5.xlarge", "g6.xlarge"],
            "aws us-east-1": ["g5.xlarge", "g6.xlarge"],
        }.items()
        for machine in names
        for market in ("on-demand", "spot")
    ]


def test_equal_prices_keep_the_order_as_written():
    assert regions(check(spec(region=TWO))) == TWO


def test_spot_with_no_price_goes_after_dearer_machines_until_it_has_one(tmp_path, monkeypatch):
    wanted = spec({"gpus": ["A100:8", "H100:8"], "capacity": ["spot", "on-demand"]})
    report = check(wanted)
    assert [one.machines for one in report.candidates] == [
        "p4d.24xlarge on-demand",
        "p5.48xlarge on-demand",
        "p4d.24xlarge spot",
        "p5.48xlarge spot",
    ]
    assert [one.hourly is None for one in report.candidates] == [False, False, True, True]
    assert "no-spot-price" in {one.code for one in report.diagnostics}

    monkeypatch.setenv("GPUYARD_PRICES", str(tmp_path))
    rates = {"p5.48xlarge": {"spot": {"us-east-1": 9.0}}}
    refreshed.save(refreshed.path_of("aws"), refreshed.Refreshed.of(clock.today(), rates))
    assert check(wanted).candidates[0].machines == "p5.48xlarge spot"


def test_an_unknown_price_ranks_last_and_is_never_free():
    report = check(spec({"gpus": ["H200:8", "H100:8"]}, region="us-east-2"))
    assert report.candidates[-1].machines == "p5e.48xlarge on-demand"
    assert report.to_json()["candidates"][-1]["hourly"] is None


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ({"gpus": "A100*:8"}, {"p4d.24xlarge", "p4de.24xlarge"}),
        ({"gpus": "8xA100*"}, {"p4d.24xlarge", "p4de.24xlarge"}),
        ({"gpus": "h?00 : 8"}, {"p5.48xlarge", "p5en.48xlarge"}),
        ({"gpus": ["8*H100", "8 x A100"]}, {"p5.48xlarge", "p4d.24xlarge"}),
        ({"gpus": None, "machine": "P4*"}, {"p4d.24xlarge", "p4de.24xlarge"}),
        ({"gpus": "A100:8", "machine": "p*"}, {"p4d.24xlarge"}),
        ({"gpus": {"memory": "80 GiB", "count": 8}, "machine": "p4*"}, {"p4de.24xlarge"}),
    ],
)
def test_patterns(pool, expected):
    assert {one.name for one in machines(check(spec(pool)))} == expected


def test_gpus_by_memory_go_by_the_data_sheet():
    found = machines(check(spec({"gpus": {"memory": "24GB"}})))
    assert {"L4", "A10G", "L40S"} <= {one.gpu for one in found}
    assert "T4" not in {one.gpu for one in found}
    assert {one.gpus for one in found} == {1}


def test_each_family_gives_its_cheapest_size_that_suits():
    names = {one.name for one in machines(check(spec({"gpus": "L4:1"}, region=TWO)))}
    assert "g6.xlarge" in names
    assert "g6.2xlarge" not in names
    fast = check(spec({"gpus": "L4:1", "fabric": "required"}, region=TWO))
    assert {one.fabric for one in machines(fast)} == {"efa"}


def test_attached_gpus_keep_their_machine():
    pool = {"gpus": ["T4:1", "V100:1"], "machine": "n1-standard-8", "nodes": 1}
    report = check(spec(pool, cloud="gcp", region="us-central1"))
    assert {(one.name, one.gpu) for one in machines(report)} == {
        ("n1-standard-8", "T4"),
        ("n1-standard-8", "V100"),
    }


def test_any_is_each_cloud_with_a_catalog_and_each_region_that_sells_the_machine():
    report, aws = check(spec(cloud="any", region="ANY")), clouds.get("aws").catalog
    assert {one.cloud.name for one in report.candidates} >= {"aws", "gcp"}
    assert "openstack" not in {one.cloud.name for one in report.candidates}
    assert {one.region for one in report.candidates if one.cloud.name == "aws"} == {
        region for region in aws.regions() if aws.zones(aws.find("p5.48xlarge"), region)
    }


def test_a_cloud_with_no_catalog_gets_the_names_that_no_other_has():
    pool = {"machine": ["p5.48xlarge", "g1.h100"], "gpus": None, "image": None}
    report = check(spec(pool, cloud=["aws", "openstack"], region=["us-east-1", "RegionOne"]))
    assert described(report.candidates) == ["aws us-east-1, p5.48xlarge on-demand"]
    [dropped] = report.dropped
    assert (dropped.cloud, dropped.regions, dropped.code) == (
        "openstack",
        ("RegionOne",),
        "missing-key",
    )


def test_a_missing_feature_drops_its_cloud():
    pool = {"capacity": ["flex-start", "on-demand"]}
    report = check(spec(pool, cloud=["aws", "gcp"], region=["us-east-1", "us-central1"]))
    assert "aws in us-east-1, p5.48xlarge: not sold as flex-start" in map(str, report.dropped)
    report = check(spec(cloud="any", region="us-*", network={"proxy_subnet": "own"}))
    assert any(one.cloud == "aws" and one.code == "unsupported" for one in report.dropped)


@pytest.mark.parametrize(
    ("keys", "tie"),
    [
        ({"storage": {"data": LUSTRE["data"] | {"source": "s3://sets"}}}, "storage.data.source"),
        ({"pool": {"image": "ami-0123456789abcdef0"}}, "pools.train.image"),
        (
            {
                "network": {"id": "vpc-0123abcd", "subnets": "subnet-0123abcd"},
                "access": {"via": "direct", "ssh_from": "10.0.0.0/8"},
            },
            "network.id",
        ),
    ],
)
def test_what_exists_in_one_region_ties_the_cluster_to_the_first(keys, tie):
    report = check(spec(**keys, region=TWO))
    assert regions(report) == TWO[:1]
    assert f"aws in us-east-1: {tie} ties it to us-west-2, the first region" in map(
        str, report.dropped
    )
    assert errors(spec(**keys, region="us-*")) == {"pools": "no-candidate"}


def test_a_reservation_is_in_the_first_zone_and_on_demand_in_any():
    pool = {"capacity": [{"reservation": "cr-0123456789abcdef0"}, "on-demand"]}
    report = check(spec(pool, region=TWO, zone=["us-east-1a", "us-west-2a"]))
    assert sorted(described(report.candidates)) == [
        "aws us-east-1, p5.48xlarge on-demand",
        "aws us-east-1, p5.48xlarge reservation",
        "aws us-west-2, p5.48xlarge on-demand",
    ]


def test_a_reservation_that_is_dropped_for_lack_of_a_zone_is_a_warning():
    report = check(spec({"capacity": [{"reservation": "cr-0123456789abcdef0"}, "on-demand"]}))
    assert (report.ok, "zone-required" in {one.code for one in report.diagnostics}) == (True, True)


def test_a_zone_or_a_bucket_tells_its_place():
    both = {"cloud": ["aws", "gcp"], "region": "us-*"}
    report = check(spec(**both, zone=["us-west-2a", "us-central1-a"]))
    zones = {one.region: one.spec.zone for one in report.candidates}
    assert zones == {"us-west-2": ("us-west-2a",), "us-central1": ("us-central1-a",)}
    report = check(spec(**both, storage={"sets": {"type": "bucket", "url": "gs://sets"}}))
    assert {one.cloud.name for one in report.candidates} == {"gcp"}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"cloud": ["aws", "gpc"]}, {"cloud[1]": "unknown-cloud"}),
        ({"cloud": []}, {"cloud": "bad-value"}),
        ({"region": ["us-east-1", "us-wset-2"]}, {"region[1]": "unknown-region"}),
        ({"region": "mars-*"}, {"region": "unknown-region"}),
        ({"region": ["us-east-1", ["x"]]}, {"region[1]": "bad-value"}),
        ({"region": ["r"] * 101}, {"region": "over-limit"}),
        ({"cloud": ["aws", "gcp"], "account": "one"}, {"account": "conflict"}),
        ({"account": {"asw": "one"}}, {"account.asw": "unknown-cloud"}),
        ({"pool": {"capacity": ["spot", None]}}, {"pools.train.capacity[1]": "bad-value"}),
        ({"pool": {"gpus": {"memory": 80, "count": 0}}}, {"pools.train.gpus": "bad-value"}),
        ({"cloud": "openstack", "region": "any"}, {"region": "unknown-region"}),
        ({"prefer": "speed"}, {"prefer": "bad-value"}),
        ({"pool": {"gpus": ["H100:8", "H1000:8"]}}, {"pools.train.gpus[1]": "unknown-gpu"}),
        ({"pool": {"gpus": ["H100:8", "H100:7"]}}, {"pools.train.gpus[1]": "gpu-count"}),
        ({"pool": {"gpus": {"memory": "9 TiB"}}}, {"pools.train.gpus": "unknown-gpu"}),
        ({"pool": {"gpus": {"memory": "big"}}}, {"pools.train.gpus": "bad-value"}),
        ({"pool": {"gpus": {"memory": 80, "n": 8}}}, {"pools.train.gpus.n": "unknown-key"}),
        ({"pool": {"machine": "zz*"}}, {"pools.train.machine": "unknown-machine"}),
        ({"pool": {"capacity": ["spot", "cheap"]}}, {"pools.train.capacity[1]": "bad-value"}),
        (
            {"pool": {"capacity": ["spot", {"reservaton": "x"}]}},
            {"pools.train.capacity[1].reservaton": "unknown-key"},
        ),
        ({"region": TWO, "ttl": "1m"}, {"ttl": "bad-value"}),
        ({"region": TWO, "budget": 5}, {"pools": "no-candidate"}),
    ],
)
def test_faults(keys, expected):
    assert errors(spec(**keys)) == expected


def test_too_many_candidates_are_refused_before_any_is_planned(monkeypatch):
    monkeypatch.setattr("gpuyard.planning.planner.plan", None)
    pools = {f"p{number}": {"gpus": "any", "capacity": "any"} for number in range(200)}
    [error] = check(spec(cloud="any", region="any", pools=pools)).diagnostics
    assert (error.code, str(MAX_CANDIDATES) in error.message) == ("over-limit", True)


def test_a_loaded_spec_keeps_its_lists():
    pool = {"gpus": [{"memory": 141, "count": 8}, "A100*:8", "H100:8"], "capacity": "any"}
    for written in (EXAMPLES / "anywhere.yaml", spec(pool, cloud="any", region="any")):
        loaded = load(written)
        assert load(json.loads(json.dumps(loaded.to_json()))) == loaded
        assert described(check(loaded).candidates) == described(check(written).candidates)
    assert load(spec(region=TWO)) != load(spec(region=TWO[0]))


def test_an_export_takes_the_first_says_so_and_stays_there(tmp_path):
    first = export(spec(region=TWO), tmp_path)
    [warning] = (one for one in first.warnings if one.code == "first-candidate")
    assert "first of 2 candidates: aws us-west-2" in warning.message
    before = (tmp_path / "main.tf.json").read_text()
    export(spec({"gpus": ["A100:8", "H100:8"]}, region=TWO[::-1]), tmp_path)
    assert (tmp_path / "main.tf.json").read_text() == before
    with pytest.raises(SpecError, match="exists in aws us-west-2, which region leaves out"):
        export(spec(region=["us-east-1", "us-east-2"]), tmp_path)


def test_check_and_cost_show_the_list():
    example = str(EXAMPLES / "anywhere.yaml")
    count = len(check(example).candidates)
    for command in ("check", "cost"):
        shown = gpuyard(command, example).stdout
        assert f"{count} candidates" in shown
        assert "over the budget" in shown
        assert "which --verbose lists" not in gpuyard(command, example, "--verbose").stdout
        assert len(json.loads(gpuyard(command, example, "--json").stdout)["candidates"]) == count
