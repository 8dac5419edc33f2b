"""The command that frees a shared cluster whose lock was left behind."""

import click

from gpuyard.cli import options, text


@click.command()
@options.name
@options.yes
@options.json
@options.common
def unlock(name: str, yes: bool, as_json: bool) -> None:
    """Remove the lock that a killed command left on a shared cluster.

    First make sure that its holder has stopped: two commands at once can lose track of machines.

    \b
    Example:
      gpuyard unlock cluster.yaml
    """

    def confirm(holder: str) -> bool:
        text.note(f"The lock is held: {holder}")
        return options.agreed(yes, "Has that stopped for good?")

    cluster = options.cluster(name)
    holder = cluster.unlock(confirm=confirm)
    if as_json:
        return text.print_json({"name": cluster.name, "was_held_by": holder})
    return text.say(f"{cluster.name} is unlocked." if holder else f"{cluster.name} is not locked.")
