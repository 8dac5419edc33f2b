"""The gateway, the roll and autoscaling in the graph, and the health that a node reports."""

import json
import re
import shutil
from ipaddress import IPv4Address, IPv4Network

import pytest

from gpuyard.discovery.starter import init
from gpuyard.node.server import HEALTH_PORT, PORT
from gpuyard.planning.scaling import spoken
from tests.azure.helpers import NETWORK, attributes_of, compiled, finding, graph, report
from tests.node.test_steps import node  # noqa: F401
from tests.support import evaluated

VAULT = "https://team-kv.vault.azure.net"
PUBLIC = {
    "expose": "public",
    "allow_from": ["203.0.113.0/24", "203.0.113.7/32", "198.51.100.0/24"],
    "api_key": f"{VAULT}/secrets/key",
    "certificate": f"{VAULT}/certificates/tls",
}
OWN = {"id": NETWORK, "subnets": ["gpus"]}
RANGE = {"min": 1, "max": 4}
FAST = {"gpus": "H100:8", "nodes": 2, "fabric": "required"}


def serving(serve=None, **keys):
    return {"gpus": "A100-80GB:1", "serve": {"model": "Qwen/Qwen3-8B", **(serve or {})}, **keys}


def admitted(made, label, port):
    rules = attributes_of(made, "network_security_group", label)["security_rule"]
    assert (rules[-1]["access"], rules[-1]["source_address_prefix"]) == ("Deny", "*")
    return {
        source
        for rule in rules
        if str(port) in (rule["destination_port_range"], *rule["destination_port_ranges"])
        for source in rule["source_address_prefixes"] or [rule["source_address_prefix"]]
    }


@pytest.mark.parametrize(
    ("target", "passes"),
    [
        ("/v1/chat/completions", True),
        ("/v1/models/Qwen%2FQwen2.5-7B?after=../x", True),
        ("/v1/../metrics", False),
        ("/v1/%2e%2E/metrics", False),
        ("/v1/.%2e%2fmetrics", False),
        ("/metrics/../v1/models", False),
        ("/V1/models", False),
        ("//v1/models", False),
    ],
)
def test_a_path_that_is_not_plainly_the_apis_is_rewritten(target, passes):
    gateway = attributes_of(graph(serving()), "application_gateway")
    [paths], [rewrites] = gateway["url_path_map"], gateway["rewrite_rule_set"]
    [api] = paths["path_rule"]
    assert (api["paths"], api["rewrite_rule_set_name"]) == (["/v1/*"], rewrites["name"])
    assert "default_backend_address_pool_name" not in paths

    def holds(condition):
        found = re.search(condition["pattern"], target, re.I * condition.get("ignore_case", 0))
        return bool(found) != condition.get("negate", False)

    assert any(all(map(holds, rule["condition"])) for rule in rewrites["rewrite_rule"]) != passes


def test_a_public_endpoint_admits_only_its_clients_and_no_node_may_read_its_certificate():
    made = graph(serving(PUBLIC))
    gateway = attributes_of(made, "application_gateway")
    [listener], [certificate] = gateway["http_listener"], gateway["ssl_certificate"]
    assert (listener["frontend_ip_configuration_name"], listener["protocol"]) == ("public", "Https")
    assert certificate["key_vault_secret_id"] == f"{VAULT}/secrets/tls"
    assert admitted(made, "pool_p_balancer", 443) == {"203.0.113.0/24", "198.51.100.0/24"}
    block = attributes_of(made, "subnet", "pool_p_balancer")["address_prefixes"]
    assert admitted(made, "pool_p", PORT) == admitted(made, "pool_p", HEALTH_PORT) == {*block}
    readers = {
        evaluated(one.attributes["scope"]).rpartition("/")[2]: one.attributes[
            "principal_id"
        ].address
        for one in made.of_type("azurerm_role_assignment")
    }
    identity = "azurerm_user_assigned_identity.pool_p"
    assert readers == {"key": identity, "tls": f"{identity}_balancer"}


def test_an_internal_endpoint_keeps_its_address_when_another_pool_comes():
    first = compiled(serving())
    made = first.graph()
    [listener] = attributes_of(made, "application_gateway")["http_listener"]
    assert listener["frontend_ip_configuration_name"] == "internal"
    assert admitted(made, "pool_p_balancer", 80) == {first.blueprint.subnets["nodes"]}
    both = graph(record=first.blueprint.record, pools={"a": serving(), "p": serving()})
    before, after = (one.outputs["gpuyard"]["endpoints"] for one in (made, both))
    assert before["p"]["url"] == after["p"]["url"] != after["a"]["url"]


