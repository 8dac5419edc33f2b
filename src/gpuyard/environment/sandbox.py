"""The sandbox: the real OpenTofu against local emulators, with local processes for nodes."""

from collections.abc import Callable
from pathlib import Path

from gpuyard.engine import Engine
from gpuyard.environment.base import Environment, Site
from gpuyard.errors import GpuyardError
from gpuyard.planning.record import Record
from gpuyard.provider.account import Target
from gpuyard.provider.bucket import Bucket
from gpuyard.remote.fleet import Fleet
from gpuyard.remote.local import Local
from gpuyard.remote.transport import Transport
from gpuyard.sandbox import process
from gpuyard.tofu import toolchain
from gpuyard.tofu.engine import OpenTofu, Setup

CALLER = "192.0.2.1/32"


class SandboxEnvironment(Environment):
    online = False
    nodes_boot = False
    listing_delay = 0
    release_delay = 3

    @property
    def home(self) -> Path:
        return process.root()

    def target(self, record: Record) -> Target:
        return Target(record.region, record.account, process.ensure(record.cloud).url)

    def engine(self, site: Site, folder: Path, note: Callable[[str], None]) -> Engine:
        def setup() -> Setup:
            tools = toolchain.for_state(site.cloud.provider, site.record.provider_version)
            if not tools.cli_config:
                message = "the sandbox makes no outside call, so it cannot use the registry"
                raise GpuyardError(message, "unset GPUYARD_PROVIDERS")
            running = process.ensure(site.cloud.name)
            return Setup(tools, running.sealed_env(), running.emulator.settings(running.url))

        return OpenTofu(folder, setup, note)

    def transport(self, fleet: Fleet) -> Transport:
        return Local(fleet)

    def caller_address(self, known: str | None) -> str:
        return CALLER

    def bucket(self, site: Site, name: str) -> Bucket:
        """An emulator starts empty, so the user's bucket is made on first need."""
        bucket = super().bucket(site, name)
        bucket.create()
        return bucket
