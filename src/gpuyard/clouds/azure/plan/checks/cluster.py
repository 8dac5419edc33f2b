"""Azure's rules about the subscription, zones, network, jump host and tags."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Network

from gpuyard.clouds.azure.catalog import CATALOG, NO_ZONE
from gpuyard.clouds.azure.plan import balancer, firewall, login, machines, network
from gpuyard.diagnostics import (
    BAD_VALUE,
    CONFLICT,
    MISSING_KEY,
    OVER_LIMIT,
    UNSUPPORTED,
    UNVERIFIED,
    Diagnostic,
    listed,
    quoted,
)
from gpuyard.planning.blueprint import Blueprint
from gpuyard.planning.checks.cluster import UNKNOWN_ZONE
from gpuyard.planning.checks.disks import DISK_ZONE
from gpuyard.planning.checks.pools import NOT_SOLD
from gpuyard.planning.disks import zone_key
from gpuyard.planning.record import Choices

ZONES = ("1", "2", "3")
MOST_TAGS = 42
"""Azure takes 50, and the rest are gpuyard's."""
INFINIBAND_RANGE = IPv4Network("172.16.0.0/16")
RESERVED_RANGES = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "168.63.129.16/32", "224.0.0.0/3")


def account_is_a_subscription(blueprint: Blueprint) -> Iterator[Diagnostic]:
    account = blueprint.spec.account
    if account and not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", account):
        hint = "`az account list --output table` shows the ids"
        yield BAD_VALUE.error(("account",), f"{quoted(account)} is not a subscription's id", hint)


def zones_exist(blueprint: Blueprint) -> Iterator[Diagnostic]:
    region = blueprint.spec.region
    for index, zone in enumerate(blueprint.spec.zone):
        at = ("zone", index)
        if zone == NO_ZONE:
            if set(blueprint.spec.zone) != {NO_ZONE}:
                yield CONFLICT.error(at, f"{NO_ZONE} cannot stand beside a zone")
        elif not re.fullmatch("[1-9]", zone):
            message = f"{quoted(zone)} is not a zone on Azure"
            yield UNKNOWN_ZONE.error(at, message, f"write {listed((*ZONES, NO_ZONE), 'or')}")
        elif zone not in (known := CATALOG.regions().get(region, ZONES)):
            hint = f"it has {listed(known)}" if known else "it lists none there: remove zone"
            yield UNKNOWN_ZONE.warning(at, f"the catalog has no zone {zone} in {region}", hint)


def disks_suit_no_zone(blueprint: Blueprint) -> Iterator[Diagnostic]:
    spec, earlier = blueprint.spec, Choices(blueprint.context.record.choices)
    for store in blueprint.stores("disk"):
        pool = blueprint.pools.get(store.pool or "")
        if pool and pool.zones and earlier.previous(zone_key(store.name)) == []:
            message = f"the disk {store.name} is in no zone, and cannot move to one"
            yield DISK_ZONE.error(("zone",), message, f"set zone: {NO_ZONE}")
        elif NO_ZONE in spec.zone and store.disk_type == "premiumv2_lrs":
            message = "in most regions with zones, Premium SSD v2 needs a node that is in one"
            yield UNVERIFIED.warning(store.at("tier"), message)


def range_is_usable(blueprint: Blueprint) -> Iterator[Diagnostic]:
    own = blueprint.spec.network
    key, given = ("proxy_subnet", own.proxy_subnet or "") if own.id else ("cidr", own.cidr)
    if own.id and not balancer.holds_a_gateway(given):
        return
    at, block = ("network", key), IPv4Network(given)
    fast = [pool for pool in blueprint.pools.values() if pool.fabric]
    if taken := [one for one in RESERVED_RANGES if block.overlaps(IPv4Network(one))]:
        yield BAD_VALUE.error(at, f"a virtual network cannot include {taken[0]}")
    elif fast and block.overlaps(INFINIBAND_RANGE):
        message = f"Azure keeps {INFINIBAND_RANGE} for the InfiniBand of {fast[0].name}"
        yield CONFLICT.error(at, message, "use another range", [fast[0].at("fabric")])


