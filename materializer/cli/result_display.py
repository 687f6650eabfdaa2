"""How a query's results are shown: as tables, or as JSON. A row is decoded only as it is printed."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from materializer.cli.formatting import json_text
from materializer.database import Rows, plain_rows
from materializer.errors import printable

_WIDEST_COLUMN = 120
"""A longer value pushes the rest of its own row to the right, and does not pad every other row."""


def table_lines(result: Rows) -> Iterator[str]:
    """A line of column names, and a line for each row."""

    def cells() -> Iterator[list[str]]:
        yield [printable(column.name) for column in result.columns]
        yield from (list(map(_cell, row)) for row in plain_rows(result))

    widths = [0] * len(result.columns)
    for row in cells():
        lengths = map(cell_len, row)
        widths = [new if old < new <= _WIDEST_COLUMN else old for old, new in zip(widths, lengths, strict=True)]
    for row in cells():
        padded = [text + " " * (width - cell_len(text)) for text, width in zip(row[:-1], widths, strict=False)]
        yield "  ".join([*padded, *row[-1:]])


def _cell(value: Any) -> str:
    if value is None:
        return "NULL"
    return printable(value) if isinstance(value, str) else json_text(value)


def json_lines(results: Sequence[Rows]) -> Iterator[str]:
    """One JSON array, with the columns and the rows of each result."""
    yield "["
    for number, result in enumerate(results, 1):
        names = [column.name for column in result.columns]
        yield f'  {{"columns": {json_text({column.name: str(column.type) for column in result.columns})}, "rows": ['
        for count, row in enumerate(plain_rows(result), 1):
            yield f"    {json_text(dict(zip(names, row, strict=True)))}{',' if count < len(result) else ''}"
        yield "  ]}," if number < len(results) else "  ]}"
    yield "]"
