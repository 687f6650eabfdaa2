"""YDB's messages redeclared so that their bulk stays bytes. On the wire they are the same messages.

Parsing a row only to serialize it again would be most of the engine's work.
"""

from collections.abc import Iterable
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from materializer.database.sdk import ydb_query_pb2, ydb_topic_pb2, ydb_value_pb2

_Field = descriptor_pb2.FieldDescriptorProto


def _copy_with_imports(file: Any, copies: dict[str, descriptor_pb2.FileDescriptorProto]) -> None:
    """Adds copies of a file and of its imports. Imports come first, as a pool needs them."""
    if file.name not in copies:
        for imported in file.dependencies:
            _copy_with_imports(imported, copies)
        copies[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)


def _named(items: Iterable[Any], name: str) -> Any:
    return next(item for item in items if item.name == name)


def _make_bytes(field: _Field) -> None:
    field.type = _Field.TYPE_BYTES
    field.ClearField("type_name")


def _renamed_copy(messages: Any, name: str, new_name: str) -> Any:
    copy = messages.add()
    copy.CopyFrom(_named(messages, name))
    copy.name = new_name
    return copy


def _redeclare_values(messages: Any) -> None:
    for message, field in ("ResultSet", "columns"), ("ResultSet", "rows"), ("Value", "items"):
        _make_bytes(_named(_named(messages, message).field, field))
    _make_bytes(_named(_renamed_copy(messages, "TypedValue", "TypedList").field, "type"))
    # A message keeps the fields that it does not know, and writes them out unread.
    _named(messages, "TypedValue").ClearField("field")


def _redeclare_read_response(response: Any) -> None:
    """Turns a partition's messages into columns.

    A parser merges all occurrences of a singular message, and joins their repeated fields.
    """
    _make_bytes(_named(response.field, "partition_data"))
    for message, field, label in (
        ("PartitionData", "batches", _Field.LABEL_OPTIONAL),
        ("Batch", "message_data", _Field.LABEL_OPTIONAL),
        ("Batch", "codec", _Field.LABEL_REPEATED),
        ("Batch", "written_at", _Field.LABEL_REPEATED),
        ("MessageData", "offset", _Field.LABEL_REPEATED),
        ("MessageData", "data", _Field.LABEL_REPEATED),
    ):
        _named(_named(response.nested_type, message).field, field).label = label


def _redeclare() -> descriptor_pool.DescriptorPool:
    copies: dict[str, descriptor_pb2.FileDescriptorProto] = {}
    for module in ydb_query_pb2, ydb_topic_pb2:
        _copy_with_imports(module.DESCRIPTOR, copies)
    _redeclare_values(copies[ydb_value_pb2.DESCRIPTOR.name].message_type)
    reading = _named(copies[ydb_topic_pb2.DESCRIPTOR.name].message_type, "StreamReadMessage")
    _redeclare_read_response(_named(reading.nested_type, "ReadResponse"))
    pool = descriptor_pool.DescriptorPool()
    for file in copies.values():
        pool.Add(file)
    return pool


_POOL = _redeclare()


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


TypedList = _message("Ydb.TypedList")
"""A `TypedValue` whose type and items are bytes."""
ExecuteQueryRequest = _message("Ydb.Query.ExecuteQueryRequest")
ExecuteQueryResponsePart = _message("Ydb.Query.ExecuteQueryResponsePart")
FromReadServer = _message("Ydb.Topic.StreamReadMessage.FromServer")
PartitionColumns = _message("Ydb.Topic.StreamReadMessage.ReadResponse.PartitionData")
"""A partition's data with all its offsets in one list and all its messages in another. Both lack their zeros."""


class QueryStub:
    """The Query service's `ExecuteQuery`, with the redeclared messages."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.ExecuteQuery = channel.unary_stream(
            "/Ydb.Query.V1.QueryService/ExecuteQuery",
            request_serializer=ExecuteQueryRequest.SerializeToString,
            response_deserializer=ExecuteQueryResponsePart.FromString,
        )


class TopicStub:
    """The Topic service's `StreamRead`, with the redeclared messages."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.StreamRead = channel.stream_stream(
            "/Ydb.Topic.V1.TopicService/StreamRead",
            request_serializer=ydb_topic_pb2.StreamReadMessage.FromClient.SerializeToString,
            response_deserializer=FromReadServer.FromString,
        )
