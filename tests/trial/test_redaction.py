"""A report can go in a bug report."""

import getpass
import json
import socket

import pytest

from gpuyard import load
from gpuyard.trials import private
from gpuyard.trials.redaction import Redactor
from tests.support import KEY, gpuyard

# Each line is in the form of a cloud's error or a boot's log, with what must go.
BY_FORM = [
    ("User: arn:aws:sts::210987654321:assumed-role/Dev/alice is not authorized", "210987654321 alice Dev"),
    ("for account 2109-8765-4321, RequestID: 3f2b8c1a-77aa-4c1e-9d3e-0a1b2c3d4e5f", "8765 3f2b8c1a"),
    ("Encoded authorization failure message: " + "aB3_x-9Zq" * 9, "aB3_x"),
    ("status code: 403, request id: 7Q4ZK2M9X1B8C3VD", "7Q4ZK2M9X1B8C3VD"),
    ("vpc-0a1b2c3d4e5f67890 has i-0fedcba987654321f, sg-12ab34cd and eipalloc-0a1b2c3d", "0a1b2c3d 0fedcba 12ab34cd"),
    ("could not mount fs-0a1b2c3d.efs.us-east-1.amazonaws.com:/ at /data", "0a1b2c3d amazonaws"),
    ("mount.lustre: 10.12.0.7@tcp:/lustre from 198.51.100.0/24.", "10.12 198.51"),
    ("connect to 2001:db8:85a3::8a2e:370:7334 or fe80::1 on 0a:1b:2c:3d:4e:5f", "2001 fe80 0a:1b"),
    ("sudo: unable to resolve host ip-10-0-3-17", "10-0-3"),
    ("curl: (6) Could not resolve host: artifactory", "artifactory"),
    ("no route to pypi.acme.co.uk, git.acme.internal or Build7.Acme.com.", "acme Acme Build7"),
    ("GET https://bob:pw1@mirror.acme.io/simple/?token=t0k failed", "bob pw1 acme t0k"),
    ("download s3://acme-weights/llama/x.bin, gs://acme-data.", "acme llama"),
    ("The resource 'projects/acme-prod/zones/us-central1-a/instances/n1' was not found", "acme-prod"),
    ("gy-trial-0123456789ab@acme-prod.iam.gserviceaccount.com may not", "acme-prod 0123456789ab"),
    ("Consumer project_number:583920174650 instance 8261538204715390123", "583920174650 82615"),
    ('NoSuchBucket: bucket "acme-raw" of project \'acme-ml\', user: "carol"', "acme carol"),
    ('File "/home/dave/work/train.py", /Users/erin/x', "dave erin"),
    ("Server 9c0ffee1-1111-4222-8333-444455556666 (req-1c0ffee1-1111-4222-8333-444455556666)", "c0ffee"),
    ("AuthorizationFailed: over scope '/subscriptions/1/resourceGroups/acme-rg/providers/A.B/vaults/acme-kv'", "acme"),
    ('Subnet (Resource Group Name: "acme-rg" Virtual Network Name: "acme-net")', "acme"),
    ("project 5f4dcc3b5aa765d61d8327deb882cf99 is over quota", "5f4dcc"),
    (f"{KEY} frank@laptop", "AAAA frank laptop"),
    ("export T=hf_" + "a" * 34, "hf_a"),
    ('{"project": "acme-ml", "bucketName":"acme-raw"} {\'user\': \'carol\'}', "acme carol"),
    (r'"message": "{\"project_id\": \"acme-ml\"}"', "acme"),
    ("+ export DB_PASSWORD='hunter2 horse' AWS_SECRET_ACCESS_KEY=wJal/K7MD", "hunter2 horse wJal K7MD"),
    ("+ docker login --password hunter2; curl -H 'Authorization: Bearer e30.c2ln'", "hunter2 e30 c2ln"),
    ("mount -o addr=10.9.8.7; [ 10.9.8.6 == 10.9.8.5 ]; nfs-10.9.8.4", "10.9.8"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "planted"), BY_FORM)
def test_what_has_a_telling_form_goes(text, planted):
    assert [word for word in planted.split() if word in Redactor()(text)] == []


@pytest.mark.parametrize(
    "text",
    [
        "g4dn.xlarge and p6-b200.48xlarge in us-east-1a, use1-az6: VcpuLimitExceeded (L-DB2E81BA)",
        "driver 580.82.07, torch 2.9.1+cu128, libcuda.so.1, setup.sh, train.py:12, cluster.yaml:7:14",
        "Required 'compute.instances.create' permission; ec2:RunInstances; std::bad_alloc",
        "== 2026-12-25T12:30:45Z setup: aws_instance.pool_train_0 torch.cuda.is_available()",
        "`gpuyard down trial-0a1b2c3d`",
        "the account's quota is below the trial's need, and the user's role isn't allowed more",
        "torch needs nvidia-cudnn-cu12==9.10.2.21, not nvidia_cublas_cu12-12.8.4.1-py3-none-any.whl",
        "max_tokens=4096 TOKENIZERS_PARALLELISM=false",
    ],
)
def test_what_explains_a_failure_stays(text):
    assert Redactor()(text) == text


