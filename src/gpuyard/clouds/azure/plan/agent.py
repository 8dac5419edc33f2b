"""What a pool's agent needs: its settings in the cluster's bucket, and rights to its own nodes."""

from gpuyard.clouds.azure.plan import groups, roles
from gpuyard.clouds.azure.plan.roles import Identity
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.graph import Resource, Text, Value
from gpuyard.node.agent.protocol import Keys
from gpuyard.planning import agents
from gpuyard.planning.blueprint import PoolPlan

LABEL = CONTAINER = "agents"


def account_name(cluster_id: str) -> str:
    """Unique in all of Azure, in at most 24 letters and digits."""
    return f"gy{cluster_id}{LABEL}"


def bucket_name(cluster_id: str) -> str:
    return f"{account_name(cluster_id)}/{CONTAINER}"


def container(site: Site) -> Resource:
    """The first pool that needs it adds it."""
    if found := site.graph.resources.get(f"azurerm_storage_container.{LABEL}"):
        return found
    account = site.add(
        "azurerm_storage_account",
        LABEL,
        name=account_name(site.blueprint.id),
        account_tier="Standard",
        account_replication_type="LRS",
        allow_nested_items_to_be_public=False,
    )
    return site.graph.add(
        "azurerm_storage_container", LABEL, name=CONTAINER, storage_account_id=account["id"]
    )


def put_settings(site: Site, pool: PoolPlan, key: str, content: Text) -> Resource:
    return site.graph.add(
        "azurerm_storage_blob",
        f"{pool.label}_settings",
        storage_account_name=account_name(site.blueprint.id),
        storage_container_name=container(site)["name"],
        name=key,
        type="Block",
        content_type="application/json",
        source_content=content,
        depends_on=[site.graph.resources[f"azurerm_storage_account.{LABEL}"]],
    )


def may_read(identity: Identity, key: str) -> Resource:
    only = roles.blob_condition([key], writes=False)
    return identity.grant("settings", container(identity.site)["id"], roles.BLOB_READER, only)


def prepare(site: Site, identity: Identity, pool: PoolPlan) -> list[Resource]:
    """What comes before the nodes."""
    keys, blueprint = Keys(pool.name), site.blueprint
    own = roles.blob_condition([keys.folder])
    made = [
        may_read(identity, keys.settings),
        identity.grant("reports", container(site)["id"], roles.BLOB_CONTRIBUTOR, own),
    ]
    target: dict[str, Value]
    if pool.static:
        target = {"instances": [blueprint.name(pool.name, str(n)) for n in pool.numbers]}
        made.append(identity.grant("power", site.group["id"], roles.POWER_ON_OFF))
    else:
        name = groups.name_of(blueprint, pool)
        target = {"group": name, **({"autoscaler": name} if pool.autoscaled else {})}
    settings = agents.settings(blueprint, pool, target)
    return [*made, put_settings(site, pool, keys.settings, settings)]


def admit_to_group(site: Site, identity: Identity, pool: PoolPlan) -> None:
    """A scope must exist, so these follow the scale set."""
    identity.grant("group", groups.of(site.graph, pool)["id"], roles.MACHINE_CONTRIBUTOR)
    if pool.autoscaled:
        setting = site.graph.resources[f"azurerm_monitor_autoscale_setting.{pool.label}"]
        # No narrower built-in role may change one.
        identity.grant("autoscaler", setting["id"], roles.CONTRIBUTOR)
