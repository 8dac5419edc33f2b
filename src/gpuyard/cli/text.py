"""Printing. Results go to stdout and all else to stderr, with control characters spelled out.

On a terminal, lines and tables are fitted to its width, so that it breaks no word.
"""

from __future__ import annotations

import json
import os
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from gpuyard.diagnostics import Diagnostic, printable

if TYPE_CHECKING:
    from gpuyard.json_output import Document

GAP = "  "
NARROWEST_PROSE = 28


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
    lines = [part for line in message.split("\n") for part in _wrapped(printable(line), room)]
    click.secho("\n".join(lines), err=err, fg=colour)


def _wrapped(line: str, room: int | None) -> list[str]:
    if not room or len(line) <= room:
        return [line]
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.wrap(
        line, room, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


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
    header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[int] = ()
) -> str:
    """Columns whose index is in `right` are aligned to the right."""
    cells = [list(header), *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    room = width()
    groups = _fitted(cells, widths, room) if room else [list(range(len(header)))]
    return "\n\n".join(
        "\n".join(line for row in cells for line in _lines(row, columns, widths, right))
        for columns in groups
    )


def _fitted(cells: list[list[str]], widths: list[int], room: int) -> list[list[int]]:
    """The columns of each part of the table. It narrows `widths` where a column can wrap."""
    excess = sum(widths) + len(GAP) * (len(widths) - 1) - room
    widest = widths.index(max(widths))
    longest_word = max(len(word) for row in cells for word in row[widest].split(" "))
    if excess > 0 and widths[widest] - excess >= max(NARROWEST_PROSE, longest_word):
        widths[widest] -= excess
    # What still does not fit goes into a second table, beside the first column again.
    groups = [[0]]
    for index in range(1, len(widths)):
        used = sum(widths[column] + len(GAP) for column in groups[-1])
        if len(groups[-1]) > 1 and used + widths[index] > room:
            groups.append([0])
        groups[-1].append(index)
    return groups


def _lines(
    row: list[str], columns: list[int], widths: list[int], right: Collection[int]
) -> Iterator[str]:
    pieces = {
        index: [row[index]]
        if len(row[index]) <= widths[index]
        else textwrap.wrap(row[index], widths[index], break_on_hyphens=False)
        for index in columns
    }
    for number in range(max(map(len, pieces.values()))):
        line = {index: "".join(lines[number : number + 1]) for index, lines in pieces.items()}
        yield GAP.join(
            cell.rjust(widths[index]) if index in right else cell.ljust(widths[index])
            for index, cell in line.items()
        ).rstrip()


def money(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}-{high}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