def test_in_the_users_network_the_gateway_gets_a_subnet_and_moves_only_with_its_nodes():
    def names(block):
        made = graph(serving(), network=OWN | {"proxy_subnet": block})
        subnet = attributes_of(made, "subnet")
        assert (subnet["resource_group_name"], subnet["address_prefixes"]) == ("shared", [block])
        address = made.outputs["gpuyard"]["endpoints"]["p"]["address"]
        assert IPv4Address(address) in IPv4Network(block)
        kinds = ("subnet", "application_gateway", "linux_virtual_machine_scale_set")
        return {(kind, attributes_of(made, kind)["name"]) for kind in kinds}

    assert not names("10.1.9.0/27") & names("10.1.8.0/24")


@pytest.mark.parametrize(
    ("pool", "network", "code", "key"),
    [
        (serving(), OWN, "missing-key", "proxy_subnet"),
        (serving(), OWN | {"proxy_subnet": "gateways"}, "bad-value", "proxy_subnet"),
        (serving(), OWN | {"proxy_subnet": "10.1.9.0/28"}, "bad-value", "proxy_subnet"),
        (serving(), {"proxy_subnet": "10.1.9.0/27"}, "conflict", "proxy_subnet"),
        (serving(PUBLIC | {"certificate": "tls"}), None, "bad-value", "certificate"),
        (serving({"startup": "4h"}), None, "over-limit", "startup"),
        (serving(), OWN | {"proxy_subnet": "169.254.0.0/27"}, "bad-value", "proxy_subnet"),
        (serving(**FAST), OWN | {"proxy_subnet": "172.16.0.0/27"}, "conflict", "proxy_subnet"),
        (serving(nodes=RANGE, scale_on={"queue": 8}), None, "unsupported", "scale_on"),
        ({"gpus": "T4:1", "nodes": RANGE}, None, "missing-key", "nodes"),
        (
            {"gpus": "T4:1", "nodes": RANGE, "scale_on": {"gpu": 70}},
            None,
            "unsupported",
            "scale_on",
        ),
    ],
)
def test_what_azure_cannot_do_is_refused(pool, network, code, key):
    found = finding(report(pool, network=network), code)
    assert (found.severity, found.at[-1]) == ("error", key)


def test_the_users_network_has_room_for_one_gateway():
    network = OWN | {"proxy_subnet": "10.1.9.0/24"}
    found = report(pools={"a": serving(), "b": serving()}, network=network)
    assert finding(found, "conflict").at == ("pools", "b", "serve")


def test_the_scale_set_asks_for_the_health_of_this_very_boot_and_outwaits_its_deadline():
    def asked(pool):
        made = graph(pool)
        [extension] = attributes_of(made, "linux_virtual_machine_scale_set")["extension"]
        settings = extension["settings"].value
        [held] = made.of_type("terraform_data")
        boot = evaluated(held.attributes["input"].text)
        path = evaluated(settings["requestPath"])
        assert f"start_health_report {PORT} /health {settings['port']} '{path[1:]}'" in boot
        assert boot.index("open_port") < boot.index("start_health_report")
        assert int(re.search(r"limit_boot (\d+)", boot)[1]) < settings["gracePeriod"]
        return path

    assert asked(serving()) != asked(serving(setup="true"))


@pytest.mark.parametrize(("capacity", "notice"), [("on-demand", True), ("spot", False)])
def test_azure_gives_no_notice_of_a_deletion_to_spot_nodes(capacity, notice):
    made = attributes_of(graph(serving(capacity=capacity)), "linux_virtual_machine_scale_set")
    assert ("termination_notification" in made) == notice


@pytest.mark.parametrize(
    ("scale_on", "metric", "source"),
    [({"requests": 50}, "TotalRequests", "gateway"), ({"cpu": 50}, "Percentage CPU", "scale_set")],
)
def test_autoscaling_adds_above_the_target_and_removes_well_below(scale_on, metric, source):
    made = graph(serving(nodes=RANGE, scale_on=scale_on))
    [profile] = attributes_of(made, "monitor_autoscale_setting")["profile"]
    assert profile["capacity"] == {"minimum": 1, "maximum": 4, "default": 1}
    levels = {}
    for rule in profile["rule"]:
        trigger = rule["metric_trigger"]
        assert trigger["metric_name"] == metric
        assert trigger["metric_resource_id"].address.endswith(f"{source}.pool_p")
        assert trigger.get("divide_by_instance_count", False) == (source == "gateway")
        way = rule["scale_action"]["direction"], trigger["operator"]
        levels.setdefault(way, trigger["threshold"])
    assert levels == {("Increase", "GreaterThan"): 50, ("Decrease", "LessThan"): 40}


