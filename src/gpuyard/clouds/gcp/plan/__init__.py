"""From a blueprint to Google Cloud's checks, graph and bill. Nothing here calls an API."""
