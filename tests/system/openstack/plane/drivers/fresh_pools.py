"""Makes Manila's scheduler list the pools that it knows of now."""

from manila.scheduler import host_manager


class HostManager(host_manager.HostManager):
    def get_pools(self, context, filters=None, cached=False):
        # The API asks for a cache that is filled once, and renewed only when a share is placed.
        # Filled while a back end is still starting, it would lack that one for good.
        return super().get_pools(context, filters, cached=False)
