"""The specs that the pins are made from. The tests read the copies beside the pins."""

import json

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
ACCESS = {"ssh_from": "203.0.113.0/24"}
UUIDS = ["-".join(digit * count for count in (8, 4, 4, 4, 12)) for digit in "123"]

PLACES = {
    "aws": {"region": "us-east-1", "access": ACCESS},
    "gcp": {"region": "us-central1", "account": "example-project", "access": ACCESS},
    "openstack": {
        "region": "RegionOne",
        "network": {"external": "public"},
        "access": ACCESS | {"jumphost": {"machine": "small"}},
    },
}
MACHINES = {
    "aws": {"machine": "g5.xlarge"},
    "gcp": {"machine": "g2-standard-4"},
    "openstack": {"machine": "gpu.pci", "gpus": "A100:1", "image": "ubuntu-22.04"},
}
SECRETS = {
    "aws": "arn:aws:secretsmanager:us-east-1:123456789012:secret:hub-AbCdEf",
    "gcp": "projects/example-project/secrets/hub/versions/3",
}
LUSTRE = {"aws": {"type": "lustre", "size": 1200}, "gcp": {"type": "lustre", "size": 9000}}
NFS = {"aws": {"type": "nfs"}} | {x: {"type": "nfs", "size": 1024} for x in ("gcp", "openstack")}
BUCKETS = {"aws": "s3://results/runs", "gcp": "gs://results/runs"}
NETWORKS = {
    "aws": {
        "id": "vpc-0aaaaaaaaaaaaaaaa",
        "subnets": ["subnet-0bbbbbbbbbbbbbbbb", "subnet-0cccccccccccccccc"],
        "public_subnets": "subnet-0dddddddddddddddd",
        "security_groups": "sg-0eeeeeeeeeeeeeeee",
    },
    "gcp": {"id": "projects/example-project/global/networks/ours", "subnets": "inner"},
    "openstack": {"id": UUIDS[0], "subnets": UUIDS[1], "external": UUIDS[2]},
}
STATIC = {"group": "static"}
SERVE = {"serve": {"model": "Qwen/Qwen3-8B", "context": 4096}}
CUSTOM = {
    "setup": "echo 'Grüße, 世界 🚀' > ~/hello\npip install \"torch>=2\" # ${HOME} %{x}\n",
    "env": {"GREETING": "añejo 'x' \"y\" $HOME", "EPOCHS": "010"},
}


def spec(cloud, pool=None, name="lab", **keys):
    pools = {"train": MACHINES[cloud] | (pool or {})}
    return {"name": name, "cloud": cloud, **PLACES[cloud], "pools": pools} | keys


def pools():
    """Each kind of pool, on each cloud that has it."""
    for cloud in PLACES:
        storage, custom = {"data": NFS[cloud]}, CUSTOM
        if cloud != "openstack":
            bucket = {"type": "bucket", "url": BUCKETS[cloud], "access": "write", "mount": "/out"}
            storage |= {"fast": LUSTRE[cloud], "out": bucket}
            custom = CUSTOM | {"secrets": {"HF_TOKEN": SECRETS[cloud]}}
            yield f"{cloud}-spot", spec(cloud, {"capacity": "spot", "nodes": 2})
            # On Google Cloud only a static pool can have a deadline.
            managed = {"train": MACHINES[cloud]} if cloud == "aws" else {}
            ending = managed | {"dev": MACHINES[cloud] | STATIC}
            yield f"{cloud}-ttl", spec(cloud, ttl="8h", pools=ending)
        yield f"{cloud}-static", spec(cloud, STATIC | {"nodes": 2})
        yield f"{cloud}-static-custom", spec(cloud, STATIC | custom, storage=storage)
        yield f"{cloud}-static-public", spec(cloud, STATIC, access=ACCESS | {"via": "public"})
        yield f"{cloud}-static-own-network", spec(cloud, STATIC, network=NETWORKS[cloud])
        yield f"{cloud}-static-serving", spec(cloud, STATIC | SERVE)


def unattended(cloud):
    """For an export or Pulumi: a static pool, a managed one if there are any, and storage."""
    pools = {"dev": MACHINES[cloud] | STATIC | CUSTOM}
    if cloud != "openstack":
        pools["train"] = MACHINES[cloud] | {"nodes": "1-3"}
    return spec(cloud, pools=pools, storage={"data": LUSTRE.get(cloud, NFS[cloud])})


def running(cloud, folder):
    """A static pool, a serving one and Lustre, in one cluster since each costs a network."""
    pools = {
        "dev": MACHINES[cloud] | STATIC | {"env": {"GREETING": "añejo"}},
        "llm": MACHINES[cloud] | SERVE | {"nodes": "1-2"},
    }
    found = spec(cloud, pools=pools, storage={"fast": LUSTRE[cloud]})
    if cloud == "gcp":  # the cheaper emulator takes the rarer cases
        (folder / "key.pub").write_text(KEY)
        (folder / "key").write_text("only its path is used")
        found["access"] = ACCESS | {"ssh_key": "key.pub"}
        found["storage"] = {"fast": LUSTRE[cloud] | {"protect": True}}
    (folder / "lab.json").write_text(json.dumps(found))
    return folder / "lab.json"
