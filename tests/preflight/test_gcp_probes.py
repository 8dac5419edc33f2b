"""Google Cloud's capacity probes, against the emulator under imposed conditions."""

import pytest

from gpuyard.clouds.gcp import CLOUD
from gpuyard.clouds.gcp.catalog import CATALOG
from gpuyard.clouds.gcp.live import probes
from gpuyard.clouds.gcp.live.rest import Client, Refused
from gpuyard.errors import CloudError
from gpuyard.planning.record import Record
from gpuyard.provider.account import Target
from gpuyard.provider.inventory import Leftovers
from gpuyard.provider.probes import Outlook
from gpuyard.sandbox.conditions import impose
from tests.gcp import helpers
from tests.preflight import test_gcp
from tests.preflight.helpers import ID, brief
from tests.preflight.test_gcp import A100, ZONE

pytestmark = pytest.mark.long

MACHINE = A100["machine"]
PLACE = f"{ZONE}/{MACHINE}"
H100 = {"machine": "a3-highgpu-8g", "nodes": 2}
SPOT = A100 | {"capacity": "spot"}


class Project(test_gcp.Project):
    def __init__(self, url, monkeypatch):
        super().__init__(url)
        self.monkeypatch = monkeypatch
        self.account = CLOUD.account(Target("us-central1", self.name, url))

    def probe(self, count=2, pool=A100, id=ID):
        blueprint = helpers.report(pool, Record(id), zone=ZONE).require().blueprint
        return self.account.probe(blueprint, blueprint.pools["p"], ZONE, count)

    def reservations(self):
        path = f"{self.root}/zones/{ZONE}/reservations"
        return Client(self.url).call("GET", "compute", path).get("items", [])

    def kill_a_probe(self, **arguments):
        with self.monkeypatch.context() as patch:
            patch.setattr(probes.Prober, "_release", lambda *_, **__: None)
            assert self.probe(**arguments).outlook == Outlook.ROOM

    def reserve(self, name, count, shape=None, **more):
        held = {"count": count, "instanceProperties": shape or {"machineType": MACHINE}}
        self.post(f"zones/{ZONE}/reservations", name=name, specificReservation=held, **more)

    def fail_after(self, ending, error):
        """The cloud carries the call out, and its answer never comes."""
        original, errors = Client.call, [error]

        def call(client, verb, service, path, *body, **query):
            answer = original(client, verb, service, path, *body, **query)
            if verb == "POST" and path.endswith(ending) and errors:
                raise errors.pop()
            return answer

        self.monkeypatch.setattr(Client, "call", call)

    def markets(self):
        path = f"{self.root}/zones/{ZONE}/instances"
        found = Client(self.url).call("GET", "compute", path).get("items", [])
        return sorted(one["scheduling"]["provisioningModel"] for one in found)


@pytest.fixture
def project(gcp, monkeypatch):
    return Project(gcp, monkeypatch)


def test_a_probe_gets_all_or_nothing_and_leaves_nothing(project):
    impose(project.url, capacity={PLACE: 2}, quotas={"NVIDIA_A100_GPUS": 6})
    outlooks = [project.probe(count).outlook for count in (2, 3, 2)]
    assert outlooks == [Outlook.ROOM, Outlook.FULL, Outlook.ROOM]
    assert project.reservations() == []


@pytest.mark.parametrize(
    ("pool", "cards"),
    [
        ({"gpus": "T4:2"}, ("nvidia-tesla-t4", 2)),
        ({"machine": "g2-standard-24"}, ("nvidia-l4", 2)),
        ({"machine": "a2-ultragpu-8g"}, ("nvidia-a100-80gb", 8)),
        ({"machine": "a3-highgpu-8g"}, ("nvidia-h100-80gb", 8)),
    ],
)
def test_the_reservation_has_the_pools_gpus_and_deletes_itself(project, pool, cards):
    project.kill_a_probe(pool=pool)
    [made] = project.reservations()
    [held] = made["specificReservation"]["instanceProperties"]["guestAccelerators"]
    assert (held["acceleratorType"], held["acceleratorCount"]) == cards
    assert made["specificReservationRequired"]
    plan = helpers.compiled(pool, zone=ZONE).blueprint.pools["p"]
    [left] = project.account.left_by_probes(ID).found
    assert left.price.hourly == 2 * CATALOG.price(plan.machine, "us-central1").hourly
    impose(project.url, ahead=probes.LIFETIME_SECONDS + 1)
    assert project.reservations() == []


