"""Virtual networks, their addresses, interfaces, security groups and NAT gateways."""

from ipaddress import IPv4Address, IPv4Network

from gpuyard.sandbox.azure.api import (
    Call,
    Json,
    Kind,
    Refusal,
    Store,
    dig,
    guid,
    parent_of,
    same,
)

SUBNETS = "Microsoft.Network/virtualNetworks/subnets"
_RESERVED = 4  # at the start of each subnet; its last address is reserved too
_PUBLIC = IPv4Network("198.18.0.0/15")  # for benchmarks, so it is nobody's


def _range(text: str) -> IPv4Network:
    try:
        return IPv4Network(text)
    except ValueError:
        message = f"The address prefix {text} has an invalid CIDR notation."
        raise Refusal("InvalidCIDRNotation", message) from None


def range_of(subnet: Json) -> IPv4Network:
    properties = subnet["properties"]
    return _range(properties.get("addressPrefix") or properties["addressPrefixes"][0])


def space_of(network: Json) -> list[IPv4Network]:
    return [_range(one) for one in network["properties"]["addressSpace"]["addressPrefixes"]]


def take_address(store: Store, subnet_id: str, holder: str, wanted: str | None = None) -> str:
    """It is the holder's for as long as that exists. A freed one is the last to be used again."""
    subnet, key = range_of(store[subnet_id]), subnet_id.lower()
    usable = subnet.num_addresses - _RESERVED - 1

    def free(address: str) -> bool:
        return store.get(store.addresses.get((key, address))) is None

    if wanted:
        if not 0 <= int(IPv4Address(wanted)) - int(subnet[0]) - _RESERVED < usable:
            message = f"Private static IP address {wanted} is not in the range of subnet {subnet}."
            raise Refusal("PrivateIPAddressNotInSubnet", message)
        if not free(wanted) and not same(store.addresses[key, wanted], holder):
            raise Refusal("PrivateIPAddressInUse", f"IP address {wanted} is already in use.")
    else:
        start = store.addresses_given[key]
        turns = (str(subnet[_RESERVED + (start + step) % usable]) for step in range(usable))
        if not (wanted := next(filter(free, turns), None)):
            message = f"Subnet {subnet_id} with address prefix {subnet} has no free address."
            raise Refusal("SubnetIsFull", message)
        store.addresses_given[key] += 1
    store.addresses[key, wanted] = holder
    return wanted


def public_address(store: Store) -> str:
    return str(_PUBLIC[next(store.serial)])


def _naming(store: Store, id: str, type: str) -> list[Json]:
    return [{"id": user["id"]} for user in store.users(id) if user["type"] == type]


class Networks(Kind):
    type = "Microsoft.Network/virtualNetworks"
    model, patch_model = "network.VirtualNetwork", "network.TagsObject"
    inline = ("subnets",)

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        space_of(new)
        new["properties"]["resourceGuid"] = dig(old, "properties", "resourceGuid") or guid()


class Subnets(Kind):
    type = SUBNETS
    model = "network.Subnet"
    in_use = "InUseSubnetCannotBeDeleted"
    linked = "join/action"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        network, own = store[parent_of(new["id"])], range_of(new)
        new["properties"].setdefault("privateEndpointNetworkPolicies", "Disabled")
        new["properties"].setdefault("privateLinkServiceNetworkPolicies", "Enabled")
        if not any(map(own.subnet_of, space_of(network))):
            message = f"Subnet '{new['name']}' is outside the range of '{network['name']}'."
            raise Refusal("NetcfgSubnetRangeOutsideVnet", message)
        if own.prefixlen > 29:
            raise Refusal("NetcfgInvalidSubnet", f"Subnet '{new['name']}' is smaller than a /29.")
        for other in store.under(f"{network['id']}/subnets"):
            if other is not old and own.overlaps(range_of(other)):
                message = f"Subnet '{new['name']}' overlaps the subnet '{other['name']}'."
                raise Refusal("NetcfgSubnetRangesOverlap", message)
        if old and range_of(old) != own and store.users(new["id"]):
            message = f"Subnet {new['name']} is in use and cannot be updated."
            raise Refusal("InUseSubnetCannotBeUpdated", message)


class SecurityGroups(Kind):
    type = "Microsoft.Network/networkSecurityGroups"
    model, patch_model = "network.NetworkSecurityGroup", "network.TagsObject"
    inline = ("securityRules",)
    in_use = "InUseNetworkSecurityGroupCannotBeDeleted"
    linked = "join/action"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        new["properties"].pop("subnets", None)

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        shown["properties"]["subnets"] = _naming(store, shown["id"], SUBNETS)


