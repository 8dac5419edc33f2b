"""A pool's rights to the secrets in the user's Key Vault, and to the registry of its image."""

from collections.abc import Iterator

from gpuyard.clouds.azure.plan import owners
from gpuyard.clouds.azure.plan.owners import Secret, registry_of
from gpuyard.clouds.azure.plan.roles import Identity
from gpuyard.clouds.azure.plan.site import Site
from gpuyard.diagnostics import BAD_VALUE, Diagnostic
from gpuyard.graph import Resource
from gpuyard.planning.blueprint import Blueprint, PoolPlan
from gpuyard.provider.names import digest

SECRETS_USER = "4633458b-17de-408a-b874-0445c86b69e6"
ACR_PULL = "7f951dda-4ed3-4680-a7ca-43fe172d538d"


def grants(site: Site, identity: Identity, pool: PoolPlan) -> list[Resource]:
    secrets = filter(None, map(Secret.of, pool.secrets.values()))
    once = {(secret.vault, secret.name): secret for secret in secrets}
    made = [grant_secret(site, identity, secret) for secret in once.values()]
    if registry := registry_of(pool.keyless_image or ""):
        scope = owners.find(site, owners.REGISTRY, registry)
        made.append(identity.grant(f"registry_{digest(registry, 8)}", scope, ACR_PULL))
    return made


def grant_secret(site: Site, identity: Identity, secret: Secret) -> Resource:
    part = f"secret_{digest([secret.vault, secret.name], 8)}"
    return identity.grant(part, secret.scope(site), SECRETS_USER)


def secrets_are_in_a_vault(blueprint: Blueprint) -> Iterator[Diagnostic]:
    for pool in blueprint.pools.values():
        for name, reference in pool.secrets.items():
            if not Secret.of(reference):
                # Not echoed: it may be the secret itself.
                at = pool.secret_at(name)
                hint = (
                    "write https://VAULT.vault.azure.net/secrets/NAME, with /VERSION for a fixed "
                    "version; or the vault's resource id, and then /secrets/NAME"
                )
                yield BAD_VALUE.error(at, f"{at[-1]} does not name a secret in Key Vault", hint)


CHECKS = (secrets_are_in_a_vault,)
