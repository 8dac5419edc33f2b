"""Installs OpenTofu and a provider from conda-forge on first need."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gpuyard import files
from gpuyard.errors import GpuyardError
from gpuyard.graph import Provider

TOFU_VERSION = "1.11.5"
REGISTRY = "registry.opentofu.org"


@dataclass(frozen=True)
class Toolchain:
    tofu: Path
    cli_config: Path | None
    """Points OpenTofu at the local mirror, and at nothing else. None: use the registry."""
    quick_config: Path | None = None
    """The same for one provider, which OpenTofu then does not hash again at every command."""

    @property
    def env(self) -> dict[str, str]:
        return {"TF_CLI_CONFIG_FILE": str(self.cli_config)} if self.cli_config else {}

    @property
    def quick_env(self) -> dict[str, str]:
        """For gpuyard's own runs. Users get `env`, since this makes OpenTofu print a warning."""
        return {"TF_CLI_CONFIG_FILE": str(self.quick_config)} if self.quick_config else self.env


def install(provider: Provider) -> Toolchain:
    """Make sure that both programs are here. Once they are, this makes no network call."""
    source = os.environ.get("GPUYARD_PROVIDERS") or "conda-forge"
    if source not in ("conda-forge", "registry"):
        raise GpuyardError(
            f"GPUYARD_PROVIDERS is '{source}'", "set it to 'registry', or leave it unset"
        )
    root = files.cache() / "toolchain"
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / "lock"):
        tofu = _own_tofu() or _package(root, "opentofu", TOFU_VERSION) / "bin" / "tofu"
        if source == "registry":
            return Toolchain(tofu, None)
        place = _mirrored(root, provider)
        mirror = f"  filesystem_mirror {{\n    path = {_hcl(root / 'mirror')}\n  }}\n"
        # Hashing AWS's 1.3 GB took a quarter of an `up`'s CPU time, to compare a file with itself.
        override = f"  dev_overrides {{\n    {_hcl(provider.source)} = {_hcl(place)}\n  }}\n"
        quick = _config(root / f"{provider.name}-{provider.version}.tofurc", override + mirror)
        return Toolchain(tofu, _config(root / "tofurc", mirror), quick)


def for_state(provider: Provider, last_used: str | None) -> Toolchain:
    """`install`, unless a newer provider has written the state, which this one could damage."""
    tools = install(provider)
    if last_used and tools.cli_config and _numbers(last_used) > _numbers(provider.version):
        raise GpuyardError(
            f"the cluster was last changed with provider {last_used}, "
            f"and this gpuyard has {provider.version}",
            "upgrade gpuyard, or set GPUYARD_PROVIDERS=registry",
        )
    return tools


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]


def _own_tofu() -> Path | None:
    if not (name := os.environ.get("GPUYARD_TOFU")):
        return None
    if not (found := shutil.which(name)):
        raise GpuyardError(f"GPUYARD_TOFU names '{name}', which is not a program on this machine")
    return Path(found).absolute()


def _mirrored(root: Path, provider: Provider) -> Path:
    """The provider's folder in the mirror."""
    program = f"terraform-provider-{provider.name}"
    prefix = _package(root, program, provider.version)
    binary = next((one for one in prefix.glob(f"plugins/**/{program}*") if one.is_file()), None)
    if not binary:
        raise GpuyardError(f"{prefix} has lost its {program}", "delete that folder, and try again")
    place = root / "mirror" / REGISTRY / provider.source / provider.version / binary.parent.name
    if not (place / binary.name).exists():
        place.mkdir(parents=True, exist_ok=True)
        (place / binary.name).hardlink_to(binary)
    return place


def _config(path: Path, methods: str) -> Path:
    text = f"provider_installation {{\n{methods}}}\n"
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        files.write_text(path, text, 0o644)
    return path


def _hcl(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)


def _package(root: Path, name: str, version: str) -> Path:
    prefix = root / f"{name}-{version}"
    done = prefix / "installed"
    if not done.exists():
        print(f"Installing {name} {version} from conda-forge, once", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            _download(f"{name}=={version}", prefix, root / "packages")
        except Exception as error:  # rattler's errors share no base class
            raise GpuyardError(
                f"could not install {name} {version} from conda-forge: {error}",
                "check the network; or name your own OpenTofu in GPUYARD_TOFU "
                "and set GPUYARD_PROVIDERS=registry",
            ) from error
        done.touch()
    return prefix


def _download(requirement: str, prefix: Path, packages: Path) -> None:
    import asyncio

    import rattler

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [requirement],
            gateway=rattler.Gateway(cache_dir=packages / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, packages, show_progress=sys.stderr.isatty())

    asyncio.run(fetch())
