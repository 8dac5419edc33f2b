"""The same sequences on a Slurm cluster, whose queue also resizes the elastic pools."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from gpuyard import Cluster
from gpuyard.provider import names
from gpuyard.schedulers.ssh.scheduler import SshScheduler
from tests.sequences.machine import Sequence, picked, picks


class SlurmSequence(Sequence):
    def __init__(self):
        super().__init__()
        self.patches.setattr(SshScheduler, "jobs", lambda scheduler: [])  # none is queued

    def adapt(self, spec):
        if "scheduler" not in spec and self.cloud != "openstack":
            spec["pools"]["train"]["nodes"] = {"min": 1, "max": 4}
        spec |= {key: value for key, value in self.lab.slurm().items() if key not in spec}
        if self.cloud == "openstack":  # the default is the jump host's, which may go
            spec["controller"] = {"machine": "small"}
        spec["storage"].pop("home", None)
        for pool in spec["pools"].values():
            if isinstance(pool["nodes"], dict):
                pool["nodes"].pop("start", None)
                pool.pop("scale_on", None)

    @precondition(lambda self: self.settled)
    @rule(pick=picks, more=st.integers(1, 3))
    def grow_for_the_queue(self, pick, more):
        status = Cluster("lab").status()
        pools = status.outputs.pools
        if elastic := [
            name for name in pools if pools[name].elastic and name not in status.stopped
        ]:
            name = picked(elastic, pick)
            for group in self.world.resources.values():
                if group.size is not None and group.design.pool == name:
                    group.size = min(group.size + more, pools[name].max)
                    self.tally["growth for the queue"] += 1
            self.world.scale_groups(self.lab.cloud)

    def attempt(self, command, kill, *arguments, **flags):
        """Consent for the jump host stands for the controller too. No edit may cost /home."""
        if "jumphost" in flags.get("replace", ()):
            flags["replace"] = {*flags["replace"], "controller"}
        home, used = self.home_disks(), self.used & self.world.ids("controller")
        done = super().attempt(command, kill, *arguments, **flags)
        if command.__name__ != "down":
            assert home <= self.home_disks()
        if command.__name__ not in ("down", "replace") and used - self.world.ids():
            assert "controller" in flags["replace"]
        return done

    def check_update(self, done, replace, force, scaled=()):
        super().check_update(done, {*replace, "controller"}, force, scaled)  # `attempt` saw to it

    def check_refusal(self, error, expected):
        if "has no running controller" in str(error):
            assert all(one.stopped for one in self.world.machines("controller"))
        elif "grows and shrinks with the queue" not in str(error):
            super().check_refusal(error, expected)

    def machines(self):
        return [one for one in super().machines() if one.design.pool != "controller"]

    def home_disks(self):
        found = self.world.resources.values()
        data = (one for one in found if self.lab.cloud.holds_data(one.type, one.label))
        return {one.id for one in data if names.owner(one.label) == ("storage", "home")}
