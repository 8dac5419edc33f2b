"""Makes the files under pins/ anew: `python -m tests.released.record [PART...]`.

The released commit's code produces them, whatever is checked out. So a test that fails is never
fixed by running this: it is for pinning something more. `live` runs OpenTofu in the sandbox, and
its ids and times differ on each run.
"""

import os
import sys
import tempfile
from pathlib import Path

from tests import conftest
from tests.released.release import Release

PARTS = ("api", "cli", "graphs", "exports", "stacks", "offline", "live")


def main(parts):
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    conftest.pytest_configure()  # hides every real account, and fixes the date
    with tempfile.TemporaryDirectory() as folder:
        release = Release(Path(folder))
        for part in parts or PARTS:
            os.environ["GPUYARD_HOME"] = f"{folder}/home-{part}"
            os.environ["GPUYARD_PRICES"] = f"{folder}/prices-{part}"
            release.python("-m", "tests.released.recorders", part)
            print(f"recorded {part}")


if __name__ == "__main__":
    main(sys.argv[1:])
