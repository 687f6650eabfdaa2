"""The decoder of change records. The formats are those of YDB's `change_record_cdc_serializer.cpp`."""

import json
import math
import random

import pytest

from materializer.database import ChangeRecords, RecordDecoder, key_from_json, key_to_json, record_timestamp
from materializer.database.parameters import bind
from materializer.database.sdk import ydb_query_pb2
from materializer.planning.schema import Column, Table, Type
from materializer.planning.yql import Query

SPELLINGS = [
    ("Bool", "false", False),
    ("Int8", "-128", -128),
    ("Uint32", "4294967295", 2**32 - 1),
    ("Int64", "-9223372036854775808", -(2**63)),
    ("Uint64", "18446744073709551615", 2**64 - 1),
    ("Float", "0.10000000149011612", 0.10000000149011612),
    ("Float", "0.1", 0.10000000149011612),
    ("Float", '"-inf"', -math.inf),
    ("Double", "3", 3.0),
    ("Double", "1e+308", 1e308),
    ("Date", '"2022-12-12T00:00:00.000000Z"', 19338),
    ("Date", '"2022-12-12"', 19338),
    ("Datetime", '"1970-01-01T00:00:01.000000Z"', 1),
    ("Timestamp", '"2105-12-31T23:59:59.999999Z"', 4291747199999999),
    ("Interval", "-1", -1),
    ("Date32", "-53375809", -53375809),
    ("Datetime64", "-1", -1),
    ("Timestamp64", "-1", -1),
    ("Interval64", "9223339708799999999", 9223339708799999999),
    ("Decimal(22,9)", '"-12.5"', -12_500_000_000),
    ("Decimal(22,9)", '"inf"', 10**35),
    ("Decimal(35,10)", '"1234567890123456789012345.6789012345"', 12345678901234567890123456789012345),
    ("DyNumber", '"15.0"', ".15e2"),
    ("String", '"+//+AIA="', b"\xfb\xff\xfe\x00\x80"),
    ("Utf8", '"\\u0000\\ud83d\\ude00ё"', "\0😀ё"),
    ("Uuid", '"00112233-4455-6677-8899-aabbccddeeff"', 0xFFEEDDCCBBAA9988_6677445500112233),
    ("Json", '{"n":123456789012345678901234567890.5}', '{"n":123456789012345678901234567890.5}'),
    ("JsonDocument", '"text"', '"text"'),
    ("Yson", "[1]", b"[1]"),
]


def table_of(key_type="Int32", **types):
    columns = [Column("k", Type(key_type, True)), *(Column(name, Type(kind, True)) for name, kind in types.items())]
    return Table("t", tuple(columns), ("k",))


def decode(table, *messages, columns=(), compare=False):
    encoded = [(message if isinstance(message, str) else json.dumps(message)).encode() for message in messages]
    return RecordDecoder(table, columns, compare).decode(encoded)


@pytest.mark.parametrize(("kind", "text", "value"), SPELLINGS)
def test_each_type_is_read_in_keys_and_images(kind, text, value):
    message = f'{{"newImage":{{"v":{text}}},"key":[{text}],"oldImage":{{"v":null}},"update":{{}}}}'
    records = decode(table_of(kind, v=kind), message, columns=("v",))
    assert (records.keys, records.old, records.new) == ([(value,)], [(None,)], [(value,)])
    assert type(records.keys[0][0]) is type(value)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("Int8", "128"),
        ("Int32", "1.5"),
        ("Int32", "true"),
        ("Uint64", "-1"),
        ("Uint64", str(2**64)),
        ("Date", '"2022-12-12T00:00:01Z"'),
        ("Timestamp", '"1969-12-31T23:59:59Z"'),
        ("Decimal(22,9)", '"1e999999999"'),
        ("Decimal(22,9)", '"0.0000000001"'),
        ("DyNumber", '"nan"'),
        ("Float", "1e300"),
        ("String", '"not base64"'),
        ("Utf8", '"\\ud800"'),
        ("Uuid", '"0011"'),
    ],
)
def test_a_value_that_its_type_cannot_hold_makes_the_record_unreadable(kind, text):
    records = decode(table_of(kind), f'{{"key":[{text}],"erase":{{}}}}', '{"key":[null],"erase":{}}')
    assert (records.keys, records.unreadable) == ([(None,)], 1)


def test_updates_resets_erases_and_barriers():
    records = decode(
        table_of(a="Int32", b="Utf8"),
        {"key": [1], "update": {}, "newImage": {"a": 1, "b": "x", "added": 0}, "user": "ann", "ts": [1, 2]},
        {"resolved": [2000, 0]},
        {"key": [2], "reset": {}, "oldImage": {"a": 2, "b": None}, "newImage": {"a": 3}},
        {"resolved": [1000, 0]},
        {"key": [3], "erase": {}, "oldImage": {"a": 4, "b": "y"}},
        {"key": [4, 5], "erase": {}},
        {"tableChanges": []},
        columns=("b", "a", "b"),
    )
    old, new = [None, (None, 2, None), ("y", 4, "y")], [("x", 1, "x"), (None, 3, None), None]
    assert records == ChangeRecords([(1,), (2,), (3,)], old, new, [], (2000, 0), 2)


