"""Schema statements, turned into the requests that the Table and Scheme services take."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from materializer.localdb.protos import scheme_pb, table_pb
from materializer.localdb.status import Status, YdbError, invalid, unsupported
from materializer.localdb.tables import permissions
from materializer.localdb.values import types, wire
from materializer.localdb.yql import ddl_settings, ddl_topics
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.context import Context
from materializer.localdb.yql.expressions import constant_value


def plan_change(statement: s.SchemeChange | s.Grant, context: Context) -> Callable[[str], None]:
    """A function that makes the change as a user. Statements are not atomic together, here as in YDB."""
    if isinstance(statement, s.Grant):
        return partial(_grant, _permission_requests(statement, context), context)
    path = context.compilation.path(statement.path)
    match statement.action:
        case "CREATE TABLE":
            return partial(_create, _create_request(statement, path, context), statement.lenient, context)
        case "DROP TABLE":
            return partial(_drop, path, statement.lenient, context)
        case "TRUNCATE TABLE":
            return lambda _: _truncate(path, context)
        case "ALTER TABLE":
            return partial(_alter, statement.entries, path, context)
        case "ALTER TOPIC":
            return lambda _: ddl_topics.alter_topic(statement, path, context)
    raise unsupported(f"{statement.action}: its only topics are those of changefeeds")


def _create(request: table_pb.CreateTableRequest, lenient: bool, context: Context, user: str) -> None:
    catalog = context.compilation.catalog
    if catalog.find(request.path) is None:
        catalog.create(request, user)
    elif not lenient:
        raise invalid(f"Check failed: path: '{request.path}', error: path exist, request accepts it")


def _drop(path: str, lenient: bool, context: Context, user: str) -> None:
    catalog = context.compilation.catalog
    if not lenient or catalog.namespace.find(path):
        catalog.drop(context.compilation.table(path).entry.path)


def _truncate(path: str, context: Context) -> None:
    table = context.compilation.table(path)
    if table.description.changefeeds:
        raise YdbError(Status.PRECONDITION_FAILED, "Cannot truncate table with CDC streams")
    if any(index.asynchronous for index in table.indexes.values()):
        raise YdbError(Status.PRECONDITION_FAILED, "Cannot truncate table with async indexes")
    raise unsupported("TRUNCATE TABLE; write DELETE FROM")


def _default(name: str, node: s.Expression, of: types.Type, context: Context) -> Any:
    """The value of a column's DEFAULT. Its type may be Optional, as most CASTs are, even for a NOT NULL column."""
    value = constant_value(node, context, of.optional)
    if value is None and not of.nullable:
        raise invalid(f"Default expr {name} is nullable or optional, but column has not null constraint.")
    return value


def _column(column: s.ColumnDefinition, context: Context) -> table_pb.ColumnMeta:
    of = column.type.required if column.not_null else column.type.optional
    if of.kind not in types.PRIMITIVES | {"Decimal"}:
        raise invalid(f"Invalid type for column: {column.name}. Only YQL data types are currently supported")
    meta = table_pb.ColumnMeta(name=column.name, type=wire.write_type(of), family=column.family)
    if column.serial:
        meta.from_sequence.name = f"_serial_column_{column.name}"
    elif column.default is not None and (value := _default(column.name, column.default, of, context)) is not None:
        meta.from_literal.CopyFrom(wire.write_typed(of.required, value))
    return meta


def _index(index: s.IndexDefinition) -> table_pb.TableIndex:
    described = table_pb.TableIndex(name=index.name, index_columns=index.columns, data_columns=index.cover)
    if index.unique:
        described.global_unique_index.SetInParent()
    elif index.asynchronous:
        described.global_async_index.SetInParent()
    else:
        described.global_index.SetInParent()
    return described


def _create_request(statement: s.SchemeChange, path: str, context: Context) -> table_pb.CreateTableRequest:
    request = table_pb.CreateTableRequest(path=path)
    for entry in statement.entries:
        match entry:
            case s.ColumnDefinition():
                request.columns.append(_column(entry, context))
            case s.IndexDefinition():
                request.indexes.append(_index(entry))
            case s.Clause("PRIMARY KEY") if request.primary_key:
                raise invalid("PRIMARY KEY statement must be specified only once")
            case s.Clause("PRIMARY KEY"):
                request.primary_key.extend(entry.names)
            case s.Clause("PARTITION BY"):
                request.partitioning_settings.partition_by.extend(entry.names)
            case s.Clause():
                request.column_families.append(ddl_settings.family(entry, context))
    _check_names(request)
    for setting in statement.settings:
        ddl_settings.set_at_creation(request, setting, context)
    ddl_settings.check_partitioning(request.partitioning_settings)
    return request


