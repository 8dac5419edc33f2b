"""Where a cluster lives: a real account or the sandbox. Only this module knows the difference."""

import os
from collections.abc import Mapping
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path

from gpuyard import clouds
from gpuyard.errors import GpuyardError
from gpuyard.graph import Value, without_none
from gpuyard.planning.record import Record
from gpuyard.provider.account import Account, Target
from gpuyard.sandbox import process as sandboxes
from gpuyard.tofu import toolchain
from gpuyard.tofu.runner import Tofu

ADDRESS_SERVICE = "https://checkip.amazonaws.com"
SANDBOX_CALLER = "192.0.2.1/32"


class Site:
    def __init__(self, record: Record, sandbox: bool) -> None:
        self.record = record
        self.cloud = clouds.get(record.cloud)
        self.sandbox = sandboxes.ensure(record.cloud) if sandbox else None

    @cached_property
    def account(self) -> Account:
        url = self.sandbox.url if self.sandbox else None
        return self.cloud.account(Target(self.record.region, self.record.account, url))

    def identity(self) -> str:
        """Seen from another account a cluster looks gone, so acting there is refused."""
        now, was = self.account.identity(), self.record.identity
        if was and was != now:
            raise GpuyardError(
                f"{self.record.name} is in {self.cloud.title} account {was}, "
                f"and these credentials are for {now}",
                "switch to credentials for the first",
            )
        return now

    def tofu(self, folder: Path) -> Tofu:
        provider, used = self.cloud.provider, self.record.provider_version
        tools = toolchain.install(provider)
        if used and tools.cli_config and _numbers(used) > _numbers(provider.version):
            raise GpuyardError(
                f"{self.record.name} was last changed with provider {used}, "
                f"and this gpuyard has {provider.version}",
                "upgrade gpuyard, or set GPUYARD_PROVIDERS=registry",
            )
        if self.sandbox and not tools.cli_config:
            hint = "unset GPUYARD_PROVIDERS"
            raise GpuyardError(
                "the sandbox makes no outside call, so it cannot use the registry", hint
            )
        if self.sandbox:
            return Tofu(tools, folder, self.sandbox.sealed_env())
        return Tofu(tools, folder, self.account.provider_environment(os.environ))

    def settings(self, own: Mapping[str, Value]) -> dict[str, Value]:
        """The provider's settings: the graph's own, under the sandbox's or the account's."""
        over: Mapping[str, Value] = self.account.provider_settings()
        if self.sandbox:
            over = self.sandbox.stand_in.settings(self.sandbox.url)
        settings: dict[str, Value] = without_none({**own, **over})
        return settings

    def caller(self) -> str:
        """This machine's address, as the internet sees it."""
        if self.sandbox:
            return SANDBOX_CALLER
        from urllib.request import urlopen

        try:
            with urlopen(ADDRESS_SERVICE, timeout=10) as answer:
                return f"{IPv4Address(answer.read(100).decode().strip())}/32"
        except (OSError, ValueError) as error:
            if self.record.caller:
                return self.record.caller
            message = f"could not learn this machine's address from {ADDRESS_SERVICE}: {error}"
            raise GpuyardError(message, "set access.ssh_from") from error


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]
