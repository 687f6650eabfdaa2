"""A replica's updates as server-sent events, and back. Browsers read this format too: never change it."""

import base64
import datetime
import json
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import attrs
import msgspec

from materializer.database import Key
from materializer.replica.shapes import Names, RowShape, Stored
from materializer.replica.updates import Clock, Delta
from materializer.replica.values import NAN

_MICROSECOND = datetime.timedelta(microseconds=1)
_UNFINISHED = "partial"
"""The id of an update's earlier parts. A reader that is cut off among them must start afresh."""


class RowEntry(msgspec.Struct, gc=False):
    """A changed row and its key, as JSON values."""

    key: list[Any]
    row: dict[str, Any]


class UpdatePart(msgspec.Struct):
    """The data of an `update` event. `key` and `columns` map names to YQL types; `more` says that parts follow."""

    previous_clock: str | None
    clock: str
    more: bool
    key: dict[str, str]
    columns: dict[str, str]
    changed: list[RowEntry]
    removed: list[list[Any]]


class Heartbeat(msgspec.Struct):
    """The data of a `heartbeat` event. `clock` and `lag` are None while the server catches up.

    `filled` is None if the server does not know. The first release leaves it out.
    """

    clock: str | None
    solid: bool
    lag: float | None
    elapsed: float
    filled: bool | None = None


def clock_text(clock: Clock) -> str:
    return f"{clock.line}:{clock.tick}"


def parse_clock(text: str) -> Clock | None:
    line, _, tick = text.partition(":")
    return Clock(int(tick), line) if tick.isascii() and tick.isdigit() and len(tick) < 20 else None


def _event(name: str, data: object, identifier: str | None = None) -> bytes:
    # In ASCII, so that no reader can take a character of a value for the end of a line.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    id_line = f"id: {identifier}\n" if identifier else ""
    return f"event: {name}\n{id_line}data: {text}\n\n".encode()


def heartbeat(clock: Clock | None, solid: bool, lag: float | None, elapsed: float, filled: bool | None = None) -> bytes:
    """A heartbeat event. `elapsed`, the time since the stream began, shows a reader how long it was on its way."""
    beat = Heartbeat(clock_text(clock) if clock else None, solid, lag and round(lag, 3), round(elapsed, 3), filled)
    return _event("heartbeat", msgspec.structs.asdict(beat))


def update_events(delta: Delta, shape: RowShape, rows_per_event: int) -> Iterator[bytes]:
    """The events of one update: one for each part of it."""
    keys = list(delta.changed)
    removed = list(delta.removed)
    clock = clock_text(delta.clock)
    count = max(len(keys), len(removed), 1)
    for start in range(0, count, rows_per_event):
        more = start + rows_per_event < count
        data = {
            "previous_clock": delta.previous_clock and clock_text(delta.previous_clock),
            "clock": clock,
            "more": more,
            "key": dict(zip(shape.key_names, shape.key_types, strict=True)),
            "columns": dict(zip(shape.names, shape.types, strict=True)),
            "changed": [
                {
                    "key": list(map(_to_json, key)),
                    "row": dict(zip(shape.names, map(_to_json, delta.changed[key][:-1]), strict=True)),
                }
                for key in keys[start : start + rows_per_event]
            ],
            "removed": [list(map(_to_json, key)) for key in removed[start : start + rows_per_event]],
        }
        yield _event("update", data, _UNFINISHED if more else clock)


def _to_json(value: Any) -> Any:
    """A value as JSON holds it. What JSON lacks, or JavaScript would round, goes as text."""
    match value:
        case None | str():
            return value
        case int():
            return value if abs(value) < 1 << 53 else str(value)
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case bytes():
            return base64.b64encode(value).decode()
        case datetime.date():
            return value.isoformat()
        case datetime.timedelta():
            return _to_json(value // _MICROSECOND)
        case Decimal():
            return format(value, "f")
    return str(value)


def _decimal(text: str) -> Decimal:
    return NAN if text == "NaN" else Decimal(text)


_BY_FAMILIES: dict[str, Callable[[Any], Any]] = {
    "Int64 Uint64": int,
    "Float Double": float,
    "String Yson": base64.b64decode,
    "Date Date32": datetime.date.fromisoformat,
    "Datetime Datetime64 Timestamp Timestamp64": datetime.datetime.fromisoformat,
    "Interval Interval64": lambda count: int(count) * _MICROSECOND,
    "Decimal DyNumber": _decimal,
    "Uuid": uuid.UUID,
}
_READERS = {name: read for names, read in _BY_FAMILIES.items() for name in names.split()}


@attrs.frozen
class _TupleDecoder:
    """A function from the JSON values of a row or a key to its Python values."""

    readers: tuple[Callable[[Any], Any] | None, ...]

    @classmethod
    def of(cls, types: Names) -> "_TupleDecoder":
        return cls(tuple(_READERS.get(name.partition("(")[0]) for name in types))

    def __call__(self, values: Sequence[Any]) -> tuple[Any, ...]:
        pairs = zip(self.readers, values, strict=True)
        return tuple([read(value) if read and value is not None else value for read, value in pairs])


def stored_rows(part: UpdatePart, shape: RowShape) -> tuple[dict[Key, Stored], list[Key]]:
    """The changed rows, cut to the columns of `shape`, and the removed keys."""
    names = shape.names
    row = _TupleDecoder.of(shape.types)
    key = _TupleDecoder.of(shape.key_types)
    changed = {key(each.key): (*row([each.row[name] for name in names]), names) for each in part.changed}
    return changed, list(map(key, part.removed))
