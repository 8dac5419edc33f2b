"""AWS's capacity probes, against moto under imposed conditions."""

import pytest
from botocore.exceptions import ClientError, ReadTimeoutError

from gpuyard.clouds.aws import CLOUD
from gpuyard.clouds.aws.catalog import CATALOG
from gpuyard.clouds.aws.live import probes, spot_scores
from gpuyard.errors import CloudError
from gpuyard.planning.record import Record
from gpuyard.provider.account import Target
from gpuyard.provider.inventory import Leftovers
from gpuyard.provider.probes import Outlook
from gpuyard.sandbox.conditions import impose
from tests.aws.helpers import BLOCK, spec
from tests.preflight.helpers import ID, brief, preflight
from tests.support import compiled

pytestmark = pytest.mark.long

ZONE, MACHINE, P = "use1-az6", "p4d.24xlarge", "L-417A185B"
PLACE = f"{ZONE}/{MACHINE}"
SPOT = {"capacity": "spot"}


class Killed(BaseException):
    """Nothing in the probe gets to clean up after it."""


class Region:
    def __init__(self, url, name="us-east-1"):
        self.url, self.name, self.calls = url, name, []
        self.account = CLOUD.account(Target(name, None, url))
        self.ec2 = self.account.client("ec2")
        self.ec2.meta.events.register("before-send", self._count)

    def _count(self, event_name, **_):
        self.calls.append(event_name.rpartition(".")[2])

    def probe(self, count=2, pool=None, zone=ZONE, id=ID):
        blueprint = compiled(spec(pool, region=self.name, zone=zone), Record(id)).blueprint
        return self.account.probe(blueprint, blueprint.pools["train"], zone, count)

    def reservations(self):
        return self.ec2.describe_capacity_reservations()["CapacityReservations"]

    def states(self):
        return [one["State"] for one in self.reservations()]

    def fail_once(self, event, error):
        def fail(**_):
            self.ec2.meta.events.unregister(event, fail)
            raise error

        self.ec2.meta.events.register(event, fail)

    def kill_a_probe(self, id=ID):
        self.fail_once("after-call.ec2.CreateCapacityReservation", Killed())
        with pytest.raises(Killed):
            self.probe(id=id)

    def reserve(self, count, **more):
        shape = {"InstanceType": MACHINE, "InstancePlatform": "Linux/UNIX", "InstanceCount": count}
        self.ec2.create_capacity_reservation(AvailabilityZoneId=ZONE, **shape | more)

    def subnet(self, zone=ZONE):
        vpc = self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        made = self.ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24", AvailabilityZoneId=zone)
        return made["Subnet"]["SubnetId"]

    def launch(self, subnet, spot=False):
        market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
        shape = {"ImageId": "ami-0123456789abcdef0", "InstanceType": MACHINE, "SubnetId": subnet}
        self.ec2.run_instances(MinCount=1, MaxCount=1, **shape, **market)


@pytest.fixture
def region(aws, monkeypatch):
    monkeypatch.setattr(probes, "POLL_SECONDS", 0)
    monkeypatch.setattr(probes, "LAG_SECONDS", 0)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    return Region(aws)


def test_room_is_found_with_a_reservation_that_is_cancelled(region):
    impose(region.url, capacity={PLACE: 2}, quotas={P: 192})
    assert [region.probe().outlook for _ in range(2)] == [Outlook.ROOM] * 2
    assert region.states() == ["cancelled"] * 2
    made = region.reservations()[0]
    assert (made["InstanceMatchCriteria"], made["TotalInstanceCount"]) == ("targeted", 2)
    assert made["EndDate"] - made["StartDate"] <= probes.LIFETIME
    tags = {tag["Key"]: tag["Value"] for tag in made["Tags"]}
    assert tags == {"gpuyard-id": ID, "gpuyard-cluster": "test", "gpuyard-part": "probe"}
    assert region.account.left_by_probes(ID) == Leftovers()


def test_a_miss_makes_nothing_and_is_not_retried(region):
    impose(region.url, capacity={PLACE: 1})
    zones = region.ec2.describe_availability_zones()["AvailabilityZones"]
    [name] = [zone["ZoneName"] for zone in zones if zone["ZoneId"] == ZONE]
    assert region.probe(zone=name).outlook == Outlook.FULL
    region.calls.clear()
    assert region.probe().outlook == Outlook.FULL
    assert region.calls == ["DescribeCapacityReservations", "CreateCapacityReservation"]
    assert region.states() == []


