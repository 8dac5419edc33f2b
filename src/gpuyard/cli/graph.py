"""The command that draws a spec."""

from pathlib import Path

import click

from gpuyard import compiler, files
from gpuyard.cli import options, text
from gpuyard.discovery import picture
from gpuyard.errors import GpuyardError


@click.command()
@options.spec
@click.option(
    "--format",
    type=click.Choice(list(picture.FORMATS), case_sensitive=False),
    help="Default: mermaid if --out ends in .mmd, else html.",
)
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Default: NAME.html for a page, and standard output (-) for Mermaid.",
)
@click.option("--open", "show", is_flag=True, help="Open the page in your browser.")
@options.common
def graph(spec: str, format: str | None, out: str | None, show: bool) -> None:
    """Draw a spec's topology, with its bill and warnings.

    The page is one file that loads nothing else. Only an earlier picture is ever replaced.

    \b
    Example:
      gpuyard graph cluster.yaml --open
      gpuyard graph cluster.yaml --format mermaid
    """
    format = format or ("mermaid" if (out or "").endswith((".mmd", ".mermaid")) else "html")
    if show and (format != "html" or out == "-"):
        raise click.UsageError("--open needs a page that is written to a file.")
    compiled = compiler.check(spec, fetch=options.online()).require()
    text.diagnostics([*compiled.warnings, *compiled.first_candidate()])
    drawn = picture.FORMATS[format](compiled)
    out = out or (f"{compiled.blueprint.spec.name}.html" if format == "html" else "-")
    if out in ("-", "/dev/stdout"):
        return click.echo(drawn, nl=False)
    _write(Path(out), drawn)
    if show:
        click.launch(Path(out).absolute().as_uri())
    return text.say(out)


def _write(path: Path, drawn: str) -> None:
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        message = f"{path} exists, and is not a picture of gpuyard's"
        raise GpuyardError(message, "name another file with --out")
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_text(path, drawn, 0o644)


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(200)
    return not start or picture.MARK.encode() in start
