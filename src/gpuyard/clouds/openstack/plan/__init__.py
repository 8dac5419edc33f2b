"""From a blueprint to OpenStack's checks, graph and bill. Nothing here calls an API."""