@pytest.mark.parametrize(("serve", "level"), [({}, 16), ({"concurrency": 20}, 20)])
def test_the_readmes_spec_follows_the_gateways_connections_and_says_so(serve, level):
    found = report({"nodes": RANGE, "serve": {"model": "Qwen/Qwen3-32B", **serve}})
    assert f"{level} connections a node" in finding(found, "scales-on-connections").message
    plan = found.require()
    assert spoken(plan.blueprint.pools["p"].scale_on) == f"{level} connections a node"
    assert plan.blueprint.pools["p"].metric is None
    [profile] = attributes_of(plan.graph(), "monitor_autoscale_setting")["profile"]
    trigger = profile["rule"][0]["metric_trigger"]
    assert (trigger["metric_name"], trigger["threshold"]) == ("CurrentConnections", level)
    assert trigger["divide_by_instance_count"]


@pytest.mark.parametrize(("nodes", "cpu"), [("1-4", 70), ("2..3", 70), ("2-2", None), (2, None)])
def test_init_writes_what_a_range_scales_on(tmp_path, nodes, cpu):
    made = init(tmp_path / "cluster.yaml", cloud="azure", nodes=nodes)
    target = made.compiled.blueprint.pools["train"].scale_on
    assert (target and target.cpu) == cpu


@pytest.mark.parametrize(("nodes", "minutes"), [(1, 60), (4, 168), (19, 798), (200, 840)])
def test_the_provider_outwaits_the_slowest_roll(nodes, minutes):
    made = graph(serving({"startup": "30m"}, nodes=nodes))
    [group] = made.of_type("azurerm_linux_virtual_machine_scale_set")
    assert group.timeouts == {"create": "60m", "update": f"{minutes}m", "delete": "60m"}


def test_no_two_identities_have_one_name():
    pools = {"a": serving(PUBLIC), "a-balancer": {"gpus": "T4:1"}}
    found = graph(pools=pools).of_type("azurerm_user_assigned_identity")
    assert len({one.attributes["name"] for one in found}) == 3


@pytest.fixture
def server(node):  # noqa: F811
    """A node whose curl plays both its server and the metadata service."""
    for tool in ("touch", "rm"):
        (node.folder / tool).symlink_to(shutil.which(tool))
    (node.folder / "health").mkdir()
    (node.folder / "secrets").touch()
    node.fake(
        "curl",
        """case "$*" in
        *compute/name*) printf set_3 ;;
        *scheduledevents*) printf %s "$EVENTS" ;;
        */metrics) cat >/dev/null; echo "vllm:num_requests_running $RUNNING" ;;
        *) printf %s "$STATUS" ;;
        esac""",
    )
    return node


def reported(server, status):
    server.run("azure", "report_health 8000 /health 8099 abc", STATUS=status)
    state = json.loads((server.folder / "health" / "abc").read_text())["ApplicationHealthState"]
    return state, (server.folder / "health" / "traffic").exists()


def test_a_node_gets_traffic_only_while_its_server_answers(server):
    assert reported(server, "200") == ("Healthy", True)
    assert reported(server, "000") == ("Unhealthy", False)


def test_a_node_that_is_to_end_drains_and_then_lets_azure_go_on(server):
    def approved(type, name, running):
        event = {"EventId": "e1", "EventType": type, "Resources": [name]}
        events = json.dumps({"Events": [event]})
        server.run("azure", "drain_if_ending 8000 || true", EVENTS=events, RUNNING=running)
        return [json.loads(call[-2]) for call in server.calls("curl") if "-d" in call]

    assert approved("Terminate", "set_4", "0") == approved("Freeze", "set_3", "0") == []
    assert reported(server, "200") == ("Healthy", True)
    assert approved("Terminate", "set_3", "2") == []
    assert reported(server, "200") == ("Healthy", False)
    assert approved("Terminate", "set_3", "0") == [{"StartRequests": [{"EventId": "e1"}]}]