def own_network_is_named(blueprint: Blueprint) -> Iterator[Diagnostic]:
    own = blueprint.spec.network
    if not own.id:
        return
    if not network.NETWORK_ID.fullmatch(own.id):
        hint = "`az network vnet list --query [].id` shows the ids"
        yield BAD_VALUE.error(("network", "id"), "this is not a virtual network's id", hint)
        return
    if not own.subnets and not (blueprint.access.public_nodes and own.public_subnets):
        hint = "name one that has a way out, such as a NAT gateway"
        yield MISSING_KEY.error(("network", "subnets"), "nodes need a subnet of your network", hint)
    for key in ("subnets", "public_subnets"):
        if len(subnets := getattr(own, key)) > 1:
            yield CONFLICT.error(("network", key), "a subnet spans all zones, so name only one")
        for index, subnet in enumerate(subnets):
            name = network.subnet_name(subnet)
            at, parent = ("network", key, index), subnet.removesuffix(f"/subnets/{name}")
            named = subnet == name or network.NETWORK_ID.fullmatch(parent)
            if not (named and re.fullmatch(r"\w[\w.-]{0,79}", name, re.ASCII)):
                yield BAD_VALUE.error(at, f"{quoted(subnet)} is not the name or id of a subnet")
            elif subnet != name and parent.lower() != own.id.lower():
                # Only a warning, since under Pulumi network.id may be a placeholder.
                message = f"this is in another network; the subnet {name} of network.id is used"
                yield CONFLICT.warning(at, message)


def ranges_fit_a_group(blueprint: Blueprint) -> Iterator[Diagnostic]:
    if len(blueprint.ssh_from) > firewall.MOST_RANGES:
        message = f"a network security group takes {firewall.MOST_RANGES:,} ranges"
        yield OVER_LIMIT.error(("access", "ssh_from"), message)


def a_key_suits_azure(blueprint: Blueprint) -> Iterator[Diagnostic]:
    if blueprint.public_keys and not login.usable(blueprint.public_keys):
        message = "Azure makes no machine without an Ed25519 key, or an RSA key of 2,048 bits"
        yield UNSUPPORTED.error(("access", "ssh_key"), message, "add one; the others work too")


def jumphost_exists(blueprint: Blueprint) -> Iterator[Diagnostic]:
    if not blueprint.jumphost:
        return
    spec, machine, home = blueprint.spec, blueprint.jumphost.machine, blueprint.home_zone
    at = ("access", "jumphost", "machine")
    if not machine.known:
        yield machines.not_in_catalog(spec, at, machine.name)
    elif not CATALOG.sells(machine, spec.region, [home] if home else []):
        message = f"the catalog does not list {machine.name}, the jump host, there"
        yield NOT_SOLD.warning(at, message, "set another, or remove the key")


def tags_are_legal(blueprint: Blueprint) -> Iterator[Diagnostic]:
    if len(blueprint.spec.tags) > MOST_TAGS:
        yield OVER_LIMIT.error(
            ("tags",), f"Azure leaves room for {MOST_TAGS} tags beside gpuyard's"
        )
    seen: dict[str, str] = {}
    for key, value in blueprint.spec.tags.items():
        at = ("tags", key)
        if re.search(r"[<>%&\\?/]", key):
            yield BAD_VALUE.error(at, "Azure takes none of < > % & \\ ? / in a tag's name")
        # The provider counts bytes. The limit on names is that of a storage account.
        elif len(key.encode()) > 128 or len(value.encode()) > 256:
            yield OVER_LIMIT.error(at, "a tag's name takes 128 bytes, and its value 256")
        elif seen.setdefault(key.lower(), key) != key:
            yield CONFLICT.error(at, "to Azure, names that differ only in letter case are one tag")


CHECKS = (
    account_is_a_subscription,
    zones_exist,
    disks_suit_no_zone,
    range_is_usable,
    own_network_is_named,
    ranges_fit_a_group,
    a_key_suits_azure,
    jumphost_exists,
    tags_are_legal,
)
