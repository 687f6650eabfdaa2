"""Table definitions, held as what DescribeTable returns. DDL and the Table service both come through here."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from materializer.localdb.protos import common_pb, table_pb, value_pb
from materializer.localdb.status import Status, YdbError, unsupported
from materializer.localdb.values import types, wire

Description = table_pb.DescribeTableResult

_COLUMN_NAME = re.compile(r"(?!__ydb_)[A-Za-z0-9_-]{1,255}")
_UNKEYABLE = types.FLOATS | types.DOCUMENTS
_LIMITS = {"columns": 200, "primary_key": 20, "indexes": 20, "changefeeds": 5}
_MAX_ATTRIBUTE_NAME = 100
_MAX_ATTRIBUTE_VALUE = 4096
_MAX_ATTRIBUTES = 10_240
_COPIED_SETTINGS = ("ttl_settings", "storage_settings", "read_replicas_settings")
_PARTITION_SIZE_MB = 2048


def _refusal(message: str) -> YdbError:
    return YdbError(Status.SCHEME_ERROR, message)


def _bad_request(message: str) -> YdbError:
    return YdbError(Status.BAD_REQUEST, message)


def _named(items: Iterable[Any], name: str, what: str) -> Any:
    found = next((item for item in items if item.name == name), None)
    if found is None:
        raise _refusal(f"{what} '{name}' does not exist")
    return found


def is_building(index: table_pb.TableIndexDescription) -> bool:
    return index.status == index.STATUS_BUILDING


def define(request: table_pb.CreateTableRequest) -> Description:
    if request.temporary or request.tiering or request.profile.ByteSize():
        raise unsupported("temporary tables, tiering and table profiles")
    table = Description(
        columns=map(_column, request.columns),
        primary_key=request.primary_key,
        indexes=map(_index, request.indexes),
        column_families=request.column_families,
        key_bloom_filter=request.key_bloom_filter,
        store_type=request.store_type,
    )
    table.partitioning_settings.partitioning_by_size = common_pb.FeatureFlag.ENABLED
    table.partitioning_settings.partitioning_by_load = common_pb.FeatureFlag.DISABLED
    table.partitioning_settings.partition_size_mb = _PARTITION_SIZE_MB
    _set_partitioning(table, request.partitioning_settings)
    for name in _COPIED_SETTINGS:
        if request.HasField(name):
            getattr(table, name).MergeFrom(getattr(request, name))
    _set_attributes(table, request.attributes)
    _check(table)
    table.shard_key_bounds.extend(_shard_bounds(table, request))
    if not table.partitioning_settings.min_partitions_count:
        table.partitioning_settings.min_partitions_count = len(table.shard_key_bounds) + 1
    return table


def altered(old: Description, request: table_pb.AlterTableRequest) -> Description:
    given = {field.name for field, _ in request.ListFields()} - {"session_id", "path", "operation_params"}
    if not given:
        raise _bad_request("Empty alter")
    for alone in ("alter_attributes", "add_indexes", "drop_indexes", "add_changefeeds", "drop_changefeeds"):
        if alone in given and len(given) > 1:
            raise YdbError(Status.UNSUPPORTED, "Mixed alter is unsupported")
    if len(request.add_indexes) > 1 or len(request.add_changefeeds) > 1:
        raise YdbError(Status.UNSUPPORTED, "Only one index or changefeed can be added by one operation")
    if given & {"set_tiering", "drop_tiering"}:
        raise unsupported("tiering")
    table = Description()
    table.CopyFrom(old)
    _alter_columns(table, request)
    _alter_indexes(table, request)
    _alter_settings(table, request)
    for name in request.drop_changefeeds:
        table.changefeeds.remove(_named(table.changefeeds, name, "Changefeed"))
    table.changefeeds.extend(map(_feed, request.add_changefeeds))
    _set_attributes(table, request.alter_attributes)
    _check(table)
    return table


def _column(given: table_pb.ColumnMeta) -> table_pb.ColumnMeta:
    column = table_pb.ColumnMeta()
    column.CopyFrom(given)
    of = wire.read_type(given.type)
    if of.kind not in types.PRIMITIVES | {"Decimal"}:
        raise _bad_request(f"Column '{given.name}' cannot have the type {of}")
    if given.HasField("from_sequence") and of.kind not in types.INTEGERS:
        raise _bad_request(f"Column '{given.name}' of type {of} cannot take its values from a sequence")
    # A description tells nullability only by the type.
    column.type.CopyFrom(wire.write_type(of.required if given.not_null else of))
    column.ClearField("not_null")
    return column


def _index(index: table_pb.TableIndex) -> table_pb.TableIndexDescription:
    described = table_pb.TableIndexDescription(
        name=index.name, index_columns=index.index_columns, data_columns=index.data_columns, status="STATUS_READY"
    )
    getattr(described, index.WhichOneof("type") or "global_index").SetInParent()
    return described


def _feed(feed: table_pb.Changefeed) -> table_pb.ChangefeedDescription:
    if not feed.mode or not feed.format:
        raise _bad_request("A changefeed needs a mode and a format")
    if feed.format != table_pb.ChangefeedFormat.FORMAT_JSON:
        raise unsupported("changefeed formats other than JSON")
    described = table_pb.ChangefeedDescription(
        name=feed.name,
        mode=feed.mode,
        format=feed.format,
        state="STATE_ENABLED",
        virtual_timestamps=feed.virtual_timestamps,
        attributes=feed.attributes,
    )
    if seconds := feed.resolved_timestamps_interval.seconds:
        described.resolved_timestamps_interval.seconds = seconds
    return described


def _alter_columns(table: Description, request: table_pb.AlterTableRequest) -> None:
    for name in request.drop_columns:
        if name in table.primary_key:
            raise _bad_request(f"Can't drop key column: '{name}'")
        if any(name in (*index.index_columns, *index.data_columns) for index in table.indexes):
            raise YdbError(
                Status.PRECONDITION_FAILED,
                f"Impossible drop column because table has an index with that column: {name}",
            )
        table.columns.remove(_named(table.columns, name, "Column"))
    for column in map(_column, request.add_columns):
        if column.HasField("from_sequence"):
            raise _bad_request("Column addition with serial data type is unsupported")
        if not column.type.HasField("optional_type") and not column.HasField("from_literal"):
            raise _bad_request(f"Cannot add not null column without default value: '{column.name}'")
        table.columns.append(column)
    for change in request.alter_columns:
        column = _named(table.columns, change.name, "Column")
        column.family = change.family or column.family
        if change.not_null:
            raise unsupported("SET NOT NULL")
        if change.HasField("not_null"):
            column.type.CopyFrom(wire.write_type(wire.read_type(column.type).optional))


def _alter_indexes(table: Description, request: table_pb.AlterTableRequest) -> None:
    for name in request.drop_indexes:
        table.indexes.remove(_named(table.indexes, name, "Index"))
    if any(index.HasField("global_unique_index") for index in request.add_indexes):
        raise _bad_request("Adding a unique index to an existing table is disabled")
    table.indexes.extend(map(_index, request.add_indexes))
    for rename in request.rename_indexes:
        if rename.replace_destination and any(index.name == rename.destination_name for index in table.indexes):
            table.indexes.remove(_named(table.indexes, rename.destination_name, "Index"))
        _named(table.indexes, rename.source_name, "Index").name = rename.destination_name


def _alter_settings(table: Description, request: table_pb.AlterTableRequest) -> None:
    if request.HasField("drop_ttl_settings"):
        table.ClearField("ttl_settings")
    if request.HasField("set_ttl_settings"):
        table.ttl_settings.CopyFrom(request.set_ttl_settings)
    if request.HasField("set_read_replicas_settings"):
        table.read_replicas_settings.CopyFrom(request.set_read_replicas_settings)
    if request.HasField("alter_storage_settings"):
        table.storage_settings.MergeFrom(request.alter_storage_settings)
    _set_partitioning(table, request.alter_partitioning_settings)
    table.key_bloom_filter = request.set_key_bloom_filter or table.key_bloom_filter
    for family in (*request.add_column_families, *request.alter_column_families):
        existing = next((other for other in table.column_families if other.name == family.name), None)
        (table.column_families.add() if existing is None else existing).MergeFrom(family)


def _set_partitioning(table: Description, change: table_pb.PartitioningSettings) -> None:
    """Apply a change of partitioning.

    YDB keeps only the size, of which 0 means no splitting by size (`table_settings.cpp`).
    """
    settings = table.partitioning_settings
    flag = common_pb.FeatureFlag
    if change.partitioning_by_size == flag.DISABLED and change.partition_size_mb:
        raise _bad_request("Auto partitioning partition size is set while auto partitioning by size is disabled")
    settings.MergeFrom(change)
    if change.partitioning_by_size == flag.DISABLED:
        settings.partition_size_mb = 0
    elif change.partitioning_by_size == flag.ENABLED or change.partition_size_mb:
        settings.partitioning_by_size = flag.ENABLED
        settings.partition_size_mb = change.partition_size_mb or _PARTITION_SIZE_MB


def _set_attributes(table: Description, changes: Mapping[str, str]) -> None:
    for name, value in changes.items():
        if not 0 < len(name.encode()) <= _MAX_ATTRIBUTE_NAME or len(value.encode()) > _MAX_ATTRIBUTE_VALUE:
            raise _bad_request(f"UserAttributes: the name or the value of '{name}' has an illegal length")
        table.attributes[name] = value
        if not value:
            del table.attributes[name]
    if sum(len((name + value).encode()) for name, value in table.attributes.items()) > _MAX_ATTRIBUTES:
        raise _bad_request(f"UserAttributes: user attributes too big, the limit is {_MAX_ATTRIBUTES} bytes")


def _check(table: Description) -> None:
    for name, limit in _LIMITS.items():
        if len(getattr(table, name)) > limit:
            raise _refusal(f"Too many {name.replace('_', ' ')}: the limit is {limit}")
    columns = {column.name: wire.read_type(column.type) for column in table.columns}
    _check_columns(table)
    if not table.primary_key:
        raise _bad_request("At least one primary key should be specified")
    _check_key(table.primary_key, columns, Status.SCHEME_ERROR)
    _check_child_names(table)
    for index in table.indexes:
        _check_index(index, table, columns)
    if table.HasField("ttl_settings"):
        _check_ttl(table.ttl_settings, columns)
    if table.store_type == table_pb.STORE_TYPE_COLUMN:
        _check_column_store(table, columns)


def _check_columns(table: Description) -> None:
    if duplicate := types.first_duplicate(column.name for column in table.columns):
        raise _refusal(f"Column '{duplicate}' specified more than once")
    families = {"", "default", *(family.name for family in table.column_families)}
    for column in table.columns:
        if not _COLUMN_NAME.fullmatch(column.name):
            raise _refusal(f"Invalid name for column '{column.name}'")
        if column.family not in families:
            raise _refusal(f"Unknown family '{column.family}' of column '{column.name}'")
        if column.family not in ("", "default") and column.name in table.primary_key:
            raise _refusal(f"Key column '{column.name}' must belong to the default family")


def _check_child_names(table: Description) -> None:
    """Refuse names that indexes and feeds cannot have as paths under their table."""
    children = [*(index.name for index in table.indexes), *(feed.name for feed in table.changefeeds)]
    if duplicate := types.first_duplicate(children):
        raise _refusal(f"Check failed: path: '{duplicate}', error: path exist")
    if any(not name or "/" in name for name in children):
        raise _refusal("The name of an index or a changefeed must not be empty, nor hold a slash")


def _check_column_store(table: Description, columns: Mapping[str, types.Type]) -> None:
    if table.indexes or table.changefeeds or table.attributes:
        raise _refusal("A column table cannot have changefeeds, global indexes or attributes")
    if any(columns[name].nullable for name in table.primary_key):
        raise _refusal("Nullable key columns are not supported in a column table")


def _check_key(names: Iterable[str], columns: Mapping[str, types.Type], status: Status) -> None:
    if duplicate := types.first_duplicate(names):
        raise YdbError(status, f"Column '{duplicate}' specified more than once in key column list")
    for name in names:
        if name not in columns:
            raise YdbError(status, f"Unknown column '{name}' specified in key column list")
        if columns[name].kind in _UNKEYABLE:
            raise YdbError(status, f"Column '{name}' has wrong key type {columns[name].kind}")


def _check_index(index: table_pb.TableIndexDescription, table: Description, columns: Mapping[str, types.Type]) -> None:
    _check_key(index.index_columns, columns, Status.BAD_REQUEST)
    if not index.index_columns or list(index.index_columns) == list(table.primary_key):
        raise _bad_request(f"Index '{index.name}' must have key columns, and not the same ones as the table")
    if len({*index.index_columns, *table.primary_key}) > (limit := _LIMITS["primary_key"]):
        raise _refusal(f"Too many keys indexed: with the table's key, index '{index.name}' exceeds {limit} columns")
    if duplicate := types.first_duplicate(index.data_columns):
        raise _bad_request(f"Index '{index.name}' covers '{duplicate}' more than once")
    for name in index.data_columns:
        if name not in columns or name in (*index.index_columns, *table.primary_key):
            raise _bad_request(f"Index '{index.name}' cannot cover '{name}': it is unknown or is a key column")


def _check_ttl(ttl: table_pb.TtlSettings, columns: Mapping[str, types.Type]) -> None:
    dated = ttl.HasField("date_type_column")
    name = (ttl.date_type_column if dated else ttl.value_since_unix_epoch).column_name
    if name not in columns:
        raise _refusal(f"Cannot enable TTL on unknown column: '{name}'")
    if not dated and not ttl.value_since_unix_epoch.column_unit:
        raise _refusal(f"To enable TTL on the numeric column '{name}', its unit should be specified")
    if columns[name].kind not in (types.DATES if dated else ("Uint32", "Uint64", "DyNumber")):
        raise _refusal(f"Unsupported column type for this kind of TTL: '{name}' is {columns[name].kind}")


def _shard_bounds(table: Description, request: table_pb.CreateTableRequest) -> list[value_pb.TypedValue]:
    key = [wire.read_type(_named(table.columns, name, "Column").type).optional for name in table.primary_key]
    bounds = []
    if count := request.uniform_partitions:
        if key[0].kind not in ("Uint32", "Uint64"):
            raise _refusal(f"Unsupported first key column type {key[0].kind}, only Uint32 and Uint64 are supported")
        bounds = [((types.BOUNDS[key[0].kind][1] + 1) * at // count,) for at in range(1, count)]
    for point in request.partition_at_keys.split_points:
        of, values = wire.read_typed(point)
        if of.kind != "Tuple" or [item.optional for item in of.items] != key[: len(of.items)] or None in values:
            raise _refusal(f"A partition boundary of type {of} does not fit the primary key")
        if bounds and values <= bounds[-1]:
            raise _refusal("Partition ranges are not sorted")
        bounds.append(values)
    return [wire.write_typed(types.tuple_of(key[: len(bound)]), bound) for bound in bounds]
