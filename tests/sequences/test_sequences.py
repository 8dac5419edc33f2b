"""`make test-sequences` runs many more than `make test` does, and prints what they did."""

import os
from collections import Counter

import pytest
from hypothesis import seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.sequences.machine import Sequence
from tests.sequences.search import SearchSequence
from tests.sequences.slurm import SlurmSequence
from tests.stories.conftest import PLACES

SEQUENCES = int(os.environ.get("GPUYARD_SEQUENCES", "15"))
SEED = int(os.environ.get("GPUYARD_SEED", "1"))
LATER = [pytest.mark.long, pytest.mark.extra]


@pytest.mark.parametrize(
    ("cloud", "kind"),
    [
        *(
            pytest.param(cloud, Sequence, id=f"{cloud}-ssh", marks=LATER * (cloud == "azure"))
            for cloud in PLACES
        ),
        *(
            pytest.param(cloud, SlurmSequence, id=f"{cloud}-slurm", marks=LATER * (cloud != "aws"))
            for cloud in PLACES
        ),
        pytest.param("any", SearchSequence, id="any-search", marks=pytest.mark.long),
    ],
)
def test_the_promises_hold_in_any_order_of_events(cloud, kind):
    tally = Counter()
    machine = type("Sequence", (kind,), {"cloud": cloud, "tally": tally})
    # Shrinking takes many minutes, and a failure prints its 15 steps or fewer anyway.
    many = settings(
        max_examples=SEQUENCES, stateful_step_count=15, derandomize=False, phases=["generate"]
    )
    run_state_machine_as_test(seed(SEED)(machine), settings=many)
    print(cloud, kind.__name__, dict(sorted(tally.items())))
    assert tally["kill points"] >= SEQUENCES // 5
    assert tally["machines ended"] >= SEQUENCES
