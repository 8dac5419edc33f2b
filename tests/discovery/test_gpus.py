import pytest

import gpuyard as api
from gpuyard import clouds
from gpuyard.catalog import Machine
from gpuyard.provider.account import MachineTypes, Target
from tests.fake.account import FakeAccount
from tests.support import gpuyard, gpuyard_json


def machines(*arguments):
    return gpuyard_json("gpus", *arguments)["machines"]


def row(output, machine):
    [line] = [line for line in output.splitlines() if machine in line]
    return line.split()


def test_offers_come_by_price_per_gpu_and_unknown_ones_last():
    found = machines()
    assert {one["cloud"] for one in found} == {"aws", "azure", "gcp"}
    prices = [one["hourly_per_gpu"] for one in found if one["hourly_per_gpu"] is not None]
    assert [round(price, 4) for price in prices] == sorted(round(price, 4) for price in prices)
    assert [one["hourly_per_gpu"] for one in found[: len(prices)]] == prices
    unknown = [one["hourly"] is None for one in found]
    assert any(unknown)
    assert unknown == sorted(unknown)
    assert 0 not in [one["hourly"] for one in found]


def test_an_offer_tells_the_hardware_the_place_and_the_price():
    [found] = machines("A100:8", "--region", "US-EAST-1")
    expected = {
        "machine": "p4d.24xlarge",
        "fabric": "efa",
        "gpu_memory_gb": 40,
        "zones": ["use1-az1", "use1-az2", "use1-az4", "use1-az6"],
        "hourly": 21.957642,
        "hourly_per_gpu": 2.744705,
        "price_date": "2026-07-20",
        "borrowed": False,
    }
    assert {key: found[key] for key in expected} == expected
    table = gpuyard("gpus", "A100:8", "--region", "us-east-1").stdout
    assert (
        " ".join(row(table, "p4d"))
        == "A100:8 40 aws p4d.24xlarge 2.74 21.96 efa us-east-1 az1,2,4,6"
    )
    assert "aws of 2026-07-20" in table
    assert "See also: A100-80GB" in table


@pytest.mark.parametrize("spot", [False, True])
def test_each_offer_is_what_cost_would_bill(spot):
    found = [
        one for one in api.gpus("L4:1", spot=spot) + api.gpus("T4:2", spot=spot) if one.price.hourly
    ]
    assert found
    for offer in found:
        machine = offer.machine
        pool = {
            "machine": machine.name,
            "gpus": f"{machine.gpu}:{machine.gpus}",
            "capacity": "spot" if spot else None,
        }
        bill = api.cost(
            {"name": "a", "cloud": offer.cloud, "region": offer.region, "pools": {"p": pool}}
        )
        assert bill.items[0].hourly == offer.price.hourly


def test_with_no_region_a_machine_is_shown_where_it_costs_least():
    everywhere = api.gpus("a2-highgpu-8g", spot=True, each_region=True)
    [best] = api.gpus("a2-highgpu-8g", spot=True)
    assert sorted(one.region for one in everywhere) == sorted(best.regions)
    assert best.price.hourly == min(one.price.hourly for one in everywhere)


@pytest.mark.parametrize("word", ["h100:8", "H100x8", "8xH100", "nvidia-h100-80gb:8", " 8 x h100 "])
def test_gpus_are_named_as_loosely_as_in_a_spec(word):
    assert [one.machine.name for one in api.gpus(word)] == [
        "p5.48xlarge",
        "a3-highgpu-8g",
        "a3-megagpu-8g",
        "Standard_ND96isr_H100_v5",
    ]


def test_googles_name_for_the_mega_and_a_machines_name_work_too():
    assert [one["machine"] for one in machines("nvidia-h100-mega-80gb")] == ["a3-megagpu-8g"]
    assert [one["machine"] for one in machines("P5.48xlarge")] == ["p5.48xlarge"]


def test_memory_is_that_of_the_data_sheet():
    found = {one["gpu"]: one["gpu_memory_gb"] for one in machines("--min-memory", "24GB")}
    assert (found["L4"], found["L40S"], found["H200"]) == (24, 48, 141)
    assert "T4" not in found


def test_on_demand_is_never_shown_as_a_spot_price():
    found = {one["machine"]: one["hourly"] for one in machines("A100:8", "--spot")}
    assert found["p4d.24xlarge"] is None
    assert found["a2-highgpu-8g"] < 20
    table = gpuyard("gpus", "A100:8", "--spot").stdout
    assert row(table, "p4d")[4:6] == ["unknown", "unknown"]
    assert "catalog refresh" in table


