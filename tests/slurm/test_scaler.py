import random
from unittest import mock

import pytest

from gpuyard.node.slurm.scaler import HEAL_SECONDS, REBOOT_SECONDS, SHUTTING_DOWN
from tests.slurm.models import IDLE, SHORT, Pool


def running(size=2, **options):
    pool = Pool(**options)
    job = pool.slurm.submit(size)
    pool.run(30)
    assert pool.state(job) == "RUNNING"
    return pool, job


@pytest.mark.parametrize("least", [0, 1])
def test_a_pool_grows_for_a_job_and_shrinks_to_its_least_after_idle(least):
    pool, job = running(3, least=least)
    pool.run(2 * IDLE)
    assert (len(pool.group.members), pool.group.launched) == (3, 3)
    pool.slurm.finish(job)
    pool.run(IDLE - 20)
    assert len(pool.group.members) == 3
    pool.run(40)
    assert (len(pool.group.members), pool.group.size, pool.group.launched) == (least, least, 3)


def test_a_shortage_ends_what_came_and_pauses_for_longer_each_time():
    pool = Pool()
    pool.group.room = 1
    job = pool.slurm.submit(2)
    pool.run(30)
    assert (len(pool.group.members), pool.memory.machines) == (1, {})
    pool.run(40)
    assert (pool.state(job), pool.group.members, pool.group.size) == ("PENDING", {}, 0)
    assert pool.reasons() == {SHORT}
    pool.run(3600)
    assert 6 <= pool.group.launched <= 10
    pool.group.room = 2
    pool.run(700)
    assert (pool.state(job), pool.reasons()) == ("RUNNING", set())


def test_a_shortage_also_ends_the_idle_nodes_that_the_job_would_have_had():
    pool, first = running(1)
    pool.slurm.finish(first)
    pool.group.room = 1
    pool.slurm.submit(2)
    pool.run(80)
    assert pool.group.members == {}


def test_a_shortage_leaves_a_running_job_alone_and_a_small_job_takes_what_there_is():
    pool, first = running(1)
    pool.group.room = 2
    large, small = pool.slurm.submit(2), pool.slurm.submit(1)
    pool.run(1000)
    assert [pool.state(id) for id in (first, small)] == ["RUNNING"] * 2
    assert pool.state(large) != "RUNNING"
    assert sorted(pool.group.members) == ["i-1", "i-2"]


def test_a_cloud_that_does_not_answer_is_the_reason_that_the_job_waits():
    pool = Pool()
    pool.group.broken = 'not authorized\nto "perform"'
    job = pool.slurm.submit(1)
    pool.run(60)
    assert (pool.state(job), pool.reasons()) == ("PENDING", {"not authorized to perform"})


def test_a_machine_that_is_gone_requeues_its_job_on_another():
    pool, job = running()
    del pool.group.members["i-1"]
    pool.run(60)
    assert (pool.state(job), sorted(pool.group.members)) == ("RUNNING", ["i-2", "i-3"])
    assert sorted(id for id, _ in pool.memory.machines.values()) == ["i-2", "i-3"]


@pytest.mark.parametrize(
    ("heals", "closed", "size"), [(False, False, 2), (False, True, 1), (True, False, 1)]
)
def test_a_fixed_pool_grows_back_where_its_group_does_not_heal(heals, closed, size):
    pool, job = running(least=2, most=2)
    pool.group.heals, pool.closed = heals, closed
    pool.group.remove(["i-1"])
    pool.run(HEAL_SECONDS - 20)
    assert pool.group.size == 1  # a client may be shrinking it
    pool.run(200)
    assert (len(pool.group.members), pool.state(job) == "RUNNING") == (size, size == 2)


def test_listings_keep_to_the_clouds_rate():
    pool = Pool()
    pool.group.room, pool.group.list_seconds = 0, 8
    pool.slurm.submit(1)
    with mock.patch.object(pool.group, "listing", wraps=pool.group.listing) as listing:
        pool.run(32)
    assert listing.call_count == 4


def test_boots_that_keep_failing_stop_the_spending_and_say_why():
    pool = Pool()
    pool.boot_fails = True
    job = pool.slurm.submit(1)
    pool.run(7200)
    assert (pool.state(job), pool.group.members, pool.group.launched) == ("PENDING", {}, 3)
    [reason] = pool.reasons()
    assert "failed to boot at step setup: no such package; `gpuyard up` tries again" in reason


