"""A Pulumi program whose spec has lists."""

from gpuyard.pulumi import GpuCluster
from tests.candidates.specs import spec
from tests.pulumi import engine


def test_it_takes_the_first_says_so_and_keeps_it(tmp_path):
    lock, state = tmp_path / "lock.json", {}

    def run(*regions):
        return engine.run(lambda: GpuCluster("lab", spec(region=regions), lock=lock), state=state)

    first = run("us-west-2", "us-east-1")
    assert any("first of 2 candidates: aws us-west-2" in one for one in first.warnings)
    recorded = lock.read_text()
    run("us-east-1", "us-west-2")
    assert lock.read_text() == recorded
