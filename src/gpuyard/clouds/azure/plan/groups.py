"""Scale sets, with Uniform orchestration."""

from gpuyard.clouds.azure.plan import autoscale, balancer, compute, images, machines
from gpuyard.clouds.azure.plan.balancer import Front
from gpuyard.clouds.azure.plan.firewall import Firewall
from gpuyard.clouds.azure.plan.network import Network
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.graph import Base64, Graph, Resource, Text, Value, without_none
from gpuyard.planning.blueprint import Blueprint, PoolPlan

SCALE_SET = "azurerm_linux_virtual_machine_scale_set"
HOLDER = "terraform_data"
REVISION_TAG = "gpuyard-revision"
"""That of the members which have the set's latest model."""
MOST_NODES, MOST_IN_A_PLACEMENT_GROUP = 1000, 100


def name_of(blueprint: Blueprint, pool: PoolPlan) -> str:
    """It changes with all that a scale set with members cannot, and so the set is replaced."""
    fixed_at_birth = (
        *compute.place(blueprint),
        pool.zones,
        pool.fabric,
        machines.series(pool.machine),
        images.lineage(pool.image),
        balancer.moved_by(blueprint, pool),
        pool.partition,
        pool.generation,
    )
    # Azure adds a hyphen and six characters for a member's host name, of at most 64.
    return blueprint.name(pool.name, limit=57, varies_with=fixed_at_birth)


def of(graph: Graph, pool: PoolPlan) -> Resource:
    return graph.resources[f"{SCALE_SET}.{pool.label}"]


def build(
    site: Site, net: Network, firewall: Firewall, launch: compute.Launch, front: Front | None
) -> dict[str, Value]:
    """Add the scale set, and return the pool's outputs."""
    pool, name = launch.pool, name_of(site.blueprint, launch.pool)
    sized_by_others = pool.autoscaled or pool.elastic
    # A change of this replaces the set. Azure itself turns it off while the set autoscales.
    restores = pool.spec.capacity.kind == "spot" and not pool.elastic
    group = site.add(
        SCALE_SET,
        pool.label,
        pool,
        name=name,
        computer_name_prefix=f"{name}-",
        sku=pool.machine.name,
        instances=pool.sizes.start,
        zones=pool.zones or None,
        # The default boots spare nodes, which run `setup` and are then deleted.
        overprovision=False,
        # InfiniBand joins only the members of one placement group.
        single_placement_group=bool(pool.fabric),
        # Microsoft's HPC recipes pair 1 with a single group, though its page on zones forbids it.
        platform_fault_domain_count=1 if pool.fabric or pool.zones else None,
        # With the provider's features, this keeps a changed model from running nodes.
        upgrade_mode="Manual",
        spot_restore={"enabled": True, "timeout": "PT1H"} if restores else None,
        os_disk=compute.os_disk(compute.boot_disk(pool)),
        network_interface=[_interface(net, firewall, launch, front)],
        tags={REVISION_TAG: launch.revision, **launch.tags},
        depends_on=launch.after,
        ignore_changes=["instances"] if sized_by_others else [],
        long_timeouts=["create", "update", "delete"],
        custom_data=_held_user_data(site.graph, launch),
        **launch.attributes(on_eviction="Delete"),
    )
    if front:
        group.attributes |= without_none(front.group_settings(launch.user_data, launch.revision))
        group.update_minutes = balancer.roll_minutes(pool)
    if pool.autoscaled:
        autoscale.build(site, pool, group)
    return {
        "group": group["name"],
        "link": group["id"],
        "revision": launch.revision,
        "balancer": front.address if front else None,
    }


def _held_user_data(graph: Graph, launch: compute.Launch) -> Text:
    """It changes only with the revision, so that an edit to our scripts changes no scale set."""
    return graph.add(
        HOLDER,
        launch.pool.label,
        input=Base64(launch.user_data.text),
        triggers_replace=launch.revision,
        ignore_changes=["input"],
    )["input"]


def _interface(
    net: Network, firewall: Firewall, launch: compute.Launch, front: Front | None
) -> Value:
    configuration: dict[str, Value] = {
        "name": "main",
        "primary": True,
        "subnet_id": net.nodes,
        "application_security_group_ids": [firewall.members["id"]],
    }
    return {
        "name": "main",
        "primary": True,
        "enable_accelerated_networking": machines.accelerated(launch.pool.machine),
        "network_security_group_id": launch.security_group["id"],
        "ip_configuration": [{**configuration, **(front.ip_settings if front else {})}],
    }
