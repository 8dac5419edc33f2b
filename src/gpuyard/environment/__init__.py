"""What an operation works with: the real clouds, the sandbox, or the tests' in-memory fake."""

from gpuyard.environment.base import Environment, Site
from gpuyard.environment.real import RealEnvironment
from gpuyard.environment.sandbox import SandboxEnvironment
from gpuyard.files import sandbox_by_default

__all__ = ["Environment", "Site", "choose"]


def choose(sandbox: bool | None) -> Environment:
    """The environment that `--sandbox` asks for. With None, the variable decides."""
    wanted = sandbox_by_default() if sandbox is None else sandbox
    return SandboxEnvironment() if wanted else RealEnvironment()
