"""What the cloud's operator sets up before any user comes."""

CATALOG = {
    "compute": "http://127.0.0.1:8774/v2.1",
    "network": "http://127.0.0.1:9696",
    "image": "http://127.0.0.1:9292",
    "placement": "http://127.0.0.1:8778",
    "volumev3": "http://127.0.0.1:8776/v3/%(project_id)s",
    "sharev2": "http://127.0.0.1:8786/v2/%(project_id)s",
}
FLAVORS = {
    "small": {},
    "gpu.pci": {"pci_passthrough:alias": "a100:2"},
    "gpu.huge": {"pci_passthrough:alias": "a100:32"},
    "gpu.vgpu": {"resources:VGPU": "1"},
}
SHARE_TYPES = {"routed": "false", "attached": "true"}


def fill_catalog(admin):
    for kind, url in CATALOG.items():
        service = admin.identity.create_service(name=kind, type=kind)
        for interface in ("public", "internal"):
            admin.identity.create_endpoint(
                service_id=service.id, interface=interface, url=url, region_id="RegionOne"
            )


def add_member(admin, name):
    """A project of its own, with the default quotas, and a user who is only a member of it."""
    project = admin.identity.create_project(name=name, domain_id="default")
    user = admin.identity.create_user(name=name, password="test", domain_id="default")
    admin.identity.assign_project_role_to_user(
        project, user, next(admin.identity.roles(name="member"))
    )


def add_image(admin, name, **properties):
    image = admin.image.post(
        "/images",
        json={
            "name": name,
            "disk_format": "raw",
            "container_format": "bare",
            "visibility": "public",
        }
        | properties,
        raise_exc=True,
    ).json()
    headers = {"Content-Type": "application/octet-stream"}
    admin.image.put(
        f"/images/{image['id']}/file", data=bytes(1024), headers=headers, raise_exc=True
    )
    return image["id"]


def stock(admin):
    add_image(admin, "ubuntu-22.04", min_disk=10)
    public = admin.network.create_network(
        name="public",
        is_router_external=True,
        provider_network_type="flat",
        provider_physical_network="outside",
    )
    admin.network.create_subnet(
        network_id=public.id, ip_version=4, cidr="198.51.100.0/24", is_dhcp_enabled=False
    )
    for name, extra_specs in FLAVORS.items():
        flavor = admin.compute.create_flavor(name=name, vcpus=2, ram=2048, disk=20)
        if extra_specs:
            admin.compute.create_flavor_extra_specs(flavor, extra_specs)
    for name, own_servers in SHARE_TYPES.items():
        share_type = {"name": name, "extra_specs": {"driver_handles_share_servers": own_servers}}
        admin.shared_file_system.post("/types", json={"share_type": share_type}, raise_exc=True)


def gpus_ready(admin):
    return "gpu1_vgpu" in [provider.name for provider in admin.placement.resource_providers()]


def volumes_ready(admin):
    return bool(_pools(admin.block_storage, "/scheduler-stats/get_pools"))


def shares_ready(admin):
    pools = _pools(admin.shared_file_system, "/scheduler-stats/pools")
    return {pool["backend"] for pool in pools} == set(SHARE_TYPES)


def _pools(service, path):
    # A question that comes before the scheduler listens is lost, and the API answers with an error.
    answer = service.get(path)
    return answer.json()["pools"] if answer.ok else []


BACK_ENDS = {
    "nova-compute": gpus_ready,
    "cinder-volume": volumes_ready,
    "manila-share": shares_ready,
}
