"""Probes that each column type survives the feed, as a key and in both images, and the way into a view."""

import functools
import json
import math
import operator
from collections.abc import Mapping, Sequence

import attrs

from materializer.database import ChangeRecords, Key, RecordDecoder, from_python
from materializer.database.values import RANGES
from materializer.doctor.feed_tables import ONE_PARTITION, FeedTable, add_feed, messages_of
from materializer.doctor.probe import Failed, Probe, Skipped, expect, is_lacking, waiting
from materializer.doctor.probes.delivery import DELIVERY
from materializer.doctor.scratch import Scratch
from materializer.doctor.views import open_view, reconcile
from materializer.errors import DatabaseError
from materializer.planning.conversion import INTEGERS, JSONS, UNKEYABLE
from materializer.planning.schema import Column, Table, Type


@attrs.frozen
class TypeGroup:
    """A group of types that share a table, each with two awkward values.

    Older releases of YDB lack a group that `may_be_lacking`.
    """

    name: str
    samples: Mapping[str, tuple[object, object]]
    may_be_lacking: bool = False


TYPE_GROUPS = (
    TypeGroup(
        "numbers",
        {
            **{name: RANGES[name] for name in INTEGERS},
            "Bool": (False, True),
            "Decimal(22,9)": ("-0.000000001", "9999999999999.999999999"),
            "DyNumber": ("-1.5e-20", "12345678901234567890"),
            "Float": (0.1, -math.inf),
            "Double": (0.1 + 0.2, math.nan),
        },
    ),
    TypeGroup(
        "text",
        {
            "Utf8": ("", 'я "\\\n\u2028\U0001f600'),
            "String": (b"", b"\x00\xff\xfe"),
            "Json": ('{"a": [1, "я"]}', '"text"'),
            "JsonDocument": ('{"a": [1, "я"]}', "true"),
            "Yson": (b"42", b'"text"'),
        },
    ),
    TypeGroup("times", {name: RANGES[name] for name in ("Date", "Datetime", "Timestamp", "Interval")}),
    TypeGroup(
        "Uuid",
        {"Uuid": ("00112233-4455-6677-8899-aabbccddeeff", "ffeeddcc-bbaa-9988-7766-554433221100")},
        may_be_lacking=True,
    ),
    TypeGroup(
        "wide times",
        dict.fromkeys(("Date32", "Datetime64", "Timestamp64", "Interval64"), (-1, 1000000)),
        may_be_lacking=True,
    ),
    TypeGroup("wide decimals", {"Decimal(35,10)": ("-0.0000000001", f"{'9' * 25}.5")}, may_be_lacking=True),
)


async def _try_types(group: TypeGroup, scratch: Scratch) -> str:
    table = await _create(scratch, group)
    source = await add_feed(scratch, table, ONE_PARTITION)
    others = tuple(column for column in table.columns if column.name not in table.key)
    columns = (*table.key_columns, *others)
    images = [(None,) * len(others), *(_sample(group, others, which) for which in (0, 1, 0))]
    histories = {_sample(group, table.key_columns, 0): images, _sample(group, table.key_columns, 1): images[2:3]}
    for key, history in histories.items():
        for image in history:
            await scratch.upsert(attrs.evolve(table, columns=columns), key + image)

    records = await _records(source, others, sum(map(len, histories.values())))
    for key in records.keys:
        nearest = max(histories, key=lambda written: sum(map(operator.eq, written, key)))
        _expect_same("in a record's key", table.key_columns, key, nearest)
    for key, history in histories.items():
        places = [at for at, each in enumerate(records.keys) if each == key]  # Only one key's records keep their order.
        for at, image in zip(places, history, strict=True):
            _expect_same("in a new image", others, records.new[at], image)
        for at, image in zip(places[1:], history, strict=False):
            _expect_same("in an old image", others, records.old[at], image)

    outputs = ", ".join(f"t.{column.name} AS {column.name}" for column in columns)
    view = await open_view(scratch, scratch.new_path("view"), f"SELECT {outputs} FROM `{table.path}` AS t")
    await reconcile(view, list(dict.fromkeys(records.keys)))
    rows = await scratch.rows(attrs.evolve(view.plan.target, columns=columns))
    written = {row[: len(table.key)]: row[len(table.key) :] for row in rows}
    expect(written.keys() == histories.keys(), "The keys of the records did not lead to their rows")
    for key, history in histories.items():
        _expect_same("in the view", others, written[key], history[-1])
    return ", ".join(group.samples)


async def _create(scratch: Scratch, group: TypeGroup) -> Table:
    keys = {f"k{at}": name for at, name in enumerate(group.samples) if name not in UNKEYABLE}
    others = {f"v{at}": name for at, name in enumerate(group.samples)}
    columns = ", ".join(f"{column} {name}" for column, name in (keys | others).items())
    try:
        return await scratch.new_table("types", f"{columns}, PRIMARY KEY ({', '.join(keys)})")
    except DatabaseError as error:
        if not (group.may_be_lacking and is_lacking(error)):
            raise
        raise Skipped(f"This server has no tables of {', '.join(group.samples)}: {error}") from None


def _sample(group: TypeGroup, columns: Sequence[Column], which: int) -> Key:
    return tuple(from_python(column.type, group.samples[column.type.name][which]) for column in columns)


async def _records(source: FeedTable, columns: Sequence[Column], count: int) -> ChangeRecords:
    decoder = RecordDecoder(source.table, tuple(column.name for column in columns))
    messages = []
    async with await source.reading() as session:
        with waiting(source.scratch, "The records did not arrive"):
            async for message in messages_of(session):
                if decoder.decode([message]).unreadable:
                    raise Failed(f"The engine cannot read the record {message.decode(errors='replace')}")
                messages.append(message)
                if len(messages) == count:
                    break
    return decoder.decode(messages)


def _comparable(kind: Type, value: object) -> object:
    """A value in the form to compare it in: a document may be spelt anew, and NaN must equal itself."""
    if isinstance(value, str | bytes) and kind.name in (*JSONS, "Yson"):
        return json.loads(value)
    return repr(value)


def _expect_same(where: str, columns: Sequence[Column], found: Key | None, expected: Key) -> None:
    if found is None:
        raise Failed(f"There are no values {where}")
    changed = [
        f"the {column.type.name} {wanted!r} became {value!r}"
        for column, value, wanted in zip(columns, found, expected, strict=True)
        if _comparable(column.type, value) != _comparable(column.type, wanted)
    ]
    expect(not changed, f"Values changed {where}: {'; '.join(changed)}")


PROBES = tuple(
    Probe(
        f"types: {group.name}",
        functools.partial(_try_types, group),
        "A change of a row with such a value could be missed, or written wrongly."
        " Keep the type out of the tables that views read, or upgrade YDB.",
        needs=DELIVERY,
    )
    for group in TYPE_GROUPS
)
