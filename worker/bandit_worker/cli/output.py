"""Results on standard output and progress on standard error. Users' text stays text."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

_UNWRAPPED_WIDTH = 10_000


def printable(text: str) -> str:
    """Spells out control characters, so that an id cannot drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def figure(number: float) -> str:
    """Three digits of an amount in the team's own unit, whatever its size."""
    if abs(number) >= 1000:
        return f"{number:,.0f}"
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def print_json(value: object) -> None:
    """Prints dicts, lists and dataclasses. NaN and infinity become null."""
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def print_result(as_json: bool, value: object, *lines: str) -> None:
    if as_json:
        print_json(value)
    else:
        print(*map(printable, lines), sep="\n")


def print_notes(notes: list[str]) -> None:
    for note in notes:
        typer.echo(f"note: {note}", err=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> Table:
    """The first `text_columns` align left, and the figures after them right."""
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, header in enumerate(headers):
        justify_left = number < text_columns
        drawn.add_column(
            Text(printable(header)), justify="left" if justify_left else "right", overflow="fold"
        )
    for row in rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    return drawn


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
) -> None:
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH)
    console.print(table(headers, rows, text_columns))


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yields a function that advances the bar. It is drawn only on a terminal."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=total)
        yield lambda steps: bar.advance(task, steps)
