"""The columns of a table, and the form in which their values go to disk."""

import decimal
from collections.abc import Sequence
from typing import Any, Self

import attrs
import msgspec

from materializer.localdb.protos import table_pb
from materializer.localdb.values import types, wire
from materializer.localdb.values.types import Row, Type

# MessagePack has no numbers this long, so they are stored as text.
_PARSERS = {"Decimal": int, "DyNumber": decimal.Decimal}


@attrs.frozen
class SerialSequence:
    """The values that a serial column takes."""

    first: int
    increment: int
    least: int
    greatest: int
    cycles: bool

    @classmethod
    def described_by(cls, described: table_pb.SequenceDescription, of: Type) -> Self:
        increment = described.increment or 1
        lowest, highest = types.BOUNDS[of.kind]
        least, greatest = (1, highest) if increment > 0 else (lowest, -1)
        if described.HasField("min_value"):
            least = described.min_value
        if described.HasField("max_value"):
            greatest = min(described.max_value, highest)
        first = least if increment > 0 else greatest
        if described.HasField("set_val"):
            first = described.set_val.next_value + (increment if described.set_val.next_used else 0)
        elif described.HasField("start_value"):
            first = described.start_value
        return cls(first, increment, least, greatest, described.cycle)

    def after(self, last: int | None) -> int | None:
        """The next value, or None if they have run out."""
        value = self.first if last is None else last + self.increment
        if self.least <= value <= self.greatest:
            return value
        if not self.cycles:
            return None
        return self.least if self.increment > 0 else self.greatest


@attrs.frozen
class Column:
    """One column of a table. A serial one has a `sequence`."""

    name: str
    type: Type
    default: Any = None
    sequence: SerialSequence | None = None

    @classmethod
    def described_by(cls, meta: table_pb.ColumnMeta) -> Self:
        default = wire.read_typed(meta.from_literal)[1] if meta.HasField("from_literal") else None
        of = wire.read_type(meta.type)
        sequence = SerialSequence.described_by(meta.from_sequence, of) if meta.HasField("from_sequence") else None
        return cls(meta.name, of, default, sequence)

    @property
    def serial(self) -> bool:
        return self.sequence is not None

    @property
    def must_be_given(self) -> bool:
        return not self.type.nullable and self.default is None and not self.serial


class RowCodec:
    """The encoding of a table's rows, or of its keys, on disk."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._as_text = [(at, _PARSERS[c.type.kind]) for at, c in enumerate(columns) if c.type.kind in _PARSERS]

    def encode(self, row: Row) -> bytes:
        if not self._as_text:
            return msgspec.msgpack.encode(row)
        values = list(row)
        for at, _ in self._as_text:
            values[at] = None if values[at] is None else str(values[at])
        return msgspec.msgpack.encode(values)

    def decode(self, data: bytes) -> Row:
        values = msgspec.msgpack.decode(data)
        for at, parse in self._as_text:
            values[at] = None if values[at] is None else parse(values[at])
        return tuple(values)
