"""Result sets that stay protobuf until someone asks for their values."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from materializer.database.decimals import canonical_dynumber
from materializer.database.sdk import ydb_value_pb2
from materializer.database.wire_types import FIELDS, WIDE, type_from_wire
from materializer.errors import DatabaseError
from materializer.planning.schema import Column, Key, Type

_NULL = "null_flag_value"


class Rows:
    """One result set, with its columns and rows serialized. A row is a struct value, so it can be sent back as is."""

    __slots__ = ("encoded", "header")

    def __init__(self, header: tuple[bytes, ...], encoded: list[bytes]) -> None:
        self.header = header
        self.encoded = encoded

    def extend(self, part: Any) -> int:
        """Adds the rows of a result set of `raw_messages`, and returns their size."""
        self.header = self.header or tuple(part.columns[:])
        rows = part.rows[:]
        self.encoded += rows
        return sum(map(len, rows))

    @classmethod
    def concat(cls, parts: Iterable["Rows"]) -> "Rows":
        """The rows of all the parts, with the names of the first. A column is optional if it is so in any."""
        parts = [part for part in parts if part.header]
        if len(parts) <= 1:
            return parts[0] if parts else cls((), [])
        header = list(parts[0].header)
        columns = list(parts[0].columns)
        for part in parts[1:]:
            part.check_fit(columns)
            for position, column in enumerate(part.columns):
                if column.type.optional and not columns[position].type.optional:
                    header[position] = _made_optional(header[position])
                    columns[position] = Column(columns[position].name, columns[position].type.nullable())
        return cls(tuple(header), [row for part in parts for row in part.encoded])

    def __len__(self) -> int:
        return len(self.encoded)

    def __repr__(self) -> str:
        return f"<{len(self)} rows of {', '.join(f'{column.name} {column.type}' for column in self.columns)}>"

    @property
    def columns(self) -> tuple[Column, ...]:
        return _columns(self.header)

    def check_fit(self, columns: Sequence[Column]) -> None:
        """Raise unless the base types are these, by position. The server would misread a value of another."""
        if len(columns) != len(self.columns):
            raise DatabaseError(f"Rows have {len(self.columns)} columns where {len(columns)} are due", "SCHEME_ERROR")
        for found, due in zip(self.columns, columns, strict=True):
            if found.type.name != due.type.name:
                raise DatabaseError(f"Column `{due.name}` is {found.type} where {due.type} is due", "SCHEME_ERROR")

    def has_null(self, position: int) -> bool:
        return any(cell.HasField(_NULL) for cell in self._cells()[position :: len(self.header)])

    def tuples(self, positions: Iterable[int] | None = None) -> list[Key]:
        """Decode the columns at these positions, or all."""
        if not self.encoded:
            return []
        columns = self.columns
        cells = self._cells()
        decoded = [
            _decode(columns[position].type, cells[position :: len(columns)])
            for position in (range(len(columns)) if positions is None else positions)
        ]
        return list(zip(*decoded, strict=True)) if decoded else [()] * len(self)

    def _cells(self) -> Any:
        """The cells, row after row: serialized messages, put end to end, parse as one with all their items."""
        cells = ydb_value_pb2.Value.FromString(b"".join(self.encoded)).items
        if len(cells) != len(self) * len(self.header):
            raise DatabaseError("YDB sent rows that do not match their columns", "INTERNAL_ERROR")
        return cells

    def take(self, indices: Iterable[int]) -> "Rows":
        return Rows(self.header, list(map(self.encoded.__getitem__, indices)))

    def byte_size(self) -> int:
        return sum(map(len, self.encoded))

    def slices(self, max_rows: int, max_bytes: int) -> Iterator["Rows"]:
        """Consecutive pieces within both limits. A row over `max_bytes` makes a piece of its own."""
        start = 0
        while rows := self.encoded[start : start + max(max_rows, 1)]:
            if sum(map(len, rows)) > max_bytes:
                rows = rows[: bisect.bisect_right(list(itertools.accumulate(map(len, rows))), max_bytes) or 1]
            yield Rows(self.header, rows)
            start += len(rows)


class ResultTooLarge(DatabaseError):
    """The error of a bounded query that gave too much. `rows` are the first of the result set being read."""

    def __init__(self, rows: Rows, limit: int) -> None:
        super().__init__(f"TOO_LARGE: the result has more than {limit >> 20} MiB of rows", "TOO_LARGE")
        self.rows = rows


@functools.lru_cache(maxsize=1024)
def _columns(header: tuple[bytes, ...]) -> tuple[Column, ...]:
    columns = map(ydb_value_pb2.Column.FromString, header)
    return tuple(Column(column.name, type_from_wire(column.type)) for column in columns)


def _made_optional(serialized_column: bytes) -> bytes:
    column = ydb_value_pb2.Column.FromString(serialized_column)
    optional = ydb_value_pb2.Column(name=column.name)
    optional.type.optional_type.item.CopyFrom(column.type)
    return optional.SerializeToString()


def _decode(type: Type, cells: list[Any]) -> list[Any]:
    family = type.family
    field = FIELDS.get(family, _NULL)
    if field == _NULL:
        return [_decode_untyped(cell) for cell in cells]
    values: list[Any] = _decode_wide(family, cells) if field == WIDE else list(map(attrgetter(field), cells))
    # A NULL reads as its field's zero, so only zeros need a second look.
    if type.optional and not all(values):
        values = [value or (None if cell.HasField(_NULL) else value) for value, cell in zip(values, cells, strict=True)]
    if family == "DyNumber":
        return [value and canonical_dynumber(value) for value in values]
    return values


def _decode_wide(family: str, cells: list[Any]) -> list[int]:
    """Values of 128 bits. A Decimal is signed, and a Uuid is not."""
    values = [cell.high_128 << 64 | cell.low_128 for cell in cells]
    if family == "Decimal":
        return [value - (1 << 128) if value >> 127 else value for value in values]
    return values


def _decode_untyped(cell: Any) -> Any:
    """The value of a type that no key has. Containers become tuples."""
    field = cell.WhichOneof("value")
    if field is None:
        pairs = ((_decode_untyped(pair.key), _decode_untyped(pair.payload)) for pair in cell.pairs)
        return (*map(_decode_untyped, cell.items), *pairs)
    if field == "nested_value":
        return _decode_untyped(cell.nested_value)
    if field == WIDE:
        return cell.high_128 << 64 | cell.low_128
    return None if field == _NULL else getattr(cell, field)
