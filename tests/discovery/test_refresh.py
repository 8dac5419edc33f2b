"""The feeds here have the columns and the quirks of the real one, and made-up prices."""

import os
from datetime import date

import pytest

import gpuyard as api
from gpuyard import compiler
from gpuyard.catalog import refreshed
from gpuyard.discovery import feed, refresh
from tests.support import findings, gpuyard, gpuyard_json

AWS = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone,Arch
c5.large,,,2.0,4.0,,0.125,0.050000,eu-west-1,euw1-az1,x86_64
g6.xlarge,L4,1.0,4.0,16.0,,9.0,,us-east-1,use1-az1,x86_64
p4d.24xlarge,A100,8.0,96.0,1152.0,"{'Gpus': [{'Name': 'A100', 'Count': 8}]}",24.0,8.000000,eu-west-1,euw1-az2,x86_64
p4d.24xlarge,A100,8.0,96.0,1152.0,"{'Gpus': [{'Name': 'A100', 'Count': 8}]}",24.0,6.000000,eu-west-1,euw1-az3,x86_64
p4d.24xlarge,A100,8.0,96.0,1152.0,,25.0,,us-west-2,usw2-az1,x86_64
p5e.48xlarge,H200,8.0,192.0,2048.0,,0.0,,us-east-2,use2-az1,x86_64
"""
GCP = """\
InstanceType,vCPUs,MemoryGiB,AcceleratorName,AcceleratorCount,GpuInfo,Region,AvailabilityZone,Price,SpotPrice
a2-highgpu-8g,96.0,680.0,,,,us-central1,us-central1-a,6.0,3.0
a2-highgpu-1g,12.0,85.0,,,,us-central1,us-central1-a,0.75,0.25
a2-ultragpu-1g,12.0,170.0,,,,us-central1,us-central1-a,1.0,0.5
a3-highgpu-8g,208.0,1872.0,,,,us-central1,us-central1-a,10.0,3.0
a3-megagpu-8g,208.0,1872.0,,,,us-central1,us-central1-a,10.0,3.0
a4-highgpu-8g,224.0,3968.0,,,,us-central1,us-central1-b,0.0,0.0
e2-medium,2.0,4.0,,,,us-central1,us-central1-a,0.0625,0.01
g4-standard-48,48.0,180.0,,,,us-central1,us-central1-b,3.5,1.0
n1-standard-8,8.0,30.0,,,,us-central1,us-central1-a,0.5,0.125
,,,A100,8,{'Gpus': [{'MemoryInfo': {'SizeInMiB': 40960}}]},us-central1,us-central1-a,24.0,12.0
,,,A100-80GB,1,,us-central1,us-central1-a,4.0,2.0
,,,B200,8.0,,us-central1,us-central1-b,60.0,32.0
,,,H100,8,,us-central1,us-central1-a,32.0,20.0
,,,H100-MEGA,8,,us-central1,us-central1-a,84.0,24.0
,,,RTXPRO6000,1,,us-central1,us-central1-b,1.25,0.5
,,,T4,1,,us-central1,us-central1-a,0.25,0.125
,,,tpu-v5p-8,1,tpu-v5p-8,us-central1,us-central1-a,16.0,
"""
SSD = 375 * 0.08 / 730


@pytest.fixture
def fed(server):
    server.files.update({"/aws/vms.csv": AWS, "/gcp/vms.csv": GCP})
    api.refresh_catalog(source=server.url)
    return server


def spec(cloud="aws", region="eu-west-1", **pool):
    return {
        "name": "a",
        "cloud": cloud,
        "region": region,
        "pools": {"p": pool or {"gpus": "A100:8"}},
    }


def price(*place, **pool):
    return api.cost(spec(*place, **pool)).items[0].price


def test_refreshed_prices_reach_cost_gpus_and_check(server):
    tight = spec() | {"budget": 23}
    assert (price().hourly, price().borrowed, api.check(tight).ok) == (21.957642, True, True)
    server.files.update({"/aws/vms.csv": AWS, "/gcp/vms.csv": GCP})
    [aws, _] = gpuyard_json("catalog", "refresh", "--from", server.url)["clouds"]
    assert (aws["on_demand"], aws["spot"], aws["regions"]) == (3, 1, 3)
    assert (price().hourly, price().borrowed, price().basis) == (
        24,
        False,
        "list price, fetched 2026-12-25",
    )
    assert [found.code for found in findings(tight)] == ["over-budget"]
    [offer] = api.gpus("A100:8", cloud="aws", spot=True)
    assert (offer.region, offer.price.hourly) == ("eu-west-1", 8)


@pytest.mark.parametrize(
    ("region", "pool", "hourly", "basis"),
    [
        ("eu-west-1", {"gpus": "A100:8", "capacity": "spot"}, 8, "most expensive zone"),
        ("us-west-2", {"gpus": "A100:8", "capacity": "spot"}, 25, "upper bound"),
        ("us-east-2", {"gpus": "A100:8"}, 21.957642, "borrowed"),
        ("eu-west-1", {"machine": "c5.large"}, 0.125, "fetched"),
    ],
)
def test_aws_prices(fed, region, pool, hourly, basis):
    found = price("aws", region, **pool)
    assert found.hourly == hourly
    assert basis in found.basis


def test_a_price_of_nothing_is_unknown(fed):
    assert {offer.price.hourly for offer in api.gpus("p5e.48xlarge", each_region=True)} == {None}


@pytest.mark.parametrize(
    ("pool", "hourly"),
    [
        ({"machine": "a2-highgpu-8g"}, 30),
        ({"machine": "a2-highgpu-8g", "capacity": "spot"}, 15),
        ({"machine": "a2-ultragpu-1g"}, 5 + SSD),
        ({"machine": "a3-megagpu-8g"}, 94 + 16 * SSD),
        ({"machine": "a4-highgpu-8g", "capacity": "spot"}, 32 + 32 * SSD),
        ({"machine": "g4-standard-48"}, 4.75),
        ({"machine": "n1-standard-8", "gpus": "T4", "capacity": "spot"}, 0.25),
        ({"machine": "e2-medium"}, 0.0625),
        # A host whose GPUs the feed lacks, and a flex-start rate that poses as on-demand.
        ({"machine": "a2-highgpu-1g"}, 3.67339),
        ({"machine": "a3-highgpu-8g"}, 88.49),
        ({"machine": "a4-highgpu-8g", "capacity": {"reservation": "r"}}, None),
        ({"machine": "a2-highgpu-8g", "capacity": "flex-start"}, None),
    ],
)
def test_a_gcp_price_is_the_host_its_gpus_and_its_ssds(fed, pool, hourly):
    report = api.check(
        spec("gcp", "us-central1", **pool)
        | {"zone": "us-central1-b" if "4-" in pool["machine"] else "us-central1-a"}
    )
    assert report.require().bill.items[0].hourly == pytest.approx(hourly)


def test_a_refresh_never_changes_the_machine_of_a_cluster_that_exists(server):
    small = spec("aws", "us-east-1", gpus="L4:1")
    before = api.check(small).blueprint
    server.files["/aws/vms.csv"] = AWS
    api.refresh_catalog("AWS", source=server.url)
    chosen = [
        blueprint.pools["p"].machine.name
        for blueprint in (
            before,
            api.check(small, before.record).blueprint,
            api.check(small).blueprint,
        )
    ]
    assert chosen == ["g6.xlarge", "g6.xlarge", "g6.2xlarge"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (None, "404"),
        ("", "no column"),
        ("<html>Sign in to the wifi</html>\n", "no column"),
        (b"\x1f\x8b\x08\xff\n", "not CSV text"),
        (GCP[:-3], "cut short"),
        (GCP + "a2-highgpu-8g,96.0\n", "line 19 has the wrong number of columns"),
        (GCP.replace("24.0,12.0", "nan,12.0"), "line 11 has 'nan'"),
        (GCP.replace("24.0,12.0", "-1,12.0"), "'-1'"),
        (GCP.partition("\n,,,")[0] + "\n", "prices none"),
        (AWS, "prices none"),
    ],
    ids=range(10),
)
def test_a_bad_download_changes_nothing(fed, workplace, body, cause):
    before = {path: path.read_bytes() for path in (workplace / "prices").iterdir()}
    fed.files.update({"/aws/vms.csv": AWS.replace("24.0", "26.0"), "/gcp/vms.csv": body})
    assert cause in gpuyard("catalog", "refresh", "--from", fed.url, code=1).stderr
    assert {path: path.read_bytes() for path in (workplace / "prices").iterdir()} == before
    assert price().hourly == 24


def test_a_download_that_breaks_off_or_never_ends_is_refused(fed, monkeypatch):
    fed.withheld = 100
    assert (
        "the download ended after"
        in gpuyard("catalog", "refresh", "--from", fed.url, code=1).stderr
    )
    monkeypatch.setattr(feed, "MAX_BYTES", 100)
    assert "larger than" in gpuyard("catalog", "refresh", "--from", fed.url, code=1).stderr


def test_the_mirror_is_tried_second(server, monkeypatch):
    monkeypatch.setattr(refresh, "SOURCES", (f"{server.url}/first", f"{server.url}/mirror/"))
    server.files["/mirror/aws/vms.csv"] = AWS
    assert "aws: 3 on-demand and 1 spot" in gpuyard("catalog", "refresh", "aws").stdout
    assert server.asked == ["/first/aws/vms.csv", "/mirror/aws/vms.csv"]


def test_the_sandbox_reads_a_folder_and_calls_nothing(server, workplace):
    assert (
        "no outside call"
        in gpuyard("catalog", "refresh", "--sandbox", "--from", server.url, code=1).stderr
    )
    assert not server.asked
    (workplace / "aws").mkdir()
    (workplace / "aws/vms.csv").write_text("\ufeff" + AWS, newline="\r\n")
    gpuyard("catalog", "refresh", "aws", "--sandbox", "--from", ".")
    assert price().hourly == 24


def test_a_cloud_with_no_feed_is_refused():
    assert "no price feed" in gpuyard("catalog", "refresh", "openstack", code=1).stderr


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda b: b[:-9], lambda b: b.replace(b"24.0", b"14.0"), lambda b: b"\xff" + b],
)
def test_a_damaged_cache_gives_the_bundled_prices(fed, damage):
    path = refreshed.path_of("aws")
    path.write_bytes(damage(path.read_bytes()))
    refreshed.load.cache_clear()
    assert price().hourly == api.gpus("p4d.24xlarge")[0].price.hourly == 21.957642


def test_a_cache_that_is_older_than_the_bundled_prices_is_passed_over(server, monkeypatch):
    monkeypatch.setenv("GPUYARD_TODAY", "2026-01-01")
    server.files.update({"/aws/vms.csv": AWS, "/gcp/vms.csv": GCP})
    api.refresh_catalog(source=server.url)
    assert price().hourly == 21.957642
    assert price("gcp", "us-central1").hourly == pytest.approx(29.38712)


def test_the_cache_is_beside_the_toolchain(monkeypatch, tmp_path):
    monkeypatch.delenv("GPUYARD_PRICES")
    monkeypatch.setenv("GPUYARD_CACHE", os.fspath(tmp_path))
    assert refreshed.path_of("aws").parent == tmp_path / "prices"


@pytest.mark.parametrize(
    ("pool", "last_quiet_day", "warns"),
    [
        ({}, date(2027, 7, 30), True),
        ({"capacity": "spot", "group": "static"}, date(2027, 1, 28), True),
        ({"price": 3}, date(2040, 1, 1), False),
    ],
)
def test_old_prices_warn(pool, last_quiet_day, warns):
    def codes(day):
        return [
            found.code
            for found in compiler.check(
                spec("gcp", "us-central1", gpus="L4", **pool), today=day
            ).diagnostics
        ]

    assert codes(last_quiet_day) == []
    assert codes(last_quiet_day + date.resolution) == ["old-prices"] * warns


def test_a_refresh_ends_the_warning(server, monkeypatch):
    monkeypatch.setenv("GPUYARD_TODAY", "2030-01-01")
    [warning] = findings(spec(), "warning")
    assert "2026-07-20" in warning.message
    server.files["/aws/vms.csv"] = AWS
    api.refresh_catalog("aws", source=server.url)
    assert not findings(spec(), "warning")


def test_a_day_that_is_no_date_is_named(monkeypatch):
    monkeypatch.setenv("GPUYARD_TODAY", "soon")
    assert "GPUYARD_TODAY is 'soon'" in gpuyard("gpus", code=1).stderr


def test_a_copy_of_the_feed_may_lack_azure_unless_that_is_named_or_damaged(fed):
    assert "404" in gpuyard("catalog", "refresh", "azure", "--from", fed.url, code=1).stderr
    fed.files["/azure/vms.csv"] = "<html>\n"
    assert "not a price list" in gpuyard("catalog", "refresh", "--from", fed.url, code=1).stderr
    fed.files["/azure/vms.csv"] = (
        "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,Price,SpotPrice,Region,Generation\n"
        "Standard_NC4as_T4_v3,T4,1,4.0,0.5,0.125,northcentralus,V2\n"
    )
    assert [one.cloud for one in api.refresh_catalog(source=fed.url)] == ["aws", "azure", "gcp"]
    assert price("azure", "northcentralus", gpus="T4", capacity="spot").hourly == 0.125
