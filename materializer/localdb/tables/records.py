"""Change records in a feed's JSON."""

import base64
import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from materializer.localdb.clock import VirtualTimestamp
from materializer.localdb.protos import table_pb
from materializer.localdb.tables.changes import Action, Batch, Change
from materializer.localdb.tables.columns import Column
from materializer.localdb.values import documents, temporal, text_forms, types
from materializer.localdb.values.keys import picker
from materializer.localdb.values.types import Row

_Mode = table_pb.ChangefeedMode
_WITH_NEW_IMAGE = (_Mode.MODE_NEW_IMAGE, _Mode.MODE_NEW_AND_OLD_IMAGES)
_WITH_OLD_IMAGE = (_Mode.MODE_OLD_IMAGE, _Mode.MODE_NEW_AND_OLD_IMAGES)


def _instant(unit: int, value: int) -> str:
    return "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z".format(*temporal.split(value * unit))


def _number(value: float) -> object:
    return msgspec.Raw(f"{value:.17g}") if math.isfinite(value) else str(value)


def _embedded(read: Callable[[Any], Any], document: str | bytes) -> msgspec.Raw:
    return msgspec.Raw(documents.write_json(read(document)))


def _converter(of: types.Type) -> Callable[[Any], Any] | None:
    if of.kind in types.DATES - types.WIDE_TIMES:
        return partial(_instant, types.MICROSECONDS[of.kind])
    if of.kind in ("Decimal", "DyNumber", "Uuid"):
        return text_forms.text_formatter(of)
    if of.kind in types.DOCUMENTS:
        return partial(_embedded, documents.read_yson if of.kind == "Yson" else json.loads)
    if of.kind == "String":
        return lambda data: base64.b64encode(data).decode()
    return _number if of.kind in types.FLOATS else None


class RecordWriter:
    """The encoder of one feed's records, in that feed's mode."""

    def __init__(self, feed: table_pb.ChangefeedDescription, columns: Sequence[Column], key: Sequence[int]) -> None:
        self._mode = feed.mode
        self._stamped = feed.virtual_timestamps
        self._key_of = picker(key)
        self._values = [(at, column.name) for at, column in enumerate(columns) if at not in key]
        self._converters = [
            (at, convert)
            for at, column in enumerate(columns)
            if (at in key or feed.mode != _Mode.MODE_KEYS_ONLY) and (convert := _converter(column.type))
        ]

    def record(self, batch: Batch, change: Change, stamp: VirtualTimestamp) -> bytes:
        _, sent, old, new = change
        row = self._converted(new or sent)
        written: dict[str, Any] = {}
        record = {batch.action.value: written, "key": self._key_of(row)}
        if new and self._mode == _Mode.MODE_UPDATES:
            written.update((name, row[at]) for at, name in self._values if at in batch.written)
        if new and self._mode in _WITH_NEW_IMAGE:
            record["newImage"] = self._image(row)
        if old and self._mode in _WITH_OLD_IMAGE:
            record["oldImage"] = self._image(self._converted(old))
        if self._stamped:
            record["ts"] = tuple(stamp)
        return msgspec.json.encode(record)

    def scan_record(self, row: Row, stamp: VirtualTimestamp) -> bytes:
        """What an initial scan says of a row. It is the new image, unless the feed has only old ones."""
        batch = Batch(Action.UPDATE, frozenset(range(len(row))), [row])
        return self.record(batch, ((), row, row if self._mode == _Mode.MODE_OLD_IMAGE else None, row), stamp)

    def _image(self, row: Row) -> dict[str, Any]:
        return {name: row[at] for at, name in self._values}

    def _converted(self, row: Row) -> Row:
        if not self._converters:
            return row
        values = list(row)
        for at, convert in self._converters:
            if values[at] is not None:
                values[at] = convert(values[at])
        return tuple(values)
