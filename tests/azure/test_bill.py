import pytest

from gpuyard.planning.bill import Billed
from tests import support
from tests.azure.helpers import ACCESS, NETWORK, compiled

T4 = {"gpus": "T4:1", "nodes": 3}


def lines(bill):
    return {item.name: item for item in bill.items}


def test_the_training_example_by_hand():
    bill = support.compiled(support.EXAMPLES / "azure-training.yaml").bill
    machines = 2 * 98.32 + 0.0376
    network = 0.045 + 2 * 0.005
    # Two P15 disks, an E4 and 4 TiB of Lustre, at the prices of a European region.
    storage = (2 * 38.012142 + 2.4) / 730 + 4096 * 0.000512
    assert bill.complete
    assert bill.hourly["start"] == pytest.approx(machines + network + storage)


def test_spot_has_its_own_price():
    bill = compiled({"gpus": "H100:8", "capacity": "spot"}).bill
    assert lines(bill)["p: Standard_ND96isr_H100_v5"].hourly == 18.169536


def test_public_nodes_pay_for_their_addresses_also_while_deallocated_and_for_no_nat():
    bill = compiled(T4 | {"group": "static"}, access=ACCESS | {"via": "public"}).bill
    address = lines(bill)["p: public address"]
    assert (address.hourly, address.billed) == (pytest.approx(0.015), Billed.UNTIL_DELETED)
    assert {item.kind for item in bill.items} == {"machine", "disk", "address"}


def test_the_users_network_brings_its_own_nat():
    bill = compiled(T4, network={"id": NETWORK, "subnets": "nodes"}).bill
    assert all(item.owner for item in bill.items)


def test_an_unknown_size_has_an_unknown_price():
    bill = compiled({"machine": "Standard_E8as_v6"}).bill
    assert [item.name for item in bill.unknown] == ["p: Standard_E8as_v6"]
