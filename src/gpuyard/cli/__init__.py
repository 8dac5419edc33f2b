"""The `gpuyard` command: arguments and printing only."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from gpuyard import __version__
from gpuyard.cli import options, text
from gpuyard.diagnostics import SpecError
from gpuyard.errors import GpuyardError

if TYPE_CHECKING:
    from gpuyard.json_output import FailureJson

# In the order of `--help`. A module is imported only when one of its commands is wanted.
COMMANDS = {
    "gpus": "gpus:gpus",
    "fit": "fit:fit",
    "init": "starting:init",
    "check": "offline:check",
    "cost": "offline:cost",
    "graph": "graph:graph",
    "export": "offline:export",
    "plan": "lifecycle:plan",
    "up": "lifecycle:up",
    "list": "lifecycle:list_clusters",
    "status": "lifecycle:status",
    "scale": "lifecycle:scale",
    "down": "lifecycle:down",
    "unlock": "unlock:unlock",
    "leftovers": "leftovers:leftovers",
    "ssh": "nodes:ssh",
    "ssh-config": "nodes:ssh_config",
    "sync": "nodes:sync",
    "run": "jobs:run",
    "jobs": "jobs:jobs",
    "logs": "jobs:logs",
    "cancel": "jobs:cancel",
    "doctor": "nodes:doctor",
    "replace": "nodes:replace",
    "endpoint": "endpoint:endpoint",
    "attach": "attach:attach",
    "detach": "attach:detach",
    "sandbox": "tools:sandbox",
    "toolchain": "tools:toolchain",
    "catalog": "gpus:catalog",
    "schema": "starting:schema",
    "completion": "completion:completion",
}
# By the command that each part of `--help` starts with.
HEADINGS = {
    "gpus": "Choose, with no account",
    "plan": "Build",
    "ssh": "Use",
    "sandbox": "Tools",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[name].partition(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        parts: dict[str, list[tuple[str, str]]] = {}
        heading, width = "Commands", max(map(len, COMMANDS))
        for name in COMMANDS:
            heading, command = HEADINGS.get(name, heading), self.get_command(ctx, name)
            assert command
            parts.setdefault(heading, []).append(
                (name.ljust(width), command.get_short_help_str(200))
            )
        for heading, rows in parts.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SpecError as error:
            text.diagnostics(error.diagnostics)
            found = [one.to_json() for one in error.diagnostics]
            failure: FailureJson = {"ok": False, "diagnostics": found}
        except BrokenPipeError:
            raise
        except (GpuyardError, OSError) as error:
            text.error(str(error))
            failure = {"ok": False, "error": str(error)}
        if ctx.meta.get(options.JSON):
            text.print_json(failure)
        raise SystemExit(1)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
@options.common
def main() -> None:
    """GPU clusters in your own cloud account, from one short spec.

    \b
    Example:
      gpuyard gpus H100:8
      gpuyard init --gpus H100:8 --nodes 2
      gpuyard cost cluster.yaml
      gpuyard up cluster.yaml --sandbox
    """