def test_a_known_value_goes_as_a_whole_word_in_any_case():
    redactor = Redactor()
    redactor.learn("<account>", "ada", "account")
    assert redactor("Ada's adapter, x-ada_1") == "<account>'s adapter, x-<account>_1"
    assert redactor("10.0.0.1 of account") == "<address> of <account>"


def test_the_specs_own_names_stay_where_a_value_repeats_them():
    pool = {"gpus": "L4", "env": {"DATA": "/datasets"}}
    pool["secrets"] = {"HF_TOKEN": "projects/zzvault/secrets/hf_token", "WANDB": "zzwandb"}
    spec = {"name": "x", "cloud": "gcp", "region": "us-central1", "pools": {"training": pool}}
    spec |= {"tags": {"use": "training"}, "storage": {"set": {"type": "nfs", "mount": "/datasets"}}}
    private.of_spec(redactor := Redactor(), load(spec))
    text = "training: secret HF_TOKEN, mount /datasets"
    assert redactor(f"{text}, zzvault, zzwandb") == f"{text}, <secret>, <secret>"


@pytest.mark.parametrize("step", ["up", "boot"])
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_planted_values_stay_out_of_the_report(
    lab, world, nodes, tmp_path, monkeypatch, step, form
):
    """None of these has a telling form, so each must be known from its source."""
    (folder := tmp_path / "zzhome/zzclient").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.setattr(getpass, "getuser", lambda: "zzlocal")
    monkeypatch.setattr(socket, "gethostname", lambda: "zzlaptop")
    world.identity = "zzidentity"
    spec = lab.large(env={"TEAM": "zzenvvalue"}) | {
        "account": "zzaccount",
        "tags": {"a": "zztagvalue"},
    }
    spec["access"]["user"] = "zzlogin"
    planted = "zzlocal zzlaptop zzidentity zzaccount zzlogin zzenvvalue zztagvalue"
    pool = spec["pools"]["train"]
    if lab.name == "azure":
        del spec["account"]  # it takes only an id
        planted = planted.replace(" zzaccount", "")
        url = "az://zzbucket/zzcontainer/zzprefix"
        spec |= {"storage": {"set": {"type": "bucket", "url": url}}, "state": "az://zzstate/lab"}
        pool["secrets"] = {"HF": "https://zzvault.vault.azure.net/secrets/zzsecret"}
        planted += " zzbucket zzcontainer zzstate zzvault zzsecret"
    elif lab.name == "openstack":
        spec["network"] = {"id": "zznet", "subnets": "zzsubnet", "external": "zzexternal"}
        spec["storage"] = {"old": {"type": "nfs", "existing": "zzfiler:/zzexport"}}
        pool["image"] = "zzimage"
        planted += " zznet zzsubnet zzexternal zzfiler zzfiler:/zzexport zzimage"
    else:
        scheme = lab.cloud.bucket_scheme
        spec["storage"] = {"set": {"type": "bucket", "url": f"{scheme}zzbucket/zzprefix"}}
        spec["state"] = f"{scheme}zzstate/lab"
        pool["secrets"] = {
            "HF": "projects/zzvault/secrets/zzsecret"
            if lab.name == "gcp"
            else "arn:aws:secretsmanager:us-east-1:210987654321:secret:zzsecret-AbCdEf"
        }
        planted += " zzbucket zzbucket/zzprefix zzstate zzsecret"
        planted += " zzvault" if lab.name == "gcp" else ""
    (file := folder / "cluster.yaml").write_text(json.dumps(spec))
    ids = []

    def error():
        ids.extend([*world.resources, *(one.name for one in world.machines("train"))])
        said = [planted, str(file), f"{folder.parent}/.ssh", *ids, *(text for text, _ in BY_FORM)]
        return " \n".join(["it went wrong:", *said])

    if step == "up":
        world.launch_error = lambda design, zone: error() if design.pool else None
    else:
        write = nodes.write

        def failing(*given):
            nodes.status = {"state": "failed", "step": "setup", "log": error()}
            write(*given)

        nodes.write = failing
    said = gpuyard("trial", file, "--yes", *form, code=1)
    assert "it went wrong" in said.stdout
    assert "zzidentity" in said.stderr
    assert ids
    assert "zz" not in said.stdout
    assert str(tmp_path) not in said.stdout
    words = [word for _, planted in BY_FORM for word in planted.split()]
    assert [word for word in words if word in said.stdout] == []
    listed = [id for id in ids if step == "boot" or id in ids[:3]]
    assert [id for id in listed if f" {id} " in said.stdout] == []


@pytest.mark.parametrize("host", ["us-central1-docker.pkg.dev", "ghcr.io"])
def test_a_containers_image_goes_though_its_host_went_first(host):
    image, redactor = f"{host}/acme-prod/ml/new-model:1", Redactor()
    pools = {"train": {"gpus": "L4", "container": image}}
    private.of_spec(redactor, load({"name": "a", "cloud": "gcp", "region": "r", "pools": pools}))
    said = redactor(f"there is no image {image}: check")
    assert ("acme" in said, "new-model" in said, said.endswith(": check")) == (False, False, True)