@pytest.mark.parametrize(
    ("conditions", "why"),
    [
        ({"deny": ["ec2:CreateCapacityReservation"]}, "UnauthorizedOperation"),
        ({"deny": ["ec2:DescribeCapacityReservations"]}, "UnauthorizedOperation"),
        ({"deny": ["ec2:CancelCapacityReservation"]}, "may not cancel"),
        ({"quotas": {P: 191}}, "InstanceLimitExceeded"),
        ({"unsold": [PLACE]}, "Unsupported"),
        ({"throttle": {"ec2:CancelCapacityReservation": 99}}, "RequestLimitExceeded"),
        ({"throttle": {"ec2:CreateCapacityReservation": 99}}, "RequestLimitExceeded"),
    ],
)
def test_other_refusals_are_unknown_and_make_nothing(region, conditions, why):
    impose(region.url, **conditions)
    answer = region.probe()
    assert (answer.outlook, why in answer.why) == (Outlook.UNKNOWN, True)
    impose(region.url, deny=[])
    assert region.states() == []


def test_the_accounts_open_reservations_count_as_room(region):
    impose(region.url, capacity={PLACE: 3})
    region.reserve(1)
    region.reserve(1, InstanceMatchCriteria="targeted")
    outlooks = [region.probe(count).outlook for count in (1, 2, 3)]
    assert outlooks == [Outlook.ROOM, Outlook.ROOM, Outlook.FULL]
    assert region.states() == ["active", "active", "cancelled"]
    subnet = region.subnet()
    for _ in range(2):
        region.launch(subnet)
    with pytest.raises(ClientError, match="do not have sufficient"):
        region.launch(subnet)


@pytest.mark.parametrize(
    "unlike",
    [
        {"InstancePlatform": "Windows"},
        {"Tenancy": "dedicated"},
        {"PlacementGroupArn": "arn:aws:ec2:us-east-1:123456789012:placement-group/theirs"},
    ],
)
def test_a_reservation_that_nodes_cannot_use_is_no_room_and_takes_quota(region, unlike):
    impose(region.url, capacity={PLACE: 2})
    region.reserve(2, **unlike)
    assert region.probe().outlook == Outlook.FULL
    with pytest.raises(ClientError, match="do not have sufficient"):
        region.launch(region.subnet())
    impose(region.url, quotas={P: 192})
    assert region.account.headroom([CATALOG.find(MACHINE)], spot=False)[0].nodes == 0


def test_a_throttled_dry_run_is_not_remembered(region):
    impose(region.url, throttle={"ec2:CancelCapacityReservation": 99})
    region.probe()
    impose(region.url, throttle={}, deny=["ec2:CancelCapacityReservation"])
    assert "may not cancel" in region.probe().why


