"""What a table has besides its columns and rows: its place, shards, settings, attributes and permissions."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from materializer.database import times
from materializer.database.describe import enum_name, fetch_description
from materializer.database.rows import Rows
from materializer.database.sdk import ydb_table_pb2, ydb_value_pb2
from materializer.database.transport import Transport
from materializer.database.values import to_python
from materializer.database.wire_types import decimal_shape
from materializer.errors import DatabaseError
from materializer.planning.schema import Key, Type
from materializer.planning.yql import bytes_literal, quote


@attrs.frozen
class Layout:
    """The settings that a table which replaces this one must be given. Options, families and defaults are YQL."""

    attributes: Mapping[str, str]
    options: Mapping[str, str]
    ttl_column: str | None
    owner: str
    permissions: Mapping[str, tuple[str, ...]]
    """By subject, those granted on the table itself and not inherited."""
    bytes: int
    """The server's estimate, which lags behind writes."""
    families: Mapping[str, str]
    """The settings of each column family. A plain `default` is left out."""
    members: Mapping[str, str]
    """The family of each column that is not in `default`."""
    defaults: Mapping[str, str]
    special_indexes: tuple[str, ...]
    """Those of kinds that the SDK does not know, such as vector and full-text ones."""
    unknown: tuple[str, ...]
    """In words, the other settings that the table has and that we cannot give to another."""


async def shard_bounds(transport: Transport, name: str, timeout: float) -> list[Key]:
    description = await fetch_description(transport, name, timeout, bounds=True)
    if description is None:
        raise DatabaseError(f"SCHEME_ERROR: there is no table `{name}`", "SCHEME_ERROR")
    return [prefix for bound in description.shard_key_bounds if (prefix := _prefix(bound))]


def _prefix(bound: ydb_value_pb2.TypedValue) -> Key:
    """A shard's bound without the NULLs at its end. NULL sorts first, so it means the same."""
    types = bound.type.tuple_type.elements[: len(bound.value.items)]
    header = tuple(ydb_value_pb2.Column(type=type).SerializeToString() for type in types)
    [key] = Rows(header, [bound.value.SerializeToString()]).tuples()
    while key and key[-1] is None:
        key = key[:-1]
    return key


async def describe_layout(transport: Transport, name: str, timeout: float) -> Layout | None:
    description = await fetch_description(transport, name, timeout, stats=True)
    if description is None:
        return None
    options = dict(_options(description))
    ttl_column = None
    if mode := description.ttl_settings.WhichOneof("mode"):
        ttl = getattr(description.ttl_settings, mode)
        ttl_column = ttl.column_name
        options["TTL"] = _ttl(ttl)
    permissions: dict[str, tuple[str, ...]] = {}
    for entry in description.self.permissions:  # One subject can have several entries.
        permissions[entry.subject] = tuple(
            dict.fromkeys((*permissions.get(entry.subject, ()), *entry.permission_names))
        )
    return Layout(
        attributes=dict(description.attributes),
        options=options,
        ttl_column=ttl_column,
        owner=description.self.owner,
        permissions=permissions,
        bytes=description.table_stats.store_size,
        families=dict(_families(description)),
        members={column.name: column.family for column in description.columns if column.family not in ("", "default")},
        defaults={c.name: _literal(c.from_literal) for c in description.columns if c.HasField("from_literal")},
        special_indexes=tuple(index.name for index in description.indexes if not index.WhichOneof("type")),
        unknown=tuple(_unknown(description)),
    )


def _families(description: ydb_table_pb2.DescribeTableResult) -> Iterator[tuple[str, str]]:
    for family in description.column_families:
        is_compressed = enum_name(family, "compression") == "LZ4"
        if family.name == "default" and not family.data.media and not is_compressed:
            continue
        settings = []
        if family.data.media:
            settings.append(f"DATA = {bytes_literal(family.data.media.encode())}")
        settings.append("COMPRESSION = 'lz4'" if is_compressed else "COMPRESSION = 'off'")
        yield family.name, ", ".join(settings)


def _literal(typed: ydb_value_pb2.TypedValue) -> str:
    """A column's default as YQL."""
    rows = Rows(
        (ydb_value_pb2.Column(type=typed.type).SerializeToString(),),
        [ydb_value_pb2.Value(items=[typed.value]).SerializeToString()],
    )
    [(value,)] = rows.tuples()
    if value is None:
        return "NULL"
    kind = rows.columns[0].type
    arguments = [bytes_literal(value if isinstance(value, bytes) else _literal_text(kind, value).encode())]
    if kind.family == "Decimal":
        arguments += map(str, decimal_shape(kind))
    return f"{kind.family}({', '.join(arguments)})"


