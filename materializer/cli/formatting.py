"""The forms in which commands print: tables, JSON and durations."""

import json
import math
from collections.abc import Iterable
from typing import Any

import attrs
import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from materializer.errors import printable, printable_lines


def echo(message: object, *, err: bool = False) -> None:
    """Prints a message that may hold text from the database."""
    click.echo(printable_lines(message), err=err)


def plain_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """A table with no borders. Cells are `Text`, so that users' names are never read as markup."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    return table


def wide_console() -> Console:
    """A console that does not fold what goes to a file or a pipe."""
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=200)


def print_json(value: Any) -> None:
    """Prints a value as JSON. Values that JSON lacks are given as text; bytes in hex."""
    click.echo(json_text(_for_json(value), indent=2))


def json_text(value: Any, indent: int | None = None) -> str:
    """JSON in which all that prints is left readable, and all that might drive a terminal is escaped."""
    text = json.dumps(value, indent=indent, default=str, ensure_ascii=False)
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def _for_json(value: Any) -> Any:
    if attrs.has(type(value)):
        verdict = {"ok": value.ok} if hasattr(value, "ok") else {}
        names = [field.name for field in attrs.fields(type(value)) if not field.name.startswith("_")]
        return verdict | {name: _for_json(getattr(value, name)) for name in names}
    match value:
        case dict():
            return {name: _for_json(each) for name, each in value.items()}
        case list() | tuple():
            return [_for_json(each) for each in value]
        case bytes():
            return f"0x{value.hex()}"
        case float() if not math.isfinite(value):
            return str(value)
    return value


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"
