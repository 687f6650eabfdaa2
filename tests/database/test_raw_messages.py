"""The short cuts past protobuf give what the SDK's own messages would."""

import grpc
import pytest

from materializer.database import raw_messages, sdk
from materializer.database.batches import MAX_MESSAGES, Cursor
from materializer.database.parameters import bind
from materializer.database.wire_types import FIELDS
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query


def test_the_stubs_call_the_methods_that_the_generated_ones_do():
    class Channel(grpc.aio.Channel):
        def unary_unary(self, path, **_):
            return "unary", path

        def unary_stream(self, path, **_):
            return "one way", path

        def stream_stream(self, path, **_):
            return "two ways", path

    Channel.__abstractmethods__ = frozenset()
    assert raw_messages.QueryStub(Channel()).ExecuteQuery == sdk.QueryServiceStub(Channel()).ExecuteQuery
    assert raw_messages.TopicStub(Channel()).StreamRead == sdk.TopicServiceStub(Channel()).StreamRead


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("Int32", [0, -(2**31), 2**31 - 1]),
        ("Uint32", [0, 2**32 - 1]),
        ("Int64", [0, -(2**63), 2**63 - 1]),
        ("Uint64", [0, 2**64 - 1]),
        ("Int64", [1, None]),
        ("Utf8", ["", "ё", "x" * 119]),
        ("Utf8", ["x" * length for length in range(300)]),
        ("String", [b"", b"\xff\0"]),
        ("Bool", [False, True]),
    ],
)
def test_keys_arrive_as_protobuf_would_have_written_them(kind, values):
    request, columns = raw_messages.ExecuteQueryRequest(), (Column("n", Type("Int8")), Column("k", Type(kind, True)))
    bind(request.parameters, Query("", {"keys": columns}), {"keys": [(7, value) for value in values]})
    received = sdk.ydb_query_pb2.ExecuteQueryRequest.FromString(request.SerializeToString()).parameters["$keys"]
    cells = [{"null_flag_value": 0} if value is None else {FIELDS[kind]: value} for value in values]
    assert received.value == sdk.ydb_value_pb2.Value(items=[{"items": [{"int32_value": 7}, cell]} for cell in cells])


def columns_of(*chunks):
    batches = [
        {"codec": codec, "written_at": {"seconds": 9}, "message_data": [{"offset": o, "data": d} for o, d in messages]}
        for codec, messages in chunks
    ]
    data = sdk.ydb_topic_pb2.StreamReadMessage.ReadResponse.PartitionData(batches=batches)
    return raw_messages.PartitionColumns.FromString(data.SerializeToString()).batches


def test_plain_data_is_cut_at_once():
    messages = [(offset, b"%d" % offset) for offset in range(5, MAX_MESSAGES + 7)]
    first, second = Cursor(1, 0, 5, print).cut_columns(columns_of((1, messages[:3]), (0, messages[3:])))
    assert (first.start, first.end, second.start, second.end) == (5, 1005, 1005, 1007)
    assert (first.messages + second.messages, first.written_at) == ([data for _, data in messages], 9)


@pytest.mark.parametrize(
    ("start", "chunks"),
    [
        (5, [(1, [(5, b"a"), (7, b"b")])]),
        (5, [(1, [(6, b"a")])]),
        (5, [(1, [(4, b"a"), (5, b"b")])]),
        (5, [(1, [(5, b""), (6, b"b")])]),
        (5, [(1, [(5, b"a")]), (2, [(6, b"b")])]),
        (0, [(1, [(0, b"a"), (1, b"")])]),
    ],
    ids=["a gap", "a loss", "a repeat", "an empty message", "gzip", "two zeros"],
)
def test_other_data_is_left_for_the_careful_way(start, chunks):
    cursor = Cursor(1, 0, start, print)
    assert (cursor.cut_columns(columns_of(*chunks)), cursor.received) == (None, start)