@pytest.mark.parametrize("least", [0, 4])
def test_a_node_that_failed_its_checks_is_replaced_once_it_has_no_job(least):
    pool, job = running(1, least=least)
    [name] = pool.slurm.rows[job].nodes
    bad = pool.memory.machines[name][0]
    pool.slurm.update_nodes([name], "DRAIN", "ecc: uncorrected errors")
    pool.run(60)
    assert bad in pool.group.members
    pool.slurm.finish(job)
    pool.run(60)
    assert bad not in pool.group.members
    assert (len(pool.group.members), len(pool.memory.machines), pool.reasons()) == (
        least,
        least,
        set(),
    )


def test_a_node_that_a_person_has_drained_is_left_to_them():
    pool = Pool(least=4)
    pool.run(60)
    node = pool.slurm.state["train-0"]
    pool.slurm.state["train-0"] = node._replace(
        flags=frozenset({"DRAIN"}), reason="mine", by="root"
    )
    pool.run(3600)
    assert (pool.group.launched, pool.reasons()) == (4, {"mine"})


def test_a_node_that_is_always_on_gets_time_to_restart():
    pool = Pool(least=1)
    pool.run(60)
    pool.slurm.update_nodes(["train-0"], "DOWN", SHUTTING_DOWN)
    pool.run(REBOOT_SECONDS - 30)
    assert list(pool.group.members) == ["i-1"]
    pool.run(120)
    assert [id for id, _ in pool.memory.machines.values()] == list(pool.group.members) == ["i-2"]


def test_a_machine_that_slurm_does_not_know_is_ended_and_no_other():
    pool, job = running()
    pool.group.size = 4
    pool.run(80)
    assert (sorted(pool.group.members), pool.group.launched) == (["i-1", "i-2"], 4)
    assert pool.state(job) == "RUNNING"


def test_a_closed_pool_is_never_grown():
    pool = Pool(least=1)
    pool.closed, pool.group.size = True, 0
    pool.run(600)
    assert pool.group.launched == 0


def test_a_release_waits_for_the_queue_to_empty():
    pool, first = running()
    second = pool.slurm.submit(1)
    pool.slurm.finish(first)
    pool.memory.release = True
    pool.run(60)
    assert len(pool.group.members) >= 2
    pool.slurm.finish(second)
    pool.run(40)
    assert pool.group.members == {}


@pytest.mark.parametrize("seed", range(40))
def test_after_any_mishaps_every_job_runs_and_the_pool_returns_to_its_least(seed):
    draw = random.Random(seed)
    least = draw.choice([0, 0, 1, 4])
    pool = Pool(least)
    for _ in range(25):
        mishap = draw.choice(["job", "end", "lose", "room", "stray", "outage", "restart"])
        at_work = [job for job in pool.slurm.rows.values() if job.state == "RUNNING"]
        if mishap == "job":
            pool.slurm.submit(draw.randint(1, 4))
        elif mishap == "end" and at_work:
            pool.slurm.finish(at_work.pop().id)
        elif mishap == "lose" and pool.group.members:
            del pool.group.members[draw.choice(list(pool.group.members))]
        elif mishap == "room":
            pool.group.room = draw.randint(0, 5)
        elif mishap == "stray" and least < 4:
            pool.group.size = min(pool.group.size + 1, 4)
        elif mishap == "outage":
            pool.group.broken = None if pool.group.broken else "throttled"
        elif mishap == "restart":
            pool.restart()
        ids = {job.id: {pool.memory.machines[name][0] for name in job.nodes} for job in at_work}
        whole = {id: own for id, own in ids.items() if own <= pool.group.members.keys()}
        pool.run(draw.choice([2, 10, 60, 400]))
        for id, own in whole.items():
            assert (pool.state(id), own - pool.group.members.keys()) == ("RUNNING", set())
    pool.group.room, pool.group.broken = 99, None
    for _ in range(60):
        pool.run(60)
        for job in list(pool.slurm.rows.values()):
            if job.state == "RUNNING":
                pool.slurm.finish(job.id)
    assert {job.state for job in pool.slurm.rows.values()} <= {"COMPLETED"}
    assert (pool.group.size, len(pool.group.members), len(pool.memory.machines)) == (least,) * 3


def test_a_fixed_pool_that_shrinks_gives_its_first_name_a_machine():
    pool = Pool(2, 2)
    pool.run(60)
    pool.group.remove([pool.memory.machines["train-0"][0]])
    pool.partition.update(min=1, max=1)
    del pool.slurm.state["train-1"]
    pool.restart()
    job = pool.slurm.submit(1)
    pool.run(120)
    assert (pool.state(job), list(pool.memory.machines)) == ("RUNNING", ["train-0"])
    assert len(pool.group.members) == 1
