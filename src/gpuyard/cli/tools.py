"""Commands that look after the sandbox and the toolchain."""

import os
import shlex

import click

from gpuyard import clouds, environment
from gpuyard import sandbox as emulators
from gpuyard.cli import options, text
from gpuyard.sandbox import process
from gpuyard.state import store
from gpuyard.tofu.toolchain import install as install_toolchain


@click.group()
def sandbox() -> None:
    """Local emulators of the clouds.

    \b
    Example:
      eval "$(gpuyard sandbox env)"
    """


@sandbox.command()
@click.option("--cloud", default="aws", show_default=True, help="The cloud to emulate.")
@options.common
def env(cloud: str) -> None:
    """Start an emulator, and print the shell lines that point any SDK at it.

    \b
    Example:
      eval "$(gpuyard sandbox env)" && aws ec2 describe-instances
    """
    running = process.ensure(clouds.get(cloud.lower()).name)
    variables = {**running.emulator.variables(running.url), "GPUYARD_SANDBOX": "1"}
    variables[process.SERVERS_VARIABLE] = str(process.servers())
    for name in sorted(os.environ):
        if name.startswith(running.emulator.overriding) and name not in variables:
            click.echo(f"unset {shlex.quote(name)}")
    for name, value in variables.items():
        click.echo(f"export {name}={shlex.quote(value)}")


@sandbox.command()
@options.common
def stop() -> None:
    """Stop the emulators, and forget the clusters that were in them.

    \b
    Example:
      gpuyard sandbox stop
    """
    stopped = [cloud for cloud in emulators.names() if process.stop(cloud)]
    sandboxed = environment.choose(sandbox=True)
    for name in store.names(sandboxed):
        store.Store(name, sandboxed).forget_here()
    text.say(
        f"Stopped the sandbox of {', '.join(stopped)}." if stopped else "No sandbox was running."
    )


@click.group()
def toolchain() -> None:
    """OpenTofu and its providers.

    \b
    Example:
      gpuyard toolchain install aws
    """


@toolchain.command()
@click.argument("names", metavar="CLOUD...", nargs=-1, required=True)
@options.json
@options.common
def install(names: tuple[str, ...], as_json: bool) -> None:
    """Fetch OpenTofu and a cloud's provider now, rather than on first need.

    \b
    Example:
      gpuyard toolchain install aws
    """
    providers = [clouds.get(name.lower()).provider for name in names]
    tools = [install_toolchain(provider) for provider in providers][-1]
    if as_json:
        return text.print_json({"tofu": str(tools.tofu), "env": tools.env})
    for provider in providers:
        text.say(f"provider {provider.source} {provider.version}")
    settings = "".join(f"{name}={shlex.quote(value)} " for name, value in tools.env.items())
    return text.say(
        f"To run OpenTofu yourself: {settings}{shlex.quote(str(tools.tofu))}", wrap=False
    )