def _literal_text(kind: Type, value: Any) -> str:
    """What goes between the quotes of a literal, as in `Date('2024-01-31')`."""
    if unit := times.UNITS.get(kind.name):
        moment = times.format_moment(value * unit, "microseconds" if unit == 1 else "seconds").lstrip("+")
        return moment.partition("T")[0] if unit == times.DAY else f"{moment}Z"
    if kind.name in ("Interval", "Interval64"):
        sign = "-" if value < 0 else ""
        seconds, microseconds = divmod(abs(value), times.SECOND)
        return f"{sign}PT{seconds}.{microseconds:06d}S"
    if kind.family == "Decimal":
        return f"{to_python(kind, value):f}".lower().replace("infinity", "inf")
    if kind.name in ("Bool", "Uuid"):
        return str(to_python(kind, value)).lower()
    return str(value)


def _unknown(description: ydb_table_pb2.DescribeTableResult) -> Iterator[str]:
    """The settings that we cannot copy, in words. Those newer than the SDK show only as unknown fields."""
    for column in description.columns:
        if column.HasField("from_sequence"):
            yield f"the sequence of {column.name} (older releases of YDB cannot even rename a table that has one)"
    for family in description.column_families:
        if _unknown_fields(family) or enum_name(family, "keep_in_memory") == "ENABLED":
            yield f"the cache mode or compression level of the family {family.name}"
    for index in description.indexes:
        if (kind := index.WhichOneof("type")) and _is_tuned(getattr(index, kind)):
            yield f"the partitioning and read replicas of the index {index.name}"
    if description.ttl_settings.run_interval_seconds or _unknown_fields(description.ttl_settings):
        yield "the tiers or the run interval of the TTL"
    if enum_name(description.storage_settings, "store_external_blobs") == "ENABLED":
        yield "the use of external blobs"


def _unknown_fields(message: Any) -> dict[int, Any]:
    fields = UnknownFieldSet(message)
    return {fields[at].field_number: fields[at].data for at in range(len(fields))}


def _is_tuned(index: Any) -> bool:
    """Whether an index has partitioning or read replicas of its own. They are fields 3 and 4 of its field 1."""
    settings = _unknown_fields(Empty.FromString(_unknown_fields(index).get(1, b"")))
    partitioning = ydb_table_pb2.PartitioningSettings.FromString(settings.get(3, b""))
    by_load = enum_name(partitioning, "partitioning_by_load") == "ENABLED"
    return by_load or partitioning.min_partitions_count > 1 or bool(settings.get(4))


def _options(description: ydb_table_pb2.DescribeTableResult) -> Iterator[tuple[str, str]]:
    partitioning = description.partitioning_settings
    for option, holder, field in (
        ("AUTO_PARTITIONING_BY_SIZE", partitioning, "partitioning_by_size"),
        ("AUTO_PARTITIONING_BY_LOAD", partitioning, "partitioning_by_load"),
        ("KEY_BLOOM_FILTER", description, "key_bloom_filter"),
    ):
        if (state := enum_name(holder, field)) in ("ENABLED", "DISABLED"):
            yield option, state
    for option, count in (
        ("AUTO_PARTITIONING_PARTITION_SIZE_MB", partitioning.partition_size_mb),
        ("AUTO_PARTITIONING_MIN_PARTITIONS_COUNT", partitioning.min_partitions_count),
        ("AUTO_PARTITIONING_MAX_PARTITIONS_COUNT", partitioning.max_partitions_count),
    ):
        if count:
            yield option, str(count)
    replicas = description.read_replicas_settings
    if replicas.per_az_read_replicas_count:
        yield "READ_REPLICAS_SETTINGS", f"'PER_AZ:{replicas.per_az_read_replicas_count}'"
    elif replicas.any_az_read_replicas_count:
        yield "READ_REPLICAS_SETTINGS", f"'ANY_AZ:{replicas.any_az_read_replicas_count}'"


def _ttl(ttl: Any) -> str:
    clause = f"Interval('PT{ttl.expire_after_seconds}S') ON {quote(ttl.column_name)}"
    if isinstance(ttl, ydb_table_pb2.ValueSinceUnixEpochModeSettings):
        clause += f" AS {enum_name(ttl, 'column_unit').removeprefix('UNIT_')}"
    return clause
