"""A serving pool's Application Gateway, and how its scale set heals and rolls.

Azure Load Balancer sees no paths, so it could not keep vLLM's other routes closed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, collapse_addresses

from gpuyard.catalog import Price
from gpuyard.clouds.azure.catalog import CATALOG
from gpuyard.clouds.azure.plan import network as networks
from gpuyard.clouds.azure.plan import secrets, subnets
from gpuyard.clouds.azure.plan.firewall import MOST_RANGES, Rule
from gpuyard.clouds.azure.plan.network import Network
from gpuyard.clouds.azure.plan.owners import Secret, certificate_secret
from gpuyard.clouds.azure.plan.roles import Identity
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.diagnostics import BAD_VALUE, CONFLICT, MISSING_KEY, OVER_LIMIT, Diagnostic
from gpuyard.graph import Json, Resource, Text, Value, join
from gpuyard.node.server import HEALTH_PORT, PORT, START_SOONER
from gpuyard.node.userdata import UserData
from gpuyard.planning import scaling
from gpuyard.planning.addresses import Need
from gpuyard.planning.bill import Charge
from gpuyard.planning.blueprint import Blueprint, PoolPlan, ServePlan

TYPE = "azurerm_application_gateway"
TLS_POLICY = "AppGwSslPolicy20220101"
# An answer that is not streamed sends nothing until it is whole.
IDLE_SECONDS = 1200
KEEP_ALIVE_SECONDS = 120
DRAIN_MINUTES = 5
LONGEST_GRACE = 14_400
BATCH_PERCENT = 10
# Two minutes, in which the gateway finds a new node, or systemd restarts a server.
PROBE_SECONDS, PROBES = 15, 8
# Each carries thousands of connections. Azure needs spare addresses while it upgrades them.
MOST_INSTANCES, SUBNET = 10, Need(32, grows=False)
GATEWAY_HOURLY, UNIT_HOURLY, ADDRESS_HOURLY = 0.20, 0.008, 0.005
# Of the parts of a gateway that have one of their kind.
NAME = "api"
REFUSED_PATH = "/v1/refused"


@dataclass(frozen=True)
class Front:
    pool: PoolPlan
    address: Text
    rules: Sequence[Rule]
    """What the pool's nodes must admit."""
    ip_settings: dict[str, Value]

    def group_settings(self, user_data: UserData, revision: Text) -> dict[str, Value]:
        """Azure makes a tenth more nodes, and deletes as many old ones once those are healthy."""
        policy: Value = {
            "maximum_surge_instances_enabled": True,
            "max_batch_instance_percent": BATCH_PERCENT,
            # A roll that mends a broken pool must start, and one that breaks it must not go on.
            "max_unhealthy_instance_percent": 100,
            "max_unhealthy_upgraded_instance_percent": 0,
            "prioritize_unhealthy_instances_enabled": True,
            "pause_time_between_batches": "PT0S",
        }
        notice: Value = {"enabled": True, "timeout": f"PT{DRAIN_MINUTES}M"}
        return {
            "upgrade_mode": "Rolling",
            "rolling_upgrade_policy": policy,
            "extension": [self._health_extension(user_data, revision)],
            "automatic_instance_repair": {"enabled": True, "grace_period": "PT10M"},
            "termination_notification": None if self.pool.spec.capacity.kind == "spot" else notice,
        }

    def _health_extension(self, user_data: UserData, revision: Text) -> Value:
        """A scale set cannot read a gateway's probes. See `start_health_report` in node.sh.

        Short of quota, Azure "upgrades" an old node in place, which leaves its boot as it was.
        It does not answer at the new revision's path, so the roll fails and does not seem done.
        """
        grace = patience(self.pool)
        assert grace
        assert user_data.revision
        settings: Value = {
            "protocol": "http",
            "port": HEALTH_PORT,
            "requestPath": join("/", user_data.revision),
            "intervalInSeconds": PROBE_SECONDS,
            "numberOfProbes": PROBES,
            "gracePeriod": grace.grace,
        }
        return {
            "name": "health",
            "publisher": "Microsoft.ManagedServices",
            "type": "ApplicationHealthLinux",
            "type_handler_version": "2.0",
            "settings": Json(settings),
            # So that a plan shows each roll as a change of `extension`.
            "force_update_tag": revision,
        }