def _check_names(request: table_pb.CreateTableRequest) -> None:
    """Refuse a new table without a key, or with a name that is undefined or is defined twice."""
    if not request.primary_key:
        raise invalid("Primary key is required for ydb tables.")
    defined = [column.name for column in request.columns]
    indexed = (name for index in request.indexes for name in (*index.index_columns, *index.data_columns))
    if undefined := {*request.primary_key, *indexed}.difference(defined):
        raise invalid(f"Undefined column: {min(undefined)}")
    if duplicate := types.first_duplicate(defined) or types.first_duplicate(index.name for index in request.indexes):
        raise invalid(f"{duplicate} must be defined once")


def _alter(entries: Sequence[s.Entry], path: str, context: Context, user: str) -> None:
    catalog = context.compilation.catalog
    context.compilation.table(path)
    request = table_pb.AlterTableRequest(path=path)
    for entry in entries:
        match entry:
            case s.ColumnDefinition():
                request.add_columns.append(_column(entry, context))
            case s.IndexDefinition():
                request.add_indexes.append(_index(entry))
            case s.Clause("RENAME TO", name):
                if len(entries) > 1:
                    raise invalid("RENAME TO can not be used together with another table action")
                destination = context.compilation.path(name)
                catalog.rename([table_pb.RenameTableItem(source_path=path, destination_path=destination)])
                return
            case s.Clause():
                _add_clause(request, entry, context)
    ddl_settings.check_partitioning(request.alter_partitioning_settings)
    catalog.alter(request, user)


def _add_clause(request: table_pb.AlterTableRequest, clause: s.Clause, context: Context) -> None:
    match clause.action:
        case "DROP COLUMN":
            request.drop_columns.append(clause.name)
        case "DROP INDEX":
            request.drop_indexes.append(clause.name)
        case "RENAME INDEX":
            request.rename_indexes.add(source_name=clause.name, destination_name=clause.names[0])
        case "ADD CHANGEFEED":
            request.add_changefeeds.append(ddl_topics.changefeed(clause, context))
        case "DROP CHANGEFEED":
            request.drop_changefeeds.append(clause.name)
        case "SET FAMILY":
            request.alter_columns.add(name=clause.name, family=clause.names[0])
        case "DROP NOT NULL":
            request.alter_columns.add(name=clause.name, not_null=False)
        case "ADD FAMILY" | "ALTER FAMILY":
            request.alter_column_families.append(ddl_settings.family(clause, context))
        case "SET":
            for setting in clause.settings:
                ddl_settings.set_later(request, setting, context)
        case "RESET":
            if clause.names != ("TTL",):
                raise invalid(f"{', '.join(clause.names)} reset is not supported")
            request.drop_ttl_settings.SetInParent()
        case _:
            raise unsupported(clause.action)


def _permission_requests(grant: s.Grant, context: Context) -> list[scheme_pb.ModifyPermissionsRequest]:
    names = [permissions.NAMES_BY_KEYWORD.get(name, name.lower()) for name in grant.permissions]
    if unknown := set(names).difference(permissions.NAMES_BY_KEYWORD.values()):
        raise invalid(f"Unknown permission name: {min(unknown)}")
    changes = [scheme_pb.Permissions(subject=subject, permission_names=names) for subject in grant.subjects]
    actions = [
        scheme_pb.PermissionsAction(revoke=change) if grant.revoke else scheme_pb.PermissionsAction(grant=change)
        for change in changes
    ]
    return [scheme_pb.ModifyPermissionsRequest(path=context.compilation.path(p), actions=actions) for p in grant.paths]


def _grant(requests: Sequence[scheme_pb.ModifyPermissionsRequest], context: Context, user: str) -> None:
    for request in requests:
        permissions.modify(context.compilation.catalog.namespace, request)
