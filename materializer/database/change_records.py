"""Change records, from a feed's JSON to wire-level values. Only the columns asked for are decoded."""

import contextlib
import functools
import itertools
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Annotated, Any

import attrs
import msgspec

from materializer.database import decimals, times
from materializer.database.values import RANGES, in_range, to_float32, uuid_to_wire
from materializer.database.wire_types import decimal_shape
from materializer.planning.schema import Column, Key, Table, Type

Timestamp = tuple[int, int]
_Convert = Callable[[Any], Any]

_UNREADABLE = (msgspec.DecodeError, ValueError, OverflowError, RecursionError)
_EMBEDDED = ("Json", "JsonDocument", "Yson")
_NULL = msgspec.Raw(b"null")
_Count = Annotated[int, msgspec.Meta(ge=0)]


@attrs.frozen
class ChangeRecords:
    """The changes in some messages. `old`, `new`, `changed` and `erased` run parallel to `keys`, if asked for."""

    keys: list[Key]
    old: list[Key | None]
    new: list[Key | None]
    changed: list[tuple[str, ...] | None]
    barrier: Timestamp | None
    unreadable: int
    dropped: int = 0
    """How many changes were left out, because their images showed that they do not matter."""
    erased: list[bool] = attrs.field(factory=list)

    def without_deletes(self) -> "ChangeRecords":
        """The changes that are not deletes. The decoder must have been asked to `tell_deletes`."""
        kept = [not erased for erased in self.erased]
        lists = {
            name: list(itertools.compress(getattr(self, name), kept)) for name in ("keys", "old", "new", "changed")
        }
        return ChangeRecords(**lists, barrier=self.barrier, unreadable=self.unreadable, dropped=self.dropped)


class _Images(msgspec.Struct, gc=False):
    """A record's images, with each value left as JSON."""

    old: dict[str, msgspec.Raw] | None = msgspec.field(default=None, name="oldImage")
    new: dict[str, msgspec.Raw] | None = msgspec.field(default=None, name="newImage")


class _Stamped(msgspec.Struct):
    """A record's key and timestamp."""

    key: list[Any]
    ts: tuple[_Count, _Count]


def record_timestamp(message: bytes) -> tuple[list[Any], Timestamp] | None:
    """A record's key, as the JSON has it, and its `ts`. None if it lacks either."""
    try:
        record = msgspec.json.decode(message, type=_Stamped)
    except _UNREADABLE:
        return None
    return record.key, record.ts


class RecordDecoder:
    """The decoder of one table's change records.

    It gives keys, the images of the non-key `columns`, and with `compare` the names of the changed columns.
    If columns are `watched`, a record is dropped when its two images prove that none of them has changed.
    """

    def __init__(
        self,
        table: Table,
        columns: tuple[str, ...],
        compare: bool = False,
        *,
        watched: Collection[str] | None = None,
        tell_deletes: bool = False,
    ) -> None:
        if misplaced := [name for name in columns if name in table.key or table.column(name) is None]:
            raise ValueError(f"`{misplaced[0]}` is not a non-key column of `{table.path}`")
        self._key_names = table.key
        self._embedded = frozenset(column.name for column in table.columns if column.type.name in _EMBEDDED)
        self._convert_key = _tuple_converter(table.key_columns)
        key_type = tuple.__class_getitem__(tuple(_json_type(column.type) for column in table.key_columns))
        fields: list[Any] = [("key", key_type | None, None), ("resolved", tuple[_Count, _Count] | None, None)]
        self._read_image = None
        self._drops = watched is not None and self._embedded.isdisjoint(watched)
        compared = sorted(set(watched or ()) - set(table.key)) if self._drops else None
        self._skim = _skimmer(fields, compared)
        self._tells_deletes = tell_deletes
        if tell_deletes:
            fields.append(("erase", dict[str, Any] | None, None))
        if columns:
            image_type, self._read_image = _image_reader(table.select(columns))
            fields += [("oldImage", image_type | None, None), ("newImage", image_type | None, None)]
        self._parse: Callable[[bytes], Any] = msgspec.json.Decoder(msgspec.defstruct("Record", fields, gc=False)).decode
        self._parse_images = msgspec.json.Decoder(_Images).decode if compare else None

    def decode(self, messages: Iterable[bytes]) -> ChangeRecords:
        """The changes in messages. One that is neither a change of this table nor a barrier counts as unreadable."""
        messages = list(messages)
        if not (self._read_image or self._parse_images or self._tells_deletes):
            with contextlib.suppress(*_UNREADABLE):
                return self._decode_keys(messages)
        kept = list(filter(self._may_matter, messages)) if self._drops else messages
        return attrs.evolve(self._decode_one_by_one(kept), dropped=len(messages) - len(kept))

    def _decode_keys(self, messages: list[bytes]) -> ChangeRecords:
        """Keys alone, the common case. Each record is freed before the next is parsed, to stay in the cache."""
        keys = []
        barriers = []
        drops = self._drops
        for record in map(self._skim, messages):
            if record.key is None:
                barriers.append(record.resolved)
            elif not drops or record.oldImage is None or record.oldImage != record.newImage:
                keys.append(record.key)
        if self._convert_key:
            keys = list(map(self._convert_key, keys))
        barrier = max(filter(None, barriers), default=None)
        dropped = len(messages) - len(keys) - len(barriers)
        return ChangeRecords(keys, [], [], [], barrier, barriers.count(None), dropped)

    def _may_matter(self, message: bytes) -> bool:
        try:
            record = self._skim(message)
        except _UNREADABLE:
            return True
        return record.oldImage is None or record.key is None or bool(record.oldImage != record.newImage)

    def _decode_one_by_one(self, messages: Iterable[bytes]) -> ChangeRecords:
        keys: list[Key] = []
        olds: list[Key | None] = []
        news: list[Key | None] = []
        changes: list[tuple[str, ...] | None] = []
        erased: list[bool] = []
        barrier = None
        unreadable = 0
        parse = self._parse
        convert_key = self._convert_key
        read_image = self._read_image
        parse_images = self._parse_images
        for message in messages:
            try:
                record = parse(message)
                key = record.key
                if key is None:
                    if record.resolved is None:
                        unreadable += 1
                    elif barrier is None or record.resolved > barrier:
                        barrier = record.resolved
                    continue
                if convert_key:
                    key = convert_key(key)
                if read_image:
                    old = None if record.oldImage is None else read_image(record.oldImage)
                    new = None if record.newImage is None else read_image(record.newImage)
                if parse_images:
                    changes.append(self._changed_columns(key, parse_images(message)))
            except _UNREADABLE:
                unreadable += 1
                continue
            keys.append(key)
            if self._tells_deletes:
                erased.append(record.erase is not None)
            if read_image:
                olds.append(old)
                news.append(new)
        return ChangeRecords(keys, olds, news, changes, barrier, unreadable, erased=erased)

    def _changed_columns(self, key: Key, images: _Images) -> tuple[str, ...] | None:
        old = images.old
        new = images.new
        if new is None:
            return None
        if old is None:
            names = [name for name, value in zip(self._key_names, key, strict=True) if value is not None]
            return tuple(sorted({*names, *(name for name, value in new.items() if value != _NULL)}))
        # The JSON document `null` is written just as SQL NULL is, so a change between them does not show.
        return tuple(
            name
            for name in sorted(old.keys() | new.keys())
            if (value := new.get(name, _NULL)) != old.get(name, _NULL) or (value == _NULL and name in self._embedded)
        )


