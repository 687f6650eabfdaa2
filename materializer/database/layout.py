"""What a table has besides its columns and rows: its place, shards, settings, attributes and permissions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from materializer.database import sdk, times
from materializer.database.describe import enum_name, fetch_description
from materializer.database.rows import Rows
from materializer.database.sdk import ydb_scheme_pb2, ydb_table_pb2, ydb_value_pb2
from materializer.database.transport import Transport
from materializer.database.values import Key, to_python
from materializer.database.wire_types import decimal_shape
from materializer.errors import DatabaseError
from materializer.planning.yql import bytes_literal, quote


@attrs.frozen
class Layout:
    """What a table that replaces this one must be given. Options, families and defaults are YQL."""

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
    """NULL sorts first, so a bound means the same without the NULLs at its end."""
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
        ttl_column, options["TTL"] = ttl.column_name, _ttl(ttl)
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
        settings = [f"DATA = {bytes_literal(family.data.media.encode())}"] * bool(family.data.media)
        is_compressed = enum_name(family, "compression") == "LZ4"
        if settings or is_compressed or family.name != "default":
            yield family.name, ", ".join([*settings, f"COMPRESSION = '{'lz4' if is_compressed else 'off'}'"])


def _literal(typed: ydb_value_pb2.TypedValue) -> str:
    rows = Rows(
        (ydb_value_pb2.Column(type=typed.type).SerializeToString(),),
        [ydb_value_pb2.Value(items=[typed.value]).SerializeToString()],
    )
    [(value,)], kind, shape = rows.tuples(), rows.columns[0].type, ""
    if value is None:
        return "NULL"
    if unit := times.UNITS.get(kind.name):
        moment = times.format_moment(value * unit, "microseconds" if unit == 1 else "seconds").lstrip("+")
        value = moment.partition("T")[0] if unit == times.DAY else f"{moment}Z"
    elif kind.name in ("Interval", "Interval64"):
        value = "{}PT{}.{:06d}S".format("-" * (value < 0), *divmod(abs(value), times.SECOND))
    elif kind.family == "Decimal":
        value, shape = (
            f"{to_python(kind, value):f}".lower().removesuffix("inity"),
            ", {}, {}".format(*decimal_shape(kind)),
        )
    elif kind.name in ("Bool", "Uuid"):
        value = str(to_python(kind, value)).lower()
    return f"{kind.family}({bytes_literal(value if isinstance(value, bytes) else str(value).encode())}{shape})"


def _unknown(description: ydb_table_pb2.DescribeTableResult) -> Iterator[str]:
    """What is newer than the SDK's messages shows only as unknown fields."""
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
    """Field 1 is the index's settings, which have the partitioning in 3 and the read replicas in 4."""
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


# YDB refuses a request that changes nothing, so the functions below send none.


async def rename_tables(transport: Transport, moves: Sequence[tuple[str, str]], timeout: float) -> None:
    request = ydb_table_pb2.RenameTablesRequest()
    for source, destination in moves:
        request.tables.add(source_path=transport.path(source), destination_path=transport.path(destination))
    if moves:
        await transport.operation(sdk.TableServiceStub, "RenameTables", request, Empty(), timeout)


async def set_attributes(transport: Transport, name: str, attributes: Mapping[str, str], timeout: float) -> None:
    if attributes:
        request = ydb_table_pb2.AlterTableRequest(path=transport.path(name), alter_attributes=dict(attributes))
        await transport.operation(sdk.TableServiceStub, "AlterTable", request, Empty(), timeout)


async def copy_access(transport: Transport, source: str, target: str, timeout: float) -> None:
    entries = []
    for name in (target, source):
        if (description := await fetch_description(transport, name, timeout)) is None:
            raise DatabaseError(f"SCHEME_ERROR: there is no table `{name}`", "SCHEME_ERROR")
        entries.append(description.self)
    (present, wanted), request = entries, ydb_scheme_pb2.ModifyPermissionsRequest()
    if _rights(present.permissions) != _rights(wanted.permissions):
        request.clear_permissions = True
        for each in wanted.permissions:
            request.actions.add(grant=each)
    if present.owner != wanted.owner:
        request.actions.add(change_owner=wanted.owner)
    # A server that does not describe the flag shows it all the same: the folder's rights are missing.
    inherited = _rights(present.effective_permissions) - _rights(present.permissions)
    is_cut_off = wanted.interrupt_permission_inheritance or not inherited <= _rights(wanted.effective_permissions)
    if present.interrupt_permission_inheritance != is_cut_off:
        request.interrupt_inheritance = is_cut_off
    if request.ListFields():
        request.path = transport.path(target)
        await transport.operation(sdk.SchemeServiceStub, "ModifyPermissions", request, Empty(), timeout)


def _rights(entries: Sequence[ydb_scheme_pb2.Permissions]) -> set[tuple[str, str]]:
    return {(entry.subject, name) for entry in entries for name in entry.permission_names}