@pytest.mark.parametrize(
    ("conditions", "why"),
    [
        ({"deny": ["compute.reservations.delete"]}, "lack compute.reservations.delete"),
        ({"deny": ["compute.reservations.aggregatedList"]}, "permission"),
        ({"deny": ["compute.reservations.insert"]}, "permission"),
        ({"quotas": {"NVIDIA_A100_GPUS": 3}}, "Quota 'NVIDIA_A100_GPUS' exceeded"),
        ({"unsold": [PLACE]}, "cannot be reserved"),
    ],
)
def test_other_refusals_are_unknown_and_make_nothing(project, conditions, why):
    impose(project.url, **conditions)
    answer = project.probe()
    assert (answer.outlook, why in answer.why) == (Outlook.UNKNOWN, True)
    assert project.reservations() == []


def test_ctrl_c_and_a_lost_answer_give_the_reservation_back(project):
    project.fail_after("/wait", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        project.probe()
    assert project.reservations() == []
    project.fail_after("/reservations", CloudError("could not reach Google Cloud"))
    assert project.probe().outlook == Outlook.UNKNOWN
    assert project.reservations() == []


@pytest.mark.parametrize("lost", ["/reservations", "/wait"])
def test_a_reservation_that_appears_late_is_given_back(project, monkeypatch, lost):
    project.fail_after(lost, CloudError("could not reach Google Cloud"))
    call, endings = Client.call, ["-not-yet"] * 2

    def lagging(client, verb, service, path, *body, **query):
        path += endings.pop() if verb == "DELETE" and endings else ""
        return call(client, verb, service, path, *body, **query)

    monkeypatch.setattr(Client, "call", lagging)
    monkeypatch.setattr(probes, "POLL_SECONDS", 0)
    assert project.probe().outlook == Outlook.UNKNOWN
    assert project.reservations() == []


def test_a_reservation_that_cannot_be_given_back_is_an_error(project):
    project.probe()
    impose(project.url, deny=["compute.reservations.delete"])
    with pytest.raises(CloudError, match=f"could not delete the probe reservation .*-{ID}"):
        project.probe()


def test_only_a_probes_reservation_is_listed_and_removed(project):
    project.kill_a_probe()
    project.kill_a_probe(id="f" * 12)
    project.reserve(f"gy-mine-{ID}", 1)
    [left] = project.account.left_by_probes(ID).found
    assert project.account.billed(ID).found == project.account.leftovers(ID).found == (left,)
    assert len(project.account.leftovers(None).found) == 2
    for _ in range(2):
        project.account.remove(left)
    names = [one["name"] for one in project.reservations()]
    assert names == [f"gy-mine-{ID}", f"gy-probe-p-{'f' * 12}"]


@pytest.mark.parametrize("pool", [A100, H100])
def test_what_a_kill_left_does_not_block_its_own_cluster(project, pool):
    impose(project.url, capacity={"*": 2}, quotas={"NVIDIA_A100_GPUS": 4, "NVIDIA_H100": 16})
    project.kill_a_probe(pool=pool, id="f" * 12)
    assert brief(project.check(pool)) == [("error", "over-quota")]
    project.account.remove(*project.account.left_by_probes("f" * 12).found)
    project.kill_a_probe(pool=pool)
    assert project.check(pool) == []
    assert project.probe(pool=pool).outlook == Outlook.ROOM
    assert project.reservations() == []


def test_the_proof_needs_only_compute_and_a_denied_listing_is_none(project):
    impose(project.url, deny=["[!c]*", "c[!o]*"])
    assert project.account.left_by_probes(ID) == Leftovers()
    impose(project.url, deny=["compute.reservations.*"])
    assert project.account.leftovers(ID).unverified == ("probe reservation",)


def test_a_familys_quota_counts_reserved_places_and_not_spots_own(project):
    def nodes():
        return project.account.headroom([CATALOG.find(shape["machineType"])], False)[0].nodes

    shape = {"machineType": H100["machine"]}
    impose(project.url, quotas={"NVIDIA_H100": 24, "PREEMPTIBLE_NVIDIA_H100_GPUS": 8})
    project.run(1, H100["machine"], model="SPOT")
    assert (nodes(), project.probe(3, H100).outlook) == (3, Outlook.ROOM)
    project.reserve("named", 1, shape, specificReservationRequired=True)
    project.reserve("open", 1, shape)
    assert (nodes(), project.check(H100), project.probe(2, H100).outlook) == (2, [], Outlook.ROOM)
    assert "Quota 'NVIDIA_H100' exceeded" in project.probe(3, H100).why
    impose(project.url, quotas={"NVIDIA_H100": 24})
    assert nodes() == 1
    impose(project.url, deny=["compute.reservations.*"])
    assert nodes() is None


def test_an_n1_reservation_with_a_local_ssd_is_no_room(project):
    pool = {"gpus": "T4:2"}
    machine = helpers.compiled(pool, zone=ZONE).blueprint.pools["p"].machine
    ssds = {"localSsds": [{"diskSizeGb": "375", "interface": "NVME"}]}
    impose(project.url, capacity={"*": 1})
    project.reserve("open", 1, {"machineType": machine.name} | probes._attached(machine) | ssds)
    assert project.probe(1, pool).outlook == Outlook.FULL


def test_open_reservations_count_as_room_and_others_do_not(project):
    impose(project.url, capacity={PLACE: 3})
    project.reserve("open", 1)
    project.reserve("named", 1, specificReservationRequired=True)
    outlooks = [project.probe(count).outlook for count in (1, 2, 3)]
    assert outlooks == [Outlook.ROOM, Outlook.ROOM, Outlook.FULL]
    project.run(3)
    assert project.markets() == ["STANDARD"] * 2


def test_a_shortage_may_be_of_one_market(project):
    impose(project.url, capacity={f"{PLACE}/spot": 1, "*/on-demand": 2})
    project.run(3, model="SPOT")
    project.run(3)
    assert project.markets() == ["SPOT", "STANDARD", "STANDARD"]


def test_spot_follows_the_advice_and_reserves_nothing(project):
    impose(project.url, capacity={f"{PLACE}/spot": 1})
    assert project.probe(1, SPOT).outlook == Outlook.ROOM
    answer = project.probe(2, SPOT)
    assert (answer.outlook, answer.why) == (Outlook.DOUBTFUL, "spot obtainability 0.1 of 1")
    assert project.probe(2).outlook == Outlook.ROOM
    assert project.probe(2, {"gpus": "T4:2", "capacity": "spot"}).outlook == Outlook.ROOM
    impose(project.url, deny=["compute.advice.*"])
    assert project.probe(2, SPOT).outlook == Outlook.UNKNOWN


def test_what_cannot_be_reserved_is_unknown_and_free(project):
    flex = {"machine": "a3-highgpu-1g", "capacity": "flex-start"}
    impose(project.url, capacity={"*": 0})
    assert project.probe(pool=flex).outlook == Outlook.UNKNOWN
    plans = [helpers.compiled(pool).blueprint.pools["p"] for pool in (A100, SPOT, flex)]
    assert list(map(CLOUD.probe_seconds, plans)) == [60, 0, 0]
    held = {"count": 1, "instanceProperties": {"machineType": "a3-ultragpu-8g"}}
    with pytest.raises(Refused, match="cannot be reserved"):
        project.post(f"zones/{ZONE}/reservations", name="ultra", specificReservation=held)
