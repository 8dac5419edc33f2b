"""Completion in the shell. Nothing here asks a cloud, and all is imported on first need."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpuyard.cli import options

if TYPE_CHECKING:
    from gpuyard.catalog import Catalog

SHELLS = ("bash", "zsh", "fish")


@click.command()
@click.argument("shell", type=click.Choice(SHELLS, case_sensitive=False), required=False)
@options.common
def completion(shell: str | None) -> None:
    """Print the script that completes commands in your shell.

    It completes options, clusters, clouds, regions and GPUs too. Put one of these lines in the
    shell's start-up file.

    \b
    Example:
      eval "$(gpuyard completion bash)"
      eval "$(gpuyard completion zsh)"
      gpuyard completion fish | source
    """
    from click.shell_completion import get_completion_class

    shell = shell or Path(os.environ.get("SHELL", "")).name
    if shell not in SHELLS or not (script := get_completion_class(shell)):
        raise click.UsageError("Name your shell: bash, zsh or fish.")
    root = click.get_current_context().find_root().command
    click.echo(script(root, {}, "gpuyard", "_GPUYARD_COMPLETE").source())


def clouds(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from gpuyard.clouds import names

    return _starting(typed, names())


def regions(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _starting(typed, (name for one in _catalogs(context) for name in one.regions()))


def gpus(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _starting(typed, (m.gpu or "" for one in _catalogs(context) for m in one.machines()))


def _catalogs(context: click.Context) -> list[Catalog]:
    from gpuyard.clouds import get, names

    named = (context.params.get("cloud") or "").lower()
    return [get(name).catalog for name in ([named] if named in names() else names())]


def _starting(typed: str, words: Iterable[str]) -> list[str]:
    return sorted({word for word in words if word.lower().startswith(typed.lower())})
