"""The edits that a sequence makes to its spec. Each leaves a spec that passes `check`."""

from hypothesis import strategies as st

from tests.stories.conftest import MACHINES
from tests.support import KEY

POOLS = ("train", "eval", "web")
STORES = ("data", "home")
OTHER_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB6vOFYbSzH9Xb1P0XUvS6zG4N1uFJ5w0Qm4m0yq8c3T"
LARGER = {
    "aws": "g4dn.2xlarge",
    "azure": "Standard_NC8as_T4_v3",
    "gcp": "g2-standard-8",
    "openstack": "g2.a100",
}
counts = st.integers(0, 3)


def _pool(draw, spec):
    return spec["pools"][draw(st.sampled_from(sorted(spec["pools"])))]


def _free_name(draw, spec):
    return draw(st.sampled_from([name for name in POOLS if name not in spec["pools"]] or [None]))


def resize(draw, spec):
    pool = _pool(draw, spec)
    pool["nodes"] = draw(st.integers(1, 3))
    pool.pop("scale_on", None)


def autoscale(draw, spec):
    pool = _pool(draw, spec)
    if spec["cloud"] != "openstack" and "group" not in pool:
        most = draw(st.integers(2, 4))
        pool["nodes"] = {"min": 1, "start": draw(st.integers(1, most)), "max": most}
        if spec["cloud"] == "azure" and "scheduler" not in spec:
            pool["scale_on"] = {"cpu": 70}


def change_group(draw, spec):
    pool = _pool(draw, spec)
    if not pool.pop("group", None) and isinstance(pool["nodes"], int):
        pool["group"] = "static"


def change_nodes(draw, spec):
    changes = [
        {"disk": 300},
        {"disk": 400},
        {"setup": "pip install torch"},
        {"env": {"A": "b"}},
        {"machine": LARGER[spec["cloud"]]},
        {"price": 2},
    ]
    _pool(draw, spec).update(draw(st.sampled_from(changes)))


def add_pool(draw, spec):
    if name := _free_name(draw, spec):
        spec["pools"][name] = MACHINES[spec["cloud"]] | {"nodes": draw(st.integers(1, 2))}


def remove_pool(draw, spec):
    if len(spec["pools"]) > 1:
        del spec["pools"][draw(st.sampled_from(sorted(spec["pools"])))]


def rename_pool(draw, spec):
    if name := _free_name(draw, spec):
        spec["pools"][name] = spec["pools"].pop(draw(st.sampled_from(sorted(spec["pools"]))))


def change_via(draw, spec):
    access = spec["access"]
    other = "direct" if spec["cloud"] == "azure" else "public"  # refused for a scale set
    access["via"] = "jumphost" if access.get("via") == other else other
    access.pop("jumphost", None)
    if spec["cloud"] == "openstack" and access["via"] == "jumphost":
        access["jumphost"] = {"machine": "small"}


def change_login(draw, spec):
    keys = ([KEY], [OTHER_KEY], [KEY, OTHER_KEY])
    changes = [{"user": "alice"}, {"user": "bobby"}, *({"ssh_key": one} for one in keys)]
    spec["access"].update(draw(st.sampled_from(changes)))


def add_or_remove_storage(draw, spec):
    name = draw(st.sampled_from(STORES))
    if not spec["storage"].pop(name, None):
        spec["storage"][name] = {"type": "nfs", "size": 1024, "mount": f"/mnt/{name}"}


def change_protection(draw, spec):
    if spec["storage"]:
        store = spec["storage"][draw(st.sampled_from(sorted(spec["storage"])))]
        store.pop("protect", None)
        store.update(draw(st.sampled_from([{"protect": True}, {"protect": False}, {}])))


def change_tags(draw, spec):
    spec["tags"] = {"team": draw(st.sampled_from(["red", "blue"]))}


EDITS = (
    resize,
    autoscale,
    change_group,
    change_nodes,
    add_pool,
    remove_pool,
    rename_pool,
    change_via,
    change_login,
    add_or_remove_storage,
    change_protection,
    change_tags,
)