class SecurityRules(Kind):
    type = "Microsoft.Network/networkSecurityGroups/securityRules"
    model = "network.SecurityRule"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        rule = new["properties"]
        if not 100 <= rule["priority"] <= 4096:
            message = f"Security rule has invalid Priority. Value provided: {rule['priority']}."
            raise Refusal("SecurityRuleInvalidPriority", f"{message} Allowed range 100-4096.")
        if len(rule.get("description", "")) > 140:
            message = f"The description of {new['name']} is longer than 140 characters."
            raise Refusal("SecurityRuleDescriptionTooLong", message)
        for side in ("source", "destination"):
            addresses = "AddressPrefix", "AddressPrefixes", "ApplicationSecurityGroups"
            for forms in (addresses, ("PortRange", "PortRanges")):
                if sum(bool(rule.get(side + form)) for form in forms) != 1:
                    names = ", ".join(side + form for form in forms)
                    message = f"Security rule {new['name']} must have exactly one of {names}."
                    raise Refusal("SecurityRuleParametersMissing", message)
            for prefix in rule.get(f"{side}AddressPrefixes", ()):
                if not prefix[:1].isdecimal() and ":" not in prefix:
                    message = f"{side}AddressPrefixes cannot have '*' or a system tag: {prefix}."
                    raise Refusal("SecurityRuleParameterContainsUnsupportedValue", message)
        for other in store.under(new["id"].rpartition("/")[0]):
            theirs = other["properties"]
            if other is not old and all(
                theirs[key] == rule[key] for key in ("priority", "direction")
            ):
                raise Refusal(
                    "SecurityRuleConflict",
                    f"Security rule {other['name']} conflicts with rule {new['name']}. "
                    "Rules cannot have the same Priority and Direction.",
                )


class ApplicationGroups(Kind):
    type = "Microsoft.Network/applicationSecurityGroups"
    model, patch_model = "network.ApplicationSecurityGroup", "network.TagsObject"
    in_use = "ApplicationSecurityGroupInUse"
    linked = "joinIpConfiguration/action"


class PublicAddresses(Kind):
    type = "Microsoft.Network/publicIPAddresses"
    model, patch_model = "network.PublicIPAddress", "network.TagsObject"
    in_use = "PublicIPAddressCannotBeDeleted"
    linked = "join/action"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        properties = new["properties"]
        if not same(properties.get("publicIPAllocationMethod"), "Static"):
            message = f"Standard sku publicIp {new['id']} must have AllocationMethod set to Static."
            raise Refusal("StandardSkuPublicIPAddressMustBeStatic", message)
        properties["ipAddress"] = dig(old, "properties", "ipAddress") or public_address(store)
        if label := dig(properties, "dnsSettings", "domainNameLabel"):
            properties["dnsSettings"]["fqdn"] = f"{label}.{new['location']}.cloudapp.azure.com"


class NatGateways(Kind):
    type = "Microsoft.Network/natGateways"
    model, patch_model = "network.NatGateway", "network.TagsObject"
    in_use = "CannotDeleteNatGatewayAssociatedToSubnet"
    linked = "join/action"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        new["properties"].pop("subnets", None)
        for address in new["properties"].get("publicIpAddresses", ()):
            require_unused(store, address["id"], new["id"])

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        shown["properties"]["subnets"] = _naming(store, shown["id"], SUBNETS)


def require_unused(store: Store, address: str, by: str) -> None:
    for user in store.users(address):
        if not same(user["id"], by):
            message = f"Resource {by} references {address}, which is in use by {user['id']}."
            raise Refusal("PublicIPAddressInUse", message)


class Interfaces(Kind):
    type = "Microsoft.Network/networkInterfaces"
    model, patch_model = "network.NetworkInterface", "network.TagsObject"
    parts = ("ipConfigurations",)
    in_use = "NicInUse"
    linked = "join/action"

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        new["properties"].pop("virtualMachine", None)
        before = {one["name"]: one for one in dig(old, "properties", "ipConfigurations") or ()}
        for number, part in enumerate(new["properties"]["ipConfigurations"]):
            own, had = part["properties"], dig(before, part["name"], "properties")
            subnet = own["subnet"]["id"]
            if same(own.setdefault("privateIPAllocationMethod", "Dynamic"), "Static"):
                wanted = own["privateIPAddress"]
            else:
                wanted = had["privateIPAddress"] if same(dig(had, "subnet", "id"), subnet) else None
            own["privateIPAddress"] = take_address(store, subnet, new["id"], wanted)
            own["primary"] = own.get("primary") or number == 0
            if address := dig(own, "publicIPAddress", "id"):
                require_unused(store, address, new["id"])

    def show(self, store: Store, shown: Json, call: Call | None) -> None:
        for machine in _naming(store, shown["id"], "Microsoft.Compute/virtualMachines"):
            shown["properties"]["virtualMachine"] = machine