def patience(pool: PoolPlan) -> scaling.Patience | None:
    if not (pool.serve and pool.balanced):
        return None
    return scaling.patience(pool.serve.server.startup, pool.checks_server, LONGEST_GRACE)


def batch(pool: PoolPlan) -> int:
    """The most nodes that a roll adds."""
    return -(-pool.nodes.max * BATCH_PERCENT // 100)


def roll_minutes(pool: PoolPlan) -> int:
    """The provider's update waits for the whole roll. Azure may round a batch's size down."""
    grace = patience(pool)
    assert grace
    each = -(-(grace.grace + PROBE_SECONDS * PROBES) // 60) + DRAIN_MINUTES
    return each * min(pool.nodes.max, 2 * 100 // BATCH_PERCENT)


def needs(blueprint: Blueprint) -> dict[str, Need]:
    """A subnet for each gateway, since a security group can guard only a whole one."""
    own = blueprint.spec.network.id
    return {} if own else {_key(name): SUBNET for name in blueprint.rolling}


def _key(pool: str) -> str:
    return f"gateway {pool}"


def _block(blueprint: Blueprint, pool: PoolPlan) -> str:
    return blueprint.spec.network.proxy_subnet or blueprint.subnets[_key(pool.name)]


def moved_by(blueprint: Blueprint, pool: PoolPlan) -> tuple[object, ...]:
    """The values whose change makes another gateway. Azure deletes none that has nodes."""
    if not pool.balanced:
        return ()
    own = blueprint.spec.network
    return ((own.id or own.cidr).lower(), _block(blueprint, pool))


def build(site: Site, network: Network, pool: PoolPlan) -> Front:
    blueprint, plan = site.blueprint, pool.serve
    assert plan
    label, block = f"{pool.label}_balancer", _block(blueprint, pool)
    subnet = _subnet(site, network, pool, plan)["subnet_id"]
    zones = CATALOG.regions().get(blueprint.spec.region) or None
    # Azure manages a gateway through a public address. An internal one does not listen there.
    public = networks.public_address(site, label, blueprint.name(pool.name, "balancer"), pool)
    # It must be static, and Azure takes those of the instances from the start of the range.
    private = str(IPv4Network(block)[-2])
    address = public["ip_address"] if plan.spec.public else private
    tls, granted = _tls(site, label, pool, plan)
    gateway = site.add(
        TYPE,
        pool.label,
        pool,
        name=blueprint.name(pool.name, varies_with=moved_by(blueprint, pool)),
        zones=zones,
        sku={"name": "Standard_v2", "tier": "Standard_v2"},
        autoscale_configuration={"min_capacity": 0, "max_capacity": MOST_INSTANCES},
        gateway_ip_configuration=[{"name": NAME, "subnet_id": subnet}],
        frontend_ip_configuration=[
            {"name": "public", "public_ip_address_id": public["id"]},
            {
                "name": "internal",
                "subnet_id": subnet,
                "private_ip_address_allocation": "Static",
                "private_ip_address": private,
            },
        ],
        frontend_port=[{"name": NAME, "port": plan.port}],
        http_listener=[
            {
                "name": NAME,
                "frontend_ip_configuration_name": plan.spec.expose,
                "frontend_port_name": NAME,
                "protocol": plan.scheme.title(),
                "ssl_certificate_name": NAME if tls else None,
            }
        ],
        ssl_policy={"policy_type": "Predefined", "policy_name": TLS_POLICY},
        **tls,
        **_backend(),
        **_routes(join(f"{plan.scheme}://", plan.spec.domain or address)),
        depends_on=granted,
        ignore_changes=["zones"],
    )
    if zones:
        public.attributes["zones"] = list(zones)
    public.ignore_changes = ("zones",)
    pools: Value = [join(gateway["id"], f"/backendAddressPools/{NAME}")]
    rule = Rule("balancer", [block], [str(PORT), str(HEALTH_PORT)])
    return Front(pool, address, [rule], {"application_gateway_backend_address_pool_ids": pools})


def _subnet(site: Site, network: Network, pool: PoolPlan, plan: ServePlan) -> Resource:
    port = [str(plan.port)]
    rules = [
        Rule("manager", ["GatewayManager"], ["65200-65535"]),
        Rule("clients", _sources(plan), port),
    ]
    if not plan.spec.public:  # a tunnel ends on a node
        rules.append(Rule("nodes", [subnets.node_range(site, network)], port))
    service: Value = {
        "name": "Microsoft.Network/applicationGateways",
        "actions": ["Microsoft.Network/virtualNetworks/subnets/join/action"],
    }
    return subnets.guarded(
        site,
        network,
        f"{pool.label}_balancer",
        (pool.name, "balancer"),
        _block(site.blueprint, pool),
        rules,
        delegation=[{"name": "gateway", "service_delegation": service}],
    )


def _sources(plan: ServePlan) -> list[str]:
    """Azure refuses a rule whose ranges overlap."""
    return [str(block) for block in collapse_addresses(map(IPv4Network, plan.spec.allow_from))]


def _tls(
    site: Site, label: str, pool: PoolPlan, plan: ServePlan
) -> tuple[dict[str, Value], list[Resource]]:
    """The gateway has an identity of its own, so no node can read the certificate's key."""
    url = certificate_secret(plan.spec.certificate or "")
    if not (secret := Secret.of(url)):
        return {}, []
    identity = Identity(site, label, pool)
    settings: dict[str, Value] = {
        "identity": {"type": "UserAssigned", "identity_ids": [identity.resource["id"]]},
        "ssl_certificate": [{"name": NAME, "key_vault_secret_id": url}],
    }
    return settings, [secrets.grant_secret(site, identity, secret)]


def _backend() -> dict[str, Value]:
    settings: Value = {
        "name": NAME,
        "protocol": "Http",
        "port": PORT,
        "cookie_based_affinity": "Disabled",
        "request_timeout": IDLE_SECONDS,
        "probe_name": NAME,
        "connection_draining": {"enabled": True, "drain_timeout_sec": DRAIN_MINUTES * 60},
    }
    probe: Value = {
        "name": NAME,
        "protocol": "Http",
        "host": "127.0.0.1",
        "port": HEALTH_PORT,
        "path": "/traffic",
        "match": {"status_code": ["200"]},
        "interval": 5,
        "timeout": 5,
        "unhealthy_threshold": 2,
    }
    return {
        "backend_address_pool": [{"name": NAME}],
        "backend_http_settings": [settings],
        "probe": [probe],
        # A buffer would hold back a streamed answer's tokens.
        "global": {"request_buffering_enabled": True, "response_buffering_enabled": False},
    }


def _routes(origin: Text) -> dict[str, Value]:
    """vLLM's key guards only some of its routes. A path map cannot refuse, so it redirects.

    Azure does not say whether it resolves `..` before it matches a path, or before it forwards
    one. So a request that is not plainly under /v1/, as it was sent, gets a path no server has.
    """
    path_rule: Value = {
        "name": NAME,
        "paths": ["/v1/*"],
        "backend_address_pool_name": NAME,
        "backend_http_settings_name": NAME,
        "rewrite_rule_set_name": NAME,
    }
    suspect: dict[str, dict[str, Value]] = {
        "outside": {"pattern": "^/v1/", "negate": True},
        "dots": {"pattern": r"^[^?]*(\.|%2e)(\.|%2e)", "ignore_case": True},
    }
    rewrites: Value = [
        {
            "name": name,
            "rule_sequence": sequence,
            "condition": [{"variable": "var_request_uri", **condition}],
            "url": {"path": REFUSED_PATH, "components": "path_only"},
        }
        for sequence, (name, condition) in enumerate(suspect.items(), 1)
    ]
    routing: Value = {
        "name": NAME,
        "priority": 1,
        "rule_type": "PathBasedRouting",
        "http_listener_name": NAME,
        "url_path_map_name": NAME,
    }
    target = join(origin, "/v1/models")
    return {
        "request_routing_rule": [routing],
        "url_path_map": [
            {"name": NAME, "default_redirect_configuration_name": NAME, "path_rule": [path_rule]}
        ],
        "redirect_configuration": [
            {"name": NAME, "redirect_type": "SeeOther", "target_url": target}
        ],
        "rewrite_rule_set": [{"name": NAME, "rewrite_rule": rewrites}],
    }


def price(region: str) -> Price:
    borrowed = "" if region == "eastus" else f", borrowed for {region}"
    basis = (
        f"unverified list price in eastus{borrowed}, with one capacity unit; "
        f"each further 2.22 Mbit/s adds ${UNIT_HOURLY} an hour"
    )
    return Price(GATEWAY_HOURLY + UNIT_HOURLY, basis)


def charges(blueprint: Blueprint, pool: PoolPlan) -> Iterator[Charge]:
    if pool.balanced:
        yield Charge("Application Gateway", "balancer", price(blueprint.spec.region))
        address = Price(ADDRESS_HOURLY, "a third party's figure for the list price")
        yield Charge("the gateway's public address", "balancer", address)


def has_a_subnet(blueprint: Blueprint) -> Iterator[Diagnostic]:
    own, at, pools = blueprint.spec.network, ("network", "proxy_subnet"), blueprint.rolling
    hint = f"give a free range of the network, /{SUBNET.prefix} or wider, such as 10.1.9.0/27"
    if own.proxy_subnet and not own.id:
        message = "a new network gets its own subnet for each gateway"
        yield CONFLICT.error(at, message, "remove the key", [("network",)])
    elif own.proxy_subnet and not holds_a_gateway(own.proxy_subnet):
        message = "on Azure, proxy_subnet is the range of a subnet that gpuyard makes"
        yield BAD_VALUE.error(at, message, hint)
    elif pools and own.id and not own.proxy_subnet:
        yield MISSING_KEY.error(at, "a balancer in your own network needs proxy_subnet", hint)
    for name in pools[1:] if own.id else ():
        message = f"each gateway needs a subnet, and that of {pools[0]} has proxy_subnet"
        hint = "serve it from another cluster, or use group: static"
        yield CONFLICT.error(("pools", name, "serve"), message, hint, [("network",)])


def holds_a_gateway(block: str) -> bool:
    try:
        return str(found := IPv4Network(block)) == block and found.prefixlen <= SUBNET.prefix
    except ValueError:
        return False


def can_be_built(blueprint: Blueprint) -> Iterator[Diagnostic]:
    for pool, plan in blueprint.serving():
        if not pool.balanced:
            continue
        serve = plan.spec
        secret = Secret.of(certificate_secret(serve.certificate or ""))
        if serve.certificate and (not secret or secret.vault_id):
            message = "this is not the URL of a certificate in Key Vault"
            hint = "write https://VAULT.vault.azure.net/certificates/NAME"
            yield BAD_VALUE.error(pool.at("serve", "certificate"), message, hint)
        if len(_sources(plan)) > MOST_RANGES - 10:
            message = f"a security group has room for about {MOST_RANGES:,} ranges"
            yield OVER_LIMIT.error(pool.at("serve", "allow_from"), message, "use wider ranges")
        if (needed := plan.server.startup) > LONGEST_GRACE - scaling.LAUNCH_SECONDS:
            message = f"Azure waits 4 hours at most, and a node may take {needed:,} s"
            finding = OVER_LIMIT.error if serve.startup else OVER_LIMIT.warning
            key = pool.at("serve", "startup" if serve.startup else "model")
            yield finding(key, message, START_SOONER)


CHECKS = (has_a_subnet, can_be_built)
