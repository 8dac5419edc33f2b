"""`access.users` on booted machines: a jump host, a static node and a group. They run in order."""

import re
import subprocess

import pytest

from gpuyard import keys
from gpuyard.planning import logins
from tests.system.rig import eventually

pytestmark = pytest.mark.extra

BOX = {"box": {"nodes": 1, "group": "static"}}


@pytest.fixture(scope="module")
def lab(module_rig):
    """It begins with no users, so its group has no agent yet."""
    rig = module_rig
    for name in ("alice", "alice-new", "bob"):
        private, public = keys.generate()
        (rig.folder / name).write_text(private)
        (rig.folder / name).chmod(0o600)
        (rig.folder / f"{name}.key").write_text(public)
    # Only Bob's private key lies beside a .pub file, so he is the one who runs gpuyard.
    (rig.folder / "bob.key").rename(rig.folder / "bob.pub")
    rig.up(rig.spec(others=BOX, nodes=1))
    rig.first = rig.cloud.instances()
    return rig


def up(rig, code=0, **users):
    spec = rig.spec(top={"access": {"users": users}}, others=BOX, nodes=1)
    done = rig.gpuyard("up", spec, "--yes", code=code)
    (rig.folder / "config").write_text(rig.gpuyard("ssh-config", "lab").stdout)
    return done


def ssh(rig, machine, user, key):
    """Plain OpenSSH, as this user and with only this key, on the jump host too."""
    text = (rig.folder / "config").read_text()
    text = re.sub(r"  IdentityFile .*", f"  IdentityFile {key}", text)
    text = re.sub(r"  User .*", f"  User {user}\n  BatchMode yes", text)
    (rig.folder / f"{user}.{key}.ssh").write_text(text)
    [block] = [one for one in text.split("\n\n") if f"Alias {machine.id}\n" in one]
    return ["ssh", "-F", f"{user}.{key}.ssh", block.split()[1]]


def says(rig, machine, user, key, command="id -un"):
    done = rig.run([*ssh(rig, machine, user, key), command])
    return None if done.returncode else done.stdout.strip()


def session(rig, machine, user, key):
    pipe = subprocess.PIPE
    argv = [*ssh(rig, machine, user, key), "echo open; cat"]
    process = subprocess.Popen(argv, cwd=rig.folder, stdin=pipe, stdout=pipe, text=True)
    assert process.stdout.readline() == "open\n"
    return process


def test_people_are_added_to_running_machines(lab):
    assert "+ login alice" in up(lab, alice="alice.key", bob="bob.pub").stdout
    uid = logins.uid("alice")
    for machine in lab.first:
        found = says(lab, machine, "alice", "alice", "echo $(id -u) $(id -g) $PWD; sudo -n id -u")
        assert found == f"{uid} {uid} /home/alice\n0"
        assert says(lab, machine, "ubuntu", "alice") == "ubuntu"
        assert says(lab, machine, "bob", "alice") is None
    for name in ("box", "jumphost"):
        assert lab.gpuyard("ssh", "lab", name, "--", "id -un").stdout == "bob\n"
    assert "/home/ubuntu" in lab.gpuyard("run", "lab", "--pool", "box", "--", "echo $HOME").stdout
    assert [job["user"] for job in lab.json("jobs", "lab")["jobs"]] == ["bob"]


def test_a_key_is_changed(lab):
    with session(lab, lab.cloud.jumphost(), "ubuntu", "alice") as old:
        assert "~ login alice" in up(lab, alice="alice-new.key", bob="bob.pub").stdout
        assert old.wait(60) == 255
    for machine in lab.first:
        assert says(lab, machine, "alice", "alice-new") == "alice"
    assert says(lab, lab.cloud.jumphost(), "alice", "alice") is None


def test_a_removed_person_loses_all_but_their_files(lab):
    jump = lab.cloud.jumphost()
    own_key = "mkdir .ssh && cp /etc/ssh/gpuyard-keys/alice .ssh/authorized_keys && echo done"
    assert says(lab, jump, "alice", "alice-new", own_key) == "done"
    with (
        session(lab, jump, "alice", "alice-new") as hers,
        session(lab, jump, "ubuntu", "alice-new") as shared,
        session(lab, jump, "ubuntu", "bob") as his,
    ):
        assert "- login alice" in up(lab, bob="bob.pub").stdout
        assert (hers.wait(60), shared.wait(60), his.poll()) == (255, 255, None)
    assert [says(lab, jump, user, "alice-new") for user in ("alice", "ubuntu")] == [None, None]
    left = "stat -c %U /home/alice/.bashrc; sudo grep -rl alice /etc/sudoers.d /etc/ssh; true"
    assert [says(lab, one, "bob", "bob", left) for one in lab.first] == ["alice"] * 3


def test_a_name_that_a_machine_has_is_never_taken_over(lab):
    [box], carol = lab.cloud.nodes("box"), (lab.folder / "alice.key").read_text()
    assert says(lab, box, "bob", "bob", "sudo useradd -m carol && echo done") == "done"
    said = up(lab, code=1, bob="bob.pub", carol=carol).stderr
    assert "carol gets no login: the image has an account of that name" in said
    assert says(lab, box, "carol", "alice") is None
    assert says(lab, box, "bob", "bob", "sudo userdel -r carol && echo done") == "done"
    up(lab, bob="bob.pub", carol=carol)
    assert says(lab, box, "carol", "alice") == "carol"


def test_no_machine_was_replaced(lab):
    assert set(lab.cloud.instances()) == set(lab.first)


def test_a_groups_new_member_gets_the_logins_with_no_client(lab):
    [old] = lab.cloud.nodes("train")
    lab.cloud.terminate(old)
    if lab.cloud_name == "azure":  # there a deletion lowers the size, and nothing raises it again
        lab.cloud.call("PATCH", old.handle.rsplit("/", 2)[0], json={"sku": {"capacity": 1}})
    [new] = eventually(lambda: [one for one in lab.cloud.running("train") if one.id != old.id])
    (lab.folder / "config").write_text(lab.gpuyard("ssh-config", "lab").stdout)
    assert eventually(lambda: says(lab, new, "carol", "alice", "id -u")) == str(logins.uid("carol"))


def test_the_last_person_is_removed(lab):
    up(lab)
    assert says(lab, lab.cloud.jumphost(), "bob", "bob") is None
    for name in ("box", "train", "jumphost"):
        listing = "cat /etc/ssh/gpuyard-keys/*; id -un"
        assert lab.gpuyard("ssh", "lab", name, "--", listing).stdout == "ubuntu\n"
    assert lab.json("plan", "lab")["empty"]
