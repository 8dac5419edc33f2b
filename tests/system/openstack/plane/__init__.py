"""OpenStack's real control plane, with no hypervisor, disks or wires behind it."""

from contextlib import closing, contextmanager
from functools import partial
from uuid import uuid4

import openstack

from . import seed, services
from .namespace import PATIENCE, Namespace


def login(name):
    """The `auth` part of a clouds.yaml entry."""
    return {
        "auth_url": services.IDENTITY,
        "username": name,
        "password": "test",
        "project_name": name,
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }


def connect(name):
    return openstack.connect(
        auth=login(name),
        region_name="RegionOne",
        api_timeout=PATIENCE,
        load_yaml_config=False,
        load_envvars=False,
    )


class ControlPlane:
    """Reachable only inside `namespace.entered()`."""

    def __init__(self, namespace):
        self.namespace = namespace
        self.admin = connect("admin")

    def add_member(self):
        name = f"lab-{uuid4().hex[:8]}"
        seed.add_member(self.admin, name)
        return name

    def gpus_in_use(self, project_id):
        """The GPUs that Placement has allocated to a project, by resource class."""
        answer = self.admin.placement.get(f"/usages?project_id={project_id}", microversion="1.9")
        return {kind: used for kind, used in answer.json()["usages"].items() if "GPU" in kind}


@contextmanager
def running(folder):
    with closing(Namespace(folder, services.environment(folder))) as namespace:
        with namespace.entered(), namespace.watched():
            daemons = services.Services(namespace)
            daemons.start_identity()
            seed.fill_catalog(connect("admin"))
            daemons.start_the_rest()
            plane = ControlPlane(namespace)
            seed.stock(plane.admin)
            for name, ready in seed.BACK_ENDS.items():
                namespace.wait_until(name, "known to its scheduler", partial(ready, plane.admin))
            daemons.discover_hosts()
        yield plane
