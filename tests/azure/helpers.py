from datetime import date

from gpuyard import compiler
from gpuyard.planning.record import Record
from tests.support import KEY

TODAY = date(2026, 12, 25)
ID = "0123456789ab"
SUBSCRIPTION = "00000000-0000-0000-0000-000000000001"
GROUP = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/shared"
NETWORK = f"{GROUP}/providers/Microsoft.Network/virtualNetworks/corp"
RESERVATION = f"{GROUP}/providers/Microsoft.Compute/capacityReservationGroups/gpus"
IMAGE = f"{GROUP}/providers/Microsoft.Compute/galleries/team/images/base/versions/1.0.0"
ACCESS = {"ssh_from": "203.0.113.0/24", "ssh_key": KEY}


def spec(pool=None, **keys):
    base = {"name": "test", "cloud": "azure", "region": "eastus", "access": ACCESS}
    document = base | {"pools": {"p": pool or {"gpus": "T4:1"}}} | keys
    return {key: value for key, value in document.items() if value is not None}


def report(pool=None, record=None, today=TODAY, **keys):
    return compiler.check(spec(pool, **keys), record or Record(ID), today)


def compiled(pool=None, **keys):
    return report(pool, **keys).require()


def graph(pool=None, **keys):
    return compiled(pool, **keys).graph()


def attributes_of(graph, kind, label=None):
    [resource] = (one for one in graph.of_type(f"azurerm_{kind}") if label in (None, one.name))
    return resource.attributes


def finding(report, code):
    [found] = [found for found in report.diagnostics if found.code == code]
    return found
