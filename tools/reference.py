"""Rewrites the parts of the manual that come from the code: `python tools/reference.py`."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path

import click

import gpuyard
from gpuyard import cli, clouds, sandbox
from gpuyard.diagnostics import CODES
from gpuyard.provider.capabilities import Feature
from gpuyard.spec.faults import section_in
from gpuyard.spec.models import Section, Spec

DOCS = Path(__file__).parents[1] / "docs"
REGION = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows))
    first, *rest = (f"| {line} |\n" for line in lines)
    return first + "|---" * len(header) + "|\n" + "".join(rest)


def key_rows(section: type[Section], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for name, field in section.model_fields.items():
        default = field.default
        shown = f"`{str(default).lower()}`" if isinstance(default, str | int) else ""
        yield (
            f"`{prefix}{name}`",
            "required" if field.is_required() else shown,
            field.description or "",
        )
        inner, by_name = section_in(field.annotation)
        if inner and not by_name:
            yield from key_rows(inner, f"{prefix}{name}.")


def keys() -> str:
    parts = {"The cluster": Spec}
    for name, field in Spec.model_fields.items():
        inner, by_name = section_in(field.annotation)
        if inner and by_name:
            parts[f"Under `{name}.NAME`"] = inner
    return "\n".join(
        f"### {title}\n\n{table(('Key', 'Default', 'Meaning'), key_rows(section))}"
        for title, section in parts.items()
    )


def codes() -> str:
    # A code exists once its module is imported. The emulators define none, and patch moto.
    for module in pkgutil.iter_modules(gpuyard.__path__, "gpuyard."):
        if module.name not in ("gpuyard.sandbox", "gpuyard.__main__"):
            package = import_module(module.name)
            for inner in pkgutil.walk_packages(getattr(package, "__path__", []), f"{module.name}."):
                if ".onnode" not in inner.name:
                    import_module(inner.name)
    return table(
        ("Code", "Meaning"), ((f"`{name}`", CODES[name].meaning) for name in sorted(CODES))
    )


def support() -> str:
    every = [clouds.get(name) for name in clouds.names()]
    rows = [
        [name, *("yes" if name in cloud.supports else "no" for cloud in every)] for name in Feature
    ]
    rows.append(["`--sandbox`", *("yes" if c.name in sandbox.names() else "no" for c in every)])
    rows.append(["provider", *(f"{c.provider.name} {c.provider.version}" for c in every)])
    return table(["", *(cloud.title for cloud in every)], rows)


def commands(group: click.Group = cli.main, path: str = "") -> Iterator[tuple[str, str, str]]:
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path}{name} ")
        elif command:
            # click keeps the help flags of a command's first context, so give it the real ones.
            context = click.Context(command, **cli.main.context_settings)
            usage = " ".join([f"{path}{name}", *command.collect_usage_pieces(context)[1:]])
            flags = [
                max(one.opts, key=len) for one in command.params if isinstance(one, click.Option)
            ]
            shown = ", ".join(f"`{flag}`" for flag in flags if flag not in ("--sandbox", "--debug"))
            yield f"`{usage}`", command.get_short_help_str(200), shown


PARTS: dict[str, Callable[[], str]] = {
    "keys": keys,
    "codes": codes,
    "support": support,
    "commands": lambda: table(("Command", "Does", "Options"), commands()),
}


def rewritten(text: str) -> str:
    return REGION.sub(lambda found: found[1] + PARTS[found[2]]() + found[3], text)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(rewritten(page.read_text()))
