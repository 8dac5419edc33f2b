"""Application Gateways. They forward no traffic."""

from urllib.parse import urlsplit

from gpuyard.sandbox.azure import identities, networks, owned, roles
from gpuyard.sandbox.azure.api import Json, Kind, Refusal, Store, dig, references, same, within

GATEWAYS = "Microsoft.Network/applicationGateways"
_MANAGER_PORTS = ("65200-65535", "*")


class Gateways(Kind):
    type = GATEWAYS
    model, patch_model = "network.ApplicationGateway", "network.TagsObject"
    parts = (
        *("gatewayIPConfigurations", "frontendIPConfigurations", "frontendPorts", "httpListeners"),
        *("backendAddressPools", "backendHttpSettingsCollection", "probes", "sslCertificates"),
        *("requestRoutingRules", "urlPathMaps", "redirectConfigurations", "rewriteRuleSets"),
    )
    in_use = "ApplicationGatewayInUseByVirtualMachineScaleSet"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        properties = new["properties"]
        own = {one["id"].lower() for name in self.parts for one in properties[name]}
        for id in references(properties):
            if within(id, new["id"]) and id.lower() not in own:
                raise Refusal("InvalidResourceReference", f"Resource {id} was not found.")
        [place] = properties["gatewayIPConfigurations"]
        _check_subnet(store, store[place["properties"]["subnet"]["id"]])
        for frontend in properties["frontendIPConfigurations"]:
            _take_address(store, new, frontend["properties"])
        for rule in properties["requestRoutingRules"]:
            if not rule["properties"].get("priority"):
                message = f"Priority for the request routing rule {rule['id']} cannot be empty."
                raise Refusal("ApplicationGatewayRequestRoutingRulePriorityCannotBeEmpty", message)
        identities.attach(store, new)
        for certificate in properties["sslCertificates"]:
            if url := certificate["properties"].get("keyVaultSecretId"):
                _read_certificate(store, new, url)
        properties["operationalState"] = "Running"


def _check_subnet(store: Store, subnet: Json) -> None:
    delegations = subnet["properties"].get("delegations", ())
    if not any(same(one["properties"]["serviceName"], GATEWAYS) for one in delegations):
        message = f"Please delegate subnet {subnet['id']} to {GATEWAYS}."
        raise Refusal("ApplicationGatewayNetworkIsolationRequiresSubnetDelegation", message)
    if any(one["type"] != GATEWAYS for one in store.users(subnet["id"])):
        message = f"Subnet {subnet['id']} has resources other than application gateways."
        raise Refusal("ApplicationGatewaySubnetCannotHaveOtherResources", message)
    if not (group := dig(subnet, "properties", "networkSecurityGroup", "id")):
        return
    if not any(map(_admits_manager, store.under(f"{group}/securityRules"))):
        raise Refusal(
            "ApplicationGatewaySubnetInboundTrafficBlockedByNetworkSecurityGroup",
            f"Network security group {group} blocks incoming traffic on ports 65200 - 65535.",
        )


def _admits_manager(rule: Json) -> bool:
    own = rule["properties"]
    return (
        (own["direction"], own["access"]) == ("Inbound", "Allow")
        and own.get("sourceAddressPrefix") in ("GatewayManager", "Internet", "*")
        and own.get("destinationPortRange") in _MANAGER_PORTS
    )


def _take_address(store: Store, gateway: Json, frontend: Json) -> None:
    if public := dig(frontend, "publicIPAddress", "id"):
        networks.require_unused(store, public, gateway["id"])
        if not {*gateway.get("zones", ())} <= {*store[public].get("zones", ())}:
            message = f"Public IP {public} does not span the zones of {gateway['id']}."
            raise Refusal("ZonalApplicationGatewayCannotReferenceNoZonePublicIP", message)
    elif same(frontend.get("privateIPAllocationMethod"), "Static"):
        subnet, wanted = frontend["subnet"]["id"], frontend["privateIPAddress"]
        networks.take_address(store, subnet, gateway["id"], wanted)
    else:
        raise Refusal(
            "ApplicationGatewayFrontendIpPrivateIPAllocationMethodNotSupported",
            "A gateway of the tier Standard_v2 can only use a static private address.",
        )


def _read_certificate(store: Store, gateway: Json, url: str) -> None:
    parts = urlsplit(url)
    vault = owned.named(store, owned.VAULTS, parts.netloc.partition(".")[0])
    scope = vault["id"] + "/".join(parts.path.split("/")[:3])
    action = f"{owned.VAULTS}/secrets/getSecret/action"
    principals = (one["principalId"] for one in identities.of(store, gateway))
    if not any(roles.allowed(store, one, action, scope, data=True) for one in principals):
        message = f"Access denied for KeyVault Secret '{url}' specified in {gateway['id']}."
        raise Refusal("ApplicationGatewayKeyVaultSecretAccessDenied", message)
