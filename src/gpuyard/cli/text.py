"""Printing. Results go to stdout and all else to stderr, with control characters spelled out.

On a terminal, lines and tables are fitted to its width, so that it breaks no word.
"""

from __future__ import annotations

import json
import os
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

import click

from gpuyard.diagnostics import Diagnostic, printable

if TYPE_CHECKING:
    from gpuyard.json_output import Document

GAP = "  "
NARROWEST_COLUMN = 28
# `printable` has spelled out all control characters, so these two are free to steer a wrap.
_NO_BREAK, _MAY_BREAK = "\0", "\1"


def width(err: bool = False) -> int | None:
    """Of the terminal. None for a pipe or a file, where a line may be of any length."""
    stream = sys.stderr if err else sys.stdout
    if not (stream and stream.isatty()):
        return None
    # While rich draws, the stream is its proxy, so ask by number.
    return os.get_terminal_size(2 if err else 1).columns or None


def say(message: str = "", err: bool = False, colour: str | None = None, wrap: bool = True) -> None:
    """Without `wrap`, for what people copy: a break that we add would be copied too."""
    room = width(err) if wrap else None
    lines = [
        part for line in message.split("\n") for part in _wrapped(printable(line), room, hang=2)
    ]
    # While live lines are drawn, `sys.stderr` is rich's proxy, which click's `err` would bypass.
    click.secho("\n".join(lines), sys.stderr if err else None, fg=colour)


def _wrapped(line: str, room: int | None, hang: int = 0) -> list[str]:
    """A `command` stays whole if it can. A path that is too long breaks after a slash."""
    if not room or len(line) <= room:
        return [line]
    indent = " " * (len(line) - len(line.lstrip()) + hang)
    longest = room - len(indent)

    def path(word: re.Match[str]) -> str:
        return word[0].replace("/", f"/{_MAY_BREAK} ") if len(word[0]) > longest else word[0]

    def command(words: re.Match[str]) -> str:
        return words[0].replace(" ", _NO_BREAK) if len(words[0]) <= longest else words[0]

    marked = re.sub(r"\S*`[^`]*`\S*", command, re.sub(r"\S+", path, line))
    lines = textwrap.wrap(
        marked, room, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return [re.sub(f"{_MAY_BREAK} ?", "", one).replace(_NO_BREAK, " ") for one in lines]


def note(message: str) -> None:
    say(message, err=True)


def error(message: str) -> None:
    say(f"error: {message}", err=True, colour="red")


def diagnostics(found: Iterable[Diagnostic], err: bool = True) -> None:
    for diagnostic in found:
        headline, *rest = diagnostic.lines(width(err))
        say(headline, err, "red" if diagnostic.severity == "error" else "yellow")
        for line in rest:
            say(line, err)


def print_json(document: Document) -> None:
    click.echo(json.dumps(document, indent=2))


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    right: Collection[int] = (),
    keys: int = 1,
) -> str:
    """Columns whose index is in `right` are aligned to the right. The first `keys` name a row."""
    cells = [
        list(header),
        *(["-" if cell is None else printable(str(cell)) for cell in row] for row in rows),
    ]
    widths = dict(enumerate(max(map(len, column)) for column in zip(*cells, strict=True)))
    floors = {
        index: max(
            NARROWEST_COLUMN, *(len(p) + 2 for cell in column for p in re.split("[ /]", cell))
        )
        for index, column in enumerate(zip(*cells, strict=True))
    }
    parts = _fitted(widths, floors, room, keys) if (room := width()) else [widths]
    return "\n\n".join(
        "\n".join(line for row in cells for line in _lines(row, part, right)) for part in parts
    )


def _fitted(
    widths: dict[int, int], floors: dict[int, int], room: int, keys: int
) -> list[dict[int, int]]:
    """The table in one part if wrapping a column is enough; else in several, each with the keys."""
    if _excess(narrowed := _narrowed(widths, floors, room), room) <= 0:
        return [narrowed]
    first = {index: widths[index] for index in range(keys)}
    parts = [dict(first)]
    for index in range(keys, len(widths)):
        if len(parts[-1]) > keys and _excess(parts[-1] | {index: widths[index]}, room) > 0:
            parts.append(dict(first))
        parts[-1][index] = widths[index]
    return [_narrowed(part, floors, room) for part in parts]


def _excess(widths: dict[int, int], room: int) -> int:
    return sum(widths.values()) + len(GAP) * (len(widths) - 1) - room


def _narrowed(widths: dict[int, int], floors: dict[int, int], room: int) -> dict[int, int]:
    """The widest column gives way, down to its floor, which holds its longest word."""
    widest = max(widths, key=widths.__getitem__)
    wanted = max(widths[widest] - _excess(widths, room), floors[widest])
    return widths | {widest: min(widths[widest], wanted)}


def _lines(row: list[str], widths: dict[int, int], right: Collection[int]) -> Iterator[str]:
    columns = [_wrapped(row[index], size) for index, size in widths.items()]
    for cells in zip_longest(*columns, fillvalue=""):
        yield GAP.join(
            cell.rjust(size) if index in right else cell.ljust(size)
            for cell, (index, size) in zip(cells, widths.items(), strict=True)
        ).rstrip()


def money(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}-{high}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