def _skimmer(fields: list[Any], watched: Sequence[str] | None) -> Callable[[bytes], Any]:
    """A parser of the `fields` that leaves the `watched` columns of both images as text, enough to compare them."""
    if watched is not None:
        # A column that is absent proves nothing, so it gets a value that equals no other.
        cells = [(f"c{at}", msgspec.Raw, msgspec.field(default_factory=object, name=n)) for at, n in enumerate(watched)]
        image_type: Any = msgspec.defstruct("Watched", cells, gc=False)
        fields = [*fields, ("oldImage", image_type | None, None), ("newImage", image_type | None, None)]
    return msgspec.json.Decoder(msgspec.defstruct("Skimmed", fields, gc=False)).decode


def _image_reader(columns: Sequence[Column]) -> tuple[Any, Callable[[Any], Key]]:
    """The type that an image is parsed into, and what turns one into the values of `columns`."""
    distinct = list(dict.fromkeys(columns))
    image_type = msgspec.defstruct(
        "Image",
        [
            (f"c{number}", _json_type(column.type.nullable()), _NULL if column.type.name in _EMBEDDED else None)
            for number, column in enumerate(distinct)
        ],
        rename={f"c{number}": column.name for number, column in enumerate(distinct)},
        gc=False,
    )
    fields = [f"c{distinct.index(column)}" for column in columns]
    values: Callable[[Any], Key] = msgspec.structs.astuple
    if len(distinct) < len(columns):
        values = lambda image: tuple(getattr(image, field) for field in fields)  # noqa: E731
    if convert := _tuple_converter(columns):
        return image_type, lambda image: convert(values(image))
    return image_type, values


def _tuple_converter(columns: Sequence[Column]) -> Callable[[Key], Key] | None:
    """What turns parsed values into wire-level ones. None if they need no conversion, as with most keys."""
    steps = [(position, step) for position, column in enumerate(columns) if (step := _parsing_of(column.type)[1])]

    def convert(parsed: Key) -> Key:
        values = list(parsed)
        for position, step in steps:
            if values[position] is not None:
                values[position] = step(values[position])
        return tuple(values)

    return convert if steps else None


def _json_type(type: Type) -> Any:
    parsed = _parsing_of(type)[0]
    return parsed | None if type.optional and parsed is not msgspec.Raw else parsed


def _parsing_of(type: Type) -> tuple[Any, _Convert | None]:
    """What the parser accepts for a type, and what turns that into the wire-level value."""
    family = type.family
    match family:
        case "Bool":
            return bool, None
        case "Utf8":
            return str, None
        case "String":
            return bytes, None
        case "Uint64":  # The parser cannot check a bound this large.
            return int, functools.partial(in_range, family)
        case "Date" | "Datetime" | "Timestamp":
            return str, lambda text: in_range(family, times.in_units(times.parse_moment(text), family))
        case "Double":
            return float | str, float
        case "Float":
            return float | str, lambda number: to_float32(float(number))
        case "Uuid":
            return uuid.UUID, uuid_to_wire
        case "Decimal":
            precision, scale = decimal_shape(type)
            return str, lambda text: decimals.to_scaled(decimals.parse_decimal(text), precision, scale)
        case "DyNumber":
            return str, decimals.canonical_dynumber
        case "Json" | "JsonDocument":
            return msgspec.Raw, lambda raw: None if raw == _NULL else bytes(raw).decode()
        case "Yson":  # The feed has turned it into JSON, and there is no way back.
            return msgspec.Raw, lambda raw: None if raw == _NULL else bytes(raw)
    if family in RANGES:
        return Annotated[int, msgspec.Meta(ge=RANGES[family][0], le=RANGES[family][1])], None
    return str | None, None  # PostgreSQL types come as text, and may always be NULL.
