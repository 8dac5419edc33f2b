"""Where a node finds things."""

METADATA_PORT, API_PORT, TLS_PORT, REGISTRY_PORT, DNS_PORT = PORTS = (80, 8170, 443, 8171, 53)
"""On the gateway. Google's and Azure's APIs are served under their own names, which takes TLS."""
GOOGLE_HOSTS = tuple(
    f"{api}.googleapis.com" for api in ("compute", "monitoring", "secretmanager", "storage")
)
SHARED = "/var/lib/gpuyard-sandbox/shared"
"""In each node: a folder that all nodes of its network share. The file systems are in it."""
VOLUMES = "/var/lib/gpuyard-sandbox/volumes"
"""In each node: a folder for each data disk, as `nodes/volumes.py` lays it out."""
SETTINGS = "/etc/gpuyard-sandbox"
"""In each node: what the mock programs read. `doctor` knows a mock node by it."""
