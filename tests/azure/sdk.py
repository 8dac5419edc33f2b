"""The emulator as Microsoft's own SDKs see it, with nothing of gpuyard's client."""

from functools import cached_property
from importlib import import_module

from azure.core.credentials import AccessToken
from azure.core.pipeline.policies import HeadersPolicy

from gpuyard.sandbox import process
from gpuyard.sandbox.azure import SUBSCRIPTION
from gpuyard.sandbox.conditions import impose
from tests.sandbox.helpers import send

HEADERS = {"Authorization": "Bearer test"}


class _Credential:
    def get_token(self, *scopes, **options):
        return AccessToken("test", 2**32)


def group_of(resource):
    return resource.id.split("/")[4]


class Subscription:
    def __init__(self, url=None):
        self.url = url or process.ensure("azure").url

    def _client(self, package, name):
        """Each package takes up to seconds to import."""
        return getattr(import_module(f"azure.mgmt.{package}"), name)(
            _Credential(),
            SUBSCRIPTION,
            base_url=self.url,
            authentication_policy=HeadersPolicy(HEADERS),
            use_env_settings=False,
            polling_interval=0,
        )

    @cached_property
    def compute(self):
        return self._client("compute", "ComputeManagementClient")

    @cached_property
    def network(self):
        return self._client("network", "NetworkManagementClient")

    @cached_property
    def resources(self):
        return self._client("resource.resources", "ResourceManagementClient")

    @cached_property
    def authorization(self):
        return self._client("authorization", "AuthorizationManagementClient")

    @cached_property
    def storage(self):
        return self._client("storage", "StorageManagementClient")

    @cached_property
    def lustre(self):
        return self._client("storagecache", "StorageCacheManagementClient").aml_filesystems

    @cached_property
    def autoscale(self):
        return self._client("monitor", "MonitorManagementClient").autoscale_settings

    def container(self, account, name):
        from azure.storage.blob import BlobServiceClient

        url = f"{self.url}/blob/{account}"
        service = BlobServiceClient(url, headers=HEADERS, use_env_settings=False, retry_total=0)
        return service.get_container_client(name)

    def impose(self, **conditions):
        impose(self.url, **conditions)

    def everything(self):
        """The ids of all groups, resources and role assignments."""
        groups, resources = self.resources.resource_groups.list(), self.resources.resources.list()
        roles = self.authorization.role_assignments.list_for_subscription()
        return {one.id for one in (*groups, *resources, *roles)}

    def stored(self):
        """All that the emulator holds, with the children that no listing of Azure's shows."""
        return set(send("GET", f"{self.url}/inventory", HEADERS).json()["resources"])

    def scale_set(self, pool):
        every = self.compute.virtual_machine_scale_sets.list_all()
        [found] = [one for one in every if one.tags["gpuyard-pool"] == pool]
        return found

    def members(self, pool):
        """By vmId."""
        owner, calls = self.scale_set(pool), self.compute.virtual_machine_scale_set_vms
        found = calls.list(group_of(owner), owner.name, expand="instanceView")
        return {one.vm_id: one for one in found}

    def machines(self):
        """The static ones, by their tag gpuyard-node."""
        calls = self.compute.virtual_machines
        found = (
            calls.get(group_of(one), one.name, expand="instanceView") for one in calls.list_all()
        )
        return {one.tags["gpuyard-node"]: one for one in found}

    def powers(self):
        return {name: power(one) for name, one in self.machines().items()}


def power(machine):
    codes = (one.code for one in machine.instance_view.statuses)
    return next((code.split("/")[1] for code in codes if code.startswith("PowerState/")), None)
