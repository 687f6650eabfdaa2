"""How a replica stores a row, and which of a table's columns it takes.

A stored row is a plain tuple: its values, and then their names. It is less than half the size of a dict, cannot be
changed by a reader, and drops out of the garbage collector's sight. The caller's row is made at each read.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from materializer.errors import ConfigError
from materializer.planning.findings import suggestion

Names = tuple[str, ...]
Stored = tuple[Any, ...]

MAX_ROWS = 1_000_000


@attrs.frozen
class RowShape:
    """The names and YQL types of the columns that are held, and those of the key."""

    names: Names
    types: Names
    key_names: Names
    key_types: Names


def as_dict(row: Stored) -> dict[str, Any]:
    return dict(zip(row[-1], row))  # noqa: B905


@attrs.frozen
class RowOptions:
    """The caller's choices about a replica's rows, checked. `columns` is None for all of them."""

    columns: Names | None
    make_row: Callable[[Stored], Any]
    max_rows: int | None

    @classmethod
    def of(cls, columns: Iterable[str] | None, row_type: type | None, max_rows: int | None) -> "RowOptions":
        if max_rows is not None and (type(max_rows) is not int or max_rows < 1):
            raise ConfigError(f"max_rows must be a positive whole number or None, not {max_rows!r}")
        names = None if columns is None else _names(columns)
        if row_type is None:
            return cls(names, as_dict, max_rows)
        if not isinstance(row_type, type) or not (attrs.has(row_type) or dataclasses.is_dataclass(row_type)):
            raise ConfigError(f"row_type must be an attrs class or a dataclass, not {row_type!r}")
        construct = row_type
        signature = inspect.signature(row_type)
        fields = tuple(signature.parameters)
        chosen = fields if names is None else names
        try:
            signature.bind(**dict.fromkeys(chosen))
        except TypeError as error:
            raise ConfigError(f"The columns ({', '.join(chosen)}) do not make a {row_type.__name__}: {error}") from None
        if chosen == fields and all(each.kind is each.POSITIONAL_OR_KEYWORD for each in signature.parameters.values()):
            return cls(chosen, lambda row: construct(*row[:-1]), max_rows)
        return cls(chosen, lambda row: construct(**as_dict(row)), max_rows)

    def choose_columns(self, table: str, available: Sequence[str]) -> Names:
        """The columns to hold. It raises ConfigError if the table lacks one."""
        for name in self.columns or ():
            if name not in available:
                known = suggestion(name, available) or f" Its columns are: {', '.join(available)}."
                raise ConfigError(f"{table} has no column {name}.{known}")
        return tuple(available) if self.columns is None else self.columns


def _names(columns: Iterable[str]) -> Names:
    names = tuple(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"columns must be a list of one or more names, not {columns!r}")
    return tuple(dict.fromkeys(names))