def test_marks_say_what_qualifies_a_figure():
    borrowed = gpuyard("gpus", "A100:8", "--region", "eu-west-1").stdout
    assert row(borrowed, "p4d")[4:6] == ["~2.74", "~21.96"]
    assert "~ Borrowed" in borrowed
    assert "gcp withdraws the T4 on 2027-08-01" in gpuyard("gpus", "T4").stdout
    scarce = gpuyard("gpus", "H100:1", "--cloud", "gcp").stdout
    assert "a3-highgpu-1g*" in scarce
    assert "* Not sold on demand" in scarce


def test_later_a_withdrawn_gpu_is_gone_and_prices_are_old(monkeypatch):
    assert "old" not in gpuyard("gpus", "T4").stdout.split()
    monkeypatch.setenv("GPUYARD_TODAY", "2027-08-01")
    assert {one["cloud"] for one in machines("T4")} == {"aws", "azure"}
    assert "prices are old" in gpuyard("gpus", "T4").stdout


@pytest.mark.parametrize("arguments", ["", "--all", "--all --spot", "--region us-east-1 --all"])
def test_the_table_fits_100_columns(arguments):
    assert max(map(len, gpuyard("gpus", *arguments.split()).stdout.splitlines())) <= 100


def test_with_no_gpu_named_each_has_one_row_for_each_cloud():
    rows = gpuyard("gpus").stdout.partition("\n\n")[0].splitlines()[1:]
    assert sorted((line.split()[2], line.partition(":")[0]) for line in rows) == sorted(
        {(one["cloud"], one["gpu"]) for one in machines()}
    )


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("H10O", "Did you mean H100?"),
        ("6000x", None),
        ("H100:3", "Try H100:1, H100:2, H100:4 or H100:8."),
        ("A10G --cloud gcp", "Try --cloud aws."),
        ("B300 --region us-west-1", "us-west-1 does not sell B300. Try us-"),
        ("--region ca-west-1 --cloud aws", "ca-west-1 does not sell a GPU"),
        ("L4 --min-memory 80", "The most is 24 GB"),
    ],
)
def test_an_empty_answer_says_what_to_try(arguments, advice):
    result = gpuyard("gpus", *arguments.split(), code=0 if advice else 2)
    assert not result.stdout
    assert (advice or "does not name a GPU") in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--region us-eats-1", 1, "did you mean us-east-1?"),
        ("--cloud aws --region us-central1", 1, "no AWS region"),
        ("--cloud vultr", 1, "no cloud 'vultr'"),
        ("--min-memory lots", 2, "not a size"),
        ("--cloud openstack --spot", 1, "drop --spot"),
        ("--cloud openstack --sandbox", 1, "sandbox"),
    ],
)
def test_wrong_options_are_named(arguments, code, words):
    assert words in gpuyard("gpus", *arguments.split(), code=code).stderr


def test_a_cloud_with_no_catalog_is_asked_only_when_named(monkeypatch):
    targets = []

    class Account(FakeAccount, MachineTypes):
        def __init__(self, target):
            targets.append(target)

        def gpu_machines(self):
            return [
                Machine("gpu.pci", vcpus=8, gpu="A100", gpus=2),
                Machine("Virt", gpu="vGPU", gpus=1),
            ]

    monkeypatch.setattr(clouds.get("openstack"), "account", Account)
    api.gpus("A100")
    assert not targets
    table = gpuyard(
        "gpus", "A100:2", "--cloud", "OpenStack", "--region", "RegionOne", "--account", "lab"
    ).stdout
    assert targets == [Target("RegionOne", "lab")]
    assert row(table, "gpu.pci")[:5] == ["gpu.pci", "2", "x", "A100", "8"]
    assert "Virt" not in table
    assert [
        (one["machine"], one["hourly"]) for one in machines("vgpu", "--cloud", "openstack")
    ] == [("Virt", None)]
    assert "no flavor with" in gpuyard("gpus", "H100", "--cloud", "openstack").stderr


def test_a_size_that_needs_the_users_image_is_marked_and_listed_only_when_asked_for():
    assert "A10" not in {one["gpu"] for one in machines()}
    table = gpuyard("gpus", "A10:1", "--region", "westus").stdout
    assert row(table, "NV36ads_")[3::4] == ["NV36ads_A10_v5^", "westus"]  # it has no zones
    assert "^ Needs an image of yours, with the GRID driver." in table
