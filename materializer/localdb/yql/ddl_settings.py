"""The `NAME = value` settings of tables and column families."""

from collections.abc import Collection
from typing import Any

from materializer.localdb.protos import common_pb, table_pb
from materializer.localdb.status import Status, YdbError, invalid, unsupported
from materializer.localdb.values import types, wire
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.context import Context
from materializer.localdb.yql.expressions import constant_value

_PARTITIONING_FLAGS = {
    "AUTO_PARTITIONING_BY_SIZE": "partitioning_by_size",
    "AUTO_PARTITIONING_BY_LOAD": "partitioning_by_load",
}
_PARTITIONING_NUMBERS = {
    "AUTO_PARTITIONING_PARTITION_SIZE_MB": "partition_size_mb",
    "AUTO_PARTITIONING_MIN_PARTITIONS_COUNT": "min_partitions_count",
    "AUTO_PARTITIONING_MAX_PARTITIONS_COUNT": "max_partitions_count",
}
_TTL_UNITS = ("SECONDS", "MILLISECONDS", "MICROSECONDS", "NANOSECONDS")
_LACKING = (
    "STORE_EXTERNAL_BLOBS",
    "EXTERNAL_DATA_CHANNELS_COUNT",
    "TIERING",
    "PARTITION_COUNT",
    "PARTITION_BY_HASH_FUNCTION",
)
_ONLY_AT_CREATION = ("STORE", "UNIFORM_PARTITIONS", "PARTITION_AT_KEYS")


def choice(setting: s.Setting, context: Context, choices: Collection[str]) -> str:
    """One of some words, written bare or as a string."""
    word = setting.value.name if isinstance(setting.value, s.Name) else text(setting, context)
    if word.upper() not in choices:
        raise invalid(f"Unknown value '{word}' for {setting.name}; expected one of {', '.join(choices)}")
    return word.upper()


def text(setting: s.Setting, context: Context) -> str:
    data: bytes = constant_value(setting.value, context, types.STRING)
    return data.decode(errors="replace")


def seconds(setting: s.Setting, context: Context) -> int:
    microseconds: int = constant_value(setting.value, context, types.INTERVAL)
    if microseconds < 0:
        raise invalid(f"{setting.name} must not be negative")
    return microseconds // types.SECOND


def positive(setting: s.Setting, context: Context) -> int:
    number: int = constant_value(setting.value, context, types.INT64)
    if number <= 0:
        raise invalid(f"{setting.name} must be greater than 0")
    return number


def _flag(setting: s.Setting, context: Context) -> Any:
    return common_pb.FeatureFlag.Status.Value(choice(setting, context, ("ENABLED", "DISABLED")))


def family(clause: s.Clause, context: Context) -> table_pb.ColumnFamily:
    described = table_pb.ColumnFamily(name=clause.name)
    for setting in clause.settings:
        if setting.name == "DATA":
            described.data.media = text(setting, context)
        elif setting.name == "COMPRESSION":
            compressed = choice(setting, context, ("OFF", "LZ4", "ZSTD")) != "OFF"
            described.compression = described.COMPRESSION_LZ4 if compressed else described.COMPRESSION_NONE
        elif setting.name not in ("COMPRESSION_LEVEL", "CACHE_MODE"):
            raise invalid(f"Unknown table setting: {setting.name}")
    return described


def set_at_creation(request: table_pb.CreateTableRequest, setting: s.Setting, context: Context) -> None:
    if setting.name == "STORE":
        by_column = choice(setting, context, ("ROW", "COLUMN")) == "COLUMN"
        request.store_type = table_pb.STORE_TYPE_COLUMN if by_column else table_pb.STORE_TYPE_ROW
    elif setting.name == "UNIFORM_PARTITIONS":
        request.uniform_partitions = positive(setting, context)
    elif setting.name == "PARTITION_AT_KEYS":
        columns = {column.name: wire.read_type(column.type).optional for column in request.columns}
        key = [columns[name] for name in request.primary_key]
        boundaries = (setting.value,) if isinstance(setting.value, s.EnclosedTuple) else _items(setting.value)
        for boundary in boundaries:
            nodes = _items(boundary)
            if len(nodes) > len(key):
                raise invalid(
                    f"Partition at keys has {len(nodes)} key values while there are only {len(key)} key columns"
                )
            values = tuple(constant_value(node, context, of) for node, of in zip(nodes, key, strict=False))
            request.partition_at_keys.split_points.append(wire.write_typed(types.tuple_of(key[: len(nodes)]), values))
    else:
        change = table_pb.AlterTableRequest()
        set_later(change, setting, context)
        request.partitioning_settings.MergeFrom(change.alter_partitioning_settings)
        request.key_bloom_filter = change.set_key_bloom_filter or request.key_bloom_filter
        if change.HasField("set_ttl_settings"):
            request.ttl_settings.CopyFrom(change.set_ttl_settings)
        if change.HasField("set_read_replicas_settings"):
            request.read_replicas_settings.CopyFrom(change.set_read_replicas_settings)


def set_later(request: table_pb.AlterTableRequest, setting: s.Setting, context: Context) -> None:
    if setting.name in _PARTITIONING_FLAGS:
        setattr(request.alter_partitioning_settings, _PARTITIONING_FLAGS[setting.name], _flag(setting, context))
    elif setting.name in _PARTITIONING_NUMBERS:
        setattr(request.alter_partitioning_settings, _PARTITIONING_NUMBERS[setting.name], positive(setting, context))
    elif setting.name == "KEY_BLOOM_FILTER":
        request.set_key_bloom_filter = _flag(setting, context)
    elif setting.name == "TTL":
        request.set_ttl_settings.CopyFrom(_ttl(setting, context))
    elif setting.name == "READ_REPLICAS_SETTINGS":
        zones, _, count = text(setting, context).lower().partition(":")
        if zones not in ("per_az", "any_az") or not count.strip().isdigit():
            raise invalid("Wrong format for read replicas settings; expected 'PER_AZ:<count>' or 'ANY_AZ:<count>'")
        setattr(request.set_read_replicas_settings, f"{zones}_read_replicas_count", int(count))
    elif setting.name in _LACKING:
        raise unsupported(f"the table setting {setting.name}")
    elif setting.name in _ONLY_AT_CREATION:
        raise invalid(f"{setting.name} alter is not supported")
    else:
        raise invalid(f"Unknown table setting: {setting.name}")


def check_partitioning(settings: table_pb.PartitioningSettings) -> None:
    """Refuse settings that contradict each other within one statement, whatever the table has."""
    if settings.partition_size_mb and settings.partitioning_by_size == common_pb.FeatureFlag.DISABLED:
        message = "Auto partitioning partition size is set while auto partitioning by size is disabled"
        raise YdbError(Status.BAD_REQUEST, message)


def _items(node: s.Expression) -> tuple[s.Expression, ...]:
    return node.operands if isinstance(node, s.Operation) and node.operator == "()" else (node,)


def _ttl(setting: s.Setting, context: Context) -> table_pb.TtlSettings:
    if setting.column is None or setting.unit not in (None, *_TTL_UNITS):
        raise invalid("Expected TTL = Interval(...) ON column [AS unit]")
    ttl = table_pb.TtlSettings()
    mode = ttl.value_since_unix_epoch if setting.unit else ttl.date_type_column
    mode.column_name = setting.column
    mode.expire_after_seconds = seconds(setting, context)
    if setting.unit:
        ttl.value_since_unix_epoch.column_unit = getattr(mode, f"UNIT_{setting.unit}")
    return ttl
