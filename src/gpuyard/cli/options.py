"""Options that several commands share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from gpuyard.cli import text
from gpuyard.files import sandbox_by_default

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from gpuyard.cluster.lifecycle import Cluster

SANDBOX = "gpuyard.sandbox"
JSON = "gpuyard.json"


def _remember_sandbox(context: click.Context, _: click.Parameter, value: bool) -> None:
    if value:
        context.meta[SANDBOX] = True


def _remember_json(context: click.Context, _: click.Parameter, value: bool) -> bool:
    context.meta[JSON] = value
    return value


def _complete_name(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """The clusters that this machine remembers, or else a spec's path."""
    from click.shell_completion import CompletionItem

    from gpuyard.state import store

    names = store.names(sandbox=context.meta.get(SANDBOX, False) or sandbox_by_default())
    found = [CompletionItem(name) for name in names if name.startswith(typed)]
    return found or [CompletionItem(typed, type="file")]


sandbox = click.option(
    "--sandbox",
    is_flag=True,
    expose_value=False,
    callback=_remember_sandbox,
    help="Use a local stand-in for the cloud. Also GPUYARD_SANDBOX=1.",
)
json = click.option("--json", "as_json", is_flag=True, callback=_remember_json, help="Print JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
replace = click.option(
    "--replace",
    multiple=True,
    metavar="NAME",
    help="Allow this pool's machines, or this file system, to be destroyed. May be repeated.",
)
spec = click.argument("spec", type=click.Path(readable=False))
name = click.argument("name", shell_complete=_complete_name)


def sandboxed() -> bool:
    return click.get_current_context().meta.get(SANDBOX, False) or sandbox_by_default()


def in_sandbox() -> bool:
    """Whether this command runs in the sandbox, which it then also says."""
    active = sandboxed()
    if active:
        text.note(
            "Sandbox: a local stand-in for the cloud. Nothing is real, and nothing is billed."
        )
    return active


def cluster(name: str) -> Cluster:
    """The cluster that a name or a spec's path means."""
    from gpuyard.cli.progress import progress_for_stderr
    from gpuyard.cluster.lifecycle import Cluster

    progress = click.get_current_context().with_resource(progress_for_stderr())
    return Cluster(name, sandbox=in_sandbox(), progress=progress)
