"""From a blueprint to AWS's checks, graph and bill. Nothing here calls an API."""