@pytest.mark.parametrize(
    ("images", "changed"),
    [
        ({"oldImage": {"a": 1, "j": [1]}, "newImage": {"j": [1], "a": 1}}, ()),
        ({"oldImage": {"a": 1, "j": [1]}, "newImage": {"a": None, "j": [1]}}, ("a",)),
        ({"oldImage": {"a": None, "j": None}, "newImage": {"a": None, "j": None}}, ("j",)),
        ({"newImage": {"a": 0, "j": None}}, ("a", "k")),
        ({"oldImage": {"a": 1, "j": None}}, None),
    ],
)
def test_changed_columns(images, changed):
    assert decode(table_of(a="Int32", j="Json"), {"key": [1], **images}, compare=True).changed == [changed]


@pytest.mark.parametrize("name", ["k", "absent"])
def test_images_hold_only_non_key_columns(name):
    with pytest.raises(ValueError, match=f"`{name}` is not a non-key column"):
        RecordDecoder(table_of(), (name,))


def test_a_records_timestamp():
    assert record_timestamp(b'{"key":["m"],"ts":[5,18446744073709551615]}') == (["m"], (5, 2**64 - 1))
    assert [record_timestamp(text) for text in (b'{"key":[1]}', b'{"resolved":[1,0]}', b"\xff")] == [None] * 3


ODD = [
    *(text.encode() for _, text, _ in SPELLINGS),
    *b'null [] {} "" -0 1e999 NaN "sNaN" "-1e-999999999999999999999" "1_0" "\\udc00" "\xff" "+999999-01-01"'.split(),
    *b'"0001-01-01T00:00:00+23:59" "9999-12-31T23:59:59-23:59" "\xd9\xa1" {"\xff":1}'.split(),
    b"9" * 5000,
    b'"' + b"9" * 5000 + b'"',
    b"[" * 5000 + b"]" * 5000,
]


@pytest.mark.parametrize("kind", sorted({kind for kind, _, _ in SPELLINGS}))
def test_no_message_raises_and_every_key_that_is_read_can_be_used(kind):
    dice, table = random.Random(kind), table_of(kind, v=kind)
    good = next(text for name, text, _ in SPELLINGS if name == kind).encode()
    shape = b'{"key":[%s],"oldImage":{"v":%s},"newImage":{"v":%s},"ts":[1,%s],"resolved":[1,%s]}'
    messages = [*ODD]
    for _ in range(600):
        parts = (dice.choice(ODD) if dice.random() < 0.25 else part for part in (good, good, good, b"1", b"0"))
        message = bytearray(shape % tuple(parts))
        for _ in range(dice.choice([0, 0, 1, 3])):
            at = dice.randrange(len(message))
            message[at : at + dice.randrange(3)] = dice.randbytes(dice.randrange(2))
        messages.append(bytes(message))
    records = RecordDecoder(table, ("v",), compare=True).decode(messages)
    assert 0 < len(records.keys) == len(records.old) == len(records.new) == len(records.changed)
    assert 0 < records.unreadable <= len(messages) - len(records.keys)
    assert 0 < sum(record_timestamp(message) is not None for message in messages) < len(messages)
    request = ydb_query_pb2.ExecuteQueryRequest()
    bind(request.parameters, Query("", {"keys": table.key_columns}), {"keys": records.keys})
    assert len(request.parameters["$keys"].value.items) == len(records.keys)
    assert repr([key_from_json(key_to_json(key)) for key in records.keys]) == repr(records.keys)


@pytest.mark.parametrize("columns", [(), ("a",)])
@pytest.mark.parametrize(
    ("watched", "images", "dropped"),
    [
        ("ka", {"oldImage": {"a": 1, "j": 1}, "newImage": {"j": 2, "a": 1}}, 1),
        ("k", {"oldImage": {"a": 1}, "newImage": {"a": 2}}, 1),
        ("a", {"oldImage": {"a": None}, "newImage": {"a": None}}, 1),
        ("a", {"oldImage": {"a": 1}, "newImage": {"a": None}}, 0),
        ("a", {"oldImage": {}, "newImage": {}}, 0),
        ("aj", {"oldImage": {"a": 1, "j": None}, "newImage": {"a": 1, "j": None}}, 0),
        ("k", {"oldImage": {"a": 1}}, 0),
        ("k", {"newImage": {"a": 1}}, 0),
        ("k", {}, 0),
    ],
)
def test_a_record_is_dropped_only_if_its_images_prove_it_idle(columns, watched, images, dropped):
    decoder = RecordDecoder(table_of(a="Int32", j="Json"), columns, watched=set(watched))
    messages = [json.dumps(each).encode() for each in ({"key": [1], **images}, {"resolved": [1, 0]}, images)]
    for damaged in [], [b"{"]:
        records = decoder.decode(messages + damaged)
        assert (records.keys, records.dropped) == ([] if dropped else [(1,)], dropped)
        assert (records.barrier, records.unreadable) == ((1, 0), 1 + len(damaged))
