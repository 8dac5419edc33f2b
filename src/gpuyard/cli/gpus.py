"""The commands that list machines with GPUs, and renew their prices."""

import click

from gpuyard.cli import completion, offer_views, options, text
from gpuyard.discovery import near_misses, offers
from gpuyard.errors import GpuyardError
from gpuyard.spec import values


def _wanted(_: click.Context, __: click.Parameter, word: str | None) -> str | None:
    try:
        return None if word is None else offers.Wanted.read(word).word
    except GpuyardError as error:
        raise click.BadParameter(f"{error.message}, as H100 and H100:8 do") from error


def _gigabytes(_: click.Context, __: click.Parameter, word: str | None) -> int | None:
    try:
        return None if word is None else values.gibibytes(word)
    except values.Invalid as error:
        raise click.BadParameter(f"{error.message}; write it as 80 or 80GB") from error


@click.command()
@click.argument(
    "wanted",
    metavar="[GPU[:COUNT]]",
    required=False,
    callback=_wanted,
    shell_complete=completion.gpus,
)
@click.option("--cloud", metavar="CLOUD", shell_complete=completion.clouds, help="Only this cloud.")
@click.option(
    "--region",
    metavar="REGION",
    shell_complete=completion.regions,
    help="Only this region, with its zones. Default: where each machine costs least.",
)
@click.option("--spot", is_flag=True, help="Spot prices, in place of on-demand ones.")
@click.option("--min-memory", metavar="GB", callback=_gigabytes, help="At least this on each GPU.")
@click.option("--all", "every", is_flag=True, help="Every machine, when no GPU is named.")
@click.option("--each-region", is_flag=True, help="A row for every region, with its zones.")
@click.option("--account", metavar="NAME", help="The account to ask, on a cloud with no catalog.")
@options.json
@options.common
def gpus(
    wanted: str | None,
    cloud: str | None,
    region: str | None,
    spot: bool,
    min_memory: int | None,
    every: bool,
    each_region: bool,
    account: str | None,
    as_json: bool,
) -> None:
    """Find GPUs across clouds, by price per GPU-hour.

    With no GPU named, this shows the cheapest machine for each. A machine's name works too.
    It needs no account, except that --cloud openstack lists your account's own flavors.

    \b
    Example:
      gpuyard gpus H100:8
      gpuyard gpus --min-memory 80 --spot
      gpuyard gpus A100 --cloud gcp --each-region
    """
    found = offers.gpus(
        wanted,
        cloud=cloud,
        region=region,
        spot=spot,
        min_memory=min_memory,
        each_region=each_region,
        account=account,
        sandbox=options.sandboxed(),
    )
    if not found:
        text.note(near_misses.why_none(wanted, cloud, region, spot, min_memory))
    if as_json:
        machines = [offer.to_json() for offer in found]
        market = "spot" if spot else "on-demand"
        text.print_json({"currency": "USD", "market": market, "machines": machines})
    elif found and not found[0].regions:
        text.say(offer_views.flavors(found))
    elif found:
        shown = found if wanted or every or each_region else offers.cheapest_of_each_gpu(found)
        text.say(offer_views.table(shown, spot, with_zones=bool(region) or each_region))
        if len(shown) < len(found):
            text.say(f"Only each GPU's cheapest machine is shown. --all lists all {len(found)}.")
        if wanted and (others := near_misses.variants(wanted)):
            text.say(f"See also: {', '.join(others)}.")


@click.group()
def catalog() -> None:
    """The prices behind `gpus` and `cost`.

    \b
    Example:
      gpuyard catalog refresh
    """


@catalog.command()
@click.argument("names", metavar="[CLOUD]...", nargs=-1, shell_complete=completion.clouds)
@click.option(
    "--from",
    "source",
    metavar="URL|FOLDER",
    help="A copy of the feed, which holds CLOUD/vms.csv. Default: SkyPilot's public catalog.",
)
@options.json
@options.common
def refresh(names: tuple[str, ...], source: str | None, as_json: bool) -> None:
    """Fetch current on-demand and spot prices for all regions.

    It needs no account. If a download fails, the prices stay as they were.

    \b
    Example:
      gpuyard catalog refresh
      gpuyard catalog refresh aws --from https://mirror.example.com/catalogs/v8
    """
    from gpuyard.discovery.refresh import refresh_catalog

    done = refresh_catalog(*names, source=source, sandbox=options.in_sandbox())
    if as_json:
        return text.print_json({"ok": True, "clouds": [one.to_json() for one in done]})
    for one in done:
        prices = f"{one.on_demand:,} on-demand and {one.spot:,} spot prices of GPU machines"
        text.say(f"{one.cloud}: {prices}, in {text.plural(one.regions, 'region')}")
    return text.say(
        f"Saved in {done[0].path.parent}. Delete that to go back to the bundled prices."
    )