@pytest.mark.parametrize(
    "event",
    ["after-call.ec2.CreateCapacityReservation", "before-call.ec2.CancelCapacityReservation"],
)
def test_ctrl_c_gives_the_reservation_back(region, event):
    region.probe()
    region.fail_once(event, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        region.probe()
    assert region.states() == ["cancelled"] * 2


def test_a_lost_answer_gives_the_reservation_back_though_it_is_listed_late(region, monkeypatch):
    held, lagging = probes._held, [[]] * 3
    monkeypatch.setattr(probes, "_held", lambda api: lagging.pop() if lagging else held(api))
    monkeypatch.setattr(probes, "LAG_SECONDS", 60)
    region.fail_once("after-call.ec2.CreateCapacityReservation", ReadTimeoutError(endpoint_url=""))
    assert region.probe().outlook == Outlook.UNKNOWN
    assert region.states() == ["cancelled"]


def test_a_reservation_that_cannot_be_given_back_is_an_error(region, monkeypatch):
    region.probe()
    impose(region.url, deny=["ec2:CancelCapacityReservation"])
    with pytest.raises(CloudError, match="could not cancel the probe's reservation"):
        region.probe()
    impose(region.url, deny=[])
    monkeypatch.setattr(probes, "PENDING_SECONDS", 0.05)
    monkeypatch.setattr(probes, "_state", lambda *_: "pending")
    with pytest.raises(CloudError, match="has not let the probe's reservation cr-"):
        region.probe()


def test_what_a_kill_left_is_listed_priced_and_removed(region):
    region.kill_a_probe()
    region.kill_a_probe("f" * 12)
    own_tag = {"ResourceType": "capacity-reservation", "Tags": [{"Key": "gpuyard-id", "Value": ID}]}
    region.reserve(1, TagSpecifications=[own_tag])
    [left] = region.account.left_by_probes(ID).found
    assert region.account.billed(ID).found == (left,)
    each = CATALOG.price(CATALOG.find(MACHINE), "us-east-1").hourly
    assert (left.cluster, left.type, left.price.hourly) == ("test", None, 2 * each)
    for _ in range(2):
        region.account.remove(left)
    assert region.states() == ["cancelled", "active", "active"]
    impose(region.url, ahead=660)
    assert region.states() == ["cancelled", "expired", "active"]


def test_what_a_kill_left_does_not_block_its_own_cluster(region):
    impose(region.url, capacity={PLACE: 2}, quotas={P: 192})
    region.kill_a_probe("f" * 12)
    assert brief(preflight(region.url, spec(zone=ZONE))) == [("error", "over-quota")]
    region.account.remove(*region.account.left_by_probes("f" * 12).found)
    region.kill_a_probe()
    assert preflight(region.url, spec(zone=ZONE)) == []
    assert region.probe().outlook == Outlook.ROOM
    assert region.states() == ["cancelled"] * 3


def test_the_proof_needs_only_ec2_and_a_denied_listing_is_none(region):
    impose(region.url, deny=["[!e]*", "e[!c]*", "ec[!2]*"])
    assert region.account.left_by_probes(ID) == Leftovers()
    region.kill_a_probe()
    impose(region.url, deny=["ec2:DescribeCapacityReservations"])
    assert region.account.leftovers(ID).unverified == ("probe reservation",)


def test_a_shortage_may_be_of_one_market(region):
    impose(region.url, capacity={f"{PLACE}/spot": 1, "*/on-demand": 1})
    subnet = region.subnet()
    region.launch(subnet, spot=True)
    with pytest.raises(ClientError, match="no Spot capacity"):
        region.launch(subnet, spot=True)
    assert region.probe(1).outlook == Outlook.ROOM
    region.launch(subnet)
    assert region.probe(1).outlook == Outlook.FULL


def test_only_a_low_score_for_three_types_is_a_doubt(region, monkeypatch):
    impose(region.url, capacity={f"{PLACE}/spot": 0})
    assert region.probe(pool=SPOT).outlook == Outlook.UNKNOWN
    impose(region.url, capacity={f"{ZONE}/*/spot": 0})
    assert region.probe(pool=SPOT).outlook == Outlook.UNKNOWN
    assert region.calls == ["GetSpotPlacementScores"]
    monkeypatch.setattr(spot_scores, "FRESH_SECONDS", -1)
    answer = region.probe(pool=SPOT)
    assert (answer.outlook, "score 1 of 10" in answer.why) == (Outlook.DOUBTFUL, True)
    assert region.probe(pool=SPOT, zone="us-east-1b").outlook == Outlook.UNKNOWN
    impose(region.url, deny=["ec2:GetSpotPlacementScores"])
    assert region.probe(pool=SPOT).outlook == Outlook.UNKNOWN


def test_variations_of_one_type_are_not_scored_as_three():
    types = spot_scores._with_others(CATALOG.find("p5.48xlarge"), "us-east-2", "use2-az1")
    assert (types[0], len({name[:2] for name in types})) == ("p5.48xlarge", 3)


def test_only_an_on_demand_probe_is_billed():
    for capacity, seconds in (("on-demand", 60), ("spot", 0), ({"block": BLOCK}, 0)):
        blueprint = compiled(spec({"capacity": capacity}, zone=ZONE)).blueprint
        assert CLOUD.probe_seconds(blueprint.pools["train"]) == seconds


@pytest.mark.parametrize("name", ["us-east-2", "us-west-2", "eu-west-2"])
def test_the_emulator_has_the_catalogs_zones_and_offers(aws, name):
    impose(aws, reservations={BLOCK: {"machine": MACHINE, "zone": ZONE, "count": 1}})
    region = Region(aws, name)
    zones = region.ec2.describe_availability_zones()["AvailabilityZones"]
    assert {zone["ZoneId"] for zone in zones} == set(CATALOG.regions()[name])
    for zone in CATALOG.zones(CATALOG.find("p5.48xlarge"), name):
        assert region.probe(pool={"machine": "p5.48xlarge"}, zone=zone).outlook == Outlook.ROOM
